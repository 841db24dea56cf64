"""Gradients through einjit's calls are those of the same function in PyTorch, under every tracer and transform."""

import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from helpers import integers
from torch import func
from torch.autograd import forward_ad, gradcheck, gradgradcheck
from torch.autograd.functional import hessian, jacobian
from torch.fx.experimental.proxy_tensor import make_fx
from torch.jit._trace import trace as trace_script  # Newer versions no longer export it.
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import einjit

X, W = (torch.from_numpy(integers(*shape)) / 4 for shape in [(2, 3), (3, 3)])
PRODUCT = einjit.Program.parse('input x: f64[2, 3]\ninput w: f64[3, 3]\noutput einsum("bi,ij->bj", x, w)')


def layer(x, w):
    return (einjit.tanh if isinstance(x, einjit.TracedArray) else torch.tanh)(x @ w) * 2


def copy_of_array(x):
    return torch.tensor(x) if isinstance(x, np.ndarray) else x


def leaves(*tensors):
    return [x.clone().requires_grad_() for x in tensors]


@pytest.fixture(scope="module", params=["einsum", "expression", "compiled", "jit"])
def pair(request):
    """A function of `X` and `W` in einjit, and the same in PyTorch."""
    if request.param == "jit":
        return einjit.jit(layer), layer
    run = einjit.compile(PRODUCT, [X, W])
    ours = {
        "einsum": lambda x, w: einjit.einsum("bi,ij->bj", x, w),
        "expression": einjit.contract_expression("bi,ij->bj", X.shape, W.shape),
        "compiled": lambda x, w: run([x, w]),
    }
    return ours[request.param], torch.matmul


def gradients(f):
    x, w = leaves(X, W)
    y = f(x, w)
    return y, torch.autograd.grad(y.sin().sum(), (x, w))


def loss_of(f):
    return lambda x, w: f(x, w).sin().sum()


def exported(f):
    class Model(torch.nn.Module):
        def forward(self, x, w):
            return f(x, w)

    return torch.export.export(Model(), (X + 1, W + 1))


def refilled_before_backward(f):
    (w,), batch, loss = leaves(W), np.empty(X.shape), 0
    for factor in 1, 10:
        batch[:] = factor * X.numpy()
        loss = loss + f(batch, w).sum()
    batch[:] = np.nan
    return torch.autograd.grad(loss, w)


def residual(f, x):
    h = x * 1
    h += f(h, W)
    return h.sum()


def lazy_zeros(*shape):
    x = torch.ones(shape, dtype=X.dtype, requires_grad=True)
    return torch.autograd.grad(x.sgn().sum(), x)[0]


def over_no_entries(f):
    x, w = leaves(X.expand(0, 2, 3), W)
    y = func.vmap(f, (0, None))(x, w)
    return y, torch.autograd.grad(y.sum(), (x, w))


def second_derivative_of_a_batched_gradient(f):
    x, w = leaves(X, W)
    return torch.autograd.grad(jacobian(f, (x, w), create_graph=True, vectorize=True)[0].square().sum(), w)


def third_derivative(f):
    x, w = leaves(X, W)
    y = loss_of(f)(x, w)
    for _ in range(3):
        y = sum(g.square().sum() for g in torch.autograd.grad(y, (x, w), create_graph=True))
    return y


def dual(f, x, w):
    with forward_ad.dual_level():
        return f(x, w), *forward_ad.unpack_dual(f(forward_ad.make_dual(x, X + 1), w))


def tangent_of_a_gradient(f):
    x, w = leaves(X, W)
    with forward_ad.dual_level():
        (gradient,) = torch.autograd.grad(loss_of(f)(forward_ad.make_dual(x.detach(), X + 1), w), w)
        return tuple(forward_ad.unpack_dual(gradient))


