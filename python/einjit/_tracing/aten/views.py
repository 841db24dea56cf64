"""Views, and writing through them. These rows keep the kind of their operand, so that a traced tensor has views too."""

import itertools
import math
import operator
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from ..._native import Size
from .. import assignment, indexing
from .. import operations as ops
from ..sizes import sizes
from ..spellings import views
from ..symbols import Cut, view_of
from ..trace import current
from .table import DeclinedError, Style, as_array, row_of, serve_all, serves, stopped, with_gradient_of


@serves("slice", Style.SIZED)
def cut(x: Any, dim: int = 0, start: Any = None, end: Any = None, step: Any = 1) -> Any:
    return indexing.cut(x, dim % x.ndim, slice(start, None if end == sys.maxsize else end, operator.index(step)))


@serves("select", Style.SIZED)
def select(x: Any, dim: int, index: Any) -> Any:
    if isinstance(index, Size):
        x, index = cut(x, dim, index), 0
    return indexing.select(x, dim % x.ndim, index)


@serves("split_with_sizes unsafe_split_with_sizes", Style.SIZED)
def split_with_sizes(x: Any, widths: list[Any], dim: int = 0) -> Any:
    if any(isinstance(width, Size) for width in widths):
        rests = itertools.accumulate(widths[:-1], lambda rest, width: cut(rest, dim, width), initial=x)
        return [cut(rest, dim, 0, width) for rest, width in zip(rests, widths, strict=True)]
    return [cut(x, dim, *bounds) for bounds in itertools.pairwise(itertools.accumulate(widths, initial=0))]


@serves("split unsafe_split")
def split(x: Any, width: int, dim: int = 0) -> Any:
    return [cut(x, dim, start, start + width) for start in range(0, ops.extent(x, dim) or 1, width or 1)]


@serves("squeeze")
def squeeze(x: Any, dims: Any) -> Any:
    return ops.squeeze(x, [dim for dim in ops.as_tuple(dims) if x.ndim and ops.extent(x, dim) == 1])


@serves("unfold")
def unfold(x: Any, dim: int, width: int, step: int) -> Any:
    if not x.ndim:
        return cut(ops.with_rank(x, 1), 0, 0, width)
    return cut(ops.windows(x, width, dim), dim % x.ndim, step=step)


@serves("detach")
def detach(x: Any) -> Any:
    return view_of(x, Cut(("respace",), stopped, with_gradient_of, np.asarray))


@serves("view.dtype")
def reinterpret(x: Any, _: Any, *, dtype: str) -> Any:
    # Other changes of type add or drop an axis, or would pass a gradient on.
    if ops.is_complex(x) or "complex" in dtype:
        raise DeclinedError
    return _reinterpreted(detach(x), "bitcast", dtype)


def _reinterpreted(x: Any, name: str, *dtype: str) -> Any:
    def paste(parent: Any, new: Any) -> Any:
        return ops.rearrange(name, [new], *[ops.dtype_of(parent)] * len(dtype))

    return view_of(x, Cut((name, *dtype), lambda x: ops.rearrange(name, [x], *dtype), paste, np.asarray))


def _write_through(x: Any, new: Any, take: Callable[[Any], Any]) -> Any:
    """`x`, with `new` in the place of the view that `take` gives."""
    x = x._copy()
    x._is_shuffled = False
    if not (view := take(x))._is_read_only():
        assignment.write(view, new)
        return x
    places, flat = take(current().constant(np.arange(math.prod(x.shape)).reshape(x.shape))), ops.ravel(x)._copy()
    assignment.assign(flat, places, new)
    return ops.reshape_like(flat, x)


@serves("paste", Style.SIZED)
def paste(x: Any, new: Any, op: Any, index: int, args: list[Any]) -> Any:
    if (row := row_of(op)) is None:
        raise DeclinedError
    described = {"shape": sizes(new), "dtype": ops.dtype_of(new)}

    def take(x: Any) -> Any:
        given = args if row.style is Style.SIZED else [_as_integers(each) for each in args]
        view = row.record(x, *given, **{name: described[name] for name in row.asks_for})
        return view[index] if isinstance(view, list) else view

    return _write_through(x, new, take)


def _as_integers(argument: Any) -> Any:
    if isinstance(argument, list):
        return [_as_integers(each) for each in argument]
    return operator.index(argument) if isinstance(argument, Size) else argument


def _scatter(view: Callable[..., Any]) -> Callable[..., Any]:
    return lambda x, new, *args: _write_through(x, as_array(new, ops.dtype_of(x)), lambda x: view(x, *args))


def _diagonal(x: Any, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Any:
    return views.diagonal(x, offset, dim1, dim2)


serve_all(
    Style.SIZED,
    {
        "view _unsafe_view _reshape_alias squeeze.default": lambda x, *_, shape: ops.reshape(x, shape),
        "expand": lambda x, _, *, shape: ops.broadcast_to(x, shape),
        "alias prims::view_of": lambda x: indexing.cut(x, 0, slice(None)),
        "unsqueeze": ops.expand_dims,
        "permute prims::transpose": ops.transpose,
        "t": ops.transpose,
        "transpose": lambda x, first, second: ops.swapaxes(x, first, second) if x.ndim else ops.transpose(x),
        "_conj": lambda x: _reinterpreted(x, "conj"),
        "_neg_view": lambda x: _reinterpreted(x, "negative"),
        "view_as_real view_as_complex": lambda x, *, dtype: _reinterpreted(x, "bitcast", dtype),
        "slice_scatter": _scatter(cut),
        "prims::broadcast_in_dim": lambda x, _, axes, *, shape: ops.broadcast_to(
            ops.expand_dims(x, [axis for axis in range(len(shape)) if axis not in axes]), shape
        ),
    },
)
serve_all(
    Style.PLAIN,
    {
        "unbind": lambda x, dim=0: [select(x, dim, index) for index in range(ops.extent(x, dim))],
        "diagonal": _diagonal,
        "select_scatter": _scatter(select),
        "diagonal_scatter": _scatter(_diagonal),
    },
)
