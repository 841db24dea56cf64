"""Sums, extremes, moments and running results, also with NaN left out."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..._arguments import read_axes
from ..._errors import InputError
from .. import operations as ops
from ..trace import current
from .folds import axis_of, fold, mask_for
from .table import spell_all, spells

_Record = Callable[..., Any]


def _total(ufunc: str) -> _Record:
    return lambda a, axis=None, dtype=None, *, keepdims=False, initial=None, where=True: fold(
        ufunc, a, axis, dtype, keepdims, initial, where
    )


def _extreme(ufunc: str) -> _Record:
    return lambda a, axis=None, *, keepdims=False, initial=None, where=True: fold(
        ufunc, a, axis, None, keepdims, initial, where
    )


def _truth(ufunc: str) -> _Record:
    return lambda a, axis=None, *, keepdims=False, where=True: fold(ufunc, a, axis, None, keepdims, None, where)


def _position(name: str) -> _Record:
    return lambda a, axis=None, *, keepdims=False: ops.position(name, a, axis_of(ops.lift(a), axis), keepdims=keepdims)


def _running(name: str) -> _Record:
    return lambda a, axis=None, dtype=None: ops.accumulate(name, ops.with_rank(a, 1), axis, dtype)


def _cumulative(name: str, identity: int) -> _Record:
    def cumulative(x: Any, /, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False) -> Any:
        x = ops.with_rank(x, 1)
        if axis is None and x.ndim > 1:
            raise InputError(f"an array with {x.ndim} axes needs `axis=` here")
        result = ops.accumulate(name, x, axis or 0, dtype)
        if include_initial:
            return ops.rearrange("pad", [result], 1, 0, axis or 0, ops.cast(identity, ops.dtype_of(result))._value)
        return result

    return cumulative


def _for_nan(fill: Any, record: _Record) -> _Record:
    """`record`, with `fill` in the place of each NaN."""

    def filled(a: Any, *args: Any, **options: Any) -> Any:
        x = ops.lift(a)
        return record(ops.where(x != x, fill, x) if ops.is_inexact(x) else x, *args, **options)

    return filled


def _nan_extreme(ufunc: str, fill: float) -> _Record:
    def extreme(a: Any, axis: Any = None, *, keepdims: bool = False, initial: Any = None, where: Any = True) -> Any:
        x = ops.lift(a)
        result = _for_nan(fill, _extreme(ufunc))(x, axis, keepdims=keepdims, initial=initial, where=where)
        if initial is not None or not ops.is_inexact(x):
            return result
        return ops.where(fold("logical_or", x == x, axis, None, keepdims), result, math.nan)

    return extreme


def _without_nan(record: _Record) -> _Record:
    def chosen(a: Any, *args: Any, where: Any = True, **options: Any) -> Any:
        x = ops.lift(a)
        return record(x, *args, where=(x == x) & ops.truth(where) if ops.is_inexact(x) else where, **options)

    return chosen


def _widened(x: Any) -> Any:
    """Half types would overflow in a sum or a count."""
    return ops.cast(x, "float32") if ops.dtype_of(x) in ("float16", "bfloat16") else x


@spells("mean")
def mean(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False, where: Any = True) -> Any:
    x = ops.cast_to(a, dtype)
    if where is True:
        return ops.cast_to(ops.reduce("mean", x, axis, keepdims=keepdims), dtype)
    x = ops.inexact(x)
    total = fold("add", _widened(x), axis, None, keepdims, None, where)
    count = ops.cast(fold("add", mask_for(x, where), axis, None, keepdims), ops.dtype_of(ops.real(total)))
    return ops.cast_to(total / count, ops.dtype_of(x) if dtype is None else dtype)


_mean = mean


@spells("var")
def var(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    *,
    ddof: Any = 0,
    keepdims: bool = False,
    where: Any = True,
    mean: Any = None,
    correction: Any = None,
) -> Any:
    if correction is not None and not (isinstance(ddof, int) and ddof == 0):
        raise InputError("`ddof` and `correction` mean the same, so give only one")
    x, ddof = ops.lift(a), ddof if correction is None else correction
    x = ops.inexact(x if ops.is_complex(x) else ops.cast_to(x, dtype))
    ddof = ddof.item() if isinstance(ddof, np.generic) else ddof
    if where is True and mean is None and isinstance(ddof, int | float):
        axes = None if axis is None else ops.as_tuple(axis)
        return ops.cast_to(current().apply("var", [x], axes, keepdims, ddof, shared=()), dtype)
    wide = _widened(x)
    apart = wide - (_mean(wide, axis, keepdims=True, where=where) if mean is None else mean)
    total = fold("add", ops.real(apart * np.conj(apart)), axis, None, keepdims, None, where)
    count = fold("add", mask_for(x, where), axis, None, keepdims)
    result = total / ops.cast(np.maximum(count - ddof, 0), ops.dtype_of(total))
    return ops.cast_to(result, ops.dtype_of(ops.real(x)) if dtype is None else dtype)


@spells("std")
def std(a: Any, axis: Any = None, dtype: Any = None, **options: Any) -> Any:
    return ops.cast_to(ops.elementwise("sqrt", np.var(ops.lift(a), axis, dtype, **options)), dtype)


@spells("average")
def average(a: Any, axis: Any = None, weights: Any = None, returned: bool = False, *, keepdims: bool = False) -> Any:
    x = ops.lift(a)
    if weights is None and not returned:
        return mean(x, axis, keepdims=keepdims)
    weights = ops.full_like(x, 1) if weights is None else ops.lift(weights)
    if not weights._held.has_shape_of(x._held):
        axes = [] if axis is None else read_axes(axis, x.ndim)
        if not axes or list(weights.shape) != [ops.extent(x, at) for at in axes]:
            raise InputError(f"weights of shape {weights.shape} fit neither the shape {x.shape} nor its axes {axes}")
        weights = ops.transpose(weights, np.argsort(axes).tolist())
        weights = ops.expand_dims(weights, [at for at in range(x.ndim) if at not in axes])
    terms = ops.inexact(x) * weights
    scale = fold("add", weights, axis, ops.dtype_of(terms), keepdims)
    result = fold("add", terms, axis, None, keepdims) / scale
    return (result, ops.broadcast_like(scale, result)) if returned else result


@spells("ptp")
def ptp(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return fold("maximum", a, axis, None, keepdims) - fold("minimum", a, axis, None, keepdims)


@spells("array_equal")
def array_equal(a1: Any, a2: Any, equal_nan: bool = False) -> Any:
    x, y = ops.lift(a1), ops.lift(a2)
    if not x._held.has_shape_of(y._held):
        return False
    return fold("logical_and", (x == y) | (x != x) & (y != y) if equal_nan else x == y, None)


spell_all(
    __name__,
    {
        "sum": _total("add"),
        "prod": _total("multiply"),
        "max amax": _extreme("maximum"),
        "min amin": _extreme("minimum"),
        "all": _truth("logical_and"),
        "any": _truth("logical_or"),
        "argmax": _position("argmax"),
        "argmin": _position("argmin"),
        "count_nonzero": lambda a, axis=None, *, keepdims=False: fold("add", ops.truth(a), axis, None, keepdims),
        "allclose": lambda *args, **options: fold("logical_and", np.isclose(*args, **options), None),
        "cumsum": _running("cumsum"),
        "cumprod": _running("cumprod"),
        "cumulative_sum": _cumulative("cumsum", 0),
        "cumulative_prod": _cumulative("cumprod", 1),
        "nansum": _for_nan(0, _total("add")),
        "nanprod": _for_nan(1, _total("multiply")),
        "nancumsum": _for_nan(0, _running("cumsum")),
        "nancumprod": _for_nan(1, _running("cumprod")),
        "nanargmax": _for_nan(-math.inf, _position("argmax")),
        "nanargmin": _for_nan(math.inf, _position("argmin")),
        "nanmax": _nan_extreme("maximum", -math.inf),
        "nanmin": _nan_extreme("minimum", math.inf),
        "nanmean": _without_nan(mean),
        "nanvar": _without_nan(np.var),
        "nanstd": _without_nan(std),
    },
)
