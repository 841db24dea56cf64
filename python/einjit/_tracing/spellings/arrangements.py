"""New arrays that hold the elements of others in new places."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..._arguments import read_axes, read_integer, read_naturals
from ..._errors import Error, IndexRangeError, InputError
from .. import indexing
from .. import operations as ops
from ..trace import current
from .refusals import FormError
from .table import spell_all, spells
from .views import at_least_3d, broadcast_arrays, diagonal, ravel

_EDGE_MODES = ("edge", "wrap", "reflect", "symmetric")
_STATISTICS = {"maximum": "max", "minimum": "min", "mean": "mean"}


def known(x: Any, what: str) -> Any:
    """The elements of an argument that decides the shape of the result."""
    if not indexing.is_plain(x):
        raise FormError(
            f"as {what}, which decides the result's shape; pass integers, or name the argument in `static=`"
        )
    return current().elements(x)


def plainly(function: Callable[..., Any], *args: Any, **options: Any) -> Any:
    """What NumPy makes of plain arguments, with its complaints as einjit's errors."""
    try:
        return function(*args, **options)
    except Error:
        raise
    except (IndexError, TypeError, ValueError) as error:
        raise (IndexRangeError if isinstance(error, IndexError) else InputError)(str(error)) from None


def _reordered(x: Any, axis: int, function: Callable[..., Any], *args: Any) -> Any:
    """What a NumPy function does to a vector, along one axis."""
    return ops.take(x, current().constant(plainly(function, np.arange(ops.extent(x, axis)), *args)), axis)


def _along(a: Any, axis: int | None) -> tuple[Any, int]:
    return (ops.ravel(a), 0) if axis is None else (ops.lift(a), read_axes([axis], ops.lift(a).ndim)[0])


@spells("concatenate", "concat")
def concatenate(arrays: Any, /, axis: int | None = 0, *, dtype: Any = None, casting: str = "same_kind") -> Any:
    arrays = arrays if axis is not None else [ops.ravel(x) for x in arrays]
    return ops.join("concat", arrays if dtype is None else [ops.cast_to(x, dtype) for x in arrays], axis or 0)


@spells("stack")
def stack(arrays: Any, axis: int = 0, *, dtype: Any = None, casting: str = "same_kind") -> Any:
    return ops.join("stack", arrays if dtype is None else [ops.cast_to(x, dtype) for x in arrays], axis)


@spells("hstack")
def hstack(tup: Any, **options: Any) -> Any:
    arrays = [ops.with_rank(x, 1) for x in tup]
    return concatenate(arrays, min(1, arrays[0].ndim - 1), **options)


@spells("block")
def block(arrays: Any) -> Any:
    def levels(part: Any) -> tuple[int, int]:
        """The depth of its lists, and the highest rank in them."""
        if not isinstance(part, list):
            return 0, ops.lift(part).ndim
        inner = [levels(each) for each in part]
        if len({depth for depth, _ in inner}) != 1:
            raise InputError("the lists of `block` must be equally deep, and not empty")
        return inner[0][0] + 1, max(rank for _, rank in inner)

    def join(part: Any, depth: int) -> Any:
        return concatenate([join(each, depth - 1) for each in part], -depth) if depth else ops.with_rank(part, rank)

    rank = max(depth_and_rank := levels(arrays))
    return join(arrays, depth_and_rank[0])


@spells("tile")
def tile(A: Any, reps: Any) -> Any:
    counts = read_naturals(np.atleast_1d(known(reps, "`reps`")), "reps")
    x = ops.with_rank(A, len(counts))
    for axis, count in enumerate(counts, x.ndim - len(counts)):
        x = _stretched(x, axis, axis, count)
    return x


@spells("repeat")
def repeat(a: Any, repeats: Any, axis: int | None = None) -> Any:
    (x, axis), counts = _along(ops.with_rank(a, 1), axis), known(repeats, "`repeats`")
    if counts.size != 1:
        return _reordered(x, axis, np.repeat, counts)
    return _stretched(x, axis, axis + 1, read_naturals(counts.ravel(), "repeats")[0])


