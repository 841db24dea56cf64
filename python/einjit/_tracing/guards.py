"""The conditions under which a trace still stands for its function."""

from collections.abc import Callable
from functools import partial
from itertools import compress
from typing import Any

from .._native import guards_hold

# A variable that holds one of these tends to take its old value again, as `training` does.
_SWITCHES = (bool, int, str, type(None))


class Guards:
    """Each is a way to read something, and what that gave."""

    def __init__(self) -> None:
        self.is_volatile = False
        """Whether the function did something that no guard can follow, such as a random draw by NumPy."""
        self._reads: list[Callable[[], Any]] = []
        self._objects: list[Any] = []
        self._probes: list[Callable[[], Any]] = []
        self._answers: list[Any] = []
        self.hold: Callable[[], bool] = partial(guards_hold, self._reads, self._objects, self._probes, self._answers)

    def same(self, read: Callable[[], Any]) -> Any:
        """`read` has to keep giving the very object that it gives now, which is returned."""
        self._objects.append(read())
        self._reads.append(read)
        return self._objects[-1]

    def equal(self, probe: Callable[[], Any], answer: Any = None) -> None:
        """`probe` has to keep giving an equal of `answer`, or of what it gives now."""
        self._answers.append(probe() if answer is None else answer)
        self._probes.append(probe)

    def may_hold_again(self) -> bool:
        """Whether at most switches have changed. Otherwise it only keeps replaced objects alive."""
        lasting = [type(value) not in _SWITCHES for value in self._objects]
        reads, objects = ([*compress(each, lasting)] for each in (self._reads, self._objects))
        return guards_hold(reads, objects, self._probes, self._answers)
