"""Turns whatever a caller passed into arrays that the native code can read."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._errors import DTypeError, InputError

# NumPy's characters for the types that einjit computes in.
_TYPE_CODES = "?bhilqBHILQefdFD"


def as_dtype(requested: Any) -> np.dtype[Any]:
    try:
        dtype: np.dtype[Any] = np.dtype(requested)
    except TypeError as error:
        raise DTypeError(f"dtype: {error}") from error
    return dtype


def check_dtype(dtype: np.dtype[Any], owner: str) -> None:
    if dtype.char not in _TYPE_CODES:
        raise DTypeError(f"{owner} has dtype {dtype}; einjit takes bool, integers, float16 to 64 and complex64 or 128")


def as_readable(operand: Any, position: int) -> NDArray[Any]:
    """Copies an array only if its bytes are swapped or its strides split elements."""
    try:
        array = np.asarray(operand)
    except ValueError as error:
        raise InputError(f"operand {position} is not an array: {error}") from error
    except (TypeError, RuntimeError) as error:
        raise DTypeError(f"operand {position} cannot become a NumPy array: {error}") from error
    check_dtype(array.dtype, f"operand {position}")
    axes = zip(array.shape, array.strides, strict=True)
    if array.dtype.isnative and not any(extent > 1 and stride % array.itemsize for extent, stride in axes):
        return array
    return array.astype(array.dtype.newbyteorder("="))
