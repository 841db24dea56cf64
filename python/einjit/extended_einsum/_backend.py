"""The backend, which compiles whatever extended-einsum's own lowering asks for."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from types import FunctionType, MethodType, NoneType
from typing import Any

import extended_einsum
from extended_einsum.backend_translation.runtime import run_program

import einjit

from .._frameworks import current_trace
from .._tracing.cache import Cache
from .._tracing.operations import Axes
from .._tracing.trees import describe

_PLAIN = (str, int, bool, NoneType)


class Functions:
    """All of extended-einsum's `BackendFunctions`, with none left to a default that would hide its structure."""

    def exp(self, array: Any) -> Any:
        return einjit.exp(array)

    def log(self, array: Any) -> Any:
        return einjit.log(array)

    def stop_gradient(self, array: Any) -> Any:
        return einjit.stop_gradient(array)

    def sum(self, array: Any, axis: Axes | None = None, keepdims: bool = False) -> Any:
        return einjit.sum(array, axis, keepdims)

    def max(self, array: Any, axis: Axes | None = None, keepdims: bool = False) -> Any:
        return einjit.max(array, axis, keepdims)

    def min(self, array: Any, axis: Axes | None = None, keepdims: bool = False) -> Any:
        return einjit.min(array, axis, keepdims)

    def softmax(self, array: Any, axis: Axes) -> Any:
        return einjit.softmax(array, axis)

    def maximum(self, array_1: Any, array_2: Any) -> Any:
        return einjit.maximum(array_1, array_2)

    def add(self, summand_array_1: Any, summand_array_2: Any) -> Any:
        return summand_array_1 + summand_array_2

    def subtract(self, minuend_array: Any, subtrahend_array: Any) -> Any:
        return minuend_array - subtrahend_array

    def multiply(self, factor_array_1: Any, factor_array_2: Any) -> Any:
        return factor_array_1 * factor_array_2

    def divide(self, dividend_array: Any, divisor_array: Any) -> Any:
        return dividend_array / divisor_array

    def reshape(self, array: Any, shape: Sequence[int]) -> Any:
        return einjit.reshape(array, shape)

    def broadcast_to(self, array: Any, shape: Sequence[int]) -> Any:
        return einjit.broadcast_to(array, shape)

    def stack(self, arrays: Sequence[Any], axis: int) -> Any:
        return einjit.stack(arrays, axis)

    def concat(self, arrays: Sequence[Any], axis: int) -> Any:
        return einjit.concat(arrays, axis)

    def take(self, array: Any, indices: Any, axis: int) -> Any:
        return einjit.take(array, indices, axis)

    def select(self, array: Any, axis: int, index: int) -> Any:
        return einjit.select(array, axis, index)

    def slice(self, array: Any, start: int, stop: int, axis: int) -> Any:
        return einjit.slice(array, start, stop, axis)

    def einsum(self, format_string: str, *operands: Any) -> Any:
        return einjit.einsum(format_string, *operands)


class Compiler:
    """`materialize` compiles at every call, from new closures, so code is cached by their structure."""

    def __init__(self) -> None:
        self._compiled: Cache[einjit.Compiled] = Cache()

    def compile(self, program: Any, inputs: Sequence[Any]) -> Callable[[Sequence[Any]], Any]:
        run = partial(run_program, program)
        if current_trace.get() is not None:
            return run

        def trace() -> einjit.Program:
            return einjit.jit(run).program(list(inputs))

        parts: list[Any] = [len(inputs), len(program.call_arguments), *map(tuple, program.call_arguments)]
        arrays: list[Any] = []
        describe(inputs, arrays, parts)
        parts += [x.shape for x in arrays]
        # Reading the closures is several times faster than tracing them.
        if not _spell_out(program.backend_calls, parts):
            parts.append(str(trace()))
        key = tuple(parts)
        if (compiled := self._compiled.get(key)) is None:
            compiled = einjit.compile(trace(), inputs)
            self._compiled.add(key, compiled, compiled)
        return compiled


def _spell_out(items: Iterable[Any], parts: list[Any]) -> bool:
    """Appends all that `items` are made of. Stops, with False, at what the lowering is not known to make."""
    for item in items:
        kind = type(item)
        if kind is partial:
            parts += kind, len(item.args), tuple(item.keywords)
            if not _spell_out((item.func, *item.args, *item.keywords.values()), parts):
                return False
        elif kind in _PLAIN or (kind is tuple and all(type(each) is int for each in item)) or _is_pure(item):
            parts.append(item)
        else:
            return False
    return True


def _is_pure(item: Any) -> bool:
    if type(item) is FunctionType:
        return item.__module__.startswith("extended_einsum.") and item.__closure__ is None
    return type(item.__self__ if type(item) is MethodType else item) is Functions


# Detection claims no array of another library, which would take over every user of that library in the process.
extended_einsum.register_backend(
    "einjit", Functions(), Compiler(), is_array=lambda x: isinstance(x, einjit.TracedArray)
)
