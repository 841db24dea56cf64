"""The forms of `einsum` that the native function hands over: keywords and sublists."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from . import _native
from ._arrays import as_dtype, as_readable, check_dtype
from ._errors import DTypeError, InputError
from ._paths import explicit_path
from ._subscripts import split_arguments

_CASTINGS = ("no", "equiv", "safe", "same_kind", "unsafe")


def einsum(
    *arguments: Any,
    out: NDArray[Any] | None = None,
    dtype: DTypeLike | None = None,
    order: str | None = "K",
    casting: Any = "safe",
    optimize: Any = False,
    semiring: str = "sum",
    **unknown: Any,
) -> Any:
    if unknown:
        raise DTypeError(f"einsum() got an unexpected keyword argument {next(iter(unknown))!r}")
    if casting not in _CASTINGS:
        raise InputError(f"casting must be one of {', '.join(map(repr, _CASTINGS))}, not {casting!r}")
    subscripts, operands = split_arguments(arguments)
    arrays = [as_readable(operand, position) for position, operand in enumerate(operands)]
    if out is not None:
        _check_out(out)
    computed_in = None
    if dtype is not None or out is not None or casting in ("no", "equiv"):
        computed_in = _choose_dtype(operands, arrays, out, dtype, casting)
    column_major = _is_column_major(order, arrays) and out is None
    path = explicit_path(optimize, subscripts, [array.shape for array in arrays], remember=True)

    result = _native.contract(subscripts, arrays, semiring, computed_in, column_major, path, out)
    if out is None or result is out:
        return result
    if result.shape != out.shape:
        raise InputError(f"out has shape {out.shape}, but the result has shape {result.shape}")
    np.copyto(out, result, casting="unsafe")
    return out


def _check_out(out: object) -> None:
    if not isinstance(out, np.ndarray):
        raise DTypeError(f"out must be a NumPy array, not {type(out).__name__}")
    if not out.flags.writeable:
        raise InputError("out is read-only")
    check_dtype(out.dtype, "out")


def _choose_dtype(
    operands: Any, arrays: list[NDArray[Any]], out: NDArray[Any] | None, requested: DTypeLike | None, casting: Any
) -> np.dtype[Any]:
    """The type to compute in. As in NumPy, `out` takes part in the promotion."""
    if requested is None:
        dtype = np.result_type(*{array.dtype for array in (*arrays, out) if array is not None})
    else:
        dtype = as_dtype(requested)
        check_dtype(dtype, "the result")
    dtype = dtype.newbyteorder("=") if not dtype.isnative else dtype

    for position, (operand, array) in enumerate(zip(operands, arrays, strict=True)):
        source = (operand if isinstance(operand, np.ndarray) else array).dtype
        if not np.can_cast(source, dtype, casting):
            raise DTypeError(f"cannot cast operand {position} from {source} to {dtype} under the rule {casting!r}")
    if out is not None and not np.can_cast(dtype, out.dtype, casting):
        raise DTypeError(f"cannot cast the result from {dtype} to out's {out.dtype} under the rule {casting!r}")
    return dtype


def _is_column_major(order: object, arrays: list[NDArray[Any]]) -> bool:
    if order in ("K", "C", "k", "c", None):
        return False
    if order in ("F", "f"):
        return True
    if order in ("A", "a"):
        return all(array.flags.f_contiguous for array in arrays)
    raise InputError(f"order must be one of 'C', 'F', 'A' or 'K', not {order!r}")
