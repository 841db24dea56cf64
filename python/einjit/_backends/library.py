"""What the bundled backends share: functions over a module that is like NumPy, and compiling by tracing those."""

import math
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .. import _native
from .._errors import DTypeError, IndexRangeError
from .functions import Axes, BackendFunctions, from_host, in_full_precision
from .interpret import Interpretation, Run, Step

_COMPARISONS = {"==": "eq", "!=": "ne", "<": "lt", "<=": "le", ">": "gt", ">=": "ge"}


def _same_name(name: str) -> Callable[..., Any]:
    return lambda self, *arguments: getattr(self.module, name)(*arguments)


class LibraryFunctions(BackendFunctions[Any]):
    """Every operation that has no complete default."""

    module: Any
    array_types: tuple[type, ...]

    exp, log, sqrt, tanh = map(_same_name, ("exp", "log", "sqrt", "tanh"))
    sin, cos, tan, abs = map(_same_name, ("sin", "cos", "tan", "abs"))
    maximum, where, negate = map(_same_name, ("maximum", "where", "negative"))
    reshape, broadcast_to, stack, concat = map(_same_name, ("reshape", "broadcast_to", "stack", "concatenate"))
    take, take_along_axis = map(_same_name, ("take", "take_along_axis"))
    bitwise_and, bitwise_or, bitwise_xor = map(_same_name, ("bitwise_and", "bitwise_or", "bitwise_xor"))

    def dtype(self, x: Any, /) -> str:
        if not isinstance(x, self.array_types):
            raise DTypeError(f"this backend takes its own arrays or NumPy's, not {type(x).__name__}")
        return super().dtype(x)

    def sum(self, x: Any, axes: Axes, keepdims: bool, /) -> Any:
        return in_full_precision(self, lambda x: self.module.sum(x, axes, dtype=x.dtype, keepdims=keepdims), x)

    def max(self, x: Any, axes: Axes, keepdims: bool, /) -> Any:
        return self.module.amax(x, axes, keepdims=keepdims)

    def min(self, x: Any, axes: Axes, keepdims: bool, /) -> Any:
        return self.module.amin(x, axes, keepdims=keepdims)

    def conj(self, x: Any, /) -> Any:
        return self.module.conj(x) if self.dtype(x).startswith("complex") else x

    def compare(self, x: Any, y: Any, symbol: str, /) -> Any:
        return getattr(operator, _COMPARISONS[symbol])(x, y)

    def pow(self, x: Any, y: Any, /) -> Any:
        if "int" not in self.dtype(x):
            return x**y
        # The libraries refuse negative powers of integers, or leave them undefined.
        is_inverse = y < 0
        power = x ** self.where(is_inverse, y % 2, y)
        return self.where(is_inverse & (x != 1) & (x + 1 != 0), x - x, power)

    def floor_divide(self, x: Any, y: Any, /) -> Any:
        if "int" not in self.dtype(x):
            return self.where(y == 0, x / y, self.module.floor_divide(x, y))
        return self.where(self._traps(y), x * y, self.module.floor_divide(x, self._divisor(y)))

    def remainder(self, x: Any, y: Any, /) -> Any:
        if "int" in self.dtype(x):
            return self.module.remainder(x, self._divisor(y))
        # Only NumPy gives a zero the sign of `y`.
        rest = self.module.remainder(x, y)
        return self.where(rest == 0, self.module.copysign(self.module.zeros_like(rest), self.stop_gradient(y)), rest)

    def fmod(self, x: Any, y: Any, /) -> Any:
        return self.module.fmod(x, self._divisor(y) if "int" in self.dtype(x) else y)

    def _traps(self, y: Any) -> Any:
        """Where an integer is 0 or -1. The libraries raise there, or leave some quotients undefined."""
        return y == 0 if self.dtype(y).startswith("u") else (y == 0) | (y == -1)

    def _divisor(self, y: Any) -> Any:
        return self.where(self._traps(y), self.module.ones_like(y), y)

    def left_shift(self, x: Any, y: Any, /) -> Any:
        last = np.iinfo(self.dtype(x)).bits - 1
        return self.where((y < 0) | (y > last), x ^ x, x << (y & last))

    def right_shift(self, x: Any, y: Any, /) -> Any:
        last = np.iinfo(self.dtype(x)).bits - 1
        return self.where((y < 0) | (y > last), x >> last >> 1, x >> (y & last))

    def cast(self, x: Any, dtype: str, /) -> Any:
        if dtype == "bool":
            return x != 0
        if self.dtype(x).startswith("complex") and not dtype.startswith("complex"):
            x = x.real
        if "int" not in dtype or "float" not in self.dtype(x):
            return self.convert(x, dtype)
        # The libraries leave NaN and overflow undefined. Both bounds are 0 or a power of two, so they are exact.
        x, limits = x if self.dtype(x) == "float64" else self.convert(x, "float32"), np.iinfo(dtype)
        is_low, is_high = x < float(limits.min), x >= float(limits.max + 1)
        inside = self.convert(self.module.where(is_low | is_high | (x != x), 0, x), dtype)
        low, high = (from_host(self, np.array(limit, dtype), dtype) for limit in (limits.min, limits.max))
        return self.where(is_low, low, self.where(is_high, high, inside))

    def convert(self, x: Any, dtype: str) -> Any:
        """The library's own cast."""
        return x.astype(dtype)


class TracingCompiler(ABC):
    """Hands the interpreter's calls to a library's own compiler.

    Traced code cannot raise. It returns the bounds of each array that needs a check, and those are checked afterwards.
    """

    def __init__(self, functions: LibraryFunctions) -> None:
        self.functions = functions

    @abstractmethod
    def trace(self, function: Callable[..., Any], inputs: Sequence[Any]) -> Callable[..., Any]:
        """Compiles a function of arrays like `inputs`."""

    def compile(self, program: _native.Program, inputs: Sequence[Any], /) -> Run[Any]:
        functions, calls = self.functions, Interpretation(self.functions, program, inputs)
        if calls.bodies:
            # A trace would unroll a scan, and could not tell when a `while_loop` ends.
            return calls
        checks: list[tuple[Step, str, Any]] = []

        def traced(*inputs: Any) -> tuple[list[Any], list[Any]]:
            deferred, bounds = [], []

            def defer(step: Step, method: str, x: Any, argument: Any) -> Any:
                if math.prod(x.shape) == 0:
                    return x
                if method == "in_range" and argument == 0:
                    raise IndexRangeError("every index is out of range for an axis of extent 0")
                deferred.append((step, method, argument))
                numbers, axes = functions.stop_gradient(x), tuple(range(len(x.shape)))
                if method == "non_negative":
                    # A NaN must not hide a negative entry.
                    numbers = functions.module.where(numbers < 0, numbers, 0)
                extremes = [reduce(numbers, axes, False) for reduce in (functions.min, functions.max)]
                bounds.append(functions.stack(extremes, 0))
                return functions.cast(x, "int64") % argument if method == "in_range" else x

            outputs = calls.run(inputs, defer)
            checks[:] = deferred
            return outputs, bounds

        with functions.context(inputs):
            compiled = self.trace(traced, inputs)

        def run(inputs: Sequence[Any]) -> Sequence[Any]:
            with functions.context(inputs):
                outputs, bounds = compiled(*inputs)
                for (step, method, argument), x in zip(tuple(checks), bounds, strict=True):
                    calls.guard(step, method, x, argument)
            return list(outputs)

        return run
