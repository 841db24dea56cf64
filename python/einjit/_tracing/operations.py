"""NumPy's way of giving axes and shapes, over the functions of the current trace's builder."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from .._arguments import read_axes, read_integer
from .._arrays import dtype_name
from .._errors import DTypeError, InputError
from .symbols import Cut, Kind, view_of
from .trace import NUMBERS, current
from .trees import is_array

Axes: TypeAlias = int | Sequence[int]

_LOGICAL = {"bitwise_and": "*", "bitwise_or": "+", "bitwise_xor": "!="}


def lift(x: Any) -> Any:
    return current().lift(x)


def dtype_of(x: Any) -> str:
    """NumPy's name for the element type, whatever library `x` stands for."""
    dtype: str = np.dtype(type(x)).name if type(x) in NUMBERS else lift(x)._held.dtype
    return dtype


def extent(x: Any, axis: int) -> int:
    """That of one axis. The trace stays good for other extents along the rest."""
    return int(lift(x)._held.shape_at(axis)[axis])


def is_complex(x: Any) -> bool:
    return "complex" in dtype_of(x)


def is_inexact(x: Any) -> bool:
    return "float" in dtype_of(x) or is_complex(x)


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


def bitwise(name: str, x: Any, y: Any) -> Any:
    """`&`, `|` or `^`. On bool it is the arithmetic that equals it, which every backend has."""
    is_logical = dtype_of(x) == dtype_of(y) == "bool"
    return elementwise(_LOGICAL[name] if is_logical else name, x, y)


def invert(x: Any) -> Any:
    if "int" in (dtype := dtype_of(x)):
        return elementwise("bitwise_xor", x, cast(-1, dtype))
    if dtype != "bool":
        raise DTypeError(f"`~` takes bool and integers, not {dtype}")
    return elementwise("!=", x, True)


def truth(x: Any) -> Any:
    return lift(x) if dtype_of(x) == "bool" else elementwise("!=", lift(x), 0)


def inexact(x: Any) -> Any:
    """`x`, with integers and bool as the floats that dividing them gives."""
    x = lift(x)
    return x if is_inexact(x) else elementwise("/", x, 1)


def cast(x: Any, dtype: str) -> Any:
    """A new array, which is typed strongly whatever `x` was."""
    trace, x = current(), lift(x)
    is_numpys = x._kind <= Kind.NUMPY
    dtype = dtype if is_numpys else trace.dialect.narrow(dtype)
    value = x._value if x._held.dtype == dtype else rearrange("cast", [x], dtype)._value
    result = trace.dialect.wrap(trace, value, Kind.NUMPY if is_numpys else Kind.FRAMEWORK)
    result._is_shuffled = x._is_shuffled
    return result


def cast_to(x: Any, dtype: Any) -> Any:
    """`x` in a type that the user has given, which may be None."""
    return lift(x) if dtype is None else cast(x, dtype_name(dtype))


def reshape_like(x: Any, model: Any) -> Any:
    return rearrange("reshape_like", [x, model])


def broadcast_like(x: Any, model: Any) -> Any:
    return rearrange("broadcast_like", [x, model])


def positions(x: Any, axis: int) -> Any:
    """0, 1, 2 and so on along one axis of `x`, with an extent of 1 for each later axis."""
    (axis,) = read_axes([axis], x.ndim)
    return rearrange("respace", [rearrange("positions", [x], axis)], [0, *[None] * (x.ndim - axis - 1)])


def _paste_reshaped(parent: Any, new: Any) -> Any:
    return reshape_like(new, parent)


def reshape(x: Any, shape: Axes, plainly: Callable[[Any], Any] | None = None) -> Any:
    shape = as_tuple(shape)
    plainly = plainly or (lambda blank: blank.reshape(shape))
    cut = Cut(("reshape", shape), lambda x: rearrange("reshape", [x], shape), _paste_reshaped, plainly, may_copy=True)
    return view_of(lift(x), cut)


def ravel(x: Any) -> Any:
    return reshape(x, -1, np.ravel)


def respace(x: Any, axes: Sequence[int | None]) -> Any:
    """A view with these axes of `x`, in their old order, and one of extent 1 for each None."""

    def plainly(blank: Any) -> Any:
        return blank.reshape([1 if axis is None else blank.shape[axis] for axis in axes])

    return view_of(
        lift(x), Cut(("respace", *axes), lambda x: rearrange("respace", [x], axes), _paste_reshaped, plainly)
    )


def transpose(x: Any, axes: Axes | None = None) -> Any:
    order = None if axes is None else as_tuple(axes)

    def paste(_: Any, new: Any) -> Any:
        return rearrange("transpose", [new], order and np.argsort(read_axes(order, new.ndim)).tolist())

    cut = Cut(("transpose", order), lambda x: rearrange("transpose", [x], order), paste, lambda x: x.transpose(order))
    return view_of(lift(x), cut)


