"""Assignment to an array that the function made."""

from collections.abc import Callable
from typing import Any

import numpy as np

from .._errors import DTypeError, IndexRangeError, InputError, UnsupportedError
from . import operations as ops
from .indexing import Place, flatten_choice, is_plain, locate, overlay
from .selection import Selection
from .sizes import is_same, product, size, sizes
from .symbols import Kind, Symbol
from .trace import NUMBERS, current

INTO_PLAIN = (
    "cannot write a traced result into a plain array; make the array with `np.zeros_like(x, shape=...)` or "
    "`np.zeros(shape, like=x)` from any traced `x`, or write `y = y + x` for `y += x`"
)
FROM_OUTSIDE = (
    "this array is from outside a loop, vmap, derivative or stability mode; write `y = y + x`, or update a copy"
)


def check_target(x: Any) -> None:
    if not isinstance(x, Symbol):
        raise UnsupportedError(f"NumPy {INTO_PLAIN}")
    *_, root = x._lineage()
    if x._trace is not current() or root._argument == "":
        raise UnsupportedError(FROM_OUTSIDE)
    if root._argument is not None:
        raise DTypeError(
            f"`{root._argument}` is an argument, which cannot be changed since einjit never writes the caller's array; "
            f"assign to a copy, as in `y = {root._argument}.{'clone' if hasattr(root, 'numel') else 'copy'}()`"
        )
    if x._is_read_only():
        raise InputError("this view is read-only, as broadcasts, windows and diagonals are; assign to its `.copy()`")


def write(x: Any, value: Any) -> None:
    """Replaces all elements of `x`, whoever owns it."""
    x._overwrite(ops.broadcast_like(_fitted(value, x, x.ndim), x)._value)


def write_result(out: Any, result: Any, where: Any = True, casting: str = "same_kind") -> Any:
    """Serves `out=`."""
    check_target(out)
    own, given = ops.dtype_of(out), ops.dtype_of(result)
    if "bfloat16" not in (own, given) and not np.can_cast(given, own, casting):  # type: ignore[arg-type]
        raise DTypeError(f"a result of {given} cannot be written into {own} with casting={casting!r}")
    write(out, result if where is True else ops.where(where, ops.cast(result, own), out))
    return out


def assign(x: Any, key: Any, value: Any, *, as_torch: bool = False) -> None:
    check_target(x)
    place = locate(x, key, as_torch=as_torch)
    view = place.view
    if place.mask is not None:
        selection = Selection(view, place.mask, place.axis, view.ndim - place.mask.ndim - place.axis)
        write(view, ops.where(selection.wide_mask(), _fitted(selection.spread(value), x, view.ndim), view))
    elif place.indices:
        _update_chosen(place, lambda merged, positions: _replace(place, merged, positions, value))
    # Python ends `y[i] += v` by assigning the updated view to itself.
    elif not (isinstance(value, Symbol) and value._memory is view._memory and view._is_at(value)):
        write(view, value)


def combine_at(x: Any, key: Any, value: Any, ufunc: Any, reduce: Callable[..., Any]) -> None:
    """`ufunc.at`, in which every repeat of an index counts. `reduce` is that of the ufunc."""
    check_target(x)
    place = locate(x, key)
    if not place.indices:
        x[key] = ufunc(x[key], value)
        return
    axis, value = place.axis, value if type(value) in NUMBERS else ops.lift(value)

    def combined(merged: Any, positions: Any) -> Any:
        if ufunc in (np.add, np.subtract):
            if ops.is_inexact(value) and not ops.is_inexact(x):
                raise DTypeError(f"{ops.dtype_of(value)} cannot be added into {ops.dtype_of(x)}; cast it first")
            added = _fitted(value, x, merged.ndim + positions.ndim - 1)
            added = ops.broadcast_like(added if ufunc is np.add else -added, ops.take(merged, positions, axis))
            return current().apply("scatter_add", [merged, positions, added], axis, shared=())
        values = _listed(ops.cast(value, ops.dtype_of(x)), merged, positions, axis)
        if ufunc in (np.maximum, np.minimum) and "complex" not in ops.dtype_of(x):
            turned = _reversed if ufunc is np.minimum else ops.lift
            operands = [turned(merged), ops.ravel(positions), turned(values)]
            return turned(current().apply("scatter_max", operands, axis, shared=()))
        # There is no scatter for the others, so each entry looks at every index.
        slots = ops.rearrange("positions", [merged], axis)
        hits = ops.take(slots, ops.ravel(positions), 0) == ops.expand_dims(slots, 1)
        hits = ops.expand_dims(hits, range(2, merged.ndim - axis + 1))
        own = ops.expand_dims(merged, axis + 1)
        is_idempotent = ufunc.identity is None
        spread = ops.where(hits, ops.expand_dims(values, axis), own if is_idempotent else ufunc.identity)
        return ufunc(merged, reduce(spread, axis + 1)) if ops.extent(values, axis) else merged

    _update_chosen(place, combined)


