"""What the adapters for all frameworks share. The native code calls the public methods of `Adapter`."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._arguments import read_text
from ._arrays import as_readable, dtype_name
from ._errors import DTypeError
from ._frameworks import adapter_for
from ._paths import explicit_path
from ._progress import Progress
from ._subscripts import split_arguments

Types: TypeAlias = tuple[tuple[str, tuple[int, ...]], ...]
"""NumPy's name for the element type of each of some arrays, and its shape."""

_NUMPY_DEFAULTS = {"out": (None,), "order": ("K", "C", None), "casting": ("safe",)}


class Adapter(ABC):
    """Runs functions on one framework's arrays, as part of its autodiff and its tracing."""

    array_classes: tuple[type, ...]

    @abstractmethod
    def _run(self, function: _native.Function, arrays: list[Any], progress: Progress) -> Sequence[Any]: ...

    @abstractmethod
    def _convert(self, operands: Sequence[Any], position: int) -> Any:
        """The operand at `position`, which is not of `array_classes`, as an array beside the others."""

    @abstractmethod
    def _types(self, arrays: Sequence[Any]) -> Types: ...

    def _promote(self, arrays: Sequence[Any]) -> str | None:
        """The name of the type that an einsum of `arrays` computes in, or None for NumPy's promotion."""
        return None

    def input_types(self, inputs: Sequence[Any]) -> Types:
        return self._types(self._arrays(inputs))

    def lend_from_gpu(self, inputs: Sequence[Any]) -> tuple[list[Any], int | None] | None:
        """The capsules and the stream that `Function.run` would take, if any of `inputs` has data on a GPU."""
        return None

    def call(self, function: _native.Function, inputs: Sequence[Any], progress: Progress) -> Any:
        results = self._run(function, self._arrays(inputs), progress)
        return results[0] if len(results) == 1 else tuple(results)

    def contract(self, expression: _native.ContractExpression, operands: Sequence[Any], progress: Progress) -> Any:
        arrays = self._arrays(operands)
        types, constants = self._types(arrays), expression._constant_dtypes()
        is_mixed = len({*constants, *(name for name, _ in types)}) > 1
        computed_in = self._promote_with(arrays, set(constants)) if is_mixed else None
        return self._run(expression._function(types, computed_in), arrays, progress)[0]

    def _promote_with(self, arrays: list[Any], constants: set[str]) -> str | None:
        """`_promote`, as if the constants of an expression, which have these types, stood beside `arrays`."""
        arrays = arrays + [self._stand_in(name) for name in sorted(constants)]
        names = {name for name, _ in self._types(arrays)}
        return names.pop() if len(names) == 1 else self._promote(arrays)

    def _stand_in(self, dtype: str) -> Any:
        """An array of the type that this framework gives to a constant of `dtype`. JAX narrows 64 bits."""
        x = self._convert([[np.dtype("float32" if dtype == "bfloat16" else dtype).type(0)]], 0)
        return self._einsum([x], "i->i", "sum", dtype, None) if dtype == "bfloat16" else x

    def einsum(
        self, *arguments: Any, dtype: Any = None, optimize: Any = False, semiring: str = "sum", **others: Any
    ) -> Any:
        for keyword, value in others.items():
            if keyword not in _NUMPY_DEFAULTS:
                raise DTypeError(f"einsum() got an unexpected keyword argument {keyword!r}")
            if not isinstance(value, str | None) or value not in _NUMPY_DEFAULTS[keyword]:
                raise DTypeError(f"einsum() takes `{keyword}` only with NumPy arrays")
        read_text(semiring, "semiring")
        subscripts, operands = split_arguments(arguments)
        arrays = self._arrays(operands)
        path = None
        if not isinstance(optimize, bool):
            path = explicit_path(optimize, subscripts, [ty[1] for ty in self._types(arrays)], remember=True)
        steps = tuple(map(tuple, path)) if path else None
        computed_in = self._promote(arrays) if dtype is None else dtype_name(dtype)
        return self._einsum(arrays, subscripts, semiring, computed_in, steps)

    def _einsum(self, arrays: list[Any], subscripts: str, semiring: str, dtype: str | None, path: Any) -> Any:
        return self._run(
            _native.cached_einsum_function(subscripts, self._types(arrays), semiring, dtype, path), arrays, None
        )[0]

    def _arrays(self, operands: Sequence[Any]) -> list[Any]:
        own = self.array_classes
        return [x if isinstance(x, own) else self._convert(operands, position) for position, x in enumerate(operands)]


def as_numpy(operands: Sequence[Any], position: int) -> NDArray[Any]:
    """An operand that stands beside the arrays of a framework."""
    if adapter_for(type(operands[position])) is not None:
        raise DTypeError(f"operand {position} is from another framework than the operands before it")
    return as_readable(operands[position], position)


def digest(function: _native.Function) -> str:
    """A name for `function` in a framework's graphs. Those are cached on disk, so it is the same in every process."""
    return f"{_native.digest(np.frombuffer(function.identity().encode(), np.uint8)):032x}"
