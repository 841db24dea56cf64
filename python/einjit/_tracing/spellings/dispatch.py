"""Leads each way of calling an operation to its row of the table."""

import functools
import inspect
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from ..._errors import DTypeError, Error, UnsupportedError
from .. import assignment
from ..locations import call_as, spelling
from ..symbols import Kind, Symbol
from ..trees import replace_leaves
from . import refusals, ufuncs
from .table import Row, rows

METHODS = frozenset(
    {"all", "any", "argmax", "argmin", "astype", "choose", "clip", "compress", "conj", "conjugate", "copy", "cumprod"}
    | {"cumsum", "diagonal", "dot", "fill", "flatten", "max", "mean", "min", "prod", "put", "ravel", "repeat"}
    | {"reshape", "round", "searchsorted", "squeeze", "std", "sum", "swapaxes", "take", "to_device", "trace"}
    | {"transpose", "var", "view"}
)
"""Each has the row of the function of its name, unless it has a row "ndarray.name" of its own."""
ATTRIBUTES = frozenset({"imag", "itemsize", "nbytes", "real"})

_Name = Callable[[], str]


def call_function(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    module = str(getattr(function, "__module__", None))
    return call(f"{module}.{function.__name__}".removeprefix("numpy."), lambda: spelling(function), args, kwargs)


def call_method(name: str, /, *args: Any, **kwargs: Any) -> Any:
    own = f"ndarray.{name}"
    return call(own if own in rows() else name, lambda: f"`.{name}`", args, kwargs, DTypeError)


def call(
    key: str, name: _Name, args: tuple[Any, ...], kwargs: dict[str, Any], refusal: type[Error] = UnsupportedError
) -> Any:
    """Records the row `key`, which the user knows as `name()`. Arguments that it does not take raise `refusal`."""
    if late := _from_out_on(key):
        at, names = late
        args, kwargs = args[:at], dict(zip(names, args[at:], strict=False), **kwargs)
    row, out = _find(key, name), kwargs.pop("out", None)
    if out is not None and not isinstance(out, Symbol):
        raise UnsupportedError(f"{name()} {assignment.INTO_PLAIN}")
    result = _named(name, row.record, args, kwargs, refusal)
    if out is not None:
        return assignment.write_result(out, result)
    return result if row.is_view else replace_leaves(result, _new)


def call_ufunc(
    ufunc: Any, method: str, args: tuple[Any, ...], kwargs: dict[str, Any], name: _Name | None = None
) -> Any:
    name = name or (lambda: spelling(ufunc) + ("" if method == "__call__" else f".{method}"))
    key = ufunc.__name__
    if getattr(np, key, None) is not ufunc:
        # By name, so that SciPy needs no import.
        is_special = getattr(sys.modules.get("scipy.special"), key, None) is ufunc
        is_special |= getattr(sys.modules.get("scipy.special._ufuncs"), key, None) is ufunc
        key = f"special.{key}" if is_special else ""
    row, outs = _find(key, name), kwargs.pop("out", None)
    if method not in ufuncs.METHODS:
        raise UnsupportedError(f"{name()} does not take traced arrays; {refusals.way_round(method)}")
    outs = outs if isinstance(outs, tuple) else (outs,) * ufunc.nout
    if any(out is not None and not isinstance(out, Symbol) for out in outs):
        raise UnsupportedError(f"{name()} {assignment.INTO_PLAIN}")
    # Without `out`, NumPy leaves any value at all where the mask is false.
    where = kwargs.pop("where", True) if method in ("__call__", "outer") else True
    casting = kwargs.pop("casting", "same_kind")
    results = _named(name, ufuncs.METHODS[method], (ufunc, row.record, *args), kwargs, UnsupportedError)
    results = [
        _new(result) if out is None else assignment.write_result(out, result, where, casting)
        for out, result in zip(outs, results if ufunc.nout > 1 else [results], strict=True)
    ]
    return tuple(results) if ufunc.nout > 1 else results[0]


@functools.cache
def _from_out_on(key: str) -> tuple[int, list[str]] | None:
    """The position of `out` in NumPy's function, and the names from there on. The rows take those by keyword."""
    try:
        parameters = inspect.signature(getattr(np, key)).parameters.values()
    except (AttributeError, TypeError, ValueError):
        return None
    names = [each.name for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]
    return (names.index("out"), names[names.index("out") :]) if "out" in names else None


def _find(key: str, name: _Name) -> Row:
    if (row := rows().get(key)) is None:
        raise UnsupportedError(f"{name()} does not take traced arrays; {refusals.way_round(key)}")
    return row


def _named(
    name: _Name, record: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any], refusal: type[Error]
) -> Any:
    try:
        return call_as(name, record, args, kwargs, refusal)
    except refusals.FormError as error:
        raise UnsupportedError(f"{name()} does not take traced arrays {error}") from None


def _new(result: Any, _: str = "") -> Any:
    """An array that shares its memory with no other, and is no Python number."""
    if not isinstance(result, Symbol):
        return result
    result = result._copy()
    result._kind = max(result._kind, Kind.NUMPY)
    return result
