"""Finds the expression in the user's code that an operation comes from."""

import linecache
import sys
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any

from .._native import Location

# These only pass on what their callers asked for.
_LIBRARIES = frozenset(["autoray", "cotengra", "einjit", "extended_einsum", "numpy", "opt_einsum"])

_Position = tuple[int | None, int | None, int | None, int | None]


def enter(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Calls `function`. No location lies outside this call, since other callers will share its program."""
    return function(*args, **kwargs)


class Locator:
    """Remembers what it has read, since a loop comes by the same expressions again and again."""

    def __init__(self) -> None:
        # By identity, because hashing a code object takes time in proportion to its length.
        self._positions: dict[int, tuple[CodeType, list[_Position]]] = {}
        self._locations: dict[tuple[int, int], Location | None] = {}

    def here(self) -> Location | None:
        frame: FrameType | None = sys._getframe(1)
        while frame is not None and frame.f_code is not enter.__code__:
            if str(frame.f_globals.get("__name__")).partition(".")[0] not in _LIBRARIES:
                key = id(frame.f_code), frame.f_lasti
                if key not in self._locations:
                    self._locations[key] = self._read(frame)
                return self._locations[key]
            frame = frame.f_back
        return None

    def _read(self, frame: FrameType) -> Location | None:
        code = frame.f_code
        if id(code) not in self._positions:
            self._positions[id(code)] = code, list(code.co_positions())
        # Each instruction takes two bytes. Columns count bytes of UTF-8.
        first, last, start, end = self._positions[id(code)][1][frame.f_lasti // 2]
        if first is None or last is None:
            return None
        lines = linecache.getlines(code.co_filename, frame.f_globals)[first - 1 : last]
        text = "".join(lines).removesuffix("\n")
        end = len(text.encode()) if end is None else len("".join(lines[:-1]).encode()) + end
        return Location(code.co_filename.encode(errors="replace").decode(), first, text, start or 0, end)