USES = {
    "make_fx": lambda f: gradients(make_fx(f)(X + 1, W + 1)),
    "make_fx with gradients": lambda f: gradients(make_fx(f)(*leaves(X + 1, W + 1))),
    "make_fx before dispatch": lambda f: gradients(make_fx(lambda x, w: f(x, w), pre_dispatch=True)(X + 1, W + 1)),
    "make_fx of grad": lambda f: make_fx(func.grad(loss_of(f)), tracing_mode="fake")(X + 1, W + 1)(X, W),
    "grad of make_fx": lambda f: func.grad(loss_of(make_fx(f)(X + 1, W + 1)), 1)(X, W),
    "export": lambda f: gradients(exported(f).module()),
    "export, decomposed": lambda f: gradients(exported(f).run_decompositions().module()),
    "jit.trace": lambda f: gradients(trace_script(lambda x, w: f(x, w), (X + 1, W + 1))),
    "jit.trace with gradients": lambda f: gradients(trace_script(lambda x, w: f(x, w), leaves(X + 1, W + 1))),
    "functionalize": lambda f: gradients(func.functionalize(lambda x, w: f((x * 1).add_(1), w).mul_(2))),
    "functionalize of grad": lambda f: func.functionalize(func.grad(loss_of(f)))(X, W),
    "grad of functionalize": lambda f: func.grad(func.functionalize(loss_of(f)))(X, W),
    "grad of grad for another input": lambda f: func.grad(lambda w: func.grad(loss_of(f))(X, w).square().sum())(W),
    "autograd of grad": lambda f: gradients(func.grad(loss_of(f))),
    "grad of vmap": lambda f: func.grad(loss_of(func.vmap(f, (2, None))), 1)(torch.stack([X, -X], 2), W),
    "vjp": lambda f: func.vjp(f, X, W)[1](X),
    "vectorized jacobian": lambda f: jacobian(f, (X, W), vectorize=True),
    "vectorized hessian": lambda f: hessian(loss_of(f), (X, W), vectorize=True),
    "through a vectorized jacobian": second_derivative_of_a_batched_gradient,
    "jvp": lambda f: func.jvp(f, (X, W), (X + 1, W - 1)),
    "jvp of vmap": lambda f: func.jvp(lambda x: func.vmap(f, (0, None))(x, W), (X[None],), (X[None] + 1,)),
    "jacfwd": lambda f: func.jacfwd(f, (0, 1))(X, W),
    "jacfwd of jacfwd": lambda f: func.jacfwd(func.jacfwd(loss_of(f)), 1)(X, W),
    "jacrev of jacfwd": lambda f: func.jacrev(func.jacfwd(loss_of(f)), 1)(X, W),
    "hessian": lambda f: func.hessian(loss_of(f), (0, 1))(X, W),
    "make_fx of jvp": lambda f: make_fx(lambda x, w: func.jvp(f, (x, w), (x, w)))(X + 1, W + 1)(X, W),
    "dual tensors": lambda f: dual(f, X, W),
    "gradient of a tangent": lambda f: gradients(lambda x, w: dual(loss_of(f), x, w)[2]),
    "tangent of a gradient": tangent_of_a_gradient,
    "vectorized forward jacobian": lambda f: jacobian(f, (X, W), vectorize=True, strategy="forward-mode"),
    "third derivative": third_derivative,
    "output changed in place": lambda f: [gradients(g := lambda x, w: f(x, w).mul_(2)), func.grad(loss_of(g))(X, W)],
    "checkpoint": lambda f: gradients(lambda x, w: checkpoint(f, x, w, use_reentrant=False)),
    "empty vmap": over_no_entries,
    "empty vmap of grad": lambda f: func.vmap(func.grad(loss_of(f), 1), (0, None))(X.expand(0, 2, 3), W),
    "lazy zero cotangent": lambda f: gradients(lambda x, w: f(x, w).sgn()),
    "lazy zero operand": lambda f: gradients(lambda x, w: f(lazy_zeros(3, 3)[1:], w) + x),
    "refilled operand": refilled_before_backward,
    "residual in place": lambda f: torch.autograd.grad(residual(f, x := leaves(X)[0]), x),
    "residual in place under grad": lambda f: func.grad(lambda x: residual(f, x))(X),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("use", USES)
def test_a_use_agrees_with_pytorch(pair, use):
    ours, theirs = pair
    assert_close(USES[use](lambda x, w: ours(x, w)), USES[use](lambda x, w: theirs(copy_of_array(x), w)))


def heads(x, a, table):
    return (x * x).sum(), (x * a) @ table, table.sum()


TABLE = torch.tensor([[0, -np.inf], [-1, -2], [1, 2]], dtype=X.dtype)


@pytest.mark.parametrize("trace", [lambda f: f, lambda f: make_fx(lambda x, a, t: f(x, a, t))(X, X + 1, TABLE)])
def test_an_unused_output_takes_no_part(trace):
    x, a = leaves(X, X)
    outputs = trace(einjit.jit(heads))(x, a, TABLE)
    assert [y.requires_grad for y in outputs] == [True, True, False]
    outputs[0].backward()
    assert_close(x.grad, 2 * X)
    assert a.grad is None


def test_an_unused_output_takes_no_part_under_transforms():
    def first(x):
        return einjit.jit(heads)(x, X, TABLE)[0]

    assert_close(func.grad(first)(X), 2 * X)
    assert_close(func.vmap(func.grad(first))(X[None]), 2 * X[None])
    assert_close(func.grad(lambda x: func.vmap(first)(x).sum())(X[None]), 2 * X[None])
    assert_close(hessian(first, X).reshape(6, 6), 2 * torch.eye(6, dtype=X.dtype))


@pytest.mark.parametrize("stability", ["unstable", "logspace_max", "scaled_sum"])
def test_second_derivatives_pass_through_the_saved_values(stability):
    @einjit.jit(stability=stability)
    def outputs(x, w):
        chain = einjit.log(einjit.exp(x) @ einjit.softmax(w, 0) @ w)
        return chain, einjit.logsumexp(x @ w, 1), einjit.exp(x), x

    inputs = leaves(X + 1, W + 1)
    assert gradcheck(outputs, inputs, check_batched_grad=True, check_forward_ad=True, check_batched_forward_grad=True)
    assert gradgradcheck(outputs, inputs, check_batched_grad=True, check_fwd_over_rev=True)


def test_an_input_that_adds_nothing_gets_zeros():
    (x,) = leaves(X)
    einjit.jit(lambda x: x[:0].sum())(x).backward()
    assert_close(x.grad, 0 * X)


def test_only_what_the_backward_program_reads_is_saved():
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x) or x, lambda x: x):
        einjit.jit(layer)(*leaves(X), W)
    assert_close(saved, [W, torch.tanh(X @ W)])


@pytest.mark.skipif(not os.path.exists("/proc/self/stat"), reason="only Linux tells a process that it is a fork")
def test_a_first_import_in_a_forked_child():
    script = """if True:
        import os, signal, torch
        torch.set_num_threads(2)
        x = torch.zeros(600, 600).exp()
        if not os.fork():
            signal.alarm(60)
            import einjit
            os._exit(not all(einjit.einsum("ij,jk", x, x).numpy().min() == 600 for _ in range(3)))
        assert os.wait()[1] == 0
    """
    subprocess.run([sys.executable, "-W", "ignore", "-c", script], check=True)
