"""The traces and the compiled programs of one jitted function."""

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import numpy as np

from .._backends import registry
from .._backends.compiled import compile
from .._errors import DTypeError
from .._frameworks import adapter_for
from .._native import Compiled, Template
from .cache import Cache
from .guards import Guards
from .recording import Recording, record
from .signature import Args, Kwargs
from .transforms import Transformed
from .trees import Filler, describe, without_extents

# For one kind of call: training or not, with gradients or without.
_VARIANTS = 4
# A subclass of NumPy's array that has only these of its own means what its elements mean, as `np.memmap` does.
_HARMLESS = {"__new__", "__init__", "__array_finalize__", "__array_wrap__", "__array_priority__", "__getitem__"}
_HARMLESS |= {"__doc__", "__repr__", "__str__", "__reduce__", "__reduce_ex__", "__setstate__"}

Call = tuple[Compiled, list[Any], Filler]
"""What to run, the inputs that follow the arguments, and how to arrange the results."""


class _Entry(NamedTuple):
    guards: Guards
    recapture: Callable[[], list[Any] | None] | None
    call: Call


class _General(NamedTuple):
    """A trace that may serve other shapes too."""

    entry: _Entry
    template: Template
    is_proven: bool
    """Whether a trace for other shapes has given the program that its template gave."""


class Programs:
    def __init__(self, traced: Transformed, options: dict[str, Any]) -> None:
        self._traced, self._options = traced, options
        self._entries: Cache[list[_Entry]] = Cache()
        self._generals: Cache[list[_General]] = Cache()
        self._compiled: Cache[Compiled] = Cache()
        self._newest: Guards | None = None

    def find(self, key: Hashable, args: Args, kwargs: Kwargs, inputs: list[Any]) -> Call:
        for guards, recapture, call in self._entries.get(key, ()):
            if guards.hold():
                if recapture is None:
                    return call
                if (captured := recapture()) is not None:
                    return call[0], captured, call[2]
        form = without_extents(key, inputs)
        cause = "the first call" if self._newest is None else "new types, structure or static arguments"
        expected = None
        for (guards, recapture, (first, captured, fill)), template, is_proven in self._generals.get(form, ()):
            if not guards.hold() or (recapture and (captured := recapture()) is None):
                cause = "something that the function reads has changed"
                continue
            try:
                program = template.program_for(inputs + captured)
            except Exception as error:
                cause = f"new extents, for which it was traced again: {error}"
                continue
            if not is_proven:
                cause, expected = "new extents, for which it was traced once more as a check", program
                break
            run = first._compile_alike(program, inputs + captured)
            run._set_cause("new extents, for which the trace was reused")
            self._remember(key, _Entry(guards, recapture, (run, [] if recapture else captured, fill)))
            return run, captured, fill
        recording = record(self._traced, args, kwargs, inputs)
        call = self._keep(key, recording, len(inputs), cause)
        if recording.is_general and not recording.guards.is_volatile:
            is_proven = expected == recording.template.program
            new = _General(_entry(recording, call), recording.template, is_proven)
            self._generals.add(form, [new, *self._generals.get(form, ())][:_VARIANTS], call[0])
        return call

    def guards_of(self, key: Hashable) -> Guards | None:
        """Those of the call that `find` has just given, unless it has to be traced each time."""
        return next((entry.guards for entry in self._entries.get(key, ()) if entry.guards.hold()), None)

    def _keep(self, key: Hashable, recording: Recording, inputs: int, cause: str) -> Call:
        if self._newest is not None and not self._newest.may_hold_again():
            self._forget_stale()
        guards, captured = recording.guards, recording.sources[inputs:]
        run = compile_once(recording, self._options, self._compiled)
        run._set_cause("the function does something that no guard can follow" if guards.is_volatile else cause)
        call = run, captured, recording.fill
        if not guards.is_volatile:
            self._newest = guards
            self._remember(key, _entry(recording, call))
        return call

    def _remember(self, key: Hashable, entry: _Entry) -> None:
        self._entries.add(key, [entry, *self._entries.get(key, ())][:_VARIANTS], entry.call[0])

    def _forget_stale(self) -> None:
        """They would only keep replaced objects alive."""
        caches: list[Cache[list[Any]]] = [self._entries, self._generals]
        for cache in caches:
            for key, variants in list(cache.items()):
                variants[:] = [x for x in variants if getattr(x, "entry", x).guards.may_hold_again()]
                if not variants:
                    cache.discard(key)


def compile_once(recording: Recording, options: dict[str, Any], cache: Cache[Compiled], *context: Hashable) -> Compiled:
    """A function that is traced again mostly gives a program that it has given before, in the same `context`."""
    program = recording.template.program
    key: list[Any] = [program, *context]
    describe(recording.sources, [], key)
    if (known := cache.get(tuple(key))) is not None:
        return known
    if (options.get("backend") or registry.detect(recording.sources)) in ("jit", "interpreter", "numpy"):
        for name, source in zip(program.input_names, recording.sources, strict=True):
            _check_plain(name, type(source))
    run = compile(program, recording.sources, **options)
    return cache.add(tuple(key), run, run)


def _entry(recording: Recording, call: Call) -> _Entry:
    run, captured, fill = call
    return _Entry(recording.guards, recording.recapture, (run, [] if recording.recapture else captured, fill))


def _check_plain(name: str, kind: type) -> None:
    """Refuses an array whose operations mean more than those of its elements, such as a masked one or a matrix."""
    if issubclass(kind, np.ndarray):
        own = {member for base in kind.__mro__ if base not in np.ndarray.__mro__ for member in vars(base)}
        is_plain = not (own - _HARMLESS) & vars(np.ndarray).keys()
    else:
        has_meaning = hasattr(kind, "__array_ufunc__") or hasattr(kind, "__array_function__")
        is_plain = not has_meaning or issubclass(kind, np.generic) or adapter_for(kind) is not None
    if not is_plain:
        raise DTypeError(
            f"`{name}` is a {kind.__name__}, whose own meaning for operations would be lost in a traced function; "
            "pass `np.asarray` of it, and a mask as an array of its own"
        )