def _update_chosen(place: Place, update: Callable[[Any, Any], Any]) -> None:
    view = place.view
    write(view, ops.reshape_like(update(*flatten_choice(view, place.axis, place.indices)), view))


def _replace(place: Place, merged: Any, positions: Any, value: Any) -> Any:
    axis, trace = place.axis, current()
    value, later = _fitted(value, merged, merged.ndim + positions.ndim - 1), merged.ndim - axis - 1
    if value.ndim <= later:
        # Every index brings the same, so the order of repeats does not matter.
        is_hit = _count(merged, axis, positions, 1) > 0
        return ops.where(ops.expand_dims(is_hit, range(1, later + 1)), value, merged)
    values = _listed(value, merged, positions, axis)
    if is_same([size(values, axis)], [0]):
        return merged
    if not all(map(is_plain, place.indices)):
        return overlay(merged, axis, _last_to_name(merged, axis, ops.ravel(positions)), values)
    indices = np.broadcast_arrays(*map(trace.elements, place.indices))
    sources = np.full([ops.extent(place.view, axis + at) for at in range(len(indices))], -1)
    try:
        sources[tuple(map(np.ravel, indices))] = np.arange(ops.extent(values, axis))
    except IndexError as error:
        raise IndexRangeError(str(error)) from None
    return overlay(merged, axis, trace.constant(sources.ravel()), values)


def _count(x: Any, axis: int, positions: Any, weights: Any) -> Any:
    """For each entry along `axis`, the sum of the `weights` whose position names it."""
    zeros = ops.full_like(ops.rearrange("positions", [x], axis), 0)
    weights = ops.broadcast_like(ops.cast(weights, ops.dtype_of(zeros)), positions)
    return current().apply("scatter_add", [zeros, positions, weights], 0, shared=())


def _last_to_name(x: Any, axis: int, positions: Any) -> Any:
    """For each entry along `axis`, the last of `positions` that names it, or -1."""
    nobody = ops.full_like(ops.rearrange("positions", [x], axis), -1)
    return current().apply("scatter_max", [nobody, positions, ops.positions(positions, 0)], 0, shared=())


def _reversed(x: Any) -> Any:
    """Exactly reverses the order of numbers."""
    return -x if ops.is_inexact(x) else ~x


def _listed(value: Any, merged: Any, positions: Any, axis: int) -> Any:
    """`value` for each of `positions`, whose axes become one."""
    spread = ops.broadcast_like(value, ops.take(merged, positions, axis))
    if positions.ndim == 1:
        return spread
    return ops.reshape(spread, [*sizes(merged)[:axis], product(sizes(positions)), *sizes(merged)[axis + 1 :]])


def _fitted(value: Any, x: Any, rank: int) -> Any:
    """`value` in the type of `x`, without the leading axes of extent 1 that it has beyond `rank`."""
    dtype = ops.dtype_of(x)
    if type(value) in NUMBERS and x._kind is Kind.NUMPY and dtype != "bfloat16":
        try:
            value = np.array(value, dtype)[()]
        except (OverflowError, TypeError, ValueError) as error:
            raise InputError(f"{value} cannot be assigned to an array of {dtype}: {error}") from None
        return current().constant(np.asarray(value))
    value = ops.cast(value, dtype)
    return ops.squeeze(value, range(value.ndim - rank)) if value.ndim > rank else value
