"""What a traced array is underneath its methods: a value of the program, and the memory that it shares with others."""

from __future__ import annotations

import enum
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._native import Value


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


class Symbol:
    __slots__ = ("_held", "_kind", "_trace", "_view")

    def __init__(self, trace: Any, value: Value, kind: Kind) -> None:
        self._trace = trace
        self._held = value
        self._kind = kind
        self._view: View | None = None

    @property
    def _value(self) -> Value:
        """With whatever has been written to its memory through other views."""
        if self._view is not None and (writes := self._view.catch_up()):
            self._held = self._trace.overlay(self._held, writes, self._view.sources(writes))
        return self._held

    def _shared(self) -> View:
        if self._view is None:
            held = self._held
            self._view = View({}, None, lambda _: np.empty(held.shape, np.int8))
        return self._view

    def _overwrite(self, value: Value) -> None:
        self._held = value
        self._shared().write(value)


def view_of(x: Symbol, record: Callable[[Any], Symbol], select: Callable[[NDArray[Any]], NDArray[Any]]) -> Any:
    """`record(x)`, as a view of `x` wherever `select` gives one of a NumPy array."""
    # It starts as far behind as `x` is, so that taking one row after another does not rebuild the array each time.
    result, parent = record(type(x)(x._trace, x._held, x._kind)), x._shared()
    result._view = View(parent.writes, parent, select)
    return result


class View:
    """Where an array lies in its memory. NumPy works that out on a blank array, once something is written there."""

    __slots__ = ("_blank", "_parent", "_seen", "_select", "writes")

    def __init__(
        self, writes: dict[View, tuple[int, Value]], parent: View | None, select: Callable[[Any], NDArray[Any]]
    ) -> None:
        self.writes = writes
        """The time and the value of the last write through each view of this memory, oldest first."""
        self._parent, self._select = parent, select
        self._seen: int = parent._seen if parent else 0
        self._blank: NDArray[Any] | None = None

    def write(self, value: Value) -> None:
        self._seen = self._now() + 1
        self.writes.pop(self, None)
        self.writes[self] = self._seen, value

    def catch_up(self) -> list[tuple[View, Value]]:
        """The writes that have reached this view since it was last asked."""
        seen, self._seen = self._seen, self._now()
        if seen == self._seen:
            return []
        recent = [(view, value) for view, (time, value) in self.writes.items() if time > seen]
        return [(view, value) for view, value in recent if np.shares_memory(view._place(), self._place())]

    def sources(self, writes: list[tuple[View, Value]]) -> NDArray[np.int64]:
        """The position of each present element, among this view's old ones followed by those of `writes`."""
        own = self._addresses()
        order, sources, start = np.argsort(own), np.arange(own.size), own.size
        for view, _ in writes:
            written = view._addresses()
            nearest = order[np.searchsorted(own, written, sorter=order).clip(max=own.size - 1)]
            hits = np.flatnonzero(own[nearest] == written)
            sources[nearest[hits]] = start + hits
            start += written.size
        return sources.reshape(self._place().shape)

    def _now(self) -> int:
        return next(reversed(self.writes.values()))[0] if self.writes else 0

    def _place(self) -> NDArray[Any]:
        unplaced, view = [], self
        while view._blank is None:
            unplaced.append(view)
            view = view._parent or view
            if view is unplaced[-1]:
                break
        place: Any = view._blank
        for view in reversed(unplaced):
            place = view._blank = view._select(place)
        blank: NDArray[Any] = place
        return blank

    def _addresses(self) -> NDArray[np.int64]:
        place = self._place()
        steps: Any = zip(np.indices(place.shape, np.int64, sparse=True), place.strides, strict=True)
        return np.ravel(sum((index * stride for index, stride in steps), np.int64(place.ctypes.data)))
