"""Traced arrays follow the array API standard, so libraries that are written over it run on them."""

# ruff: noqa: E501

import inspect
import os
import subprocess
import sys

import array_api_strict as strict
import einops
import einops.array_api
import numpy as np
import pytest
import torch
from helpers import assert_identical, integers
from numpy_cases import arrays, function_of, lines

import einjit

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

BY_VALUE = {"argsort", "sort", "nonzero", "unique_all", "unique_counts", "unique_inverse", "unique_values"}
FUNCTIONS = {
    name: function
    for name in strict.__all__
    if inspect.isfunction(function := getattr(strict, name)) and "strict" not in name and name not in BY_VALUE
}
ELEMENTWISE = [
    name for name, f in FUNCTIONS.items() if f.__module__.endswith("elementwise_functions") and name != "clip"
]

LINES = lines("""
xp.asarray([1, 2]), xp.asarray(x, dtype=xp.float32, copy=True), xp.asarray(True), xp.asarray(1j, device=x.device), xp.from_dlpack(x)
xp.arange(5), xp.arange(1, 2, 0.25, dtype=xp.float32), xp.linspace(0, 1, 4, endpoint=False), xp.eye(2, 3, k=-1, dtype=xp.int8)
xp.zeros((2, 1)), xp.ones(2, dtype=xp.bool), xp.full((2,), 3), xp.empty((0, 2)), xp.empty_like(x[:0, :]), xp.full_like(n, 2)
xp.zeros_like(x, dtype=xp.int16), xp.ones_like(z, device=x.device), *xp.meshgrid(v, v[:2], indexing="ij"), xp.tril(t, k=1), xp.triu(x)
xp.astype(x, xp.int32), xp.astype(x, xp.float64, copy=False), *xp.broadcast_arrays(x, v), xp.broadcast_to(v, xp.broadcast_shapes((2, 1), (6,)))
xp.asarray([xp.can_cast(n, xp.int8), xp.isdtype(x.dtype, "real floating"), xp.result_type(x, z, 1.0) == xp.complex128]), x * xp.finfo(x).eps * xp.iinfo(n).bits
xp.clip(x, min=0.0), xp.clip(x, w, 3.0), xp.where(m, x, xp.pi), xp.take(x, k, axis=1), xp.take_along_axis(x, n % 4, axis=0), xp.isin(n, k)
xp.matmul(x, v), xp.tensordot(t, x, axes=1), xp.matrix_transpose(t), xp.vecdot(z, z, axis=-2), xp.linalg.vector_norm(x, axis=0)
xp.concat([x, w], axis=None), xp.expand_dims(x, axis=-1), xp.flip(t, axis=1), xp.moveaxis(t, 0, -1), xp.permute_dims(t, (1, 0, 2))
xp.repeat(x, 2, axis=1), xp.reshape(x, (3, -1), copy=True), xp.roll(x, 2), xp.squeeze(x[:1, :], 0), xp.stack([x, w], axis=1), xp.tile(v, (2, 2)), *xp.unstack(t)
xp.argmax(x, axis=0), xp.argmin(n, keepdims=True), xp.count_nonzero(m, axis=1), xp.searchsorted(xp.cumulative_sum(p[0, :]), x, side="right")
xp.cumulative_prod(x, axis=0, include_initial=True), xp.max(x, axis=(0, 1)), xp.min(n), xp.mean(z), xp.prod(n, axis=0, dtype=xp.int32)
xp.sum(xp.astype(n, xp.uint8)), xp.std(x, axis=0, correction=0.5), xp.var(x, keepdims=True), xp.all(m, axis=0), xp.any(x), xp.diff(x, n=2, prepend=w)
y = xp.zeros(x.shape); y[0, ...] = v; y[m] = 2.0; y[:, ::2] *= w[:, 1::2]; y = (y.to_device(x.device),)
""")


def traced_and_strict(function, given):
    got = einjit.jit(lambda given: function(next(iter(given.values())).__array_namespace__(), given))(given)
    return got, function(strict, {name: strict.asarray(x) for name, x in given.items()})


def assert_same(got, want):
    for x, y in zip(got, want, strict=True):
        np.testing.assert_allclose(x, np.from_dlpack(y), 1e-12, 1e-12, strict=True)


