"""Finding entries by position, and positions by value."""

import math
from typing import Any

import numpy as np

from ..._arguments import read_naturals
from ..._errors import DTypeError, InputError
from .. import operations as ops
from ..trace import current
from .inspection import typed_like
from .refusals import FormError
from .table import spells


def within(indices: Any, extent: int, mode: str) -> Any:
    """Indices under NumPy's `mode`. With "raise", whatever uses them checks them."""
    if mode not in ("raise", "wrap", "clip"):
        raise InputError(f"mode must be 'raise', 'wrap' or 'clip', not {mode!r}")
    indices = ops.cast(indices, "int64") if ops.dtype_of(indices) == "bool" or mode != "raise" else ops.lift(indices)
    return (
        indices if mode == "raise" else indices % max(extent, 1) if mode == "wrap" else np.clip(indices, 0, extent - 1)
    )


def _checked(indices: Any, extent: int) -> Any:
    """Indices that are an error when the program runs, unless they lie in `range(extent)`."""
    indices = ops.cast(indices, "int64")
    return ops.take(current().constant(np.arange(extent)), ops.where(indices < 0, indices - extent, indices), 0)


@spells("take")
def take(a: Any, indices: Any, axis: int | None = None, *, mode: str = "raise") -> Any:
    x, axis = (ops.ravel(a), 0) if axis is None else (ops.lift(a), axis)
    return ops.take(x, within(indices, 0 if mode == "raise" else ops.extent(x, axis), mode), axis)


@spells("take_along_axis")
def take_along_axis(arr: Any, indices: Any, axis: int | None = -1) -> Any:
    return ops.rearrange("take_along_axis", [ops.ravel(arr) if axis is None else arr, indices], axis or 0)


@spells("choose")
def choose(a: Any, choices: Any, *, mode: str = "raise") -> Any:
    dtype = np.result_type(*(typed_like(ops.lift(x)) for x in choices))
    chosen, *choices = np.broadcast_arrays(ops.lift(a), *(ops.cast_to(x, dtype) for x in choices))
    chosen = _checked(chosen, len(choices)) if mode == "raise" else within(chosen, len(choices), mode)
    return take_along_axis(ops.join("stack", choices), ops.expand_dims(chosen, 0), 0)[0]


@spells("searchsorted")
def searchsorted(a: Any, v: Any, side: str = "left", sorter: Any = None) -> Any:
    table, values = ops.lift(a), ops.cast(v, ops.dtype_of(v))
    if side not in ("left", "right") or table.ndim != 1:
        raise InputError(f"a search needs a vector and the side 'left' or 'right', not {table.shape} and {side!r}")
    table, extent = table if sorter is None else ops.take(table, sorter, 0), ops.extent(table, 0)

    def precedes(x: Any, y: Any) -> Any:
        """NaN comes last."""
        return (x < y) | (y != y) & (x == x)

    count = ops.full_like(values, 0, "int64")
    for bit in reversed(range(extent.bit_length())):
        more = count + (1 << bit)
        entry = ops.take(table, np.minimum(more, extent) - 1, 0)
        is_passed = precedes(entry, values) if side == "left" else ~precedes(values, entry)
        count = ops.where(is_passed & (more <= extent), more, count)
    return count


@spells("digitize")
def digitize(x: Any, bins: Any, right: bool = False) -> Any:
    bins, side = ops.lift(bins), "left" if right else "right"
    if not ops.extent(bins, 0):
        return searchsorted(bins, x)
    is_falling = bins[-1] < bins[0]
    found = searchsorted(ops.where(is_falling, bins[::-1], bins), x, side)
    return ops.where(is_falling, ops.extent(bins, 0) - found, found)


@spells("interp")
def interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None) -> Any:
    if period is not None:
        raise FormError("with `period=`, which sorts; repeat the end points, and pass `x % period`")
    x, knots = ops.cast(x, "float64"), ops.cast(xp, "float64")
    heights = ops.cast(fp, "complex128" if ops.is_complex(fp) else "float64")
    if knots.ndim != 1 or knots.shape != heights.shape or not (count := ops.extent(knots, 0)):
        raise InputError(
            f"`xp` and `fp` must be vectors of one length, not of shapes {knots.shape} and {heights.shape}"
        )
    low = np.maximum(searchsorted(knots, x, "right") - 1, 0)
    high = np.minimum(low + 1, count - 1)
    run, past = ops.where(high > low, knots[high] - knots[low], 1), x - knots[low]
    inside = (heights[high] - heights[low]) / run * past + heights[low]
    # Beside an infinite height, the slope is of no use.
    inside = ops.where((inside != inside) & ((past == 0) | (x == x) & np.isinf(heights[low])), heights[low], inside)
    inside = ops.where(x > knots[-1], heights[-1] if right is None else right, inside)
    return ops.where(x < knots[0], heights[0] if left is None else left, inside)


@spells("isin")
def isin(
    element: Any, test_elements: Any, assume_unique: bool = False, invert: bool = False, *, kind: Any = None
) -> Any:
    is_found = np.any(ops.expand_dims(element, -1) == ops.ravel(test_elements), axis=-1)
    return ~is_found if invert else is_found


@spells("unravel_index")
def unravel_index(indices: Any, shape: Any, order: str = "C") -> tuple[Any, ...]:
    extents = read_naturals(ops.as_tuple(shape), "shape")
    if order == "F":
        return unravel_index(indices, extents[::-1])[::-1]
    if "int" not in ops.dtype_of(indices):
        raise DTypeError(f"an index must be an integer, not {ops.dtype_of(indices)}")
    parts = [ops.cast(indices, "int64") // math.prod(extents[at + 1 :]) for at in range(len(extents))]
    return tuple(part % extents[at] if at else _checked(part, extents[0]) for at, part in enumerate(parts))


@spells("ravel_multi_index")
def ravel_multi_index(multi_index: Any, dims: Any, mode: str = "raise", order: str = "C") -> Any:
    extents, parts = read_naturals(ops.as_tuple(dims), "dims"), list(multi_index)
    if len(parts) != len(extents):
        raise InputError(f"{len(extents)} axes need as many indices, not {len(parts)}")
    flat = 0
    for part, extent in list(zip(parts, extents, strict=True))[:: -1 if order == "F" else 1]:
        flat = flat * extent + (_checked(part, extent) if mode == "raise" else within(part, extent, mode))
    return flat


@spells("ix_")
def ix_(*args: Any) -> tuple[Any, ...]:
    vectors = [ops.lift(np.flatnonzero(x) if getattr(x, "dtype", None) == np.bool_ else x) for x in args]
    if any(x.ndim != 1 or ops.dtype_of(x) == "bool" for x in vectors):
        raise InputError("`ix_` takes vectors of integers")
    return tuple(
        ops.respace(x, [0 if at == axis else None for at in range(len(args))]) for axis, x in enumerate(vectors)
    )
