"""Gathers and scatters."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from .. import assignment, indexing
from .. import operations as ops
from ..sizes import is_same, size, sizes
from ..trace import current
from .table import DeclinedError, Style, as_array, serve_all, serves, stopped, with_gradient_of
from .views import cut


def _from_start(indices: Any, x: Any, dim: int) -> Any:
    """Most of PyTorch's operators refuse a negative index. Moved out of range, it is an error here too."""
    indices = as_array(indices, "int64")
    return ops.where(indices < 0, indices - as_array(size(x, dim), "int64"), indices)


@serves("embedding")
def embedding(table: Any, indices: Any, padding: int = -1, is_scaled: bool = False, is_sparse: bool = False) -> Any:
    if is_scaled or is_sparse:
        raise DeclinedError
    rows = ops.take(table, _from_start(indices, table, 0), 0)
    return rows if padding < 0 else ops.where(ops.expand_dims(indices == padding, -1), stopped(rows), rows)


@serves("_embedding_bag _embedding_bag_forward_only")
def embedding_bag(
    table: Any,
    indices: Any,
    offsets: Any,
    is_scaled: bool = False,
    mode: int = 0,
    is_sparse: bool = False,
    weights: Any = None,
    has_end: bool = False,
    padding: int = -1,
) -> Any:
    """The modes are a sum, a mean and a maximum."""
    if mode == 2:
        raise DeclinedError
    rows = embedding(table, indices, -1, is_scaled, is_sparse)
    counts = ops.expand_dims(indices != padding, 1)
    rows = ops.where(counts, rows if weights is None else rows * ops.expand_dims(weights, 1), 0)
    bags = np.searchsorted(offsets, ops.positions(indices, 0), "right") - 1

    def totals(x: Any) -> Any:
        zeros = ops.broadcast_to(as_array(0, ops.dtype_of(rows)), [size(offsets, 0), size(x, 1)])
        return current().apply("scatter_add", [zeros, bags, as_array(x, ops.dtype_of(rows))], 0, shared=())

    result = totals(rows) / np.maximum(totals(counts), 1) if mode else totals(rows)
    return result[:-1] if has_end else result, None, None, None


@serves("index_select")
def index_select(x: Any, dim: int, indices: Any) -> Any:
    table = ops.with_rank(x, 1)
    chosen = ops.take(table, _from_start(ops.with_rank(indices, 1), table, dim), dim)
    return chosen if x.ndim else ops.reshape_like(chosen, x)


def _cropped(x: Any, indices: Any, dim: int | None = None) -> Any:
    """Indices may be shorter than the array along any axis."""
    for axis, extent in enumerate(sizes(indices)):
        x = x if axis == dim else cut(x, axis, 0, extent)
    return x


@serves("gather")
def gather(x: Any, dim: int, indices: Any, *, sparse_grad: bool = False) -> Any:
    if sparse_grad:
        raise DeclinedError
    x, chosen = ops.with_rank(x, 1), ops.with_rank(indices, 1)
    taken = ops.rearrange("take_along_axis", [_cropped(x, chosen, dim % x.ndim), _from_start(chosen, x, dim)], dim)
    return ops.reshape_like(taken, indices)


def _key(indices: list[Any]) -> tuple[Any, ...]:
    def item(x: Any) -> Any:
        return slice(None) if x is None else ops.truth(x) if ops.dtype_of(x) == "uint8" else x

    return tuple(map(item, indices))


@serves("index _unsafe_index")
def index(x: Any, indices: list[Any]) -> Any:
    return indexing.index(x, _key(indices), as_torch=True)


def _dealt(values: Any, mask: Any) -> Any:
    """The next row of `values` for each place that `mask` chooses. Too many or too few rows give a bad index."""
    chosen, rows = as_array(ops.ravel(mask), "int64"), as_array(size(values, 0), "int64")
    places = np.maximum(ops.accumulate("cumsum", chosen, 0) - 1, 0)
    places = ops.where(ops.reduce("sum", chosen, 0) == rows, places, rows)
    return ops.take(values, ops.reshape_like(places, mask), 0)


