"""The reductions of the builder, with NumPy's `dtype`, `initial` and `where`."""

from typing import Any

import numpy as np

from ..._arguments import read_axes
from ..._errors import InputError
from .. import operations as ops
from ..trace import current

# The builder's reduction, the operation between two elements, and what leaves the other unchanged.
_FOLDS: dict[str, tuple[str, str, Any]] = {
    "add": ("sum", "+", False),
    "multiply": ("prod", "*", True),
    "maximum": ("max", "maximum", None),
    "minimum": ("min", "minimum", None),
    "logaddexp": ("logsumexp", "logaddexp", -np.inf),
}
NAMES = (*_FOLDS, "logical_and", "logical_or", "logical_xor")


def fold(
    ufunc: str, x: Any, axis: Any, dtype: Any = None, keepdims: bool = False, initial: Any = None, where: Any = True
) -> Any:
    """The `reduce` of one of `NAMES`."""
    if ufunc.startswith("logical"):
        return _logical(ufunc, ops.truth(x), axis, keepdims, initial, where)
    (reduction, operation, identity), x = _FOLDS[ufunc], ops.cast_to(x, dtype)
    axis = axis_of(x, axis)
    if initial is not None and identity is None:
        identity = initial = ops.cast(initial, ops.dtype_of(x))
        axes = range(x.ndim) if axis is None else read_axes(axis, x.ndim)
        if not all(ops.extent(x, at) for at in axes):
            return ops.full_like(ops.reduce("sum", x, axis, keepdims=keepdims), initial, ops.dtype_of(x))
    if where is not True:
        if identity is None:
            raise InputError(f"`{reduction}` with `where=` needs `initial=`, for when no element is chosen")
        x = ops.where(mask_for(x, where), x, identity)
    result = ops.cast_to(ops.reduce(reduction, x, axis, keepdims=keepdims), dtype)
    return result if initial is None else ops.elementwise(operation, result, ops.cast(initial, ops.dtype_of(result)))


def axis_of(x: Any, axis: Any) -> Any:
    """NumPy's reductions let an array without axes have the axis 0."""
    return None if not x.ndim and axis in (0, -1) else axis


def mask_for(x: Any, where: Any) -> Any:
    return ops.broadcast_like(ops.truth(where), x)


def _logical(ufunc: str, x: Any, axis: Any, keepdims: bool, initial: Any, where: Any) -> Any:
    is_all = ufunc == "logical_and"
    x = ~x if is_all else x
    x = x if where is True else x & mask_for(x, where)
    if ufunc == "logical_xor":
        result = ops.reduce("sum", x, axis_of(x, axis), keepdims=keepdims) & 1 == 1
        return result if initial is None else result ^ ops.truth(initial)
    axes = None if axis_of(x, axis) is None else ops.as_tuple(axis)
    result = current().apply("sum", [x], axes, keepdims, "bool", shared=())
    result = ~result if is_all else result
    return result if initial is None else result & ops.truth(initial) if is_all else result | ops.truth(initial)
