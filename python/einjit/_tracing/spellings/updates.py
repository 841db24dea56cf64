"""The functions that write into an array."""

from typing import Any

import numpy as np

from ..._arguments import read_axes
from ..._errors import InputError
from .. import assignment
from .. import operations as ops
from ..trace import NUMBERS
from .lookups import within
from .refusals import FormError
from .table import spells


@spells("copyto")
def copyto(dst: Any, src: Any, casting: str = "same_kind", where: Any = True) -> None:
    assignment.check_target(dst)
    assignment.write_result(
        dst, ops.cast_to(src, np.result_type(dst, src)) if type(src) in NUMBERS else src, where, casting
    )


@spells("ndarray.fill")
def fill(a: Any, value: Any) -> None:
    if ops.lift(value).ndim:
        raise InputError("`fill` takes one number; assign an array with `x[...] = values`")
    assignment.assign(a, ..., value)


def _cycled(values: Any, count: int) -> Any:
    values = ops.ravel(values)
    return values[0] if len(values) == 1 else values if len(values) == count else np.resize(values, count)


@spells("put")
def put(a: Any, ind: Any, v: Any, mode: str = "raise") -> None:
    assignment.check_target(a)
    flat, indices = ops.ravel(a)._copy(), ops.ravel(ind)
    flat[within(indices, len(flat), mode)] = _cycled(v, len(indices))
    assignment.write(a, ops.reshape_like(flat, a))


@spells("putmask")
def putmask(a: Any, /, mask: Any, values: Any) -> None:
    assignment.check_target(a)
    flat = ops.ravel(a)
    new = ops.where(ops.reshape_like(mask, flat), ops.cast(_cycled(values, len(flat)), ops.dtype_of(a)), flat)
    assignment.write(a, ops.reshape_like(new, a))


@spells("put_along_axis")
def put_along_axis(arr: Any, indices: Any, values: Any, axis: int | None) -> None:
    assignment.check_target(arr)
    if axis is None:
        return put(arr, indices, ops.broadcast_like(values, indices))
    if ops.lift(indices).ndim != arr.ndim:
        raise InputError(f"the indices need the {arr.ndim} axes of the array, not {ops.lift(indices).ndim}")
    (axis,) = read_axes([axis], arr.ndim)
    assignment.assign(arr, tuple(indices if at == axis else ops.positions(arr, at) for at in range(arr.ndim)), values)


@spells("fill_diagonal")
def fill_diagonal(a: Any, val: Any, wrap: bool = False) -> None:
    assignment.check_target(a)
    if a.ndim < 2 or (a.ndim > 2 and len(set(a.shape)) > 1):
        raise InputError(f"an array of shape {a.shape} has no diagonal to fill")
    if wrap:
        raise FormError("with `wrap=True`; assign to `a.reshape(-1)[:: a.shape[1] + 1]`")
    last, values = ops.positions(a, -1), ops.cast(val, ops.dtype_of(a))
    is_diagonal = ops.positions(a, 0) == last
    for axis in range(1, a.ndim - 1):
        is_diagonal = is_diagonal & (ops.positions(a, axis) == last)
    assignment.write(a, ops.where(is_diagonal, _cycled(values, ops.extent(a, -1)) if values.ndim else values, a))
