"""Makes calls of `einsum`, of contraction expressions and of compiled programs part of the current trace."""

from collections.abc import Sequence
from typing import Any

from .. import _native
from .._adapter import Adapter, Types
from .._progress import Progress
from . import operations as ops
from .symbols import Symbol
from .trace import current


class TracingAdapter(Adapter):
    array_classes = ()

    def _run(self, function: _native.Function, arrays: list[Any], progress: Progress) -> Sequence[Symbol]:
        return current().inline(function.program(), arrays)

    def _einsum(self, arrays: list[Any], subscripts: str, semiring: str, dtype: str | None, path: Any) -> Any:
        """Not through a function of its own, whose errors could not name the user's operands."""
        operands = arrays if dtype is None else [ops.cast(x, dtype) for x in arrays]
        return current().apply("einsum", [operands], subscripts, semiring, path)

    def _convert(self, operands: Sequence[Any], position: int) -> Any:
        return ops.lift(operands[position])

    def _types(self, arrays: Sequence[Symbol]) -> Types:
        return tuple((x._held.dtype, x._held.shape) for x in arrays)


_ADAPTER = TracingAdapter()
