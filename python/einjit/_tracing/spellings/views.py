"""The functions whose results share memory with their arguments."""

import functools
from collections.abc import Callable
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from ..._arguments import read_axes, read_integer
from ..._arrays import dtype_name
from ..._errors import DTypeError, InputError
from .. import indexing
from .. import operations as ops
from ..sizes import is_same, size
from ..symbols import Cut, view_of
from ..trace import current
from .refusals import FormError
from .table import spell_all, spells

view = functools.partial(spells, is_view=True)


def _is_by_columns(order: Any) -> bool:
    if order not in ("C", "F", None):
        raise FormError(f"with order={order!r}, since they have no layout; give 'C' or 'F'")
    return bool(order == "F")


@view("reshape")
def reshape(a: Any, /, shape: Any = None, order: str = "C", *, newshape: Any = None, copy: bool | None = None) -> Any:
    shape = ops.as_tuple(newshape if shape is None else shape)
    result = ops.reshape(ops.transpose(a), shape[::-1]).T if _is_by_columns(order) else ops.reshape(a, shape)
    return result._copy() if copy else result


@view("ravel")
def ravel(a: Any, order: str = "C") -> Any:
    return ops.ravel(ops.transpose(a) if _is_by_columns(order) else a)


@view("flip")
def flip(m: Any, axis: Any = None) -> Any:
    x = ops.lift(m)
    for at in range(x.ndim) if axis is None else read_axes(axis, x.ndim):
        x = indexing.cut(x, at, slice(None, None, -1))
    return x


@view("rot90")
def rot90(m: Any, k: int = 1, axes: Any = (0, 1)) -> Any:
    x, turns = ops.lift(m), read_integer(k, "k") % 4
    if len(axes := read_axes(axes, x.ndim)) != 2:
        raise InputError(f"a rotation needs two axes, not {axes}")
    flipped = flip(x, [[], axes[1:], axes, axes[:1]][turns])
    return ops.swapaxes(flipped, *axes) if turns % 2 else flipped


@view("rollaxis")
def rollaxis(a: Any, axis: int, start: int = 0) -> Any:
    x = ops.lift(a)
    (axis,), start = read_axes([axis], x.ndim), start + x.ndim * (start < 0)
    return ops.moveaxis(x, axis, start - (axis < start))


@view("diagonal")
def diagonal(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Any:
    x, offset = ops.moveaxis(a, (axis1, axis2), (-2, -1)), read_integer(offset, "offset")
    if offset or not is_same([size(x, -2)], [size(x, -1)]):
        top, left = max(-offset, 0), max(offset, 0)
        length = max(min(ops.extent(x, -2) - top, ops.extent(x, -1) - left), 0)
        x = x[..., top : top + length, left : left + length]

    def take(square: Any) -> Any:
        return current().apply("einsum", [[square]], "...ii->...i", "sum", None)

    return ops.read_only(x, take, lambda x: np.diagonal(x, 0, -2, -1))


@view("broadcast_arrays")
def broadcast_arrays(*args: Any, subok: bool = False) -> tuple[Any, ...]:
    arrays = [ops.lift(x) for x in args]
    model: Any = functools.reduce(np.logical_or, arrays, ops.lift(False))

    def spread(x: Any) -> Any:
        return ops.read_only(x, lambda x: ops.broadcast_like(x, model), lambda x: np.broadcast_to(x, model.shape))

    return tuple(x if x._held.has_shape_of(model._held) else spread(x) for x in arrays)


@view("array_split")
def array_split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Any]:
    x, given = ops.lift(ary), current().elements(indices_or_sections)
    (axis,) = read_axes([axis], x.ndim)
    if given.ndim:
        cuts = [read_integer(each, "each position of a split") for each in given]
    else:
        if (count := int(given)) <= 0:
            raise InputError(f"an array cannot be split into {count} parts")
        size, longer = divmod(ops.extent(x, axis), count)
        cuts = list(accumulate(size + (part < longer) for part in range(count - 1)))
    return [indexing.cut(x, axis, slice(start, stop)) for start, stop in pairwise([None, *cuts, None])]


