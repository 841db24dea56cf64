"""Differences, integrals, covariances and polynomials."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..._arguments import read_axes, read_integer
from ..._errors import InputError
from .. import operations as ops
from ..batches import vmap
from .table import spells


@spells("diff")
def diff(a: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Any:
    x, n = ops.lift(a), read_integer(n, "n")
    (axis,) = read_axes([axis], x.ndim)
    if n < 0:
        raise InputError(f"a difference cannot have the order {n}")
    if n and (prepend is not None or append is not None):
        row = ops.reduce("sum", x, axis, keepdims=True)
        parts = [ops.lift(part) for part in (prepend, x, append) if part is not None]
        x = ops.join("concat", [part if part.ndim else ops.broadcast_like(part, row) for part in parts], axis)
    for _ in range(n):
        later, earlier = (ops.rearrange("slice", [x], *bounds, axis) for bounds in ((1, None), (None, -1)))
        x = later != earlier if ops.dtype_of(x) == "bool" else later - earlier
    return x


@spells("ediff1d")
def ediff1d(ary: Any, to_end: Any = None, to_begin: Any = None) -> Any:
    parts = [part for part in (to_begin, diff(ops.ravel(ary)), to_end) if part is not None]
    return np.concatenate(parts, axis=None, dtype=ops.dtype_of(ary))


@spells("gradient")
def gradient(f: Any, *varargs: Any, axis: Any = None, edge_order: int = 1) -> Any:
    x = ops.inexact(f)
    axes = list(range(x.ndim)) if axis is None else read_axes(axis, x.ndim)
    spacings = varargs or (1.0,)
    spacings = spacings * len(axes) if len(spacings) == 1 and not ops.lift(spacings[0]).ndim else spacings
    if len(spacings) != len(axes) or edge_order not in (1, 2):
        raise InputError("`gradient` takes a spacing for each axis or one for all, and an `edge_order` of 1 or 2")
    slopes = [
        ops.cast(ops.moveaxis(_slope(ops.moveaxis(x, at, -1), ops.lift(spacing), edge_order), -1, at), ops.dtype_of(x))
        for at, spacing in zip(axes, spacings, strict=True)
    ]
    return slopes[0] if len(slopes) == 1 else tuple(slopes)


def _slope(y: Any, spacing: Any, edge_order: int) -> Any:
    """Along the last axis: that of the parabola through each point and its two neighbours."""
    if (count := ops.extent(y, -1)) <= edge_order:
        raise InputError(f"a gradient with edge_order={edge_order} needs more points than {count}")
    if spacing.ndim and tuple(spacing.shape) != (count,):
        raise InputError(f"{count} points need as many coordinates, not the shape {spacing.shape}")
    if spacing.ndim:
        gaps = diff(ops.inexact(spacing))
        chords, share = diff(y) / gaps, gaps[:-1] / (gaps[:-1] + gaps[1:])
        inner, shares = chords[..., :-1] * (1 - share) + chords[..., 1:] * share, (share[:1], 1 - share[-1:])
    else:
        chords, inner, shares = diff(y) / spacing, (y[..., 2:] - y[..., :-2]) / (2 * spacing), (0.5, 0.5)
    first, last = chords[..., :1], chords[..., -1:]
    if edge_order == 2:
        first, last = first + (first - chords[..., 1:2]) * shares[0], last + (last - chords[..., -2:-1]) * shares[1]
    return ops.join("concat", [first, inner, last], -1)


@spells("trapezoid")
def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Any:
    if x is not None:
        dx = diff(x) if ops.lift(x).ndim == 1 else ops.moveaxis(diff(x, axis=axis), axis, -1)
    y = ops.moveaxis(y, axis, -1)
    return ops.reduce("sum", (y[..., 1:] + y[..., :-1]) * dx / 2.0, -1)


@spells("unwrap")
def unwrap(p: Any, discont: Any = None, axis: int = -1, *, period: Any = 2 * math.pi) -> Any:
    x = ops.moveaxis(p, axis, -1)
    steps = diff(x)
    is_whole = not ops.is_inexact(steps * period)
    half = period // 2 if is_whole else period / 2
    wrapped = (steps + half) % period - half
    if not is_whole or period % 2 == 0:
        wrapped = ops.where((wrapped == -half) & (steps > 0), half, wrapped)
    jumps = ops.where(abs(steps) < (period / 2 if discont is None else discont), 0, wrapped - steps)
    later = ops.cast(x[..., 1:] + ops.accumulate("cumsum", jumps, -1), ops.dtype_of(wrapped))
    return ops.moveaxis(np.concatenate([x[..., :1], later], -1, dtype=ops.dtype_of(later)), -1, axis)


@spells("cov")
def cov(
    m: Any,
    y: Any = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
    fweights: Any = None,
    aweights: Any = None,
    *,
    dtype: Any = None,
) -> Any:
    given = [ops.lift(each) for each in (m, y) if each is not None]
    if any(each.ndim > 2 for each in given):
        raise InputError("a covariance takes arrays with at most two axes")
    dtype = np.result_type(*map(ops.dtype_of, given), np.float64) if dtype is None else dtype
    rows = [ops.with_rank(each, 2) if rowvar or each.ndim < 2 else each.T for each in given]
    if y is not None and not rowvar and given[1].ndim == 2 and ops.extent(given[1], 0) == 1:
        rows[1] = given[1]
    x, ddof = np.concatenate(rows, dtype=dtype), int(not bias) if ddof is None else ddof
    weights = ops.full_like(x[0], 1, "float64")
    for factor in fweights, aweights:
        weights = weights if factor is None else weights * ops.reshape_like(factor, weights)
    total = np.sum(weights)
    freedom = total - ddof * (1 if aweights is None else np.sum(weights * aweights) / total)
    apart = ops.cast_to(x - np.sum(x * weights, 1, keepdims=True) / total, dtype)
    weighted = apart if fweights is None and aweights is None else apart * weights
    result = apart @ np.conj(weighted).T
    return ops.squeeze(ops.cast(result / np.maximum(freedom, 0), ops.dtype_of(result)))


@spells("corrcoef")
def corrcoef(x: Any, y: Any = None, rowvar: bool = True, *, dtype: Any = None) -> Any:
    result = cov(x, y, rowvar, dtype=dtype)
    if not result.ndim:
        return result / result
    deviations = np.sqrt(ops.real(np.diagonal(result)))
    result = result / deviations[:, None] / deviations
    # Rounding may have left the range.
    for part in (ops.real(result), ops.imag(result)) if ops.is_complex(result) else (result,):
        part[...] = np.clip(part, -1, 1)
    return result


@spells("polyval")
def polyval(p: Any, x: Any) -> Any:
    x = ops.cast(x, ops.dtype_of(x))
    result = ops.full_like(x, 0)
    for coefficient in ops.lift(p):
        result = result * x + coefficient
    return result


@spells("vander")
def vander(x: Any, N: int | None = None, increasing: bool = False) -> Any:
    if (x := ops.lift(x)).ndim != 1:
        raise InputError(f"`vander` takes a vector, not an array with {x.ndim} axes")
    x, count = ops.cast_to(x, np.promote_types(ops.dtype_of(x), int)), len(x) if N is None else read_integer(N, "N")
    powers = [ops.full_like(x, 1)]
    while len(powers) < count:
        powers.append(powers[-1] * x)
    return ops.join("stack", powers if increasing else powers[::-1], 1)[:, :count]


@spells("apply_along_axis")
def apply_along_axis(func1d: Callable[..., Any], axis: int, arr: Any, *args: Any, **kwargs: Any) -> Any:
    (axis,) = read_axes([axis], arr.ndim)

    def for_all(vector: Any) -> Any:
        return ops.lift(func1d(vector, *args, **kwargs))

    batched: Callable[[Any], Any] = for_all
    for _ in range(arr.ndim - 1):
        batched = vmap(batched)
    result = batched(ops.moveaxis(arr, axis, -1))
    added = result.ndim - arr.ndim + 1
    return ops.moveaxis(result, range(-added, 0), range(axis, axis + added))
