"""Loops on PyTorch's tensors and JAX's arrays, under those libraries' own transforms."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from torch import func

import einjit

X, W = (np.random.default_rng(0).normal(size=shape).astype(np.float32) / 2 for shape in [(4, 3), (3, 3)])


def torch_scan(step, carry, rows):
    ys = []
    for row in rows:
        carry, y = step(carry, row)
        ys.append(y)
    return carry, torch.stack(ys)


def torch_while(condition, step, carry):
    while condition(carry):
        carry = step(carry)
    return carry


def chain(scan):
    def loss(w, x):
        def step(carry, row):
            h, total = carry
            h = h @ w + row
            return (h / (1 + h * h), total + h[0]), h @ h

        (_, total), ys = scan(step, (x[0], 0.0), x)
        return total * ys.sum()

    return loss


def shrink(while_loop):
    return lambda w: while_loop(lambda w: (w * w).sum() > 0.01, lambda w: w @ w / 2, w)


def transforms(library, f, w, x):
    return [
        f(w, x),
        library.grad(f, (0, 1))(w, x),
        library.jvp(f, (w, x), (w.T, x + 1)),
        library.jacfwd(f)(w, x),
        library.hessian(f)(w, x),
        library.jacrev(library.jacrev(f))(w, x),
        library.vmap(library.grad(f), (None, 0))(w, x.reshape(2, 2, 3)),
        library.grad(lambda w: library.vmap(f, (None, 1))(w, x.reshape(2, 2, 3)).sum())(w),
    ]


def assert_close_in_jax(got, want):
    assert all(isinstance(x, jax.Array) for x in jax.tree.leaves(got))
    jax.tree.map(lambda got, want: np.testing.assert_allclose(got, want, 1e-4, 1e-5, strict=True), got, want)


@pytest.mark.parametrize("mode", [lambda function: function, einjit.jit], ids=["alone", "jit"])
def test_pytorch_transforms_a_scan(mode):
    w, x = torch.tensor(W).double(), torch.tensor(X).double()
    got = transforms(func, mode(chain(einjit.scan)), w, x)
    torch.testing.assert_close(got, transforms(func, chain(torch_scan), w, x))


@pytest.mark.parametrize("outer", [lambda function: function, jax.jit], ids=["eager", "jax.jit"])
@pytest.mark.parametrize("mode", [lambda function: function, einjit.jit], ids=["alone", "jit"])
def test_jax_transforms_a_scan(mode, outer):
    w, x = jnp.asarray(W), jnp.asarray(X)
    got = outer(lambda w, x: transforms(jax, mode(chain(einjit.scan)), w, x))(w, x)
    assert_close_in_jax(got, jax.jit(lambda w, x: transforms(jax, chain(jax.lax.scan), w, x))(w, x))


def test_a_while_loop_has_forward_mode_in_pytorch():
    w, ours, theirs = torch.tensor(W), shrink(einjit.while_loop), shrink(torch_while)
    torch.testing.assert_close(func.jacfwd(ours)(w), func.jacfwd(theirs)(w))
    torch.testing.assert_close(func.vmap(ours)(torch.stack([w, w / 9])), torch.stack([theirs(w), theirs(w / 9)]))
    with pytest.raises(einjit.InputError, match="while_loop"):
        func.jacrev(ours)(w)


def test_a_while_loop_has_forward_mode_in_jax():
    w, ours, theirs = jnp.asarray(W), shrink(einjit.while_loop), shrink(jax.lax.while_loop)
    for transform in jax.jacfwd, lambda f: lambda w: jax.vmap(f)(jnp.stack([w, w / 9])):
        assert_close_in_jax(jax.jit(transform(ours))(w), transform(theirs)(w))
    with pytest.raises(einjit.InputError, match="while_loop"):
        jax.jacrev(ours)(w)


def test_a_step_sends_gradients_to_a_module():
    module, x = torch.nn.Linear(3, 3), torch.tensor(X)

    def loss(scan, x):
        return scan(lambda h, row: ((h @ module.weight.T + module.bias.exp() + row).sigmoid(), h.max(0)[0]), x[0], x)[1]

    def gradients(y):
        return y, torch.autograd.grad(y.sum(), list(module.parameters()))

    jitted = einjit.jit(lambda x: loss(einjit.scan, x))
    for _ in range(2):
        for y in jitted(x), loss(einjit.scan, x):
            torch.testing.assert_close(gradients(y), gradients(loss(torch_scan, x)))
        with torch.no_grad():
            module.bias += 1


@pytest.mark.parametrize(("library", "array"), [(jax, jnp.asarray), (func, torch.tensor)])
def test_what_a_step_reads_may_decide_the_library(library, array):
    def cube(w):
        return einjit.scan(lambda power, _: (power * w, None), 1.0, length=3)[0]

    w = array(np.float32(2))
    assert (cube(w).dtype, cube(w), library.grad(cube)(w)) == (w.dtype, 8, 12)


def test_a_scan_inside_torch_compile():
    w, x = torch.tensor(W), torch.tensor(X)
    torch.testing.assert_close(torch.compile(chain(einjit.scan), backend="eager")(w, x), chain(torch_scan)(w, x))


@pytest.mark.parametrize("dtype", [jnp.bfloat16, jnp.float32, jnp.int8])
@pytest.mark.parametrize("init", [0, jnp.asarray(0)], ids=["number", "weak array"])
def test_weak_carries_are_typed_as_in_jax(init, dtype):
    def run(scan):
        return scan(lambda c, x: ((c[0] + x, c[1] + 1), c[0] * c[1]), (init, init), jnp.arange(4, dtype=dtype))

    got, want = jax.tree.leaves(run(einjit.scan)), jax.tree.leaves(run(jax.lax.scan))
    assert [(x.dtype, x.tolist()) for x in got] == [(x.dtype, x.tolist()) for x in want]
