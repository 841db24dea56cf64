"""Traced arrays mean what the arrays of the caller's library mean."""

import itertools
import operator

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from helpers import assert_identical, integers

import einjit

OPERATORS = [operator.add, operator.mul, operator.truediv, operator.lt, operator.pow]
DTYPES = ["bool", "uint8", "int32", "float16", "bfloat16", "float32"]
NUMBERS = [2, 0.5, np.float64(2), np.int64(2), np.float32(2)]


def combinations(x, others):
    return [op(*pair) for op in OPERATORS for other in others for pair in ((x, other), (other, x))]


@pytest.mark.parametrize("dtype", DTYPES[1:])
def test_promotion_follows_torch(dtype):
    x = torch.tensor([1, 2, 4]).to(getattr(torch, dtype))
    others = [torch.tensor(values).to(getattr(torch, name)) for name in DTYPES[1:] for values in (2, [2, 1, 2])]
    others += [torch.tensor(2.0, dtype=torch.float64), 2, 0.5]
    torch.testing.assert_close(einjit.jit(combinations)(x, others), combinations(x, others))

    def with_scalars(x):
        return (
            [op(x, number) for op in OPERATORS for number in NUMBERS],
            x.sum(),
            x * 1e5 / 1e5 if x.dtype == torch.int32 else x,
        )

    torch.testing.assert_close(einjit.jit(with_scalars)(x), with_scalars(x))


@pytest.mark.parametrize("dtype", DTYPES[1:])
def test_promotion_follows_jax(dtype):
    x = jnp.array([1, 2, 4], dtype)
    others = [*(jnp.array([2, 1, 2], name) for name in DTYPES[1:]), jnp.asarray(2.0), 2, 0.5]

    def everything(x, others):
        return [*combinations(x, others), *(op(x, n) for op in OPERATORS for n in NUMBERS), x.sum(), x.mean()]

    for got, want in zip(einjit.jit(everything)(x, others), everything(x, others), strict=True):
        assert got.dtype == want.dtype
        np.testing.assert_allclose(np.float32(got), np.float32(want), rtol=1e-2 if got.itemsize == 2 else 1e-6)


def test_a_number_stays_weak_through_jax_jit():
    scaled, x = einjit.jit(lambda x, rate: x * (1 - rate)), jnp.ones(2, jnp.bfloat16)
    assert jax.jit(scaled)(x, 0.5).dtype == jnp.bfloat16
    assert jax.jit(scaled)(x, jnp.float32(0.5)).dtype == jnp.float32


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.transpose(-2, -1),
        lambda x: x[0].transpose(0, 1),
        lambda x: x.max(1),
        lambda x: x.min(dim=-1, keepdim=True),
        lambda x: x.max(x[0]) + x.min(),
        lambda x: x.sum(1, True) + x.sum(()) + x.mean(dim=(0, 1), keepdim=True),
        lambda x: x.squeeze(0) * x.size(1) * x.dim() * x.numel(),
        lambda x: x[0, :, [1, 2]],
        lambda x: x + torch.ones(x.shape, dtype=x.dtype, device=x.device),
        lambda x: x if x.dtype == torch.float32 else -x,
    ],
)
def test_methods_mean_what_they_mean_to_torch(function):
    x = torch.tensor(integers(2, 3, 3, dtype=np.float32))
    torch.testing.assert_close(einjit.jit(function)(x), function(x))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.transpose(2, 0, 1),
        lambda x: x - x.max(axis=1, keepdims=True),
        lambda x: x.astype(np.float64).transpose(0, 1, 2).min(1) / x.size,
        lambda x: x[::-1] @ np.eye(3, dtype=x.dtype),
    ],
)
def test_what_torch_would_refuse_means_what_it_means_to_numpy(function):
    x = integers(2, 3, 3, dtype=np.float32)
    assert_identical(einjit.jit(function)(torch.tensor(x)).numpy(), function(x))


def test_python_numbers_stay_python_numbers():
    def gated(x, rate):
        return x * ((rate > 0) * rate), x * ((rate > 0) + (rate > -1)), x * (rate * 1j), x * -(rate > 0)

    x = np.ones(2, np.float32)
    for got, want in zip(einjit.jit(gated)(x, 0.25), gated(x, 0.25), strict=True):
        assert_identical(got, want)


