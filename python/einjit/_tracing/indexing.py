"""NumPy's indexing, as selects, slices, reshapes and takes."""

import operator
import sys
from typing import Any, NamedTuple

import numpy as np

from .._arguments import read_integer
from .._errors import IndexRangeError, InputError, UnsupportedError
from . import operations as ops
from .selection import Selection
from .sizes import product, sizes
from .symbols import Cut, Kind, Symbol, view_of
from .trace import current
from .trees import is_array


class Place(NamedTuple):
    """What an index means: a view, in which arrays choose along consecutive axes."""

    view: Any
    axis: int
    """The first of those axes."""
    indices: list[Any]
    """Integer arrays that broadcast, traced or plain, with one for each axis."""
    mask: Any
    """Or a traced mask over those axes."""


def index(x: Any, key: Any, *, as_torch: bool = False) -> Any:
    view, axis, indices, mask = locate(x, key, as_torch=as_torch)
    if mask is not None:
        return Selection(view._copy(), mask, axis, view.ndim - mask.ndim - axis)
    if indices:
        result = ops.take(*flatten_choice(view, axis, indices), axis)
        result._is_shuffled = result.ndim > 1 and (axis > 0 or view._is_shuffled)
        return result
    # NumPy's scalars are copies.
    has_ellipsis = any(item is ... for item in (key if isinstance(key, tuple) else (key,)))
    return view if view.ndim or as_torch or has_ellipsis or view._kind > Kind.NUMPY else view._copy()


def locate(x: Any, key: Any, *, as_torch: bool = False) -> Place:
    x, items = ops.lift(x), [_read(item) for item in (key if isinstance(key, tuple) else (key,))]
    spare = x.ndim - sum(map(_width, items))
    if spare < 0 or sum(item is ... for item in items) > 1:
        raise IndexRangeError(f"this index does not fit an array of shape {x.shape}")

    view, axis, axes, indices, masks = x, 0, list[int](), list[Any](), list[Any]()
    for item in items:
        if isinstance(item, int):
            view = select(view, axis, item)
        elif item is None or isinstance(item, slice):
            view, axis = ops.expand_dims(view, axis) if item is None else cut(view, axis, item), axis + 1
        elif item is ...:
            axis += spare
        else:
            if _is_mask(item):
                if not item.ndim:
                    view, item = ops.expand_dims(view, axis), item[None]
                _check_mask(item, view, axis)
            if _is_mask(item) and isinstance(item, Symbol):
                masks.append(item)
            else:
                indices += np.nonzero(item) if _is_mask(item) else [item]
            axes, axis = [*axes, *range(axis, axis + _width(item))], axis + _width(item)
    if view is x:
        view = cut(x, 0, slice(None))
    if not axes:
        return Place(view, 0, [], None)
    if masks and len(masks) + len(indices) > 1:
        raise UnsupportedError("a traced mask cannot share an index with other arrays; use `np.where(mask, x, 0)`")

    # Arrays that stand apart put their axes first. To NumPy integers count as arrays here, and to torch they are gone.
    places = axes if as_torch else [at for at, item in enumerate(items) if isinstance(item, int) or is_array(item)]
    first = axes[0] if places[-1] - places[0] < len(places) else 0
    view = ops.moveaxis(view, axes, range(first, first + len(axes)))
    if not masks:
        return Place(view, first, indices, None)
    return Place(view, first, [], masks[0]._copy())


def _read(item: Any) -> Any:
    if item is None or item is ...:
        return item
    if isinstance(item, slice):
        parts = item.start, item.stop, item.step
        return slice(*(None if part is None else _read_bound(part) for part in parts))
    if isinstance(item, int | np.integer) and not isinstance(item, bool):
        return operator.index(item)
    if isinstance(item, range):
        item = list(item)
    if not isinstance(item, np.ndarray) and is_plain(item) and not is_array(item):
        # An empty list holds integers.
        item = np.array(item, None if np.size(item) else np.int64)
    if isinstance(item, np.ndarray | np.bool_) and item.dtype.kind in "biu":
        return current().elements(item) if item.dtype.kind == "b" else item
    indices = ops.lift(item)
    if str(indices.dtype) == "torch.uint8":
        return ops.truth(indices)
    if "int" not in (dtype := indices._held.dtype) and dtype != "bool":
        raise IndexRangeError(f"an index must be an integer, not {dtype}")
    return indices


