"""JAX's meaning: NumPy's methods, its own promotion, and arrays that never change."""

import functools
from collections.abc import Hashable
from typing import Any

import jax
import jax.numpy as jnp

from .dialects import FrameworkDialect, category
from .symbols import Kind, Symbol

_NARROWED = {"int64": "int32", "uint64": "uint32", "float64": "float32", "complex128": "complex64"}
_NARROWED |= {"i64": "int32", "u64": "uint32", "f64": "float32", "c128": "complex64"}


def has_64_bits() -> bool:
    return bool(jax.config.jax_enable_x64)


class JaxDialect(FrameworkDialect):
    def kind_of(self, array: Any) -> Kind:
        if not isinstance(array, jax.Array):
            return Kind.NUMPY
        return Kind.WEAK if array.weak_type else Kind.FRAMEWORK

    def narrow(self, dtype: str) -> str:
        return dtype if has_64_bits() else _NARROWED.get(dtype, dtype)

    def sample(self, x: Symbol) -> Hashable:
        return category(x._held.dtype) if x._kind is Kind.NUMBER else (self.narrow(x._held.dtype), x._kind is Kind.WEAK)

    def ask(self, model: str, samples: tuple[Hashable, ...]) -> tuple[str, Kind] | None:
        return _ask(model, samples, has_64_bits())


@functools.cache
def _ask(model: str, samples: tuple[Any, ...], _has_64_bits: bool) -> tuple[str, Kind] | None:
    def run(*arrays: Any) -> Any:
        given = iter(arrays)
        operands = [sample(1) if isinstance(sample, type) else next(given) for sample in samples]
        return functools.reduce(jnp.add, operands, operands[0]) if model == "add" else getattr(jnp, model)(*operands)

    arrays = [sample for sample in samples if not isinstance(sample, type)]
    try:
        result = jax.eval_shape(run, *(jax.ShapeDtypeStruct((), dtype, weak_type=weak) for dtype, weak in arrays))
    except (TypeError, ValueError):
        return None
    return result.dtype.name, Kind.WEAK if result.weak_type else Kind.FRAMEWORK