@serves("index_put _unsafe_index_put _index_put_impl")
def index_put(x: Any, indices: list[Any], values: Any, accumulate: bool = False, _unsafe: bool = False) -> Any:
    x, values = x._copy(), as_array(values, ops.dtype_of(x))
    x._is_shuffled = False
    mask = indices[0] if len(indices) == 1 and ops.dtype_of(indices[0]) == "bool" else None
    if mask is not None and values.ndim > x.ndim - mask.ndim and not is_same([size(values, 0)], [1]):
        if values.ndim > x.ndim - mask.ndim + 1 or is_same([size(values, 0)], [0]):
            raise DeclinedError
        dealt, mask = _dealt(values, mask), ops.expand_dims(mask, range(mask.ndim, x.ndim))
        return ops.where(mask, x + dealt if accumulate else dealt, x)
    if accumulate:
        assignment.combine_at(x, _key(indices), values, np.add, np.sum)
        return x
    blanked = index_put(x, indices, 0) if values.ndim else None
    assignment.assign(x, _key(indices), values, as_torch=True)
    if (
        blanked is None
        or not ops.is_inexact(x)
        or any(each is not None and ops.dtype_of(each) == "bool" for each in indices)
    ):
        return x
    # Of several values for one place the last stays, but PyTorch gives the gradient to each.
    return with_gradient_of(index_put(blanked, indices, values, accumulate=True), x)


def _scattered(x: Any, dim: int, indices: Any, values: Any, put: Callable[[Any, list[Any], Any], Any]) -> Any:
    """`put` takes an index for each axis."""
    target, indices = ops.with_rank(x, 1), ops.with_rank(indices, 1)
    key = [ops.positions(indices, axis) for axis in range(target.ndim)]
    key[dim] = _from_start(indices, target, dim)
    return ops.reshape_like(put(target, key, _cropped(values, indices) if getattr(values, "ndim", 0) else values), x)


@serves("scatter")
def scatter(x: Any, dim: int, indices: Any, values: Any, *, reduce: str | None = None) -> Any:
    if reduce not in (None, "add"):
        raise DeclinedError
    return _scattered(x, dim, indices, values, partial(index_put, accumulate=reduce == "add"))


def _put_extreme(ufunc: np.ufunc, x: Any, key: list[Any], values: Any) -> Any:
    x = x._copy()
    x._is_shuffled = False
    assignment.combine_at(x, tuple(key), values, ufunc, ufunc.reduce)
    return x


@serves("scatter_reduce")
def scatter_reduce(x: Any, dim: int, indices: Any, values: Any, reduce: str, *, include_self: bool = True) -> Any:
    counts = scatter(ops.full_like(x, include_self, "int32"), dim, indices, 1, reduce="add")
    if reduce in ("amax", "amin") and ops.is_inexact(x):
        ufunc, neutral = (np.maximum, -math.inf) if reduce == "amax" else (np.minimum, math.inf)
        start = x if include_self else ops.where(counts > 0, neutral, x)
        return _scattered(start, dim, indices, values, partial(_put_extreme, ufunc))
    if reduce not in ("sum", "mean"):
        raise DeclinedError
    totals = scatter(x if include_self else ops.where(counts > 0, False, x), dim, indices, values, reduce="add")
    if reduce == "sum":
        return totals
    counts = as_array(np.maximum(counts, 1), ops.dtype_of(x))
    return totals / counts if ops.is_inexact(x) else totals // counts


@serves("index_add")
def index_add(x: Any, dim: int, indices: Any, values: Any, *, alpha: Any = 1) -> Any:
    target, values = ops.with_rank(x, 1), ops.with_rank(values if alpha == 1 else values * alpha, 1)
    operands = [target, _from_start(ops.with_rank(indices, 1), target, dim), as_array(values, ops.dtype_of(x))]
    return ops.reshape_like(current().apply("scatter_add", operands, dim, shared=()), x)


@serves("index_fill")
def index_fill(x: Any, dim: int, indices: Any, value: Any) -> Any:
    target = ops.with_rank(x, 1)
    return ops.reshape_like(index_put(target, [*[None] * (dim % target.ndim), indices], value), x)


serve_all(
    Style.PLAIN,
    {
        "scatter_add": lambda x, dim, indices, values: scatter(x, dim, indices, values, reduce="add"),
        "take": lambda x, indices: ops.take(x, indices),
    },
)
