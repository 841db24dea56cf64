"""The table of spellings, which serves NumPy's functions and ufuncs, the arrays' methods and the array API."""

import functools
import importlib
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

_F = TypeVar("_F", bound=Callable[..., Any])

# The modules that have rows, with the manual's heading for each.
SECTIONS = {
    ".elementwise": "Element by element",
    ".special": "In `scipy.special`",
    ".reductions": "Reductions",
    ".products": "Products",
    "..linalg": "In `np.linalg`",
    ".views": "Views",
    ".arrangements": "Joining and rearranging",
    ".lookups": "Looking up",
    ".creation": "New arrays",
    ".updates": "Updates in place",
    ".numerics": "Differences, statistics and polynomials",
    ".inspection": "Shapes and types",
}


class Row(NamedTuple):
    record: Callable[..., Any]
    """Takes NumPy's arguments but for `out`. Its arrays may be traced or plain."""
    is_view: bool
    """Whether its result may share memory with an argument. Any other is made a new array."""
    section: str


_rows: dict[str, Row] = {}


def spells(*names: str, is_view: bool = False) -> Callable[[_F], _F]:
    """Enters a function under what follows `np.` or `scipy.` in its names, such as "linalg.norm" or "special.erf"."""

    def enter(record: _F) -> _F:
        _rows.update(dict.fromkeys(names, Row(record, is_view, record.__module__.rpartition(".")[2])))
        return record

    return enter


def spell_all(module: str, records: dict[str, Any], *, is_view: bool = False) -> None:
    """Enters the short rows of `module`. A key may hold several names, between spaces."""
    for names, record in records.items():
        _rows.update(dict.fromkeys(names.split(), Row(record, is_view, module.rpartition(".")[2])))


@functools.cache
def rows() -> dict[str, Row]:
    for module in SECTIONS:
        importlib.import_module(module, __package__)
    return _rows
