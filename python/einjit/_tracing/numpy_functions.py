"""The NumPy functions that take traced arrays."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import einjit

from .._errors import UnsupportedError
from . import derived
from . import operations as ops

_BINARY = {
    np.add: "+",
    np.subtract: "-",
    np.multiply: "*",
    np.divide: "/",
    np.equal: "==",
    np.not_equal: "!=",
    np.less: "<",
    np.less_equal: "<=",
    np.greater: ">",
    np.greater_equal: ">=",
}

_FUNCTIONS: dict[Any, Callable[..., Any]] = {
    **{ufunc: partial(derived.binary, name) for ufunc, name in _BINARY.items()},
    np.abs: ops.abs,
    np.bitwise_and: partial(derived.logical, "*"),
    np.bitwise_or: partial(derived.logical, "+"),
    np.bitwise_xor: partial(derived.logical, "!="),
    np.broadcast_to: ops.broadcast_to,
    np.concatenate: ops.concat,
    np.conj: ops.conj,
    np.cos: ops.cos,
    np.einsum: lambda *operands, optimize=False: einjit.einsum(*operands, optimize=optimize),
    np.exp: ops.exp,
    np.expand_dims: derived.expand_dims,
    np.full_like: derived.full_like,
    np.log: ops.log,
    np.matmul: derived.matmul,
    np.max: lambda x, axis=None, *, keepdims=False: ops.max(x, axis, keepdims),
    np.maximum: ops.maximum,
    np.mean: derived.mean,
    np.min: lambda x, axis=None, *, keepdims=False: ops.min(x, axis, keepdims),
    np.minimum: ops.minimum,
    np.ndim: lambda x: x.ndim,
    np.negative: lambda x: ops.apply("-", [x]),
    np.ones_like: lambda x, dtype=None: derived.full_like(x, 1, dtype),
    np.power: derived.power,
    np.ravel: lambda x: ops.reshape(x, -1),
    np.reshape: ops.reshape,
    np.shape: lambda x: x.shape,
    np.sin: ops.sin,
    np.sqrt: ops.sqrt,
    np.square: lambda x: derived.binary("*", x, x),
    np.squeeze: derived.squeeze,
    np.stack: ops.stack,
    np.sum: derived.total,
    np.swapaxes: derived.swapaxes,
    np.take: derived.take,
    np.take_along_axis: lambda x, indices, axis=-1: ops.take_along_axis(x, indices, axis),
    np.tan: ops.tan,
    np.tanh: ops.tanh,
    np.tensordot: lambda a, b, axes=2: einjit.tensordot(a, b, axes),
    np.transpose: derived.transpose,
    np.where: ops.where,
    np.zeros_like: lambda x, dtype=None: derived.full_like(x, 0, dtype),
}


def call(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    name = f"np.{getattr(function, '__name__', function)}"
    if function not in _FUNCTIONS:
        raise UnsupportedError(f"{name} does not take traced arrays")
    if kwargs.get("out") is not None:
        raise UnsupportedError(f"{name} cannot write a traced result into an array; write `y = y + x` for `y += x`")
    try:
        return _FUNCTIONS[function](*args, **kwargs)
    except TypeError:
        try:
            inspect.signature(_FUNCTIONS[function]).bind(*args, **kwargs)
        except TypeError as mismatch:
            raise UnsupportedError(f"{name} does not take traced arrays in this form: {mismatch}") from None
        raise
