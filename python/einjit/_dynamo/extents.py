"""The shapes of a traced function's results, as formulas of the symbolic sizes of its inputs.

Dynamo needs those, and a trace gives only numbers. So they are guessed from a few trials, and a guard checks the guess
for each new set of sizes.
"""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from .._tracing.aten.steps import Symbolic, flattened, mapped, plain_or_symbolic

Shapes = Sequence[tuple[int, ...]]


class _Rule(NamedTuple):
    """An extent of a result, from those at `places` among all of the inputs'."""

    combine: Callable[[list[Any]], Any]
    places: tuple[int, ...]
    scale: int = 1
    offset: int = 0

    def __call__(self, extents: Sequence[Any]) -> Any:
        return self.scale * self.combine([extents[at] for at in self.places]) + self.offset


class Extents:
    """`find` gives the shapes of the results for those of the inputs, or None. `confirm` says whether to trust it."""

    def __init__(
        self, tensors: Sequence[Any], find: Callable[[Shapes], Shapes | None], confirm: Callable[[Shapes], bool]
    ) -> None:
        self._shapes, self._find = [[*map(plain_or_symbolic, x.shape)] for x in tensors], find
        extents = [*flattened(self._shapes)]
        nodes = [extent.node for x in tensors for extent in x.shape if not isinstance(extent, int)]
        symbols = [(symbol, node.shape_env.backed_var_to_val) for node in nodes for symbol in node.expr.free_symbols]
        self._examples = {symbol: int(hints[symbol]) for symbol, hints in symbols}
        # Sizes that are equal now may have to be, so they grow together.
        groups = [[s for s, n in self._examples.items() if n == size] for size in {*self._examples.values()}]
        groups = [group for group in groups if find(self._grown(group, 2)) is not None]
        self.symbols = [symbol for group in groups for symbol in group]
        """Those that may change."""
        trials = [self._grown([], 1), *(self._grown(group, 2) for group in groups), self._grown(self.symbols, 3)]
        if not (self.symbols and confirm(trials[-1]) and self._guess(extents, trials)):
            self.symbols = []
            self._guess([], trials[:1])
        self.fixed = self._examples.keys() - {*self.symbols}
        self.fits = functools.lru_cache(maxsize=4096)(self._fits)
        """Whether the guess is right for these values of `symbols`."""

    def of_results(self, shapes: Sequence[Sequence[Any]]) -> list[tuple[Any, ...]]:
        extents = [extent for shape in shapes for extent in shape]
        return [tuple(rule(extents) for rule in rules) for rules in self._rules]

    def _fits(self, *sizes: int) -> bool:
        shapes = self._shapes_for(dict(zip(self.symbols, sizes, strict=True)))
        return self._find(shapes) == self.of_results(shapes)

    def _grown(self, symbols: list[Any], factor: int) -> Shapes:
        return self._shapes_for({symbol: factor * self._examples[symbol] for symbol in symbols})

    def _shapes_for(self, sizes: dict[Any, int]) -> Shapes:
        sizes = {str(symbol): size for symbol, size in (self._examples | sizes).items()}
        return [*map(tuple, mapped(self._shapes, lambda x: x.evaluate(sizes) if type(x) is Symbolic else x))]

    def _guess(self, extents: list[Any], trials: list[Shapes]) -> bool:
        places = sorted({x.expression: at for at, x in enumerate(extents) if type(x) is Symbolic}.values())
        terms = [
            _Rule(math.prod, each) for n in range(4) for each in itertools.combinations_with_replacement(places, n)
        ]
        terms += [_Rule(sum, each) for n in (2, 3) for each in itertools.combinations(places, n)]
        samples, found = [[*flattened(shapes)] for shapes in trials], [self._find(shapes) or [] for shapes in trials]
        if len({tuple(map(len, shapes)) for shapes in found}) > 1:
            return False
        self._rules: list[list[Any]] = [
            [_fit(terms, samples, values) for values in zip(*shapes, strict=True)]
            for shapes in zip(*found, strict=True)
        ]
        return all(map(all, self._rules))


def _fit(terms: list[_Rule], samples: list[list[int]], values: Sequence[int]) -> _Rule | None:
    """The first of `terms` that can be scaled and shifted to give `values` for `samples`."""
    for term in terms:
        points = [(term(extents), value) for extents, value in zip(samples, values, strict=True)]
        (low, first), (high, last) = min(points), max(points)
        scale = (last - first) // (high - low or 1)
        if all(value == first + scale * (x - low) for x, value in points):
            return term._replace(scale=scale, offset=first - scale * low)
    return None
