"""Operands and assertions that the tests share."""

from typing import Any

import numpy as np


def integers(*shape: int, dtype: Any = np.float64) -> np.ndarray:
    """Small whole numbers, so that every order of summation gives the same bits."""
    random = np.random.default_rng([len(shape), *shape])
    kind = np.dtype(dtype).kind
    values = random.integers(0 if kind in "bu" else -3, 2 if kind == "b" else 4, shape)
    return np.array(values + 1j * random.integers(-3, 4, shape) if kind == "c" else values, dtype)


def assert_identical(got: Any, want: Any) -> None:
    """The same shape, dtype and values."""
    np.testing.assert_array_equal(got, want, strict=True)
