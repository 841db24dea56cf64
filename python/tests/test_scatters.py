"""Scattered maxima, and the assignments that are built on them."""

from typing import Any

import numpy as np
import pytest
from helpers import assert_identical

import einjit

RANDOM = np.random.default_rng(0)


def combined(ufunc: np.ufunc) -> Any:
    def function(x: Any, places: Any, values: Any) -> Any:
        y = x.copy()
        ufunc.at(y, places, values)
        return y

    return function


def assigned(x: Any, places: Any, values: Any) -> Any:
    y = x.copy()
    y[places] = values
    return y


FUNCTIONS = {"maximum": combined(np.maximum), "minimum": combined(np.minimum), "assigned": assigned}


def operands(dtype: str, extent: int, count: int) -> list[np.ndarray]:
    x, values = (RANDOM.integers(-128, 128, (rows, 3)) for rows in (extent, count))
    x, values = (each > 100 if dtype == "bool" else each.astype(dtype) for each in (x, values))
    if "float" in dtype:
        values[1, 1] = x[2, 2] = np.nan
    return [x, RANDOM.integers(-extent, extent, count), values]


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("dtype", ["bool", "int8", "uint16", "int64", "float16", "float32"])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_updates_at_traced_indices_agree_with_numpy(name: str, dtype: str) -> None:
    for extent, count in (40, 60), (700, 9000):
        arrays = operands(dtype, extent, count)
        np.testing.assert_array_equal(einjit.jit(FUNCTIONS[name])(*arrays), FUNCTIONS[name](*arrays), strict=True)


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("backend", ["interpreter", "numpy", "torch", "jax"])
@pytest.mark.parametrize("dtype", ["bool", "int8", "uint8", "float32"])
def test_every_backend_scatters_a_maximum(backend: str, dtype: str) -> None:
    if backend in ("torch", "jax"):
        pytest.importorskip(backend)
    arrays, function = operands(dtype, 40, 60), FUNCTIONS["maximum"]
    np.testing.assert_array_equal(einjit.jit(function, backend=backend)(*arrays), function(*arrays))


@pytest.mark.parametrize("name", FUNCTIONS)
def test_the_plan_of_an_update_is_linear_in_its_size(name: str) -> None:
    small, large = (einjit.jit(FUNCTIONS[name]).compiled(*operands("float32", n, n)).report for n in (3000, 300_000))
    # The check of many indices takes two more kernels than that of a few, and an assignment has two checks.
    assert large["kernels"] <= min(small["kernels"] + 4, 14)
    assert large["peak_bytes"] < 100 * 300_000


def test_equal_maxima_share_the_derivative() -> None:
    x, places, values = np.array([1.0, 5, 2]), np.array([0, 0, 1, 2, 2]), np.array([3.0, 3, 4, 2, 1])

    def weighted(x: Any, values: Any) -> Any:
        return FUNCTIONS["maximum"](x, places, values) @ np.array([2.0, 4, 8])

    _, (by_x, by_values) = einjit.value_and_grad(weighted, argnums=(0, 1))(x, values)
    assert_identical(by_x, np.array([0.0, 4, 4]))
    assert_identical(by_values, np.array([1.0, 1, 0, 4, 0]))
    tangents = (np.array([1.0, 2, 3]), np.array([4.0, 5, 6, 7, 8]))
    assert einjit.jvp(weighted, (x, values), tangents)[1] == by_x @ tangents[0] + by_values @ tangents[1]
