"""Quotients, bits, strides, windows and circular functions in programs, against NumPy and PyTorch."""

import itertools
import json

import numpy as np
import pytest
import torch
from helpers import assert_identical
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose

import einjit

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def program(expression, **arrays):
    def declare(name, x):
        return f"input {name}: {x.dtype.kind}{8 * x.dtype.itemsize}{list(x.shape)}\n"

    return einjit.Program.parse("".join(map(declare, arrays, arrays.values())) + f"output out = {expression}")


def run(expression, backend="jit", **arrays):
    inputs = list(arrays.values())
    return einjit.compile(program(expression, **arrays), inputs, backend=backend, fallback=False)(inputs)


def gradients(expression, **arrays):
    inputs = list(arrays.values())
    return einjit.compile(program(expression, **arrays).value_and_grad(list(arrays)), inputs, fallback=False)(inputs)[
        1:
    ]


def normal(*shape):
    return np.random.default_rng(len(shape)).normal(size=shape)


@pytest.mark.parametrize("backend", ["jit", "interpreter"])
@pytest.mark.parametrize("dtype", ["i1", "u2", "i4", "u4", "i8", "u8"])
def test_integers_at_their_edges(dtype, backend):
    limits = np.iinfo(dtype)
    edges = [limits.min, limits.max, limits.bits - 1, limits.bits, *range(-3, 4), 100, -100]
    x = np.array([edge for edge in edges if edge >= limits.min], dtype)
    names = "floor_divide remainder fmod bitwise_and bitwise_or bitwise_xor left_shift right_shift"
    for name in names.split():
        assert_identical(run(f"{name}(x, y)", backend, x=x[:, None], y=x), getattr(np, name)(x[:, None], x))
    for name, count in itertools.product(["left_shift", "right_shift"], [0, 3, limits.bits - 1, limits.bits, 100]):
        assert_identical(run(f"{name}(x, {count})", backend, x=x), getattr(np, name)(x, count))


@pytest.mark.parametrize("backend", ["jit", "interpreter"])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("name", ["floor_divide", "remainder", "fmod"])
def test_quotients_of_floats_are_exact(name, dtype, backend):
    limits = np.finfo(dtype)
    sizes = [0, 0.1, 0.3, 1, 3, 7.5, 1e4, np.inf, np.nan]
    if name != "floor_divide":
        sizes += [1e20, limits.max, limits.tiny, 3 * limits.smallest_subnormal]
    x = np.array([sign * size for size in sizes for sign in (1, -1)], dtype)
    got, want = run(f"{name}(x, y)", backend, x=x[:, None], y=x), getattr(np, name)(x[:, None], x)
    assert_identical(got, want)
    assert_identical(np.signbit(got[got == 0]), np.signbit(want[want == 0]))


def test_bytes_and_parts_are_read_unchanged():
    x = np.array([0.0, -0.0, 1.5, np.inf, np.nan], "f4")
    assert_identical(run('bitcast(x, "i32")', x=x), x.view("i4"))
    assert_identical(run('bitcast(x, "u16")', x=x.astype("f2")), x.astype("f2").view("u2"))
    z = run("complex(x, y)", x=x, y=x[::-1])
    assert_identical(z.real, x)
    assert_identical(run("imag(z)", z=z), x[::-1])
    with pytest.raises(einjit.Error, match="cannot read f32 as f64"):
        program('bitcast(x, "f64")', x=x)


def test_the_bits_of_products_are_summed_as_integers():
    x = normal(5, 37)
    assert_identical(run('sum(bitcast(x * x, "i64"), 1)', x=x), (x * x).view("i8").sum(1))


def test_every_kind_of_slice():
    x, bounds = np.arange(7.0), [None, -9, -3, 0, 2, 9]
    cuts = [slice(*cut) for cut in itertools.product(bounds, bounds, [-9, -2, -1, 2, 3])]
    joined = "concat([" + ", ".join(f"slice(x, {cut.start}, {cut.stop}, 0, step={cut.step})" for cut in cuts) + "])"
    want = np.concatenate([x[cut] for cut in cuts])
    assert_identical(run(joined, x=x), want)
    assert_identical(gradients(f"sum({joined})", x=x)[0], np.bincount(want.astype(int)).astype(float))


