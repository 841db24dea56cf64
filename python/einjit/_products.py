"""`transpose`, and the calls of `tensordot`, `matmul` and `dot` that the native ones hand over."""

from collections.abc import Sequence
from typing import Any

import numpy as np

# Bound now, since a program may put einjit's functions in the place of NumPy's.
from numpy import dot as numpy_dot
from numpy import matmul as numpy_matmul
from numpy import tensordot as numpy_tensordot
from numpy import transpose as numpy_transpose

from . import _native
from ._arguments import read_axes, read_integer
from ._arrays import NUMPY_ONLY_CODES, TYPE_CODES, as_array, is_tensor, overrides_numpy, shape_of
from ._errors import DTypeError, InputError
from ._frameworks import adapter_for
from ._subscripts import spell

# NumPy's `dot` also takes `timedelta64`.
_NUMPY_DOT_CODES = NUMPY_ONLY_CODES + "m"


def tensordot(a: Any, b: Any, axes: Any = 2) -> Any:
    is_numpy = not (_has_adapter(a) or _has_adapter(b))
    if is_numpy:
        if overrides_numpy(a) or overrides_numpy(b):
            return numpy_tensordot(a, b, axes)
        a, b = as_array(a, 0), as_array(b, 1)
    left, right = _rank(a, 0), _rank(b, 1)
    if isinstance(axes, int | np.integer) or (isinstance(axes, np.ndarray) and not axes.ndim):
        axes = read_integer(axes, "axes")
        if not 0 <= axes <= min(left, right):
            raise InputError(f"cannot sum over {axes} axes of shapes {shape_of(a, 0)} and {shape_of(b, 1)}")
        axes = range(-axes, 0), range(axes)
    if not hasattr(axes, "__len__") or len(axes := tuple(axes)) != 2:
        raise DTypeError(f"axes must be a count, or a pair with the axes of each operand, not {axes!r}")
    in_left, in_right = map(read_axes, axes, (left, right))
    subscripts = _summing(a, b, in_left, in_right)
    if is_numpy and (a.dtype.char in _NUMPY_DOT_CODES or b.dtype.char in _NUMPY_DOT_CODES):
        return numpy_tensordot(a, b, (in_left, in_right))
    return _native.einsum(subscripts, a, b)


def dot(a: Any, b: Any, out: Any = None) -> Any:
    if _is_left_to_numpy(a, b, out):
        return numpy_dot(a, b, out)
    left, right = _rank(a, 0), _rank(b, 1)
    subscripts = _summing(a, b, [left - 1], [max(right - 2, 0)]) if left and right else _summing(a, b, [], [])
    return _native.einsum(subscripts, a, b, out=out, casting="safe")


def matmul(x1: Any, x2: Any, /, out: Any = None, **keywords: Any) -> Any:
    (out,) = out if isinstance(out, tuple) else (out,)
    if _is_left_to_numpy(x1, x2, out) or keywords.keys() - {"casting", "order", "dtype"}:
        return numpy_matmul(x1, x2, out, **keywords)
    left, right = _rank(x1, 0), _rank(x2, 1)
    if not (left and right):
        raise InputError("a matrix product needs operands with at least one axis; use `*` for a number")
    _summing(x1, x2, [left - 1], [max(right - 2, 0)])
    rows, columns = "i" * (left > 1), "k" * (right > 1)
    if out is not None or "dtype" in keywords:
        keywords |= {} if _has_adapter(x1) or _has_adapter(x2) else {"casting": keywords.get("casting", "same_kind")}
    return _native.einsum(f"...{rows}j,...j{columns}->...{rows}{columns}", x1, x2, out=out, **keywords)


def _is_left_to_numpy(*arrays: Any) -> bool:
    """Whether any is of a subclass or of a type whose products only NumPy knows."""
    if any(map(_has_adapter, arrays)):
        return False
    is_special = (overrides_numpy(x) or (isinstance(x, np.ndarray) and type(x) is not np.ndarray) for x in arrays)
    return any(is_special) or any(as_array(x, at).dtype.char in _NUMPY_DOT_CODES for at, x in enumerate(arrays[:2]))


def _rank(x: Any, position: int) -> int:
    return int(x.ndim) if _has_adapter(x) else len(shape_of(x, position))


def _extent(x: Any, position: int, axis: int) -> int:
    """A trace stays good for other shapes along the axes that nobody has looked at."""
    return int(x.shape[axis]) if _has_adapter(x) else shape_of(x, position)[axis]


def _summing(a: Any, b: Any, in_left: list[int], in_right: list[int]) -> str:
    """The subscripts that sum over these pairs of axes."""
    if [_extent(a, 0, axis) for axis in in_left] != [_extent(b, 1, axis) for axis in in_right]:
        raise InputError(
            f"axes {in_left} of shape {shape_of(a, 0)} do not match axes {in_right} of shape {shape_of(b, 1)}"
        )
    left, right = _rank(a, 0), _rank(b, 1)
    labels = list(range(left, left + right))
    for position, axis in enumerate(in_right):
        labels[axis] = in_left[position]
    kept = [label for label in (*range(left), *labels) if label not in in_left]
    return f"{spell(range(left))},{spell(labels)}->{spell(kept)}"


def transpose(a: Any, axes: Sequence[int] | None = None) -> Any:
    """A row-major copy of `a` whose axis `i` is `axes[i]`. By default the axes are reversed."""
    is_numpy = not _has_adapter(a)
    if is_numpy and overrides_numpy(a):
        return numpy_transpose(a, axes)
    if is_numpy and not isinstance(a, np.ndarray):
        a = as_array(a, 0)
    rank = _rank(a, 0)
    order = list(reversed(range(rank))) if axes is None else read_axes(axes, rank)
    if len(order) != rank:
        raise InputError(f"{order} is not an order of all {rank} axes")
    if is_numpy and (type(a) is not np.ndarray or a.dtype.char not in TYPE_CODES):
        return numpy_transpose(a, order).copy()
    return _native.einsum(f"{spell(range(rank))}->{spell(order)}", a)


def _has_adapter(x: Any) -> bool:
    return type(x) is not np.ndarray and (is_tensor(x) or adapter_for(type(x)) is not None)
