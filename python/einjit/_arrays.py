"""Turns whatever a caller passed into arrays that the native code can read."""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._errors import DTypeError, InputError

# NumPy's characters for the types that einjit computes in.
TYPE_CODES = "?bhilqBHILQefdFD"
# Those that NumPy's einsum has besides: `object`, `longdouble` and `clongdouble`.
NUMPY_ONLY_CODES = "OgG"


def as_dtype(requested: Any) -> np.dtype[Any]:
    try:
        dtype: np.dtype[Any] = np.dtype(requested)
    except (TypeError, ValueError, SyntaxError) as error:
        raise DTypeError(f"dtype: {error}") from error
    return dtype


def dtype_name(dtype: Any) -> str:
    """NumPy's name for an element type of any library, or "bfloat16"."""
    if type(dtype).__module__ == "torch":
        return str(dtype).removeprefix("torch.")
    return dtype if isinstance(dtype, str) and dtype == "bfloat16" else as_dtype(dtype).name


def check_dtype(dtype: np.dtype[Any], owner: str) -> None:
    if dtype.char not in TYPE_CODES:
        raise DTypeError(f"{owner} has dtype {dtype}; einjit takes bool, integers, float16 to 64 and complex64 or 128")


def shape_of(operand: Any, position: int) -> tuple[int, ...]:
    """Converts only what has no shape, so the arrays of a framework may be anywhere."""
    shape = getattr(operand, "shape", None)
    if isinstance(shape, tuple) or np.iterable(shape):
        return tuple(shape)
    array = as_array(operand, position)
    if array.dtype.char not in NUMPY_ONLY_CODES:
        check_dtype(array.dtype, f"operand {position}")
    return array.shape


def overrides_numpy(operand: Any) -> bool:
    """Whether its class has its own meaning for NumPy's functions, as arrays with units do."""
    usual = np.ndarray.__array_function__
    return getattr(type(operand), "__array_function__", usual) is not usual


def is_tensor(operand: Any) -> bool:
    """Whether it is PyTorch's. `torch.compile` can trace this test."""
    return "torch" in sys.modules and isinstance(operand, sys.modules["torch"].Tensor)


def has_mask(operand: Any) -> bool:
    """Whether it is a masked array. NumPy imports their module only on first use."""
    return isinstance(operand, getattr(sys.modules.get("numpy.ma"), "MaskedArray", ()))


def check_unmasked(operand: Any, position: int) -> None:
    if has_mask(operand) and not operand.dtype.names and np.ma.is_masked(operand):
        raise DTypeError(f"operand {position} has masked entries, which einjit would count; pass its `filled(0)`")


def as_array(operand: Any, position: int) -> NDArray[Any]:
    """The elements of `operand`, of whatever type."""
    try:
        array = np.asarray(operand)
    except ValueError as error:
        raise InputError(f"operand {position} is not an array: {error}") from error
    except (TypeError, RuntimeError) as error:
        raise DTypeError(f"operand {position} cannot become a NumPy array: {error}") from error
    # NumPy wraps anything at all as an array of one object.
    if array.dtype.char == "O" and not array.ndim and not hasattr(operand, "__mul__"):
        raise DTypeError(f"operand {position} must be an array or a number, not {type(operand).__name__}")
    return array


def as_readable(operand: Any, position: int) -> NDArray[Any]:
    """Refuses what means more than its elements. Copies only if bytes are swapped or strides split elements."""
    if type(operand) is not np.ndarray and isinstance(operand, np.ndarray):
        check_unmasked(operand, position)
        if overrides_numpy(operand):
            raise DTypeError(
                f"operand {position} is a {type(operand).__name__}, whose own meaning for NumPy's functions would be "
                "lost here; pass `np.asarray` of it to compute with its bare elements"
            )
    array = as_array(operand, position)
    check_dtype(array.dtype, f"operand {position}")
    axes = zip(array.shape, array.strides, strict=True)
    if array.dtype.isnative and not any(extent > 1 and stride % array.itemsize for extent, stride in axes):
        return array
    return array.astype(array.dtype.newbyteorder("="))