def over_a_list(x):
    parts = [x * 1, x * 2]
    for part in parts:
        part -= x[0]
    return parts


def through_views(x):
    y = x * 1
    flat, columns, first, element = y.reshape(-1), y.T, y[0], y[0, 0] * 1
    for row in y[1:]:
        row *= 3
    columns += x.T
    flat /= 2
    return y, flat, first, element, y[1:, 1]


def keeping_the_type(x):
    y = alias = x * 1
    y += x.sum(0) > 0
    total = other = x.sum()
    total += 1
    return alias, other


@pytest.mark.parametrize("function", [over_a_list, through_views, keeping_the_type])
@pytest.mark.parametrize("convert", [np.array, torch.tensor, jnp.array])
def test_updates_in_place(function, convert):
    x = convert(integers(3, 3, dtype=np.float32))
    for got, want in zip(einjit.jit(function)(x), function(x), strict=True):
        assert_identical(np.asarray(got), np.asarray(want))


def test_an_update_that_cannot_reach_the_caller_is_not_silent():
    def step(w):
        w -= 1
        return w.sum()

    w = np.ones(2)
    with pytest.warns(UserWarning, match="changes `w` in place"):
        assert einjit.jit(step)(w) == 0
    assert_identical(w, np.ones(2))
    weights = [torch.ones(2)]

    def descend(x):
        for w in weights:
            w -= x
        return x

    with pytest.raises(einjit.UnsupportedError, match="tensor from outside"):
        einjit.jit(descend)(torch.ones(2))


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
def test_arrays_with_a_meaning_of_their_own_are_refused(tmp_path):
    for special in np.ma.array([[1.0, 2.0]], mask=[[False, True]]), np.matrix([[1.0, 2.0]]):
        for function, argument in (lambda x: x * x, special), (lambda x, special=special: x + special, np.ones(2)):
            with pytest.raises(einjit.DTypeError, match=f"is a {type(special).__name__}"):
                einjit.jit(function)(argument)
    mapped = np.memmap(tmp_path / "mapped", np.float64, "w+", shape=2)
    assert einjit.jit(lambda x: (x + 1).sum())(mapped) == 2


SPECIAL = [0.0, -0.0, 1.0, -1.0, 2.0, -2.0, 0.5, -0.5, 3.0, -3.0, 1e-3, 7.5, 1e4, -1e4, np.inf, -np.inf, np.nan]


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_powers_of_special_values(dtype):
    x, y = np.array(list(itertools.product(SPECIAL, repeat=2)), dtype).T
    with np.errstate(all="ignore"):
        want = (np.float64(x) ** np.float64(y)).astype(dtype)
    got = einjit.jit(operator.pow)(x, y)
    np.testing.assert_array_max_ulp(got, want, 1)
    assert (np.signbit(got) == np.signbit(want))[~np.isnan(want)].all()


def test_powers_of_integers_and_complex_numbers():
    n = np.arange(-3, 4)
    assert_identical(
        einjit.jit(lambda n: n[:, None] ** (n + 3) + 3 ** (20 * n + 60))(n), n[:, None] ** (n + 3) + 3 ** (20 * n + 60)
    )
    assert_identical(einjit.pow(n, np.full(7, -3)), np.array([0, 0, -1, 0, 1, 0, 0]))
    z = np.array([0, 4, -4, 1 + 2j])
    for exponent in 1.5, 0, 3, 2 + 1j:
        np.testing.assert_allclose(einjit.pow(z, exponent), z**exponent, rtol=1e-14, atol=1e-14)


def test_gradients_of_powers_at_zero():
    x, y = np.array([0.0, 0.0, 0.0, 2.0, -2.0]), np.array([0.0, 1.0, 2.5, 3.0, 3.0])
    _, (for_x, for_y) = einjit.value_and_grad(lambda x, y: (x**y).sum(), argnums=(0, 1))(x, y)
    assert for_x.tolist() == [0, 1, 0, 12, 12]
    np.testing.assert_allclose(for_y, [0, 0, 0, 8 * np.log(2), np.nan])