def read_only(x: Any, take: Callable[[Any], Any], plainly: Callable[[Any], Any]) -> Any:
    """A view in which one element may have several places."""
    return view_of(lift(x), Cut((take,), take, None, plainly))


def broadcast_to(x: Any, shape: Axes) -> Any:
    shape = as_tuple(shape)
    return read_only(x, lambda x: rearrange("broadcast_to", [x], shape), lambda blank: np.broadcast_to(blank, shape))


def windows(x: Any, window_shape: Axes, axis: Axes | None = None) -> Any:
    x, sizes = lift(x), [read_integer(size, "each extent of a window") for size in as_tuple(window_shape)]
    axes = tuple(range(x.ndim) if axis is None else (read_axes([each], x.ndim)[0] for each in as_tuple(axis)))
    if len(sizes) != len(axes):
        raise InputError(f"a window along {len(axes)} axes needs as many extents, not {sizes}")

    def take(x: Any) -> Any:
        for size, axis in zip(sizes, axes, strict=True):
            x = rearrange("sliding_window_view", [x], size, axis)
        return x

    return read_only(x, take, lambda blank: np.lib.stride_tricks.sliding_window_view(blank, sizes, axes))


def swapaxes(x: Any, axis1: int, axis2: int) -> Any:
    axes = list(range(x.ndim))
    axis1, axis2 = read_axes([axis1], x.ndim) + read_axes([axis2], x.ndim)
    axes[axis1], axes[axis2] = axis2, axis1
    return transpose(x, axes)


def moveaxis(x: Any, source: Axes, destination: Axes) -> Any:
    x = lift(x)
    sources, places = read_axes(source, x.ndim), read_axes(destination, x.ndim)
    if len(sources) != len(places):
        raise InputError(f"{len(sources)} axes cannot move to {len(places)} places")
    moved, others = dict(zip(places, sources, strict=True)), (at for at in range(x.ndim) if at not in sources)
    order = [moved[at] if at in moved else next(others) for at in range(x.ndim)]
    return x if order == sorted(order) else transpose(x, order)


def squeeze(x: Any, axis: Axes | None = None) -> Any:
    x = lift(x)
    axes = [at for at, extent in enumerate(x.shape) if extent == 1] if axis is None else read_axes(axis, x.ndim)
    if any(x.shape[at] != 1 for at in axes):
        raise InputError(f"only an axis of extent 1 can be squeezed out, but the shape is {x.shape}")
    return respace(x, [at for at in range(x.ndim) if at not in axes])


def expand_dims(x: Any, axis: Axes) -> Any:
    x = lift(x)
    rank, old = x.ndim + len(as_tuple(axis)), iter(range(x.ndim))
    axes = read_axes(axis, rank)
    return respace(x, [None if at in axes else next(old) for at in range(rank)])


def with_rank(x: Any, rank: int) -> Any:
    """`x` with enough leading axes of extent 1."""
    x = lift(x)
    return x if x.ndim >= rank else expand_dims(x, range(rank - x.ndim))


def real(x: Any) -> Any:
    x = lift(x)
    if not is_complex(x):
        return x
    dtype = "float32" if dtype_of(x) == "complex64" else "float64"
    return view_of(x, Cut(("real",), lambda x: cast(x, dtype), lambda x, new: _complex(new, imag(x)), np.asarray))


def imag(x: Any) -> Any:
    x = lift(x)
    if not is_complex(x):
        return read_only(x, lambda x: full_like(x, 0), np.asarray)
    cut = Cut(("imag",), lambda x: rearrange("imag", [x]), lambda x, new: _complex(real(x), new), np.asarray)
    return view_of(x, cut)


def _complex(re: Any, im: Any) -> Any:
    return rearrange("complex", [re, im])


def take(x: Any, indices: Any, axis: int | None = None) -> Any:
    return rearrange("take", [reshape(x, -1) if axis is None else x, indices], 0 if axis is None else axis)


def full_like(x: Any, fill_value: Any, dtype: Any = None) -> Any:
    x = lift(x)
    filled = broadcast_like(cast(fill_value, x._held.dtype if dtype is None else dtype_name(dtype)), x)
    result = x._trace.dialect.wrap(filled._trace, filled._value, max(x._kind, Kind.NUMPY))
    result._is_shuffled = x._is_shuffled
    return result


def position(name: str, x: Any, axis: int | None = None, *, keepdims: bool = False) -> Any:
    # The cast gives JAX its own integers.
    return cast(rearrange(name, [x], axis, keepdims), "int64")


def accumulate(name: str, x: Any, axis: int | None = None, dtype: Any = None) -> Any:
    if dtype is None:
        return current().apply(name, [x], axis)
    return cast(accumulate(name, cast(x, dtype_name(dtype)), axis), dtype_name(dtype))
