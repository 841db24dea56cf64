"""`einjit.vmap` and `einjit.jvp` give what JAX's give."""

from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import assert_identical

import einjit

X, W, B = (np.random.default_rng(0).normal(size=shape) for shape in [(4, 3), (3, 3), (2, 4, 3)])
JAX = SimpleNamespace(
    **{name: getattr(jax, name) for name in ("vmap", "jvp", "value_and_grad")},
    **{name: getattr(jax.lax, name) for name in ("scan", "while_loop")},
    tanh=jnp.tanh,
    cumsum=jnp.cumsum,
)


def chain(ns, x, w):
    return ns.scan(lambda h, row: (ns.tanh(h @ w + row), h @ h), x[0], x)[1].sum()


def shrink(ns, x):
    return ns.while_loop(lambda c: c[0] @ c[0] > 0.01, lambda c: (ns.tanh(c[0]) / 2, c[1] + 1), (x, 0))


USES = {
    "vmap": lambda ns, x, w, b: ns.vmap(lambda a, b: a @ w + b.sum())(x, x),
    "in_axes": lambda ns, x, w, b: ns.vmap(lambda a, b, k: a @ b * k, [-1, None, None])(b, x, 2),
    "out_axes": lambda ns, x, w, b: ns.vmap(lambda a: (a, a @ w, [w + 1, 2.0]), 1, (-1, 1, [None, 0]))(b),
    "containers": lambda ns, x, w, b: ns.vmap(lambda d: d["w"] @ d["x"][0] + d["x"][1], ({"x": 0, "w": None},))(
        {"w": w, "x": (x, x[:, 0])}
    ),
    "keywords": lambda ns, x, w, b: ns.vmap(lambda w, *, row: w @ row, None)(w, row=x),
    "no entries": lambda ns, x, w, b: ns.vmap(lambda a: a @ w)(x[:0]),
    "nested": lambda ns, x, w, b: ns.vmap(lambda a: ns.vmap(lambda c: (a - c).max())(x))(w),
    "indices": lambda ns, x, w, b: ns.vmap(lambda a: ns.cumsum(a, 0)[a[:, 0].argmax()])(b),
    "vmap of scan": lambda ns, x, w, b: ns.vmap(lambda a: chain(ns, a, w))(b),
    "scan of vmap": lambda ns, x, w, b: ns.scan(lambda h, a: (ns.vmap(lambda u, v: u * v.sum())(h, a), h), x, b),
    "vmap of while_loop": lambda ns, x, w, b: ns.vmap(lambda a: shrink(ns, a))(x * x[:, :1] ** 2),
    "vmap of a gradient": lambda ns, x, w, b: ns.vmap(ns.value_and_grad(lambda w, a: chain(ns, a, w)), (None, 0))(w, b),
    "gradient of vmap": lambda ns, x, w, b: ns.value_and_grad(lambda w: ns.vmap(lambda a: chain(ns, a, w))(b)[1])(w),
    "jvp": lambda ns, x, w, b: ns.jvp(lambda x, w: {"y": ns.tanh(x @ w), "c": 2.0}, (x, w), (b[0], w.T)),
    "jvp of floats": lambda ns, x, w, b: ns.jvp(lambda p: p[0] * x + p[1] ** 2, [(0.5, 2.0)], [(1.0, -1.0)]),
    "jvp of scan": lambda ns, x, w, b: ns.jvp(lambda w: chain(ns, x, w), (w,), (w.T,)),
    "jvp of while_loop": lambda ns, x, w, b: ns.jvp(lambda a: shrink(ns, a)[0], (x[0],), (x[1],)),
    "jvp of a gradient": lambda ns, x, w, b: ns.jvp(ns.value_and_grad(lambda w: chain(ns, x, w)), (w,), (w.T,)),
    "jvp of jvp": lambda ns, x, w, b: ns.jvp(lambda v: ns.jvp(lambda w: chain(ns, x, w), (v,), (v,)), (w,), (w.T,)),
    "vmap of jvp": lambda ns, x, w, b: ns.vmap(lambda t: ns.jvp(lambda x: chain(ns, x, w), (x,), (t,)), 0, (None, 0))(
        b
    ),
    "gradient of jvp": lambda ns, x, w, b: ns.value_and_grad(lambda v: ns.jvp(lambda w: chain(ns, x, w), [v], [w])[1])(
        w
    ),
}


