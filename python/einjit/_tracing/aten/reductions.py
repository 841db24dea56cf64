"""Reductions, running reductions and normalizations."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .. import linalg
from .. import operations as ops
from ..sizes import size, sizes
from ..trace import current
from .table import Style, as_array, serve_all, serves

_Record = Callable[..., Any]


def _axes(x: Any, dim: Any) -> list[int]:
    """To PyTorch, no axes mean all of them, and a tensor without axes has the axis 0."""
    return list((x.ndim and dim is not None and ops.as_tuple(dim)) or range(x.ndim))


def _reduction(name: str) -> _Record:
    return lambda x, dim=None, keepdim=False: ops.reduce(name, x, _axes(x, dim), keepdims=keepdim)


def _truth(function: _Record) -> _Record:
    return lambda x, dim=None, keepdim=False: function(x, () if dim == [] else tuple(_axes(x, dim)), keepdims=keepdim)


def _position(name: str) -> _Record:
    return lambda x, dim=None, keepdim=False: ops.position(name, x, dim if x.ndim else None, keepdims=keepdim)


def _extreme(name: str) -> _Record:
    """It gives values and indices, and the gradient goes to the first of equal entries."""

    def extreme(x: Any, dim: int, keepdim: bool = False) -> Any:
        if not x.ndim:
            return x, ops.lift(0)
        indices = ops.position(name, x, dim, keepdims=True)
        pair = ops.rearrange("take_along_axis", [x, indices], dim), indices
        return [each if keepdim else ops.rearrange("select", [each], dim, 0) for each in pair]

    return extreme


def _running(name: str) -> _Record:
    return lambda x, dim: ops.reshape_like(ops.accumulate(name, ops.with_rank(x, 1), dim), x)


def _running_extreme(name: str) -> _Record:
    """It gives values and indices, and the gradient goes to the last of equal entries."""

    def extreme(x: Any, dim: int) -> Any:
        if not x.ndim:
            return x, ops.lift(0)
        is_record = (x == ops.accumulate(name, x, dim)) | (x != x)
        indices = ops.accumulate("cummax", ops.where(is_record, ops.positions(x, dim), 0), dim)
        return ops.rearrange("take_along_axis", [x, indices], dim), indices

    return extreme


def _variance(x: Any, dim: Any = None, *, correction: Any = None, keepdim: bool = False) -> Any:
    return current().apply("var", [x], _axes(x, dim), keepdim, 1 if correction is None else correction, shared=())


def _deviation(x: Any, dim: Any = None, **options: Any) -> Any:
    """The root's slope at 0 is infinite, and PyTorch passes no gradient there."""
    variance = _variance(x, dim, **options)
    return np.sqrt(ops.where(variance == 0, 0, variance))


def _with_mean(spread: _Record) -> _Record:
    return lambda x, dim=None, **options: (
        spread(x, dim, **options),
        _reduction("mean")(x, dim, options.get("keepdim", False)),
    )


def _normalization(name: str) -> _Record:
    return lambda x, dim, _half_to_float=False: current().apply(name, [x], _axes(x, dim))


@serves("_safe_softmax", Style.UNIFORM)
def safe_softmax(x: Any, dim: int, _dtype: Any = None) -> Any:
    """A row of nothing but `-inf` gives zeros."""
    is_masked = ops.reduce("max", x, _axes(x, dim), keepdims=True) == -math.inf
    return ops.where(is_masked, 0, _normalization("softmax")(ops.where(is_masked, 0, x), dim))


@serves("linalg_vector_norm")
def vector_norm(x: Any, order: Any = 2, dim: Any = None, keepdim: bool = False, *, dtype: str) -> Any:
    x = x if ops.is_complex(x) else ops.cast(x, "float64" if dtype == "float64" else "float32")
    return linalg.vector_norm(x, axis=_axes(x, dim), keepdims=keepdim, ord=order)


@serves("native_layer_norm", Style.WIDE)
def layer_norm(x: Any, normalized: Sequence[int], weight: Any, bias: Any, eps: float) -> Any:
    axes = range(-len(normalized), 0)
    mean = ops.reduce("mean", x, axes, keepdims=True)
    centred = x - mean
    scale = 1 / np.sqrt(ops.reduce("mean", centred * centred, axes, keepdims=True) + eps)
    y = centred * scale if weight is None else centred * scale * weight
    return y if bias is None else y + bias, mean, scale


@serves("native_group_norm", Style.SIZED)
def group_norm(x: Any, weight: Any, bias: Any, _n: Any, _c: Any, _area: Any, groups: int, eps: float) -> Any:
    dtype, others = "float64" if ops.dtype_of(x) == "float64" else "float32", range(1, x.ndim - 1)
    grouped = ops.reshape(as_array(x, dtype), [size(x, 0), groups, ops.extent(x, 1) // groups, *sizes(x)[2:]])
    y, *statistics = layer_norm(grouped, range(x.ndim - 1), None, None, eps)
    y = ops.reshape_like(y, x) if weight is None else ops.reshape_like(y, x) * ops.expand_dims(weight, others)
    return y if bias is None else y + ops.expand_dims(bias, others), *(ops.respace(each, [0, 1]) for each in statistics)


serve_all(
    Style.UNIFORM,
    {
        **{name: _reduction(name) for name in ("sum", "mean", "prod", "logsumexp")},
        **{f"a{name} {name}.default": _reduction(name) for name in ("max", "min")},
        **{f"_{name}": _normalization(name) for name in ("softmax", "log_softmax")},
        "_logcumsumexp logcumsumexp": _running("logcumsumexp"),
    },
)
serve_all(Style.WIDE, {name: _running(name) for name in ("cumsum", "cumprod")})
serve_all(
    Style.PLAIN,
    {
        **{f"{name}.dim": _extreme(f"arg{name}") for name in ("max", "min")},
        **{name: _position(name) for name in ("argmax", "argmin")},
        **{name: _running_extreme(name) for name in ("cummax", "cummin")},
        "any": _truth(np.any),
        "all": _truth(np.all),
        "var.correction": _variance,
        "std.correction": _deviation,
        "var_mean.correction": _with_mean(_variance),
        "std_mean.correction": _with_mean(_deviation),
    },
)
