"""Convolutions and pooling, over views of the windows."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .. import operations as ops
from ..sizes import product, size, sizes
from .creation import pad
from .products import einsum
from .table import DeclinedError, Style, as_array, serve_all, serves
from .views import cut, select


def _each(numbers: Any, rank: int) -> list[int]:
    """One number stands for all axes."""
    return list(ops.as_tuple(numbers)) * (rank // len(ops.as_tuple(numbers)))


def _windows(x: Any, axis: int, width: int, stride: int, dilation: int = 1) -> Any:
    """The entries of a window go along a new last axis."""
    windows = cut(ops.windows(x, dilation * (width - 1) + 1, axis), axis, step=stride)
    if width == stride > 1 and dilation == 1:
        # A reshape, whose gradient adds nothing up.
        count = size(windows, axis)
        return ops.moveaxis(_split(cut(x, axis, 0, product([count, width])), axis, count, width), axis + 1, -1)
    return cut(windows, -1, step=dilation)


def _split(x: Any, axis: int, groups: int, width: int | None = None) -> Any:
    width = ops.extent(x, axis) // groups if width is None else width
    return ops.reshape(x, [*sizes(x)[:axis], groups, width, *sizes(x)[axis + 1 :]])


def _spread(x: Any, axis: int, stride: int) -> Any:
    """Zeros go between the entries."""
    if stride == 1:
        return x
    spaced = pad(ops.expand_dims(x, axis + 1), axis + 1, 0, stride - 1)
    return cut(ops.reshape(spaced, [*sizes(x)[:axis], -1, *sizes(x)[axis + 1 :]]), axis, 0, 1 - stride)


@serves("convolution", Style.UNIFORM)
def convolution(
    x: Any, w: Any, bias: Any, strides: Any, paddings: Any, dilations: Any, is_transposed: bool, extra: Any, groups: int
) -> Any:
    rank, widths = w.ndim - 2, w.shape[2:]
    x, w, group = (_split(x, 1, groups), _split(w, 0, groups), "g") if groups > 1 else (x, w, "")
    geometry = list(zip(widths, *(_each(each, rank) for each in (strides, paddings, dilations, extra)), strict=True))
    for axis, (width, stride, padding, dilation, more) in enumerate(geometry, x.ndim - rank):
        if is_transposed:
            margin = dilation * (width - 1) - padding
            x, w = pad(_spread(x, axis, stride), axis, margin, margin + more), ops.rearrange("flip", [w], axis)
        else:
            x = pad(x, axis, padding, padding)
    for axis, (width, stride, _, dilation, _) in enumerate(geometry, x.ndim - rank):
        x = _windows(x, axis, width, 1 if is_transposed else stride, dilation)
    places, offsets = "xyz"[:rank], "uvw"[:rank]
    y = einsum(f"b{group}i{places}{offsets},{group}{'io' if is_transposed else 'oi'}{offsets}->b{group}o{places}", x, w)
    y = ops.reshape(y, [size(y, 0), groups * ops.extent(y, 2), *sizes(y)[3:]]) if group else y
    return y if bias is None else y + ops.expand_dims(bias, range(1, rank + 1))


def _overhang(x: Any, axis: int, span: int, stride: int, padding: int, rounds_up: bool) -> int:
    """How far the last window goes beyond the padding. It starts within the entries, or the padding before them."""
    if not rounds_up:
        return 0
    extent = ops.extent(x, axis)
    last = -(-(extent + 2 * padding - span) // stride) * stride
    return max(last - stride * (last >= extent + padding) + span - extent - 2 * padding, 0)


def _max_pool(rank: int) -> Callable[..., Any]:
    """One axis after the other, from the last. So the gradient goes to the first of equal entries, as in PyTorch."""

    def pool(x: Any, widths: Any, strides: Any = (), paddings: Any = 0, dilations: Any = 1, ceil: bool = False) -> Any:
        if not ops.is_inexact(x):
            raise DeclinedError
        places = ops.positions(x, -1)
        for axis in range(-2, -rank - 1, -1):
            places = places + ops.positions(x, axis) * math.prod(
                as_array(each, "int64") for each in sizes(x)[axis + 1 :]
            )
        places = ops.broadcast_like(places, x)
        geometry = zip(*(_each(each, rank) for each in (widths, strides or widths, paddings, dilations)), strict=True)
        for axis, (width, stride, padding, dilation) in reversed(list(enumerate(geometry, x.ndim - rank))):
            after = padding + _overhang(x, axis, dilation * (width - 1) + 1, stride, padding, ceil)
            values, sources = (
                _windows(pad(each, axis, padding, after, fill), axis, width, stride, dilation)
                for each, fill in ((x, -math.inf), (places, -1))
            )
            x, places = select(values, -1, 0), select(sources, -1, 0)
            for offset in range(1, width):
                value = select(values, -1, offset)
                wins = (value > x) | (value != value)
                x, places = (
                    ops.where(wins, value, x),
                    ops.where(wins | (places < 0), select(sources, -1, offset), places),
                )
        return x, places

    return pool


def _average_pool(rank: int) -> Callable[..., Any]:
    def pool(
        x: Any,
        widths: Any,
        strides: Any = (),
        paddings: Any = 0,
        ceil: bool = False,
        counts_padding: bool = True,
        divisor: int | None = None,
    ) -> Any:
        first, count = x.ndim - rank, 1
        geometry = zip(*(_each(each, rank) for each in (widths, strides or widths, paddings)), strict=True)
        for axis, (width, stride, padding) in enumerate(geometry, first):
            more = _overhang(x, axis, width, stride, padding, ceil)
            if more or (padding and not counts_padding):
                ones = ops.broadcast_to(as_array(1, ops.dtype_of(x)), [size(x, axis)])
                ones = pad(pad(ones, 0, padding, padding, counts_padding), 0, 0, more)
                counts = ops.reduce("sum", _windows(ones, 0, width, stride), 1)
                count = count * ops.expand_dims(counts, range(1, first + rank - axis))
            else:
                count = count * width
            x = _windows(pad(x, axis, padding, padding + more), axis, width, stride)
        return ops.reduce("sum", x, range(-rank, 0)) / (divisor or count)

    return pool


def _bins(x: Any, axis: int, count: int) -> list[tuple[int, int | None]]:
    if count == 1:
        return [(0, None)]
    extent = ops.extent(x, axis)
    return [(at * extent // count, -(-(at + 1) * extent // count)) for at in range(count)]


@serves("_adaptive_avg_pool2d _adaptive_avg_pool3d", Style.WIDE)
def adaptive_average_pool(x: Any, counts: list[int]) -> Any:
    for axis, count in enumerate(counts, x.ndim - len(counts)):
        if ops.extent(x, axis) % count == 0:
            x = ops.reduce("mean", _split(x, axis, count), axis + 1)
        else:
            x = np.stack([ops.reduce("mean", cut(x, axis, *each), axis) for each in _bins(x, axis, count)], axis)
    return x


@serves("adaptive_max_pool2d adaptive_max_pool3d")
def adaptive_max_pool(x: Any, counts: list[int]) -> Any:
    for axis, count in reversed(list(enumerate(counts, x.ndim - len(counts)))):
        parts = [cut(x, axis, *each) for each in _bins(x, axis, count)]
        chosen = [np.take_along_axis(part, np.argmax(part, axis, keepdims=True), axis) for part in parts]
        x = np.concatenate(chosen, axis)
    return x, None


serve_all(Style.PLAIN, {f"max_pool{rank}d_with_indices": _max_pool(rank) for rank in (2, 3)})
serve_all(Style.WIDE, {f"avg_pool{rank}d": _average_pool(rank) for rank in (2, 3)})