@pytest.mark.parametrize("use", USES)
def test_a_use_agrees_with_jax(use):
    with jax.enable_x64(True):
        want = jax.tree.map(np.asarray, USES[use](JAX, *map(jnp.asarray, (X, W, B))))
    for got in USES[use](einjit, X, W, B), einjit.jit(lambda *arrays: USES[use](einjit, *arrays))(X, W, B):
        jax.tree.map(lambda got, want: np.testing.assert_allclose(got, want, 1e-10, 1e-12, strict=True), got, want)


def test_a_batch_makes_no_loop():
    program = str(einjit.vmap(lambda a, w: a @ w, (0, None)).program(X, W))
    assert program.count("einsum(") == 1 and "scan" not in program


def test_vmap_keeps_the_options_of_a_jitted_function():
    @einjit.jit(static="settings", stability="logspace_max", backend="interpreter")
    def product(x, settings):
        return einjit.log(einjit.exp(x * settings.real).sum())

    batched = einjit.vmap(product, (0, None))
    np.testing.assert_allclose(batched(np.array([[1.0, 1], [-1, -1]]), 1e4), np.log(2) + np.array([1e4, -1e4]))
    assert batched.compiled(X, 1.0).report["backend"] == "interpreter"


def test_a_mapped_function_follows_what_it_reads():
    state = SimpleNamespace(factor=2)
    batched = einjit.vmap(lambda a: a * state.factor)
    assert_identical(batched(X), X * 2)
    state.factor = 3
    assert_identical(batched(X), X * 3)


def test_numbers_passed_by_keyword_are_shared():
    assert_identical(einjit.vmap(lambda a, scale, power: scale * a**power)(X, scale=0.5, power=1), X / 2)


def test_a_complex_number_has_a_tangent():
    assert einjit.jvp(lambda z: z * z, [1 + 1j], [1j]) == (2j, -2 + 2j)


def test_integers_and_none_have_no_tangent():
    def f(x, w, at, power):
        return (x @ w)[at] ** power, x.argmax()

    at = np.array([1, 0])
    for tangent in None, at, np.zeros(2, jax.dtypes.float0):
        _, (moved, position) = einjit.jvp(f, (X, W, at, 2), (B[0], None, tangent, 0))
        np.testing.assert_allclose(moved, (2 * (X @ W) * (B[0] @ W))[at])
        assert_identical(position, np.int64(0))
    assert_identical(einjit.jvp(np.exp, [X], [None])[1], np.zeros(X.shape))


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (lambda x: einjit.vmap(lambda a, b: a)(x, x[1:]), einjit.InputError, "4 in `a` and 3 in `b`"),
        (lambda x: einjit.vmap(lambda a: a, 2)(x), einjit.InputError, "`a` has no axis 2"),
        (lambda x: einjit.vmap(lambda a: a, 0, 2)(x), einjit.InputError, "`result` has no axis 2"),
        (lambda x: einjit.vmap(lambda a: a, None)(x), einjit.InputError, "at least one array"),
        (lambda x: einjit.vmap(lambda a: a, (0, 0))(x), einjit.InputError, "a tuple of 2"),
        (lambda x: einjit.vmap(lambda a: a, ([0],))(x), einjit.InputError, "`in_axes` has a list of 1"),
        (lambda x: einjit.vmap(lambda a: a, 0, None)(x), einjit.InputError, "differs between the entries"),
        (lambda x: einjit.vmap(lambda a, n: a)(x, 3), einjit.DTypeError, "`n` is .* no axis to map"),
        (lambda x: einjit.vmap(lambda a: a, "0"), einjit.DTypeError, "integers and None"),
        (lambda x: einjit.jvp(abs, x, x), einjit.DTypeError, "must be tuples"),
        (lambda x: einjit.jvp(abs, (x,), (x, x)), einjit.DTypeError, "a tuple of 2"),
        (lambda x: einjit.jvp(abs, (x,), (x[0],)), einjit.InputError, r"`tangents\[0\]` has \(3,\)"),
        (lambda x: einjit.jvp(abs, (x,), (x > 0,)), einjit.DTypeError, r"`tangents\[0\]` is bool"),
        (einjit.jit(lambda x: einjit.jvp(abs, [x], [x]), stability="scaled_max"), einjit.UnsupportedError, "stabil"),
    ],
)
def test_errors(function, error, message):
    for mode in function, einjit.jit(function):
        with pytest.raises(error, match=message):
            mode(X)