def _read_bound(part: Any) -> int:
    return max(-sys.maxsize, min(read_integer(part, "each part of a slice"), sys.maxsize))


def is_plain(x: Any) -> bool:
    """Whether NumPy can read the elements now."""
    return (
        all(map(is_plain, x))
        if isinstance(x, list | tuple)
        else isinstance(x, np.ndarray | np.generic | int | float | range)
    )


def _is_mask(item: Any) -> bool:
    return bool(item._held.dtype == "bool" if isinstance(item, Symbol) else is_array(item) and item.dtype == bool)


def _width(item: Any) -> int:
    """The axes that an item uses up."""
    return 0 if item is None or item is ... else item.ndim if _is_mask(item) else 1


def _check_mask(mask: Any, x: Any, axis: int) -> None:
    if isinstance(mask, Symbol) and mask._held.ndim == x.ndim and mask._held.has_shape_of(x._held):
        return
    if any(mask.shape[at] != ops.extent(x, axis + at) for at in range(mask.ndim)):
        raise IndexRangeError(f"a mask of shape {mask.shape} does not fit the shape {x.shape} from axis {axis} on")


def select(x: Any, axis: int, position: int) -> Any:
    """The view of one position along an axis, which is counted from the start."""

    def paste(parent: Any, new: Any) -> Any:
        return _splice(parent, axis, position, ops.expand_dims(new, axis), position + 1 or None)

    def plainly(blank: Any) -> Any:
        return blank[(*[slice(None)] * axis, position, ...)]

    return view_of(
        x, Cut(("select", axis, position), lambda x: ops.rearrange("select", [x], axis, position), paste, plainly)
    )


def cut(x: Any, axis: int, bounds: slice) -> Any:
    """The view of a slice along an axis, which is counted from the start."""
    if bounds.step == 0:
        raise InputError("a slice cannot have a step of 0")
    start, stop, step = bounds.start, bounds.stop, bounds.step or 1
    is_whole = step == 1 and not start and stop is None

    def take(x: Any) -> Any:
        return x if is_whole else ops.rearrange("slice", [x], start, stop, axis, step)

    def paste(parent: Any, new: Any) -> Any:
        if is_whole or (step == -1 and start is None and stop is None):
            return take(new)
        if step == 1 and (not start or stop is None):
            return _splice(parent, axis, start or 0, new, stop)
        extent = ops.extent(parent, axis)
        if not (chosen := range(extent)[bounds]):
            return parent
        if step == 1:
            return _splice(parent, axis, chosen.start, new, chosen.stop)
        sources = np.full(extent, -1)
        sources[bounds] = np.arange(len(chosen))
        return overlay(parent, axis, current().constant(sources), new)

    def plainly(blank: Any) -> Any:
        return blank if is_whole else blank[(*[slice(None)] * axis, bounds)]

    return view_of(x, Cut(("respace",) if is_whole else ("slice", axis, start, stop, step), take, paste, plainly))


def _splice(x: Any, axis: int, start: int, new: Any, stop: int | None) -> Any:
    before = [ops.rearrange("slice", [x], None, start, axis)] if start else []
    after = [] if stop is None else [ops.rearrange("slice", [x], stop, None, axis)]
    return ops.join("concat", [*before, new, *after], axis)


def overlay(x: Any, axis: int, sources: Any, new: Any) -> Any:
    """`x`, with the entries of `new` at `sources` along `axis`. A source of -1 keeps the old entry."""
    is_new = ops.expand_dims(sources >= 0, range(1, x.ndim - axis))
    return ops.where(is_new, ops.take(new, sources, axis), x)


def flatten_choice(x: Any, axis: int, indices: list[Any]) -> tuple[Any, Any]:
    """`x` with the axes that `indices` choose along merged into one, and the positions in that."""
    if len(indices) == 1:
        return x, ops.lift(indices[0])
    extents, end, chosen = sizes(x), axis + len(indices), None
    for at, each in enumerate(indices, axis):
        # Through `take`, which wraps and checks each index against its own axis.
        own = ops.take(ops.rearrange("positions", [x], at), each, 0)
        chosen = own if chosen is None else chosen * ops.rearrange("extent", [], extents[at]) + own
    return ops.rearrange("reshape", [x], [*extents[:axis], product(extents[axis:end]), *extents[end:]]), chosen
