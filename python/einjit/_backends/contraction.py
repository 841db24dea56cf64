"""Any einsum of a program, in terms of the small and plain ones that every array library has."""

import functools
import math
import string
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from .._errors import UnsupportedError
from .._network import Network, distinct
from .._paths import contract_path

if TYPE_CHECKING:
    from .functions import BackendFunctions

Path: TypeAlias = tuple[tuple[int, ...], ...] | None
Functions: TypeAlias = "BackendFunctions[Any]"


class Plan:
    """The pairs of one einsum over operands of certain shapes."""

    def __init__(self, subscripts: str, shapes: Sequence[Sequence[int]], path: Path) -> None:
        self._network = Network(subscripts, shapes)
        self._path, _ = contract_path(subscripts, *shapes, shapes=True, optimize=path)
        self._steps = list(self._network.steps(self._path))
        self._output = "".join(label for label in self._network.output if self._network.extents[label] != 1)
        self._steps[-1] = self._steps[-1][0], distinct(self._output)

    def run(self, functions: Functions, operands: Sequence[Any], semiring: str, literal: Callable[[float], Any]) -> Any:
        network, nothing = self._network, 0 if semiring == "sum" else -math.inf
        # With no terms there are no products either, so an infinite operand must not meet a zero.
        if 0 in network.extents.values():
            return functions.broadcast_to(literal(nothing), network.shape(network.output))
        live = [_reshaped(functions, x, network.shape(term)) for x, term in zip(operands, network.terms, strict=True)]
        for positions, (terms, kept) in zip(self._path, self._steps, strict=True):
            pair = [live.pop(position) for position in reversed(positions)][::-1]
            if semiring == "sum":
                live.append(_einsum(functions, pair, terms, kept))
            else:
                live.append(self._in_logarithms(functions, pair, terms, kept, semiring))
        (result,) = live
        if len(distinct(self._output)) < len(self._output):
            result = self._on_diagonals(functions, result, literal(nothing))
        return _reshaped(functions, result, network.shape(network.output))

    def _in_logarithms(self, functions: Functions, pair: list[Any], terms: list[str], kept: str, semiring: str) -> Any:
        labels = distinct(kept + "".join(terms))

        def aligned(x: Any, term: str) -> Any:
            ordered = _einsum(functions, [x], [term], "".join(label for label in labels if label in term))
            shape = tuple(self._network.extents[label] if label in term else 1 for label in labels)
            return _reshaped(functions, ordered, shape)

        products = functools.reduce(functions.add, map(aligned, pair, terms))
        summed = tuple(range(len(kept), len(labels)))
        reduce = functions.max if semiring == "max" else functions.logsumexp
        return reduce(products, summed, False) if summed else products

    def _on_diagonals(self, functions: Functions, x: Any, filler: Any) -> Any:
        """Repeats the output's labels by a `take`, since a product with the identity would turn `inf` into NaN."""
        labels, count = distinct(self._output), math.prod(x.shape)
        grid = dict(zip(labels, np.indices(tuple(x.shape), sparse=True), strict=True))
        sources = np.full(self._network.shape(self._output), count)
        sources[tuple(grid[label] for label in self._output)] = np.arange(count).reshape(tuple(x.shape))
        elements = functions.concat([functions.reshape(x, (count,)), functions.reshape(filler, (1,))], 0)
        return functions.take(elements, functions.from_numpy(sources), 0)


plan = functools.lru_cache(maxsize=1024)(Plan)


def _einsum(functions: Functions, operands: list[Any], terms: list[str], output: str) -> Any:
    if terms == [output]:
        return operands[0]
    labels = distinct("".join(terms))
    if len(labels) > len(string.ascii_letters):
        raise UnsupportedError(f"one step of this einsum has {len(labels)} labels, and there are too few letters")
    letters = str.maketrans(labels, string.ascii_letters[: len(labels)])
    return functions.einsum(f"{','.join(terms)}->{output}".translate(letters), *operands)


def _reshaped(functions: Functions, x: Any, shape: tuple[int, ...]) -> Any:
    return x if tuple(x.shape) == shape else functions.reshape(x, shape)
