"""Compiled programs by key."""

from collections import OrderedDict
from collections.abc import Hashable
from typing import TypeVar

_T = TypeVar("_T")

# Enough for a batch of every length up to this. Beyond it, the oldest is forgotten.
_CAPACITY = 256


class Cache(OrderedDict[Hashable, _T]):
    """It needs no lock: at worst, two threads compile the same program."""

    def add(self, key: Hashable, value: _T) -> _T:
        self[key] = value
        if len(self) > _CAPACITY:
            self.popitem(last=False)
        return value