def _stretched(x: Any, axis: int, beside: int, count: int) -> Any:
    """`x` with `axis` longer by the factor `count`, which is that of a new axis at `beside`."""
    if count == 1:
        return x
    shape = list(x.shape)
    copies = ops.broadcast_to(ops.expand_dims(x, beside), [*shape[:beside], count, *shape[beside:]])
    shape[axis] *= count
    return ops.rearrange("reshape", [copies], shape)


@spells("roll")
def roll(a: Any, shift: Any, axis: Any = None) -> Any:
    x = ops.lift(a)
    if axis is None:
        return ops.reshape_like(roll(ops.ravel(x), shift, 0), x)
    if not indexing.is_plain(shift):
        if ops.lift(shift).ndim or np.ndim(axis):
            raise FormError("as several shifts; roll along one axis at a time")
        (axis,) = read_axes([axis], x.ndim)
        return ops.take(x, (ops.rearrange("positions", [x], axis) - shift) % max(ops.extent(x, axis), 1), axis)
    for steps, at in plainly(np.broadcast, current().elements(shift), axis):
        x = ops.rearrange("roll", [x], read_integer(steps, "shift"), read_integer(at, "axis"))
    return x


@spells("pad")
def pad(array: Any, pad_width: Any, mode: Any = "constant", *, constant_values: Any = 0) -> Any:
    x = ops.lift(array)
    if isinstance(pad_width, dict):
        by_axis = dict(zip(read_axes(list(pad_width), x.ndim), pad_width.values(), strict=True))
        pad_width = [np.broadcast_to(by_axis.get(axis, 0), 2) for axis in range(x.ndim)]
    widths = plainly(np.broadcast_to, known(pad_width, "`pad_width`"), (x.ndim, 2))
    fills = ops.cast(constant_values, ops.dtype_of(x))
    for axis, pair in enumerate(widths):
        before, after = read_naturals(pair.tolist(), "pad_width")
        if not (before or after):
            continue
        if mode in ("constant", "empty") and not fills.ndim:
            x = ops.rearrange("pad", [x], before, after, axis, fills._value)
        elif mode == "constant":
            first, last = ops.broadcast_to(fills, (x.ndim, 2))[axis]
            x = _between(x, axis, before, first, after, last)
        elif mode in _EDGE_MODES:
            sources = plainly(np.pad, np.arange(ops.extent(x, axis)), (before, after), mode)
            parts = _margin(x, axis, sources[:before]), [x], _margin(x, axis, sources[len(sources) - after :])
            x = concatenate([each for part in parts for each in part], axis)
        elif mode in _STATISTICS:
            fill = ops.reduce(_STATISTICS[mode], x, axis, keepdims=True)
            fill = ops.cast(np.round(fill) if "int" in ops.dtype_of(x) else fill, ops.dtype_of(x))
            x = _between(x, axis, before, fill, after, fill)
        else:
            raise FormError(f"with mode={mode!r}; join the margins with `np.concatenate`")
    return x


def _between(x: Any, axis: int, before: int, first: Any, after: int, last: Any) -> Any:
    def margin(fill: Any, width: int) -> Any:
        return ops.broadcast_to(fill, [width if at == axis else ops.extent(x, at) for at in range(x.ndim)])

    return concatenate([margin(first, before), x, margin(last, after)], axis)


def _margin(x: Any, axis: int, sources: Any) -> list[Any]:
    """The entries at `sources`, as a slice if they are one."""
    if not len(sources):
        return []
    first, last = int(sources[0]), int(sources[-1])
    step = 1 if last >= first else -1
    if np.array_equal(sources, np.arange(first, last + step, step)):
        return [indexing.cut(x, axis, slice(first, None if last + step < 0 else last + step, step))]
    return [ops.take(x, current().constant(sources), axis)]


@spells("delete")
def delete(arr: Any, obj: Any, axis: int | None = None) -> Any:
    return _reordered(*_along(arr, axis), np.delete, obj if isinstance(obj, slice) else _known_indices(obj))


