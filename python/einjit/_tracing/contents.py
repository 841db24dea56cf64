"""Guards the elements of the NumPy arrays that a trace may have computed with.

NumPy gives no notice of that. So an array's elements are guarded unless the code that ran can only have handed it, or
views of it, straight to traced operations, which read it anew at each call.
"""

from collections import defaultdict
from functools import partial
from typing import Any

import numpy as np

from .._native import Guards
from .bytecode import Names
from .locations import Span
from .trees import digest

# A smaller array is read when it is reached, in case the function changes it. A larger one may never need to be read.
_LARGE_BYTES = 1 << 22


class Contents:
    def __init__(self, guards: Guards) -> None:
        self._guards = guards
        self._reached: dict[int, tuple[Any, int | None]] = {}
        self._names: defaultdict[str | None, list[Any]] = defaultdict(list)
        self._operands: dict[int, Any] = {}
        self._sites: set[Span | None] = set()

    def reach(self, array: Any, name: str | None) -> None:
        """Notes that the function's state has `array`, or a NumPy scalar, under `name`."""
        is_small = isinstance(array, np.ndarray) and array.nbytes < _LARGE_BYTES
        self._reached.setdefault(id(array), (array, digest(array) if is_small else None))
        self._names[name].append(array)

    def use(self, array: Any, site: Span | None) -> None:
        """Notes that the expression at `site` hands `array` to a traced operation."""
        self._operands[id(_memory(array))] = array
        self._sites.add(site)

    def finish(self, scripts: list[Names], is_reflective: bool) -> None:
        has_computed = not self._operands.keys() <= {id(_memory(array)) for array, _ in self._reached.values()}
        guarded: set[int] = set()
        for name, arrays in self._names.items():
            users = {user for names in scripts for user in names.users.get(name or "", ())}
            is_operand = any(id(_memory(array)) in self._operands for array in arrays)
            is_handed_on = is_operand and not has_computed and users <= self._sites - {None}
            is_named = any(name in names.globals | names.cells | names.attributes for names in scripts)
            if is_reflective or not is_named or (users and not is_handed_on):
                guarded.update(id(array) for array in arrays if isinstance(array, np.ndarray))
        for array, before in map(self._reached.__getitem__, guarded):
            self._guards.equal(partial(digest, array), before)


def _memory(array: Any) -> Any:
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array