@pytest.mark.parametrize("line", LINES)
def test_the_standards_functions(line):
    assert_same(*traced_and_strict(lambda xp, given: function_of(line, xp=xp)(**given), arrays("float64")))


@pytest.mark.parametrize("name", ELEMENTWISE)
def test_the_standards_elementwise_functions(name):
    given, count, taken = arrays("float64"), len(inspect.signature(FUNCTIONS[name]).parameters), []
    given |= {
        "q": abs(given["n"])[::-1],
        "o": given["m"][::-1],
        "u": given["z"][::-1],
    }
    for operands in "xp", "nq", "mo", "zu":
        try:
            FUNCTIONS[name](*(strict.asarray(given[each]) for each in operands[:count]))
            taken.append(operands[:count])
        except (TypeError, ValueError):
            pass
    assert taken
    assert_same(*traced_and_strict(lambda xp, a: [getattr(xp, name)(*map(a.get, each)) for each in taken], given))


def test_no_function_of_the_standard_is_left_out():
    untested = [name for name in FUNCTIONS if name not in ELEMENTWISE and f"xp.{name}(" not in " ".join(LINES)]
    assert set(untested) <= {"__array_namespace_info__"}


def test_the_inspection_api():
    def inspect_namespace(x):
        xp = x.__array_namespace__(api_version="2024.12")
        info = xp.__array_namespace_info__()
        assert not info.capabilities()["data-dependent shapes"]
        assert info.default_device() == x.device in info.devices()
        assert info.dtypes().keys() == strict.__array_namespace_info__().dtypes().keys()
        assert list(info.dtypes(kind=("bool", "real floating"))) == ["bool", "float32", "float64"]
        assert not hasattr(xp, "no_such_function")
        with pytest.raises(einjit.InputError, match=r"not '2020\.10'"):
            x.__array_namespace__(api_version="2020.10")
        return xp.zeros(1, dtype=info.default_dtypes()["indexing"])

    assert_identical(einjit.jit(inspect_namespace)(np.ones(1)), np.zeros(1, np.int64))


def with_einops(library, x):
    packed, shapes = library.pack([x, x[:, 0]], "a * c")
    return [
        library.rearrange(x, "a (b d) c -> d (c a) b", d=2),
        library.rearrange([x, -x], "n a b c -> a (n b) c"),
        library.repeat(x, "a b c -> a (b 2) r c", r=3),
        *(library.reduce(x, "a (b 2) c -> c b", how) for how in ("max", "min", "sum", "mean", "prod")),
        *library.unpack(packed * 2, shapes, "a * c"),
    ]


@pytest.mark.parametrize(
    ("library", "convert"), [(einops, np.array), (einops.array_api, np.array), (einops, torch.tensor)]
)
def test_einops(library, convert):
    x = integers(2, 4, 3)
    for got, want in zip(
        einjit.jit(lambda x: with_einops(library, x))(convert(x)), with_einops(einops, x), strict=True
    ):
        assert_identical(np.asarray(got), want)


IN_A_NEW_PROCESS = """
import numpy as np, einjit
from scipy import integrate, special, stats

def late(x):
    import einops
    return einops.einsum(x, einops.rearrange(x, "a b -> b a"), "a b, b c -> a c")

x = np.random.default_rng(0).uniform(0.1, 0.9, (4, 7))
for function in [
    late,
    lambda x: special.logsumexp(x, axis=1),
    lambda x: special.logsumexp(x, b=x),
    lambda x: special.softmax(x, axis=0) + special.log_softmax(x, axis=1),
    lambda x: special.erf(x) + special.gammaln(x) + special.digamma(x) + special.xlogy(x, x) + special.expit(x),
    lambda x: stats.zscore(x, axis=1),
    lambda x: stats.entropy(x, axis=1) + stats.skew(x, axis=1) + stats.gmean(x, axis=1) + stats.sem(x, axis=1),
    lambda x: integrate.trapezoid(x) + integrate.simpson(x) + integrate.cumulative_trapezoid(x)[:, 2],
]:
    np.testing.assert_allclose(einjit.jit(function)(x), function(x), 1e-11, strict=True)
"""


def test_scipy_and_an_import_of_einops_while_tracing():
    subprocess.run([sys.executable, "-c", IN_A_NEW_PROCESS], check=True, env=os.environ | {"SCIPY_ARRAY_API": "1"})
