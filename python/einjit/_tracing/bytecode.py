"""What a piece of Python code names, and what it does with each variable or attribute that it loads."""

import dis
import functools
from collections import defaultdict
from dataclasses import dataclass, field
from types import CodeType, FrameType
from typing import Any

from .._native import Value
from .locations import Span

_ATTRIBUTE_LOADS = ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR")
_CONSTANT_LOADS = ("LOAD_CONST", "LOAD_SMALL_INT")
_VARIABLE_LOADS = ("LOAD_FAST", "LOAD_FAST_BORROW", "LOAD_FAST_CHECK")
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


def reflected_by(code: CodeType) -> list[str] | None:
    """The variables on whose values `code` itself reads attributes that it does not spell, or None for any object."""
    return _reflected_by(code) if not _REFLECTION.isdisjoint(code.co_names) or _matches_classes(code) else []


def _matches_classes(code: CodeType) -> bool:
    return dis.opmap["MATCH_CLASS"] in code.co_code[::2]


@functools.lru_cache(maxsize=4096)
def _reflected_by(code: CodeType) -> list[str] | None:
    instructions, variables = [each for each in dis.get_instructions(code) if each.opname not in _SHUFFLES], []
    assigned = {name for each in instructions if "STORE_" in each.opname for name in _named(each)}
    for at, function in enumerate(instructions):
        if function.opname == "MATCH_CLASS":
            return None
        if function.opname == "LOAD_CONST" or _REFLECTION.isdisjoint(_named(function)):
            continue
        argument, inner = instructions[at + 1], _extent(instructions[at + 1])
        # The first argument is that variable itself if the next expression around it is the call.
        around = (
            x for x in instructions[at + 2 :] if inner and (y := _extent(x)) and y[0] <= inner[0] <= inner[1] <= y[1]
        )
        call = next(around, None)
        is_variable = argument.opname.startswith(("LOAD_FAST", "LOAD_DEREF", "LOAD_GLOBAL"))
        is_plain = function.opname == "LOAD_GLOBAL" and function.argval != "attrgetter" and is_variable
        if (
            not (is_plain and call and "CALL" in call.opname and _leads(function, call))
            or _named(argument)[0] in assigned
        ):
            return None
        variables.append(_named(argument)[0])
    return variables


def _named(instruction: dis.Instruction) -> tuple[str, ...]:
    """One instruction may load two variables."""
    names = instruction.argval if isinstance(instruction.argval, tuple) else (instruction.argval,)
    return tuple(name for name in names if isinstance(name, str))


def _read(code: CodeType, names: Names) -> None:
    sets = {"LOAD_GLOBAL": names.globals, "LOAD_NAME": names.globals, "LOAD_DEREF": names.cells}
    sets |= {"IMPORT_NAME": names.modules} | dict.fromkeys((*_ATTRIBUTE_LOADS, "IMPORT_FROM"), names.attributes)
    instructions = [each for each in dis.get_instructions(code) if each.opname not in _SHUFFLES]
    for at, load in enumerate(instructions):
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


def shape_seen_by(frame: FrameType, value: Value) -> tuple[int, ...]:
    """The shape of `value`, for the code in `frame`. That sees one axis alone if it goes on as in `x.shape[1]`."""
    load = _indices_of_shapes(frame.f_code).get(frame.f_lasti)
    axis = load and (load.argval if load.opname in _CONSTANT_LOADS else frame.f_locals.get(load.argval))
    return value.shape_at(axis) if type(axis) is int and abs(axis) <= value.ndim else value.shape


@functools.lru_cache(maxsize=4096)
def _indices_of_shapes(code: CodeType) -> dict[int, dis.Instruction]:
    """By the offsets of each load of `.shape` that is indexed at once: the instruction that loads the index."""
    instructions = [each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG"]
    return {
        offset: index
        for shape, index, user in zip(instructions, instructions[1:], instructions[2:], strict=False)
        if (shape.opname, shape.argval) == ("LOAD_ATTR", "shape")
        and index.opname in _CONSTANT_LOADS + _VARIABLE_LOADS
        and (user.opname == "BINARY_SUBSCR" or (user.opname, user.argrepr) == ("BINARY_OP", "[]"))
        for offset in range(shape.offset, index.offset)
    }
