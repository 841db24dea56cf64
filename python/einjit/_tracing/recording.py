"""One run of a function on traced arrays: its program, and when that may be used again."""

import contextlib
import importlib
import sys
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._errors import DTypeError, UnsupportedError
from .._native import Guards, Template, Value
from .dialects import NumPyDialect
from .signature import Args, Kwargs
from .state import State
from .symbols import Symbol
from .trace import Dialect, Trace
from .transforms import Transformed
from .trees import Filler, split


class Recording(NamedTuple):
    template: Template
    sources: list[Any]
    """What each input stood for: the arguments, and then the captured arrays."""
    fill: Filler
    guards: Guards
    recapture: Callable[[], list[Any] | None] | None
    """Makes the captured arrays of a later call, if they are not the same ones."""
    is_general: bool
    """Whether the template may be tried on other shapes."""


def record(traced: Transformed, args: Args, kwargs: Kwargs, inputs: list[Any], others: Sequence[Any] = ()) -> Recording:
    """Traces with the meaning of the library that `inputs` come from, or any of the `others`.

    A function that would raise on PyTorch's tensors may have been written for NumPy's methods, and then gets those.
    """
    tensor, array = (
        _first([*inputs, *others], module, base) for module, base in (("torch", "Tensor"), ("jax", "Array"))
    )
    if tensor is None:
        dialect = NumPyDialect() if array is None else _load("jax_dialect").JaxDialect()
        return _Attempt(traced, dialect, args, kwargs, inputs).run()
    as_torch = _Attempt(traced, _load("torch_dialect").TorchDialect(tensor.device), args, kwargs, inputs)
    try:
        return as_torch.run()
    except UnsupportedError:
        raise
    except Exception as error:
        torch_error = error
    as_numpy = _Attempt(traced, NumPyDialect(), args, kwargs, inputs)
    try:
        return as_numpy.run()._replace(is_general=not as_torch.trace.has_refused())
    except Exception:
        # The attempt that came further knows better what is wrong.
        if as_numpy.trace.length > as_torch.trace.length:
            raise
    raise torch_error


class _Attempt:
    def __init__(self, traced: Transformed, dialect: Dialect, args: Args, kwargs: Kwargs, inputs: list[Any]) -> None:
        self._traced, self._arguments, self._inputs = traced, (args, kwargs), inputs
        self._guards = Guards()
        self._state = State(self._guards, [traced.function, *traced.signature.static_leaves(args, kwargs)])
        self.trace = Trace(dialect, self._state)

    def run(self) -> Recording:
        trace, guards, signature = self.trace, self._guards, self._traced.signature
        replay = _load("torch_replay").Replay(guards) if hasattr(sys.modules.get("torch"), "overrides") else None
        declared: dict[str, tuple[Symbol, Value]] = {}
        outputs: list[Any] = []

        def declare(source: Any, name: str, is_param: bool) -> Symbol:
            x = trace.declare(source, name, is_param)
            declared[name] = x, x._held
            return x

        with trace:
            args, kwargs = signature.replace_inputs(*self._arguments, declare)
            with replay or contextlib.nullcontext(), self._state:
                result = self._traced.call(trace, args, kwargs)
            fill = split(result, outputs)
            if not outputs:
                raise DTypeError("a traced function must return at least one array")
            lifted = [trace.lift(output) for output in outputs]
            template = trace.finish(lifted)
        _warn_of_lost_updates(declared, lifted)

        self._state.finish()
        captured = trace.sources[len(self._inputs) :]
        self._guard_frameworks(captured)
        recapture = replay and replay.finish(captured, self._state.reached)
        return Recording(template, trace.sources, fill, guards, recapture, not trace.has_refused())

    def _guard_frameworks(self, captured: list[Any]) -> None:
        if _first(self._inputs, "torch", "Tensor") is not None:
            self._guards.same(sys.modules["torch"].is_grad_enabled)
            self._guards.same(sys.modules["torch"].get_default_dtype)
        if _first(self.trace.sources, "jax", "Array") is not None:
            self._guards.same(_load("jax_dialect").has_64_bits)
        for x in captured:
            # JAX's concrete arrays never change, and PyTorch's are replayed. Any other that was computed may be stale.
            is_followed = isinstance(x, np.ndarray) or _first([x], "torch", "Tensor") is not None
            is_constant = _first([x], "jax", "Array") is not None and _first([x], "jax.core", "Tracer") is None
            self._guards.is_volatile |= not (is_followed or is_constant or id(x) in self._state.reached)


def _warn_of_lost_updates(arguments: dict[str, tuple[Symbol, Value]], outputs: list[Symbol]) -> None:
    returned = {x._memory for x in outputs}
    for name, (x, declared) in arguments.items():
        if x._held is not declared and x._memory not in returned:
            message = f"the function changes `{name}` in place, but einjit never writes the caller's array; return it"
            warnings.warn(message, stacklevel=6)


def _first(arrays: list[Any], module: str, base: str) -> Any:
    """The first that is of this class, which is not imported for the purpose."""
    kind = getattr(sys.modules.get(module), base, ())
    return next((x for x in arrays if isinstance(x, kind)), None)


def _load(module: str) -> Any:
    return importlib.import_module(f"{__package__}.{module}")
