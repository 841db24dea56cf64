"""NumPy's way of giving axes and shapes, over the functions of the current trace's builder."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from .._arguments import read_axes
from .._arrays import dtype_name
from .._errors import DTypeError, InputError
from .symbols import Kind, view_of
from .trace import current
from .trees import is_array

Axes: TypeAlias = int | Sequence[int]

ANALYTIC = ("exp", "log", "sqrt", "tanh", "sin", "cos", "tan", "erf")
"""The elementwise functions whose results are floating-point numbers."""


def lift(x: Any) -> Any:
    return current().lift(x)


def elementwise(name: str, *operands: Any) -> Any:
    return current().apply(name, operands)


def rearrange(name: str, operands: Sequence[Any], *attributes: Any) -> Any:
    """An operation whose result has the type of its first operand."""
    return current().apply(name, operands, *attributes, shared=())


def as_tuple(integers: Any) -> tuple[Any, ...]:
    is_one = not isinstance(integers, Sequence) and getattr(integers, "ndim", 0) == 0
    return (integers,) if is_one else tuple(integers)


def reduce(name: str, x: Any, axis: Axes | None = None, *, keepdims: bool = False) -> Any:
    return current().apply(name, [x], None if axis is None else as_tuple(axis), keepdims)


def total(x: Any, axis: Axes | None = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
    if dtype is None:
        return reduce("sum", x, axis, keepdims=keepdims)
    return cast(reduce("sum", cast(x, dtype_name(dtype)), axis, keepdims=keepdims), dtype_name(dtype))


def join(name: str, arrays: Sequence[Any], axis: int = 0) -> Any:
    if not (isinstance(arrays, Sequence) or is_array(arrays)):
        raise DTypeError(f"`{name}` takes its arrays in a list, as in `{name}([a, b], axis=0)`")
    return current().apply(name, [list(arrays)], axis)


def where(condition: Any, x: Any, y: Any) -> Any:
    return current().apply("where", [condition, x, y], shared=(1, 2))


def power(x: Any, y: Any) -> Any:
    # To the frameworks, a fixed whole exponent has no type.
    is_count = isinstance(y, np.integer) and getattr(x, "_kind", Kind.NUMPY) > Kind.NUMPY
    return elementwise("pow", x, int(y) if is_count else y)


def logical(name: str, *operands: Any) -> Any:
    """`&`, `|`, `^` or `~`, as the arithmetic on bool that equals it."""
    x, y = map(lift, operands)
    if x._held.dtype != "bool" or y._held.dtype != "bool":
        raise DTypeError("`&`, `|`, `^` and `~` take only traced arrays of bool")
    return elementwise(name, x, y)


def cast(x: Any, dtype: str) -> Any:
    """A new array, which is typed strongly whatever `x` was."""
    trace, x = current(), lift(x)
    is_numpys = x._kind <= Kind.NUMPY
    dtype = dtype if is_numpys else trace.dialect.narrow(dtype)
    value = x._value if x._held.dtype == dtype else rearrange("cast", [x], dtype)._value
    return trace.dialect.wrap(trace, value, Kind.NUMPY if is_numpys else Kind.FRAMEWORK)


def reshape(x: Any, shape: Axes) -> Any:
    x, shape = lift(x), as_tuple(shape)
    # It may be a copy, so it has to start from the present elements.
    x._held = x._value
    return view_of(x, lambda x: rearrange("reshape", [x], shape), lambda blank: blank.reshape(shape))


def transpose(x: Any, axes: Axes | None = None) -> Any:
    order = None if axes is None else as_tuple(axes)
    return view_of(lift(x), lambda x: rearrange("transpose", [x], order), lambda blank: blank.transpose(order))


def broadcast_to(x: Any, shape: Axes) -> Any:
    return rearrange("broadcast_to", [x], as_tuple(shape))


def swapaxes(x: Any, axis1: int, axis2: int) -> Any:
    axes = list(range(x.ndim))
    axis1, axis2 = read_axes([axis1], x.ndim) + read_axes([axis2], x.ndim)
    axes[axis1], axes[axis2] = axis2, axis1
    return transpose(x, axes)


def squeeze(x: Any, axis: Axes | None = None) -> Any:
    axes = [at for at, extent in enumerate(x.shape) if extent == 1] if axis is None else read_axes(axis, x.ndim)
    if any(x.shape[at] != 1 for at in axes):
        raise InputError(f"only an axis of extent 1 can be squeezed out, but the shape is {x.shape}")
    kept = [at for at in range(x.ndim) if at not in axes]
    return view_of(lift(x), lambda x: rearrange("respace", [x], kept), lambda blank: blank.squeeze(tuple(axes)))


def expand_dims(x: Any, axis: Axes) -> Any:
    rank, old = x.ndim + len(as_tuple(axis)), iter(range(x.ndim))
    axes = read_axes(axis, rank)
    spaced = [None if at in axes else next(old) for at in range(rank)]
    return view_of(lift(x), lambda x: rearrange("respace", [x], spaced), lambda blank: np.expand_dims(blank, (*axes,)))


def take(x: Any, indices: Any, axis: int | None = None) -> Any:
    return rearrange("take", [reshape(x, -1) if axis is None else x, indices], 0 if axis is None else axis)


def full_like(x: Any, fill_value: Any, dtype: Any = None) -> Any:
    filled = rearrange("broadcast_like", [cast(fill_value, x._held.dtype if dtype is None else dtype_name(dtype)), x])
    return x._trace.dialect.wrap(filled._trace, filled._value, max(x._kind, Kind.NUMPY))


def position(name: str, x: Any, axis: int | None = None, *, keepdims: bool = False) -> Any:
    # The cast gives JAX its own integers.
    return cast(rearrange(name, [x], axis, keepdims), "int64")


def accumulate(name: str, x: Any, axis: int | None = None, dtype: Any = None) -> Any:
    if dtype is None:
        return current().apply(name, [x], axis)
    return cast(accumulate(name, cast(x, dtype_name(dtype)), axis), dtype_name(dtype))


def sigmoid(x: Any) -> Any:
    x = lift(x)
    if "complex" in x._held.dtype:
        raise DTypeError(f"`sigmoid` takes real numbers, not {x._held.dtype}")
    if x._held.dtype not in ("float32", "float64"):
        dtype = elementwise("exp", x)._held.dtype
        return cast(sigmoid(cast(x, "float64" if dtype == "float64" else "float32")), dtype)
    # Not `abs`, whose gradient at 0 is 0.
    is_upper = elementwise(">=", x, 0)
    small = elementwise("exp", where(is_upper, elementwise("negative", x), x))
    return elementwise("/", where(is_upper, 1, small), elementwise("+", small, 1))