@view("split")
def split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Any]:
    parts = array_split(ary, indices_or_sections, axis)
    if not np.ndim(indices_or_sections) and ops.extent(ary, axis) % len(parts):
        raise InputError(f"an axis of extent {ops.extent(ary, axis)} has no {len(parts)} equal parts")
    return parts


def _split_along(axis: int, rank: int) -> Callable[..., Any]:
    def split_along(ary: Any, indices_or_sections: Any) -> list[Any]:
        if ary.ndim < rank:
            raise InputError(f"this split needs an array with {rank} axes or more, not {ary.ndim}")
        return split(ary, indices_or_sections, min(axis, ary.ndim - 1))

    return split_along


def at_least_3d(x: Any) -> Any:
    x = ops.with_rank(x, 2)
    return x if x.ndim > 2 else ops.expand_dims(x, 2)


def _each(record: Callable[[Any], Any]) -> Callable[..., Any]:
    return lambda *arrays: record(arrays[0]) if len(arrays) == 1 else tuple(map(record, arrays))


@view("astype", "ndarray.astype")
def astype(
    x: Any, /, dtype: Any, order: str = "K", casting: Any = "unsafe", *, copy: bool = True, device: Any = None
) -> Any:
    if casting != "unsafe" and not np.can_cast(ops.dtype_of(x), dtype, casting):
        raise DTypeError(f"{ops.dtype_of(x)} cannot be cast to {dtype_name(dtype)} with casting={casting!r}")
    return (
        ops.lift(x)
        if not copy and ops.dtype_of(x) == dtype_name(dtype)
        else laid_out(ops.cast(x, dtype_name(dtype)), order)
    )


def laid_out(new: Any, order: Any) -> Any:
    """Notes the layout that NumPy would give a new array."""
    new._is_shuffled = new.ndim > 1 and order != "C" and (order == "F" or new._is_shuffled)
    return new


@view("ndarray.view")
def reinterpret(x: Any, dtype: Any = None) -> Any:
    own = ops.dtype_of(x)
    if dtype is None or dtype is np.ndarray or (name := dtype_name(dtype)) == own:
        return x[...]
    if np.dtype(name).itemsize != np.dtype(own).itemsize or "complex" in name + own:
        raise FormError("for a complex type or one of another size; use `.real`, `.imag` or shifts")

    def paste(_: Any, new: Any) -> Any:
        return ops.rearrange("bitcast", [new], own)

    return view_of(x, Cut(("bitcast", name), lambda x: ops.rearrange("bitcast", [x], name), paste, np.asarray))


spell_all(
    __name__,
    {
        "ndarray.reshape": lambda a, *shape, **options: reshape(a, shape[0] if len(shape) == 1 else shape, **options),
        "ndarray.transpose": lambda a, *axes: ops.transpose(a, axes[0] if len(axes) == 1 else axes or None),
        "ndarray.to_device": lambda a, device, /, *, stream=None: a,
        "transpose permute_dims": lambda a, axes=None: ops.transpose(a, axes),
        "matrix_transpose": lambda x, /: ops.swapaxes(ops.lift(x), -1, -2),
        "swapaxes": lambda a, axis1, axis2: ops.swapaxes(ops.lift(a), axis1, axis2),
        "moveaxis": lambda a, source, destination: ops.moveaxis(a, source, destination),
        "squeeze": lambda a, axis=None: ops.squeeze(a, axis),
        "expand_dims": lambda a, axis=0: ops.expand_dims(a, axis),
        "broadcast_to": lambda array, shape, subok=False: ops.broadcast_to(array, shape),
        "lib.stride_tricks.sliding_window_view": ops.windows,
        "fliplr": lambda m: flip(m, 1),
        "flipud": lambda m: flip(m, 0),
        "atleast_1d": _each(lambda x: ops.with_rank(x, 1)),
        "atleast_2d": _each(lambda x: ops.with_rank(x, 2)),
        "atleast_3d": _each(at_least_3d),
        "hsplit": _split_along(1, 1),
        "vsplit": _split_along(0, 2),
        "dsplit": _split_along(2, 3),
        "unstack": lambda x, /, *, axis=0: tuple(ops.moveaxis(x, axis, 0)),
        "real": lambda val: ops.real(val),
        "imag": lambda val: ops.imag(val),
    },
    is_view=True,
)
