"""The table of ATen's operators. An operator without a row goes through PyTorch's own decomposition."""

import enum
import functools
import importlib
import inspect
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ..._native import Size
from .. import operations as ops
from ..symbols import Symbol
from ..trace import current

_F = TypeVar("_F", bound=Callable[..., Any])

_MODULES = ("elementwise", "reductions", "views", "creation", "lookups", "products", "windows", "linalg")


class Style(enum.Enum):
    """What is done to a row's arguments first."""

    PLAIN = enum.auto()
    """Symbolic sizes become integers, which ties the program to their values."""
    SIZED = enum.auto()
    """Nothing. The row hands sizes on to the builder."""
    UNIFORM = enum.auto()
    """As `PLAIN`, and arrays get the type of the result."""
    WIDE = enum.auto()
    """The same, but half types are computed in float32 and rounded once."""
    ELEMENTWISE = enum.auto()
    """As `WIDE`, and symbolic numbers become arrays."""
    COMPARISON = enum.auto()
    """Arrays and symbolic numbers become arrays of the type that they promote to."""


class Row(NamedTuple):
    record: Callable[..., Any]
    """Takes the operator's arguments, with traced arrays that follow NumPy. A result that it cannot give is None."""
    style: Style
    asks_for: frozenset[str]
    """Which of the keywords `dtype` and `shape` it takes. They describe its first result."""


class DeclinedError(Exception):
    """A row cannot serve these arguments."""


_rows: dict[str, Row] = {}


def serves(names: str, style: Style = Style.PLAIN) -> Callable[[_F], _F]:
    """Enters a function under some names, between spaces. "max.dim" comes before "max", which serves any overload."""

    def enter(record: _F) -> _F:
        parameters = inspect.signature(record).parameters
        keywords = frozenset(name for name, each in parameters.items() if each.kind is each.KEYWORD_ONLY)
        _rows.update(dict.fromkeys(names.split(), Row(record, style, keywords & {"dtype", "shape"})))
        return record

    return enter


def serve_all(style: Style, records: dict[str, Any]) -> None:
    for names, record in records.items():
        serves(names, style)(record)


@functools.cache
def rows() -> dict[str, Row]:
    for module in _MODULES:
        importlib.import_module(f"{__package__}.{module}")
    return _rows


def row_of(op: Any) -> Row | None:
    """That of an operator, or of the one that it does in place. Any other function goes by its name."""
    if not hasattr(op, "_schema"):
        return rows().get(op.__name__)
    name = op._schema.name.removeprefix("aten::")
    name = name if name.endswith("__") else name.removesuffix("_")
    return rows().get(f"{name}.{op._overloadname}") or rows().get(name)


def as_array(x: Any, dtype: str) -> Any:
    """An array, a size or a number, in this type."""
    if isinstance(x, Size):
        x = ops.rearrange("extent", [], x)
    if isinstance(x, Symbol):
        return x if ops.dtype_of(x) == dtype else ops.cast(x, dtype)
    if dtype == "bfloat16":
        return ops.cast(x, dtype)
    with np.errstate(all="ignore"):
        return current().constant(np.array(x).astype(dtype))


def stopped(x: Any) -> Any:
    return ops.rearrange("stop_gradient", [x])


def with_gradient_of(path: Any, x: Any) -> Any:
    """The elements of `x`, whose gradient goes to `path`."""
    return stopped(x) - ops.where(ops.elementwise("isfinite", path), stopped(path) - path, 0)


def is_number(x: Any, number: float) -> bool:
    return not isinstance(x, Symbol) and bool(x == number)
