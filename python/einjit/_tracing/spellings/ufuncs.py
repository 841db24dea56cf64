"""The call and the methods of a ufunc, for any row that works element by element."""

import importlib
from collections.abc import Callable
from typing import Any

import numpy as np

from ..._arguments import read_axes
from ..._arrays import as_dtype
from ..._errors import DTypeError, InputError
from .. import assignment, indexing
from .. import operations as ops
from ..symbols import Kind
from ..trace import NUMBERS
from . import folds
from .refusals import FormError

_Record = Callable[..., Any]

_RUNNING = {"add": "cumsum", "multiply": "cumprod", "maximum": "cummax", "minimum": "cummin"}
_RUNNING |= {"logaddexp": "logcumsumexp"}
_ON_BOOL = {"bitwise_and": "logical_and", "bitwise_or": "logical_or", "bitwise_xor": "logical_xor"}
_WEAK = {"float64": float, "int64": int, "complex128": complex}


def _call(
    ufunc: Any, record: _Record, /, *operands: Any, dtype: Any = None, order: Any = "K", subok: bool = True, **axes: Any
) -> Any:
    """The ufunc itself says in which types it computes, unless the arrays are a framework's."""
    if unknown := axes.keys() - ({"axis", "keepdims"} if ufunc.__name__ == "vecdot" else set()):
        raise FormError(f"with `{min(unknown)}=`; leave it out, and cast or transpose the operands")
    given = [x if type(x) in NUMBERS else ops.lift(x) for x in operands]
    arrays = [x for x in given if type(x) not in NUMBERS]
    if not arrays:
        given[0] = ops.lift(given[0])
    if any(x._kind > Kind.NUMPY or x._held.dtype == "bfloat16" for x in arrays):
        return record(*(x if dtype is None else ops.cast_to(x, dtype) for x in given), **axes)
    wanted = (*[None] * ufunc.nin, *[None if dtype is None else as_dtype(dtype)] * ufunc.nout)
    try:
        options = {} if dtype is None else {"signature": wanted}
        loop = [each.name for each in ufunc.resolve_dtypes((*map(_type_of, given), *[None] * ufunc.nout), **options)]
    except TypeError as error:
        raise DTypeError(str(error)) from None
    cast = [x if type(x) in NUMBERS else ops.cast(x, name) for x, name in zip(given, loop, strict=False)]
    results = record(*cast, **axes)
    return tuple(map(ops.cast, results, loop[ufunc.nin :])) if ufunc.nout > 1 else ops.cast(results, loop[-1])


def _type_of(x: Any) -> Any:
    dtype, is_number = ops.dtype_of(x), type(x) in NUMBERS or x._kind is Kind.NUMBER
    return _WEAK[dtype] if is_number and dtype in _WEAK else np.dtype(dtype)


def _outer(ufunc: Any, record: _Record, x: Any, y: Any, /, **options: Any) -> Any:
    x, y = (ops.cast(each, ops.dtype_of(each)) for each in (x, y))
    return _call(ufunc, record, ops.expand_dims(x, range(-y.ndim, 0)), y, **options)


def _operand(ufunc: Any, array: Any, dtype: Any) -> Any:
    """That of `reduce` or `accumulate`. The builder would make every integer a float64 for `logaddexp`."""
    x = ops.cast_to(array, dtype)
    is_narrow = ufunc is np.logaddexp and x._kind <= Kind.NUMPY and not ops.is_inexact(x)
    return ops.cast_to(x, np.promote_types(ops.dtype_of(x), np.float16)) if is_narrow else x


def _reduce(
    ufunc: Any,
    record: _Record,
    array: Any,
    /,
    axis: Any = 0,
    dtype: Any = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Any:
    x = _operand(ufunc, array, dtype)
    name = _ON_BOOL.get(ufunc.__name__, ufunc.__name__) if ops.dtype_of(x) == "bool" else ufunc.__name__
    if name in folds.NAMES:
        return folds.fold(name, x, axis, dtype, keepdims, initial, where)
    if where is not True:
        raise FormError("with `where=`; fill the other elements with `np.where` first")
    axes = list(range(x.ndim)) if axis is None else read_axes(axis, x.ndim)
    if len(axes) > 1 and ufunc.identity is None and name not in ("fmax", "fmin"):
        raise InputError(f"the order of `{name}` matters, so it reduces along one axis alone")
    for at in axes:
        if initial is not None or (ufunc.identity is not None and not ops.extent(x, at)):
            start = ops.full_like(
                ops.reduce("sum", x, at, keepdims=True), ufunc.identity if initial is None else initial
            )
            x, initial = ops.join("concat", [ops.cast(start, ops.dtype_of(x)), x], at), None
        x = indexing.cut(_in_turn(ufunc, record, x, at), at, slice(-1, None))
    return x if keepdims else ops.squeeze(x, axes)


def _accumulate(ufunc: Any, record: _Record, array: Any, /, axis: int | None = 0, dtype: Any = None) -> Any:
    x, name = _operand(ufunc, array, dtype), ufunc.__name__
    if x.ndim == 0 or (axis is None and x.ndim > 1):
        raise InputError(f"`accumulate` goes along one axis, but the array has {x.ndim}")
    if name in _RUNNING:
        return ops.accumulate(_RUNNING[name], x, axis, dtype)
    if name in ("logical_and", "logical_or"):
        return ops.accumulate("cummin" if name == "logical_and" else "cummax", ops.truth(x), axis)
    (at,) = read_axes([axis or 0], x.ndim)
    return _in_turn(ufunc, record, x, at) if ops.extent(x, at) else _call(ufunc, record, x, x)


def _in_turn(ufunc: Any, record: _Record, x: Any, axis: int) -> Any:
    """The running results of any ufunc along an axis, from a loop."""

    def step(carry: Any, row: Any) -> tuple[Any, Any]:
        carry = _call(ufunc, record, carry, row)
        return carry, carry

    if not ops.extent(x, axis):
        raise InputError(f"`{ufunc.__name__}` has no result for no elements; give `initial=`")
    rows = ops.moveaxis(ops.cast(x, ops.dtype_of(_call(ufunc, record, x, x))), axis, 0)
    # Loops are built on traced arrays, which are built on this.
    later = importlib.import_module("einjit").scan(step, rows[0], rows[1:])[1]
    return ops.moveaxis(ops.join("concat", [rows[:1], later]), 0, axis)


def _at(ufunc: Any, record: _Record, x: Any, indices: Any, values: Any = None, /) -> None:
    if ufunc.__name__ not in (*folds.NAMES, "subtract", "fmax", "fmin", *_ON_BOOL):
        raise FormError("in this form; if no index repeats, assign to `x[indices]`")
    assignment.combine_at(x, indices, values, ufunc, lambda x, axis: _reduce(ufunc, record, x, axis))


METHODS: dict[str, _Record] = {
    "__call__": _call,
    "accumulate": _accumulate,
    "at": _at,
    "outer": _outer,
    "reduce": _reduce,
}
