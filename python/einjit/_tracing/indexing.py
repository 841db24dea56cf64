"""NumPy's indexing, as selects, slices, reshapes and takes."""

import math
import operator
import sys
from typing import Any

import numpy as np

from .._arguments import read_integer
from .._errors import IndexRangeError, InputError, UnsupportedError
from . import operations as ops
from .symbols import Kind, view_of
from .trace import current
from .trees import is_array


def index(x: Any, key: Any, *, as_torch: bool = False) -> Any:
    x, items = ops.lift(x), [_read(item) for item in (key if isinstance(key, tuple) else (key,))]
    spare = x.ndim - sum(item is not None and item is not ... for item in items)
    if spare < 0 or sum(item is ... for item in items) > 1:
        raise IndexRangeError(f"this index does not fit an array of shape {x.shape}")

    gathered: dict[int, Any] = {}
    basic = [slice(None) if is_array(item) else item for item in items]
    basic += [] if any(item is ... for item in items) else [...]
    x = view_of(x, lambda x: _cut(x, items, spare, gathered), lambda blank: blank[tuple(basic)])
    if not gathered:
        # NumPy's scalars are copies.
        return x if x.ndim or as_torch or x._kind > Kind.NUMPY else ops.cast(x, x._held.dtype)

    # Arrays that stand apart put their axes first. To NumPy integers count as arrays here, and to torch they are gone.
    places = [at for at, item in enumerate(items) if isinstance(item, int) or is_array(item)]
    places = list(gathered) if as_torch else places
    if places[-1] - places[0] < len(places):
        return _gather(x, min(gathered), list(gathered.values()))
    x = ops.transpose(x, [*gathered, *(axis for axis in range(x.ndim) if axis not in gathered)])
    return _gather(x, 0, list(gathered.values()))


def _cut(x: Any, items: list[Any], spare: int, gathered: dict[int, Any]) -> Any:
    """Applies all items but the arrays, which go into `gathered` by the axis that is left for each."""
    axis = 0
    for item in items:
        if item is ...:
            axis += spare
        elif isinstance(item, int):
            x = ops.rearrange("select", [x], axis, item)
        else:
            if item is None:
                x = ops.expand_dims(x, axis)
            elif isinstance(item, slice):
                x = _slice(x, axis, item)
            else:
                gathered[axis] = item
            axis += 1
    return x


def _read(item: Any) -> Any:
    if item is None or item is ...:
        return item
    if isinstance(item, slice):
        parts = item.start, item.stop, item.step
        return slice(*(None if part is None else read_integer(part, "each part of a slice") for part in parts))
    if isinstance(item, int | np.integer) and not isinstance(item, bool):
        return operator.index(item)
    indices = ops.lift(item)
    dtype = indices._held.dtype
    # To torch, bytes are a mask too.
    if dtype == "bool" or str(indices.dtype) == "torch.uint8":
        raise UnsupportedError("a mask would make the shape depend on the values; use `where(mask, x, 0)`")
    if "int" not in dtype:
        raise IndexRangeError(f"an index must be an integer, not {dtype}")
    return indices


def _slice(x: Any, axis: int, bounds: slice) -> Any:
    if bounds.step == 0:
        raise InputError("a slice cannot have a step of 0")
    if bounds.step in (None, 1) and all(abs(edge or 0) < sys.maxsize for edge in (bounds.start, bounds.stop)):
        is_whole = not bounds.start and bounds.stop is None
        return x if is_whole else ops.rearrange("slice", [x], bounds.start, bounds.stop, axis)
    extent = x.shape[axis]
    chosen = range(extent)[bounds]
    if len(chosen) <= 1 or chosen.step == 1:
        first = chosen.start if chosen else 0
        return x if len(chosen) == extent else ops.rearrange("slice", [x], first, first + len(chosen), axis)
    window = len(chosen) * chosen.step
    if not 0 < window <= extent:
        return ops.take(x, current().constant(np.arange(chosen.start, chosen.stop, chosen.step)), axis)
    # One column of a window that is folded at the step. Unlike a take, this is only strides.
    start = min(chosen.start, extent - window)
    folded = [*x.shape[:axis], len(chosen), chosen.step, *x.shape[axis + 1 :]]
    x = ops.reshape(_slice(x, axis, slice(start, start + window)), folded)
    return ops.rearrange("select", [x], axis + 1, chosen.start - start)


def _gather(x: Any, axis: int, indices: list[Any]) -> Any:
    """Indexes consecutive axes, from `axis` on, with arrays that broadcast."""
    if len(indices) == 1:
        return ops.take(x, indices[0], axis)
    extents = x.shape[axis : axis + len(indices)]
    # Through `take`, which wraps and checks each index against its own axis.
    tables = [current().constant(np.arange(extent) * math.prod(extents[at + 1 :])) for at, extent in enumerate(extents)]
    offsets = [ops.take(table, each, 0) for table, each in zip(tables, indices, strict=True)]
    merged = ops.reshape(x, [*x.shape[:axis], math.prod(extents), *x.shape[axis + len(indices) :]])
    return ops.take(merged, sum(offsets[1:], offsets[0]), axis)
