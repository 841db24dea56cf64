"""What is known of a traced array without its values."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..._arguments import read_axes
from .. import operations as ops
from ..symbols import Kind, Symbol
from .table import spell_all


def typed_like(x: Any) -> Any:
    """What stands for `x` where NumPy looks only at types."""
    if not isinstance(x, Symbol):
        return x
    blank = np.zeros((), x._held.dtype)
    return blank.item() if x._kind is Kind.NUMBER else blank


def _of_types(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args, **options: function(*map(typed_like, args), **options)


def _of_shape(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda arr, *args, **options: function(np.broadcast_to(False, arr.shape), *args, **options)


def _size(a: Any, axis: Any = None) -> int:
    x = ops.lift(a)
    return math.prod(ops.extent(x, at) for at in (range(x.ndim) if axis is None else read_axes(axis, x.ndim)))


spell_all(
    __name__,
    {
        "shape": lambda a: ops.lift(a).shape,
        "ndim": lambda a: ops.lift(a).ndim,
        "size": _size,
        "ndarray.itemsize": lambda a: np.dtype(a.dtype).itemsize,
        "ndarray.nbytes": lambda a: np.dtype(a.dtype).itemsize * _size(a),
        "iscomplexobj": lambda x: ops.is_complex(x),
        "isrealobj": lambda x: not ops.is_complex(x),
        **{each.__name__: _of_types(each) for each in (np.result_type, np.can_cast, np.common_type)},
        **{
            each.__name__: _of_shape(each)
            for each in (np.diag_indices_from, np.tril_indices_from, np.triu_indices_from)
        },
    },
)
