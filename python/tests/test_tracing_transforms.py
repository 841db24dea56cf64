"""`jit`, `value_and_grad` and `stability=` compose, with each other and with PyTorch and JAX."""

from typing import Any

import jax
import numpy as np
import pytest
import torch
from helpers import assert_identical, integers

import einjit

X, W = integers(4, 3), integers(3)


def error(model: Any, x: Any) -> Any:
    return ((x @ model["w"] + model["b"][0]) ** 2).sum()


def test_the_gradient_has_the_structure_of_its_argument() -> None:
    residual = X @ W + 0.5
    value, gradient = einjit.value_and_grad(error)({"w": W, "b": [0.5], "layers": 1, "unused": X}, X)
    assert value == residual @ residual
    assert_identical(gradient["w"], 2 * residual @ X)
    assert_identical(gradient["unused"], np.zeros_like(X))
    assert gradient["b"] == [2 * residual.sum()] and gradient["layers"] is None


def test_several_arguments_and_auxiliary_results() -> None:
    both = einjit.value_and_grad(lambda x, y: ((x * x * y).sum(), {"top": x.max()}), argnums=(1, 0), has_aux=True)
    (value, aux), (for_y, for_x) = both(W, W)
    assert (value, aux) == ((W**3).sum(), {"top": W.max()})
    assert_identical(for_y, W * W)
    assert_identical(for_x, 2 * W * W)


def test_a_whole_update_is_one_program() -> None:
    @einjit.jit
    def step(w: Any, x: Any, rate: float) -> Any:
        # The captured `w` is a constant to this gradient, though it is the same array.
        _, gradient = einjit.value_and_grad(lambda v: (x @ (v * w)).sum())(w)
        return w - rate * gradient

    w, x = np.float32(W), np.float32(X)
    assert_identical(step(w, x, 0.5), w - 0.5 * x.sum(0) * w)


def test_a_second_derivative() -> None:
    slope = einjit.value_and_grad(lambda x: x**4)
    assert einjit.value_and_grad(lambda x: slope(x)[1])(2.0) == (32, 48)


def mixture(w: Any, evidence: Any) -> Any:
    return einjit.log(einjit.exp(evidence) @ einjit.softmax(w, 0)).sum()


@pytest.mark.parametrize("mode", ["logspace_max", "scaled_max"])
def test_stability_comes_before_the_gradient_however_it_is_asked_for(mode: str) -> None:
    args = np.float32([0, 0]), np.float32([[-500, -900], [-2, -2]])
    stable = einjit.jit(mixture, stability=mode, params="w")
    assert einjit.jit(mixture)(*args) == -np.inf
    assert stable(*args) == pytest.approx(-502 - np.log(2))
    for function in (
        einjit.value_and_grad(mixture, stability=mode),
        einjit.value_and_grad(stable),
        einjit.value_and_grad(lambda *args: stable(*args)),
        einjit.jit(einjit.value_and_grad(mixture), stability=mode),
        einjit.jit(lambda *args: einjit.value_and_grad(stable)(*args)),
    ):
        value, gradient = function(*args)
        assert value == pytest.approx(-502 - np.log(2))
        assert gradient == pytest.approx([0.5, -0.5], rel=1e-5)
    with pytest.raises(einjit.UnsupportedError, match="give `stability=` to value_and_grad"):
        einjit.jit(lambda *args: einjit.value_and_grad(mixture)(*args), stability=mode)(*args)


@pytest.mark.parametrize(
    ("function", "args", "words"),
    [
        (lambda x: x, [W], "needs a scalar output"),
        (lambda x: (x.sum(), x), [W], "has_aux=True allows"),
        (lambda n: n * W.sum(), [3], "argument 0 is static"),
        (lambda counts: counts.mean(), [np.arange(3)], "`counts` is i64"),
        (lambda: W.sum(), [], "0 were passed"),
    ],
)
def test_what_has_no_gradient(function: Any, args: Any, words: str) -> None:
    with pytest.raises(einjit.Error, match=words):
        einjit.value_and_grad(function)(*args)


def test_a_compiled_program_can_be_called_in_a_trace() -> None:
    square = einjit.compile(einjit.Program.parse("input x: f64[3]\noutput y = x * x"), [W])
    assert_identical(einjit.value_and_grad(lambda x: square([x]).sum())(W)[1], 2 * W)


def test_tensors_pass_gradcheck() -> None:
    layer = einjit.jit(lambda x, w, gain: einjit.tanh(gain * x[::2] @ w + W[:2]), stability="scaled_max")
    x, w = (torch.tensor(array / 4, requires_grad=True) for array in (X, W))
    torch.testing.assert_close(layer(x, w, 0.5), torch.tanh(0.5 * x[::2] @ w + torch.tensor(W[:2])))
    assert torch.autograd.gradcheck(lambda x, w: layer(x, w, 0.5), (x, w))
    assert einjit.jit(lambda x, gain: (x * gain).astype(x.dtype))(x.bfloat16(), 2.0).dtype == torch.bfloat16


def test_captured_parameters_are_trained() -> None:
    w = torch.nn.Parameter(torch.tensor(W))
    loss = einjit.jit(lambda x: (x @ einjit.einsum("i,i->i", w, w)).sum() + einjit.einsum("i,bi->", w, x))
    optimizer, x = torch.optim.SGD([w], lr=0.25), torch.tensor(X)
    for _ in range(2):
        optimizer.zero_grad()
        loss(x).backward()
        assert torch.equal(w.grad, x.sum(0) * (2 * w + 1))
        optimizer.step()
    assert torch.autograd.gradcheck(lambda w: einjit.jit(lambda x: x @ w.exp())(x), w)


@pytest.mark.filterwarnings("error:Dynamo")
def test_a_call_inside_torch_compile() -> None:
    square = einjit.jit(lambda x: x * x)
    x = torch.tensor(W, requires_grad=True)
    torch.compile(lambda x: square(x + 1).sum(), backend="aot_eager")(x).backward()
    assert torch.equal(x.grad, 2 * (x + 1))


def test_a_call_under_jax_transforms() -> None:
    cubes = einjit.jit(lambda x, gain: (gain * x**3).sum())
    x = jax.numpy.asarray(W, "float32")
    assert isinstance(cubes(x, 2.0), jax.Array)
    assert_identical(np.asarray(jax.jit(jax.grad(lambda x: cubes(x, 2.0)))(x)), np.float32(6 * W**2))
