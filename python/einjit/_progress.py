"""The bar that `progress=True` draws."""

import sys
import time
from collections.abc import Callable
from typing import TypeAlias

Progress: TypeAlias = Callable[[float], object] | bool | None

# Quicker work shows no bar.
_DELAY_SECONDS = 0.3
_CELLS = 30


class Bar:
    """Draws on standard error, if that is a terminal."""

    def __init__(self, activity: str) -> None:
        self._activity = activity
        self._start = time.monotonic()
        self._width = 0

    def __call__(self, fraction: float) -> None:
        elapsed = time.monotonic() - self._start
        if elapsed >= _DELAY_SECONDS and sys.stderr is not None and sys.stderr.isatty():
            filled = "#" * int(fraction * _CELLS)
            line = f"{self._activity} [{filled:{_CELLS}}] {int(100 * fraction):3}% {int(elapsed)} s"
            self._width = len(line)
            print(f"\r{line}", end="", file=sys.stderr, flush=True)

    def erase(self) -> None:
        if self._width:
            print(f"\r{' ' * self._width}\r", end="", file=sys.stderr, flush=True)
