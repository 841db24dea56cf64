"""Notices when a variable that a function reads from outside has been assigned again."""

import contextlib
import dis
import functools
from collections.abc import Iterator
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any


class Bindings:
    """The present values of the global and enclosing variables of a function, and of the functions that it names.

    It follows a global function only within its module, so that it does not read whole libraries.
    """

    def __init__(self, root: Any) -> None:
        self._globals: list[tuple[dict[str, Any], str, Any]] = []
        self._cells: list[tuple[CellType, Any]] = []
        pending, seen = [root], set()
        while pending:
            function = _unwrap(pending.pop())
            if function is not None and function not in seen and not _is_ours(function):
                seen.add(function)
                pending += self._record(function)

    def hold(self) -> bool:
        try:
            for namespace, name, value in self._globals:
                if namespace[name] is not value:
                    return False
            for cell, value in self._cells:
                if cell.cell_contents is not value:
                    return False
        except (KeyError, ValueError):
            return False
        return True

    def _record(self, function: FunctionType) -> Iterator[Any]:
        """Yields what to follow next."""
        namespace = function.__globals__
        for name in set(_global_names(function.__code__)) & namespace.keys():
            if not isinstance(value := namespace[name], ModuleType):
                self._globals.append((namespace, name, value))
                if (named := _unwrap(value)) and named.__globals__ is namespace:
                    yield named
        for cell in function.__closure__ or ():
            # A cell may be empty.
            with contextlib.suppress(ValueError):
                self._cells.append((cell, cell.cell_contents))
                yield cell.cell_contents


def _global_names(code: CodeType) -> Iterator[str]:
    yield from (instruction.argval for instruction in dis.get_instructions(code) if instruction.opname == "LOAD_GLOBAL")
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _global_names(constant)


def _unwrap(value: Any) -> FunctionType | None:
    """The Python function behind a method, a partial or a jitted function."""
    while not isinstance(value, FunctionType):
        if isinstance(value, MethodType):
            value = value.__func__
        elif isinstance(value, functools.partial):
            value = value.func
        elif callable(value) and "__wrapped__" in getattr(value, "__dict__", ()):
            value = value.__wrapped__
        else:
            return None
    return value


def _is_ours(function: FunctionType) -> bool:
    return str(function.__globals__.get("__name__")).startswith("einjit.")