@pytest.mark.parametrize("size", [1, 3, 8, 9])
@pytest.mark.parametrize("step", [1, 2])
def test_a_convolution_and_its_gradients(size, step):
    arrays = {"x": normal(2, 3, 9, 10), "w": normal(4, 3, size, 2)}
    windows = f"slice(sliding_window_view(sliding_window_view(x, {size}, 2), 2, 3), None, None, 2, step={step})"
    x, w = (torch.tensor(each, requires_grad=True) for each in arrays.values())
    torch.nn.functional.conv2d(x, w, stride=(step, 1)).sin().sum().backward()
    got = gradients(f'sum(sin(einsum("bchwij,ocij->bohw", {windows}, w)))', **arrays)
    assert_allclose(got[0], x.grad, atol=1e-12)
    assert_allclose(got[1], w.grad, atol=1e-12)


def test_a_convolutions_gradient_stores_no_windows():
    x, w = normal(16, 4096), normal(16, 16, 25)
    loss = 'sum(tanh(einsum("ctk,ock->ot", sliding_window_view(x, 25, 1), w)))'
    compiled = einjit.compile(program(loss, x=x, w=w).value_and_grad(["x", "w"]), [x, w], threads=1, fallback=False)
    assert compiled.report["peak_bytes"] < sliding_window_view(x, 25, 1).nbytes / 3


def test_large_concatenations_fuse_into_their_readers():
    x = normal(300, 500)
    rolls = [(1, 0), (-1, 0), (1, 1), (-7, 1)]
    stencil = " + ".join(f"roll(x, {shift}, {axis})" for shift, axis in rolls)
    assert_identical(run(stencil, x=x), sum(np.roll(x, *roll) for roll in rolls))
    assert einjit.compile(program(stencil, x=x), [x], fallback=False).report["peak_bytes"] < x.nbytes / 10
    padded = np.pad(np.exp(x), [(2, 3), (0, 0)], constant_values=4)
    for axis in 0, 1:
        assert_allclose(run(f"sum(sqrt(pad(exp(x), 2, 3, 0, 4)), {axis})", x=x), np.sqrt(padded).sum(axis), rtol=1e-13)
    assert_allclose(run("tanh(stack([x, -x], 1))", x=x), np.tanh(np.stack([x, -x], 1)), rtol=1e-14)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("name", ["sin", "cos", "tan"])
def test_circular_functions_are_within_two_ulp_at_every_size(name, dtype):
    rng, top = np.random.default_rng(0), np.finfo(dtype).maxexp - 3
    exponents = np.concatenate([rng.integers(-8, 32, 200_000), rng.integers(-top, top, 20_000)])
    near_zeros = np.concatenate([np.arange(90_000), rng.integers(2**30, size=20_000)]) * (np.pi / 2)
    x = rng.permutation(np.concatenate([np.ldexp(rng.uniform(-2, 2, len(exponents)), exponents), near_zeros]))
    x = x.astype(dtype)
    want = getattr(np, name)(x.astype(np.longdouble))
    assert np.max(abs(run(f"{name}(x)", x=x) - want) / np.spacing(abs(want).astype(dtype))) <= 2
    special = np.array([0.0, -0.0, np.inf, -np.inf, np.nan], dtype)
    assert_identical(run(f"{name}(x)", x=special), getattr(np, name)(special))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_truth_values_are_combined_and_counted(dtype):
    x = normal(70, 37).astype(dtype)
    inside = "bitwise_xor(x > -1, x > 1)"
    assert_identical(run(inside, x=x), (x > -1) ^ (x > 1))
    assert_identical(run(f"sum({inside}, 0)", x=x), ((x > -1) ^ (x > 1)).sum(0))


@pytest.mark.parametrize(
    ("shape", "axes"), [((4_300_003,), None), ((70, 61_441), 0), ((2_051, 2_100), None), ((45, 50, 33, 60), (0, 2, 3))]
)
def test_a_large_array_is_read_once_for_its_mean_and_its_variance(shape, axes):
    # Far from 0, the mean of a chunk is rounded by a large part of the spread.
    x = np.random.default_rng(0).standard_normal(shape, np.float32) + np.float32(1e4)
    moments = einjit.jit(lambda x: (x.mean(axes), x.var(axes, ddof=1)), fallback=False)
    (mean, variance), wide = moments(x), x.astype(np.float64)
    assert_allclose(mean, wide.mean(axes), rtol=1e-6)
    assert_allclose(variance, wide.var(axes, ddof=1), rtol=5e-5)
    kernels = json.loads(moments.compiled(x).explain("json"))["kernels"]
    assert sum(kernel["bytes"] for kernel in kernels) < 1.7 * x.nbytes

    x.flat[-1] = np.inf
    assert_identical(np.isnan(moments(x)[1]), np.isnan(x.var(axes)))