def _known_indices(obj: Any) -> Any:
    indices = known(obj, "`obj`")
    return indices if indices.size else indices.astype(np.int64)


@spells("insert")
def insert(arr: Any, obj: Any, values: Any, axis: int | None = None) -> Any:
    x, axis = _along(arr, axis)
    extent, values = ops.extent(x, axis), ops.with_rank(ops.cast(values, ops.dtype_of(x)), x.ndim)
    places = np.arange(extent)[obj] if isinstance(obj, slice) else _known_indices(obj)
    places = np.flatnonzero(places) if places.dtype == bool else places
    values = values if places.ndim else ops.moveaxis(values, 0, axis)
    count = ops.extent(values, axis) if places.size == 1 else places.size
    values = ops.broadcast_to(values, [*x.shape[:axis], count, *x.shape[axis + 1 :]])
    sources = plainly(np.insert, np.arange(extent), places, extent + np.arange(count))
    return ops.take(concatenate([x, values], axis), current().constant(sources), axis)


@spells("compress")
def compress(condition: Any, a: Any, axis: int | None = None) -> Any:
    mask = known(condition, "`condition`")
    return _reordered(*_along(a, axis), lambda positions: np.compress(mask, positions))


@spells("resize")
def resize(a: Any, new_shape: Any) -> Any:
    x = ops.ravel(a)
    return _reordered(x if ops.extent(x, 0) else ops.rearrange("pad", [x], 0, 1, 0), 0, np.resize, new_shape)


def _triangle(keeps: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    def triangle(m: Any, k: Any = 0) -> Any:
        x = ops.lift(m)
        rows = ops.positions(x, -2) if x.ndim > 1 else ops.expand_dims(ops.positions(x, 0), 1)
        return ops.where(keeps(ops.positions(x, -1), rows + k), x, False)

    return triangle


@spells("diag", is_view=True)
def diag(v: Any, k: int = 0) -> Any:
    x, k = ops.lift(v), read_integer(k, "k")
    if x.ndim == 2:
        return diagonal(x, k)
    if x.ndim != 1:
        raise InputError(f"`diag` takes a vector or a matrix, not an array with {x.ndim} axes")
    row = ops.rearrange("pad", [x], max(k, 0), max(-k, 0), 0) if k else x
    columns = ops.positions(row, 0)
    return ops.where(columns == ops.expand_dims(columns, 1) + k, row, False)


@spells("meshgrid", is_view=True)
def meshgrid(*xi: Any, copy: bool = True, sparse: bool = False, indexing: str = "xy") -> Any:
    if indexing not in ("xy", "ij"):
        raise InputError(f"indexing must be 'xy' or 'ij', not {indexing!r}")
    axes = [1, 0, *range(2, len(xi))] if indexing == "xy" and len(xi) > 1 else range(len(xi))
    grids = [
        ops.respace(ops.ravel(x), [0 if at == axis else None for at in range(len(xi))])
        for x, axis in zip(xi, axes, strict=True)
    ]
    return tuple(x._copy() if copy else x for x in (grids if sparse else broadcast_arrays(*grids)))


def _column(x: Any) -> Any:
    return x if ops.lift(x).ndim > 1 else ops.expand_dims(ops.with_rank(x, 1), 1)


spell_all(
    __name__,
    {
        "vstack": lambda tup, **options: concatenate([ops.with_rank(x, 2) for x in tup], 0, **options),
        "dstack": lambda tup: concatenate([at_least_3d(x) for x in tup], 2),
        "column_stack": lambda tup: concatenate([_column(x) for x in tup], 1),
        "append": lambda arr, values, axis=None: concatenate([arr, values], axis),
        "tril": _triangle(np.less_equal),
        "triu": _triangle(np.greater_equal),
        "diagflat": lambda v, k=0: diag(ops.ravel(v), k),
        "extract": lambda condition, arr: compress(np.ravel(known(condition, "`condition`")), arr),
        "ndarray.compress": lambda a, condition, axis=None: compress(condition, a, axis),
        "ndarray.flatten": ravel,
    },
)
