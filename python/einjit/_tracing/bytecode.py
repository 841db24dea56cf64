"""What a piece of Python code names, and what it does with each variable or attribute that it loads."""

import dis
import functools
from collections import defaultdict
from dataclasses import dataclass, field
from types import CodeType
from typing import Any

from .locations import Span

_ATTRIBUTE_LOADS = ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR")
_SUBSCRIPTS = ("BINARY_SUBSCR", "BINARY_SLICE")
_SHUFFLES = ("COPY", "SWAP", "PUSH_NULL", "EXTENDED_ARG")
_VIEWS = ("T", "mT")
_METADATA = ("shape", "ndim", "size", "dtype")
_UPDATES = ("append", "extend")
# With these, code reads attributes whose names it does not spell.
_REFLECTION = frozenset(["getattr", "hasattr", "vars", "__dict__", "attrgetter", "asdict", "astuple"])


@dataclass
class Names:
    """Those of one function, with the functions and comprehensions inside it."""

    globals: set[str] = field(default_factory=set)
    cells: set[str] = field(default_factory=set)
    attributes: set[str] = field(default_factory=set)
    modules: set[str] = field(default_factory=set)
    updated: set[str] = field(default_factory=set)
    """What it adds to or appends to. Such a load alone puts a name in no other set."""
    users: defaultdict[str, list[Span | None]] = field(default_factory=lambda: defaultdict(list))
    """For each name, the expressions that take its value, or a view of it, for more than its shape and type."""
    strings: set[str] = field(default_factory=set)
    inner: set[int] = field(default_factory=set)
    """The `id` of each code object."""

    @property
    def is_reflective(self) -> bool:
        return not _REFLECTION.isdisjoint(self.globals | self.attributes)


def names_in(code: CodeType) -> Names:
    return _names_in(code, id(code))


# Code objects from different files can be equal, so `id` is part of the key.
@functools.lru_cache(maxsize=4096)
def _names_in(code: CodeType, _identity: int) -> Names:
    names, pending = Names(), [code]
    while pending:
        code = pending.pop()
        names.inner.add(id(code))
        names.strings.update(constant for constant in code.co_consts if type(constant) is str)
        pending += [constant for constant in code.co_consts if isinstance(constant, CodeType)]
        _read(code, names)
    return names


def _read(code: CodeType, names: Names) -> None:
    sets = {"LOAD_GLOBAL": names.globals, "LOAD_NAME": names.globals, "LOAD_DEREF": names.cells}
    sets |= {"IMPORT_NAME": names.modules} | dict.fromkeys((*_ATTRIBUTE_LOADS, "IMPORT_FROM"), names.attributes)
    instructions = [each for each in dis.get_instructions(code) if each.opname not in _SHUFFLES]
    for at, load in enumerate(instructions):
        if load.opname == "MATCH_CLASS":
            names.globals.add("getattr")
        if load.opname not in sets:
            continue
        user = _user(instructions, at)
        attribute = user.argval if user and user.opname in _ATTRIBUTE_LOADS else None
        is_augmented = user and user.opname == "BINARY_OP" and user.argrepr.endswith("=") and _leads(load, user)
        if is_augmented or attribute in _UPDATES:
            names.updated.add(load.argval)
            continue
        sets[load.opname].add(load.argval)
        if attribute not in _METADATA:
            position: Any = user and user.positions
            names.users[load.argval].append(position and (code.co_filename, tuple(position)))


def _user(instructions: list[dis.Instruction], at: int) -> dis.Instruction | None:
    """The instruction that takes the value of the one at `at`, or of a view or item of it.

    That is the next whose text contains its text, whichever version of Python has arranged the stack.
    """
    taken = instructions[at]
    if _extent(taken) is None:
        return None
    for position in range(at + 1, len(instructions)):
        each = instructions[position]
        outer, inner = _extent(each), _extent(taken)
        if outer is None or inner is None or outer == inner or outer[0] > inner[0] or outer[1] < inner[1]:
            continue
        is_item = (each.opname in _SUBSCRIPTS or each.argrepr == "[]") and _leads(taken, each)
        if not (is_item or (each.opname in _ATTRIBUTE_LOADS and each.argval in _VIEWS)):
            return each
        taken = each
    return None


def _extent(instruction: dis.Instruction) -> tuple[tuple[int, int], tuple[int, int]] | None:
    position: Any = instruction.positions
    if position is None or None in position:
        return None
    return (position.lineno, position.col_offset), (position.end_lineno, position.end_col_offset)


def _leads(part: dis.Instruction, whole: dis.Instruction) -> bool:
    inner, outer = _extent(part), _extent(whole)
    return inner is not None and outer is not None and inner[0] == outer[0]
