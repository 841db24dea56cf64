"""The traces and the compiled programs of one jitted function."""

from collections.abc import Callable, Hashable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .._backends import registry
from .._backends.compiled import compile
from .._errors import DTypeError
from .._frameworks import adapter_for
from .._native import ByShapes, Compiled, Guards, Template, prepare_in_background
from .cache import Cache
from .recording import Recording, record
from .signature import Args, Kwargs
from .transforms import Transformed
from .trees import Filler, describe

# For one kind of call: training or not, with gradients or without.
_VARIANTS = 4
# A subclass of NumPy's array that has only these of its own means what its elements mean, as `np.memmap` does.
_HARMLESS = {"__new__", "__init__", "__array_finalize__", "__array_wrap__", "__array_priority__", "__getitem__"}
_HARMLESS |= {"__doc__", "__repr__", "__str__", "__reduce__", "__reduce_ex__", "__setstate__"}

Call = tuple[Compiled, list[Any], Filler]
"""What to run, the inputs that follow the arguments, and how to arrange the results."""
Shortcut = tuple[Callable[[Args], Any], Filler]
"""What makes a whole call on NumPy's arrays or else gives None, and how to arrange the results."""
_NO_SHORTCUT: Shortcut = (lambda _: None), next


class _Trace(NamedTuple):
    guards: Guards
    recapture: Callable[[], list[Any] | None] | None
    captured: list[Any]
    fill: Filler
    first: Compiled
    """For the shapes that were traced."""

    def captured_now(self) -> list[Any] | None:
        """None if it no longer stands for its function."""
        if not self.guards.hold():
            return None
        return self.captured if self.recapture is None else self.recapture()


class _General(NamedTuple):
    """A trace that may serve other shapes too."""

    trace: _Trace
    programs: ByShapes
    template: Template
    is_proven: bool
    """Whether a trace for other shapes has given the program that its template gave."""
    shortcut: Shortcut


class Programs:
    def __init__(self, traced: Transformed, options: dict[str, Any]) -> None:
        self._traced, self._options = traced, options
        self._generals: Cache[list[_General]] = Cache()
        self._by_shapes: Cache[list[_Trace]] = Cache()
        self._compiled: Cache[Compiled] = Cache()
        self._newest: Guards | None = None
        self.shortcut = _NO_SHORTCUT
        """That of the trace that was found last."""

    def find(self, form: Hashable, args: Args, kwargs: Kwargs, inputs: list[Any]) -> Call:
        """`form` is what `describe` gives."""
        generals = self._generals.get(form, ())
        for trace, programs, _, _, shortcut in generals:
            if (run := programs.get(inputs)) is not None and (captured := trace.captured_now()) is not None:
                self.shortcut = shortcut
                return run, captured, trace.fill
        key = form, *[x.shape for x in inputs]
        for trace in self._by_shapes.get(key, ()):
            if (captured := trace.captured_now()) is not None:
                return trace.first, captured, trace.fill
        cause = "the first call" if self._newest is None else "new types, structure or static arguments"
        expected = None
        for trace, programs, template, is_proven, shortcut in generals:
            if (captured := trace.captured_now()) is None:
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
            run = trace.first._compile_alike(program, inputs + captured)
            run._set_cause("new extents, for which the trace was reused")
            programs.add(inputs, run)
            self.shortcut = shortcut
            return run, captured, trace.fill

        if self._newest is None and self._options.get("threads") != 1:
            prepare_in_background()
        recording, self.shortcut = record(self._traced, args, kwargs, inputs), _NO_SHORTCUT
        if self._newest is not None and not self._newest.may_hold_again():
            self._forget_stale()
        guards, captured, template = recording.guards, recording.sources[len(inputs) :], recording.template
        run = compile_once(recording, self._options, self._compiled)
        run._set_cause("the function does something that no guard can follow" if guards.is_volatile else cause)
        if not guards.is_volatile:
            self._newest = guards
            trace = _Trace(guards, recording.recapture, [] if recording.recapture else captured, recording.fill, run)
            _remember(self._by_shapes, key, trace, run)
            if recording.is_general:
                programs, is_proven = ByShapes(inputs, run), expected == template.program
                is_plain = not (kwargs or trace.recapture) and all(type(x) is np.ndarray for x in args)
                whole_call = partial(programs.run, guards, captured, template if is_proven else None)
                shortcut = (whole_call, trace.fill) if is_plain else _NO_SHORTCUT
                general = _General(trace, programs, template, is_proven, shortcut)
                _remember(self._generals, form, general, run)
        return run, captured, recording.fill

    def _forget_stale(self) -> None:
        """They would only keep replaced objects alive."""
        caches: list[Cache[list[Any]]] = [self._by_shapes, self._generals]
        for cache in caches:
            for key, variants in list(cache.items()):
                variants[:] = [x for x in variants if getattr(x, "trace", x).guards.may_hold_again()]
                if not variants:
                    cache.discard(key)


def _remember(cache: Cache[list[Any]], key: Hashable, variant: object, run: Compiled) -> None:
    cache.add(key, [variant, *cache.get(key, ())][:_VARIANTS], run)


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
