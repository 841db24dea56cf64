"""The NumPy functions that take traced arrays."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from .. import _native
from .._errors import InputError, UnsupportedError
from .._products import tensordot
from . import operations as ops
from .locations import call_as, spelling


def _unary(name: str) -> Callable[..., Any]:
    return lambda x, /: ops.elementwise(name, x)


def _binary(name: str, record: Callable[..., Any] = ops.elementwise) -> Callable[..., Any]:
    return lambda x, y, /: record(name, x, y)


def _accumulation(name: str) -> Callable[..., Any]:
    def accumulate(x: Any, /, axis: int | None = 0, dtype: Any = None) -> Any:
        if x.ndim == 0 or (axis is None and x.ndim > 1):
            raise InputError(f"`accumulate` goes along one axis, but the array has {x.ndim}")
        return ops.accumulate(name, x, axis, dtype)

    return accumulate


def _einsum(*operands: Any, dtype: Any = None, optimize: Any = False, order: str = "K", casting: str = "safe") -> Any:
    """A traced array has no order, and a cast is made whether it is safe or not."""
    return _native.einsum(*operands, dtype=dtype, optimize=optimize)


_SAME_NAMES = (*ops.ANALYTIC, "negative")
_BINARY = {"add": "+", "subtract": "-", "multiply": "*", "divide": "/", "power": "pow"}
_COMPARISONS = {
    "equal": "==",
    "not_equal": "!=",
    "less": "<",
    "less_equal": "<=",
    "greater": ">",
    "greater_equal": ">=",
}

# By name, so that SciPy's need no import.
_UFUNCS: dict[str, Callable[..., Any]] = {
    **{name: _unary(name) for name in _SAME_NAMES},
    **{name: _binary(name) for name in ("maximum", "minimum", "matmul")},
    **{name: _binary(symbol) for name, symbol in (_BINARY | _COMPARISONS).items()},
    "absolute": _unary("abs"),
    "conjugate": _unary("conj"),
    "bitwise_and": _binary("*", ops.logical),
    "bitwise_or": _binary("+", ops.logical),
    "bitwise_xor": _binary("!=", ops.logical),
    "square": lambda x, /: ops.elementwise("*", x, x),
    "add.accumulate": _accumulation("cumsum"),
    "multiply.accumulate": _accumulation("cumprod"),
    "maximum.accumulate": _accumulation("cummax"),
    "minimum.accumulate": _accumulation("cummin"),
    "logaddexp.accumulate": _accumulation("logcumsumexp"),
    "expit": lambda x, /: ops.sigmoid(x),
}

_FUNCTIONS: dict[Any, Callable[..., Any]] = {
    np.argmax: partial(ops.position, "argmax"),
    np.argmin: partial(ops.position, "argmin"),
    np.broadcast_to: ops.broadcast_to,
    np.concatenate: partial(ops.join, "concat"),
    np.cumprod: partial(ops.accumulate, "cumprod"),
    np.cumsum: partial(ops.accumulate, "cumsum"),
    np.einsum: _einsum,
    np.expand_dims: ops.expand_dims,
    np.full_like: ops.full_like,
    np.max: partial(ops.reduce, "max"),
    np.mean: partial(ops.reduce, "mean"),
    np.min: partial(ops.reduce, "min"),
    np.ndim: lambda x: x.ndim,
    np.ones_like: lambda x, dtype=None: ops.full_like(x, 1, dtype),
    np.ravel: lambda x: ops.reshape(x, -1),
    np.reshape: ops.reshape,
    np.shape: lambda x: x.shape,
    np.squeeze: ops.squeeze,
    np.stack: partial(ops.join, "stack"),
    np.sum: ops.total,
    np.swapaxes: ops.swapaxes,
    np.take: ops.take,
    np.take_along_axis: lambda x, indices, axis=-1: ops.rearrange("take_along_axis", [x, indices], axis),
    np.tensordot: tensordot,
    np.transpose: ops.transpose,
    np.where: ops.where,
    np.zeros_like: lambda x, dtype=None: ops.full_like(x, 0, dtype),
}


def call(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], method: str = "") -> Any:
    """`method` is that of a ufunc, with its dot."""

    def name() -> str:
        return spelling(function) + method

    record = _UFUNCS.get(function.__name__ + method) if isinstance(function, np.ufunc) else _FUNCTIONS.get(function)
    if record is None:
        raise UnsupportedError(f"{name()} does not take traced arrays")
    if kwargs.get("out") is not None:
        raise UnsupportedError(f"{name()} cannot write a traced result into an array; write `y = y + x` for `y += x`")
    return call_as(name, record, args, kwargs, UnsupportedError)
