"""How types promote and arrays change: as in NumPy, or as a framework says when it is asked."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from .._native import Value
from .array import TracedArray
from .symbols import Kind, Symbol
from .trace import Trace, Typing

_CATEGORIES: dict[str, type] = {"bool": bool, "int": int, "float": float, "complex": complex}
_RANKS = {number: rank for rank, number in enumerate(_CATEGORIES.values())}
# To these a Python number is an array of its own type.
_ON_ARRAYS = ("stack", "concat", "einsum", "matmul")
_COMPARISONS = ("==", "!=", "<", "<=", ">", ">=")
# The results of these are floating-point numbers.
_ANALYTIC = (
    *("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "sqrt", "cbrt"),
    *("sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh", "asinh", "acosh", "atanh"),
    *("erf", "erfc", "sigmoid", "logit", "log_sigmoid", "lgamma", "digamma"),
    *("softmax", "log_softmax", "logsumexp", "logcumsumexp"),
)
_ANALYTIC_PAIRS = ("/", "atan2", "hypot", "logaddexp", "copysign", "nextafter", "xlogy")
# The function that PyTorch and JAX both have, and that types its result as each of the builder's should.
_MODELS = {"pow": "pow", "sum": "sum", "prod": "sum", "mean": "mean", "cumsum": "cumsum", "cumprod": "cumsum"}
_MODELS |= dict.fromkeys(_ANALYTIC, "exp") | dict.fromkeys(_ANALYTIC_PAIRS, "true_divide")


def category(dtype: str) -> type:
    """The class of Python's numbers that are of the same kind."""
    return next(number for word, number in _CATEGORIES.items() if word in dtype)


def is_within(dtype: str, other: str) -> bool:
    """Whether `dtype` is of no higher kind than `other`."""
    return _RANKS[category(dtype)] <= _RANKS[category(other)]


class NumPyDialect:
    def wrap(self, trace: Trace, value: Value, kind: Kind) -> Symbol:
        return TracedArray(trace, value, kind)

    def kind_of(self, array: Any) -> Kind:
        return Kind.NUMPY

    def narrow(self, dtype: str) -> str:
        return dtype

    def is_detaching(self) -> bool:
        return False

    def can_update(self, x: Symbol, dtype: str) -> bool:
        """Whether `x += ...` writes a result of `dtype` into `x`. NumPy's scalars do not change."""
        own = x._held.dtype
        if x._kind is not Kind.NUMPY or not (x._held.ndim or x._parent is not None):
            return False
        return is_within(dtype, own) if "bfloat16" in (dtype, own) else bool(np.can_cast(dtype, own, "same_kind"))

    def typing(self, function: str, operands: Sequence[Any], kind: Kind) -> Typing:
        """The builder promotes as NumPy does, but does not know which of its values stand for Python's numbers."""
        dtypes: list[str | None] = [None] * len(operands)
        if len(operands) == 2 and function not in _ON_ARRAYS and all(isinstance(x, Symbol) for x in operands):
            for at, (x, other) in enumerate(zip(operands, operands[::-1], strict=True)):
                if x._kind is Kind.NUMBER and other._kind is not Kind.NUMBER:
                    dtypes[at] = _beside(x._held.dtype, other._held.dtype)
        return Typing(dtypes, None, kind)


def _beside(number: str, array: str) -> str:
    """The type that a Python number takes beside an array."""
    if is_within(number, array):
        return array
    return "complex64" if category(number) is complex and array in ("float16", "bfloat16", "float32") else number


class FrameworkDialect(NumPyDialect, ABC):
    """Types an operation by running the framework's own on samples. NumPy's rule holds where that would raise."""

    @abstractmethod
    def sample(self, x: Symbol) -> Hashable | None:
        """What decides how `x` promotes, or None if the framework would leave the operation to NumPy."""

    @abstractmethod
    def ask(self, model: str, samples: tuple[Hashable, ...]) -> tuple[str, Kind] | None:
        """The type of the result of the framework's function `model`. A Python number's sample is its class."""

    def typing(self, function: str, operands: Sequence[Any], kind: Kind) -> Typing:
        if kind <= Kind.NUMPY or not operands or (len(operands) == 1 and function not in _MODELS):
            return super().typing(function, operands, kind)
        samples: tuple[Any, ...] = tuple(self.sample(x) if isinstance(x, Symbol) else type(x) for x in operands)
        model = _MODELS.get(function, "add")
        answer = (
            None if None in samples else self.ask(model, tuple(dict.fromkeys(samples)) if model == "add" else samples)
        )
        if answer is None:
            return super().typing(function, operands, kind)
        dtype, kind = answer
        if function in _COMPARISONS:
            return Typing([dtype] * len(operands), None, Kind.FRAMEWORK)
        return Typing([dtype] * len(operands), dtype, kind)
