"""New traced arrays. NumPy hands over `np.zeros` and its kin only when they get `like=`."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..._arguments import read_integer
from ..._arrays import dtype_name
from ..._errors import InputError
from .. import indexing
from .. import operations as ops
from ..symbols import Kind, Symbol
from ..trace import current
from .arrangements import known, plainly
from .table import spell_all, spells
from .views import laid_out


@spells("full")
def full(shape: Any, fill_value: Any, dtype: Any = None, order: str = "C", *, device: Any = None) -> Any:
    fill = ops.cast_to(fill_value, ops.dtype_of(fill_value) if dtype is None else dtype)
    extents = [read_integer(extent, "each extent") for extent in np.atleast_1d(known(shape, "a shape")).tolist()]
    if min(extents, default=0) < 0:
        raise InputError(f"a shape cannot have the extent {min(extents)}")
    return laid_out(ops.rearrange("broadcast_to", [fill], extents), order)


@spells("full_like")
def full_like(
    a: Any,
    fill_value: Any,
    dtype: Any = None,
    order: str = "K",
    subok: bool = True,
    shape: Any = None,
    *,
    device: Any = None,
) -> Any:
    if shape is None:
        return laid_out(ops.full_like(a, fill_value, dtype), order)
    return full(shape, fill_value, ops.dtype_of(a) if dtype is None else dtype, order)


def _filled(fill_value: int) -> Callable[..., Any]:
    return lambda shape, dtype=None, order="C", *, device=None: full(
        shape, fill_value, float if dtype is None else dtype, order
    )


def _filled_like(fill_value: int) -> Callable[..., Any]:
    return lambda a, dtype=None, order="K", subok=True, shape=None, *, device=None: full_like(
        a, fill_value, dtype, order, subok, shape
    )


@spells("asarray", "asanyarray", "from_dlpack", is_view=True)
def asarray(a: Any, dtype: Any = None, order: Any = None, *, device: Any = None, copy: bool | None = None) -> Any:
    if isinstance(a, list | tuple | range | int | float) and indexing.is_plain(a):
        return current().constant(plainly(np.array, current().elements(a) if dtype is None else a, dtype))
    x = ops.lift(a)
    name = ops.dtype_of(x) if dtype is None else dtype_name(dtype)
    is_kept = isinstance(a, Symbol) and name == ops.dtype_of(x) and x._kind is not Kind.NUMBER
    is_kept &= order in (None, "K", "A") or (order == "C" and x._parent is None and not x._is_shuffled)
    if copy is False and name != ops.dtype_of(x):
        raise InputError(f"{ops.dtype_of(x)} cannot become {name} without a copy")
    return x if is_kept and not copy else laid_out(ops.cast(x, name), order)


@spells("array", is_view=True)
def array(object: Any, dtype: Any = None, *, copy: bool | None = True, order: str = "K", ndmin: int = 0) -> Any:
    return ops.with_rank(asarray(object, dtype, order, copy=copy), ndmin)


@spells("eye")
def eye(N: int, M: int | None = None, k: int = 0, dtype: Any = None, order: str = "C", *, device: Any = None) -> Any:
    blank = full((N, N if M is None else M), False)
    return ops.cast_to(ops.positions(blank, 1) == ops.positions(blank, 0) + k, float if dtype is None else dtype)


@spells("arange")
def arange(*args: Any, device: Any = None, **options: Any) -> Any:
    for bound in *args[:3], *(options.get(name) for name in ("start", "stop", "step")):
        known(0 if bound is None else bound, "a bound")
    return current().constant(plainly(np.arange, *args, **options))


@spells("linspace")
def linspace(
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: int = 0,
    *,
    device: Any = None,
) -> Any:
    if (num := read_integer(num, "num")) < 0:
        raise InputError(f"`linspace` cannot give {num} points")
    span = ops.inexact(ops.lift(stop) - start)
    own, intervals = ops.dtype_of(span), num - bool(endpoint)
    counts = ops.expand_dims(ops.cast(current().constant(np.arange(num)), own), range(1, span.ndim + 1))
    step = span / intervals if intervals > 0 else span * np.nan
    points = counts * (step if intervals > 0 else span) + start
    if endpoint and num > 1:
        points[-1] = stop
    points = np.floor(points) if dtype is not None and "int" in dtype_name(dtype) else points
    points = ops.moveaxis(ops.cast_to(points, dtype), 0, axis)
    return (points, step) if retstep else points


@spells("logspace")
def logspace(start: Any, stop: Any, num: int = 50, endpoint: bool = True, base: float = 10.0, dtype: Any = None) -> Any:
    return ops.cast_to(base ** linspace(start, stop, num, endpoint), dtype)


spell_all(
    __name__,
    {
        "zeros empty": _filled(0),
        "ones": _filled(1),
        "zeros_like empty_like": _filled_like(0),
        "ones_like": _filled_like(1),
        "identity": lambda n, dtype=None: eye(n, dtype=dtype),
        "tri": lambda N, M=None, k=0, dtype=float: np.tril(full((N, N if M is None else M), 1, dtype), k),
        "copy": lambda a, order="K", subok=False: asarray(a, order=order, copy=True),
        "ndarray.copy": lambda a, order="C": asarray(a, order=order, copy=True),
    },
)
