"""What a jitted function has compiled, by key."""

import weakref
from collections.abc import Hashable
from typing import Any, TypeVar

from .. import _native

_T = TypeVar("_T")

# A function keeps so many programs whatever else the process compiles.
_OWN = 8


class Cache(dict[Hashable, _T]):
    """Entries beyond the first few count against the cache that the process shares, and go when that forgets them.

    It needs no lock: at worst, two threads compile the same program.
    """

    def __init__(self) -> None:
        self._tickets: dict[Hashable, int] = {}

    def add(self, key: Hashable, value: _T, compiled: object) -> _T:
        self.discard(key)
        self[key] = value
        if len(self) - len(self._tickets) > _OWN:
            self._tickets[key] = _native.hold(_Ticket(self, key), compiled)
        return value

    def discard(self, key: Hashable) -> None:
        self.pop(key, None)
        if (number := self._tickets.pop(key, None)) is not None:
            _native.release(number)

    def __del__(self, release: Any = _native.release) -> None:
        for number in list(self._tickets.values()):
            release(number)


class _Ticket:
    __slots__ = ("_cache", "_key")

    def __init__(self, cache: Cache[Any], key: Hashable) -> None:
        self._cache, self._key = weakref.ref(cache), key

    def __del__(self) -> None:
        if (cache := self._cache()) is not None and cache._tickets.pop(self._key, None) is not None:
            cache.pop(self._key, None)
