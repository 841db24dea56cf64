"""What a traced array is underneath its methods: a value of the program, and the memory that it shares with others."""

from __future__ import annotations

import enum
from collections.abc import Callable, Hashable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._errors import UnsupportedError
from .._frameworks import current_trace
from .._native import Value

_IN_DOUBT = -1


class Kind(enum.IntEnum):
    """What a traced array would be if the function ran plainly. An operation's result has its operands' highest."""

    NUMBER = enum.auto()
    """A Python number, which takes the type of an array beside it."""
    NUMPY = enum.auto()
    WEAK = enum.auto()
    """A JAX array that is weakly typed, and so does the same."""
    FRAMEWORK = enum.auto()

    @property
    def is_weak(self) -> bool:
        return self in (Kind.NUMBER, Kind.WEAK)

    @property
    def of_stack(self) -> Kind | None:
        """That of several such arrays as one. None leaves it to the arrays around them."""
        return None if self is Kind.NUMBER else self


class Memory:
    """What an array and its views have in common."""

    __slots__ = ("writes",)

    def __init__(self) -> None:
        self.writes = 0


class Cut(NamedTuple):
    """How a view comes from its parent."""

    key: Hashable
    """Equal keys take the same elements."""
    take: Callable[[Any], Symbol]
    paste: Callable[[Any, Any], Symbol] | None
    """The parent with new elements in the place of the view. None makes the view read-only."""
    plainly: Callable[[NDArray[Any]], NDArray[Any]]
    """The same on a NumPy array."""
    may_copy: bool = False


class Symbol:
    """A write to a view goes into its parents at once, and other views take their elements anew when they are read."""

    __slots__ = ("_argument", "_cut", "_held", "_is_shuffled", "_kind", "_memory", "_parent", "_seen", "_trace")

    def __init__(self, trace: Any, value: Value, kind: Kind) -> None:
        self._trace = trace
        self._held = value
        self._kind = kind
        self._argument: str | None = None
        """Its name, if its memory is the caller's."""
        self._is_shuffled = False
        """Whether NumPy might hold its axes in another order than row-major."""
        self._memory: Memory | None = None
        self._parent: Symbol | None = None
        self._cut: Any = None
        self._seen = 0
        """The writes to its memory that `_held` has, or `_IN_DOUBT`."""

    @property
    def _value(self) -> Value:
        """With whatever has been written to its memory through other views."""
        if self._memory is not None and self._seen != self._memory.writes:
            self._catch_up(self._memory.writes)
        return self._held

    def _catch_up(self, now: int) -> None:
        behind = []
        for x in self._lineage():
            if x._seen == now:
                break
            if x._seen == _IN_DOUBT or (x._parent is not None and x._shares() is None):
                raise UnsupportedError(
                    "NumPy's layout would decide whether this array sees an update made across a `reshape` or `ravel`, "
                    "since it comes from a transposed array; call `.copy()` before reshaping"
                )
            behind.append(x)
        # A nested trace may be the one that asks.
        token = current_trace.set(self._trace)
        try:
            for x in reversed(behind):
                x._held, x._seen = x._held if x._parent is None else x._cut.take(x._parent)._held, now
        finally:
            current_trace.reset(token)

    def _overwrite(self, value: Value) -> None:
        """Writes elements of its own shape and type."""
        self._value  # noqa: B018
        memory = self._memory = self._memory or Memory()
        written = []
        for x in self._lineage():
            written.append((x, value))
            if x._parent is None or not x._shares():
                break
            value = x._cut.paste(x._parent, type(x)(x._trace, value, x._kind))._held
        memory.writes += 1
        for x, value in written:
            x._held, x._seen = value, memory.writes
        if x._parent is not None:
            for doubted in x._parent._lineage():
                doubted._seen = _IN_DOUBT
            x._parent = None

    def _lineage(self) -> Iterator[Symbol]:
        """Itself and the arrays of which it may be a view, nearest first."""
        x: Symbol | None = self
        while x is not None:
            if x._parent is not None and x._shares() is False:
                x._parent = None
            yield x
            x = x._parent

    def _shares(self) -> bool | None:
        """Whether it is a view of its parent and no copy. None says that only the layout of real arrays could tell."""
        if not self._cut.may_copy:
            return True
        parent: Any = self._parent
        *between, root = parent._lineage()
        if not root._is_shuffled and all(x._cut.key[0] in ("reshape", "respace") for x in between):
            return True
        answers = set()
        for order in "CF" if root._is_shuffled else "C":
            blank = np.empty(root._held.shape, np.int8, order)  # type: ignore[call-overload]
            for x in reversed(between):
                blank = x._cut.plainly(blank)
            answers.add(np.may_share_memory(blank, self._cut.plainly(blank)))
        is_sure = answers == {True} or not root._is_shuffled or (answers == {False} and root._held.ndim == 2)
        return answers.pop() if is_sure else None

    def _is_read_only(self) -> bool:
        return any(x._parent is not None and x._cut.paste is None for x in self._lineage())

    def _is_at(self, other: Symbol) -> bool:
        """Whether the two are views of the very same elements."""
        for x, y in zip(self._lineage(), other._lineage(), strict=False):
            if x is y or x._parent is None or y._parent is None or x._cut.key != y._cut.key:
                return x is y
        return False

    def _copy(self) -> Any:
        copy = self._trace.dialect.wrap(self._trace, self._value, self._kind)
        copy._is_shuffled = self._is_shuffled
        return copy


def view_of(x: Symbol, cut: Cut) -> Any:
    view, memory = cut.take(x)._copy(), x._memory or Memory()
    x._memory = view._memory = memory
    view._parent, view._cut, view._seen = x, cut, memory.writes
    return view
