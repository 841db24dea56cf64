"""Cuts a contraction into pieces that can run side by side."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import TypeAlias

from .._network import Network

# A range of each label that is cut.
Box: TypeAlias = dict[str, tuple[int, int]]

# Enough that uneven workers end together, and that a lost worker takes little with it.
_BOXES_PER_THREAD = 4
# How much longer a run may take in theory, for the sake of that.
_TOLERATED_SLOWDOWN = 1.1


class Cutter:
    """Halves one label after another. The steps without a label are repeated for each of its blocks.

    The labels of `first_slice` come first, in whole blocks, since a memory limit has them sliced anyway. Then comes
    whichever is in most of the work.
    """

    def __init__(self, network: Network, path: Sequence[Sequence[int]], first_slice: dict[str, list[int]]) -> None:
        self._extents, self._output = network.extents, network.output
        self._steps = list(network.steps(path))
        self._blocks = {label: self._extents[label] // (stop - start) for label, (start, stop) in first_slice.items()}

    def at_least(self, count: int) -> list[Box]:
        """That many boxes, unless nothing is left to halve."""
        *_, (cuts, _) = self._halvings(count)
        return self._boxes(cuts)

    def for_threads(self, threads: int) -> list[Box]:
        """The most boxes that end about as soon as any number would."""
        threads = max(threads, 1)
        halvings = self._halvings(_BOXES_PER_THREAD * threads)
        ends = [(cuts, math.ceil(math.prod(cuts.values()) / threads) * time) for cuts, time in halvings]
        limit = _TOLERATED_SLOWDOWN * min(end for _, end in ends)
        return self._boxes([cuts for cuts, end in ends if end <= limit][-1])

    def _halvings(self, count: int) -> Iterator[tuple[dict[str, int], float]]:
        """Each label's number of blocks and the time of one box, from the whole on, until there are `count` boxes."""
        cuts, time = dict.fromkeys(self._extents, 1), 1.0
        yield cuts, time
        while math.prod(cuts.values()) < count and 0 not in self._extents.values():
            free = {label: most for label, most in self._blocks.items() if cuts[label] < most}
            room = free or {label: most for label, most in self._extents.items() if cuts[label] < most}
            if not room:
                return
            shares = self._shares(cuts)
            # Blocks of an output label need no adding, and long blocks run faster.
            label = max(room, key=lambda each: (shares[each], each in self._output, room[each] / cuts[each]))
            blocks = min(2 * cuts[label], room[label])
            time *= 1 - (1 if free else shares[label]) * (1 - cuts[label] / blocks)
            cuts = cuts | {label: blocks}
            yield cuts, time

    def _shares(self, cuts: dict[str, int]) -> dict[str, float]:
        """The share of a box's multiply-adds that is in the steps with each label."""
        logarithms = [sum(math.log(self._extents[label] / cuts[label]) for label in step) for step in self._steps]
        largest, shares = max(logarithms), dict.fromkeys(cuts, 0.0)
        costs = [math.exp(logarithm - largest) for logarithm in logarithms]
        total = sum(costs)
        for step, cost in zip(self._steps, costs, strict=True):
            for label in step:
                shares[label] += cost / total
        return shares

    def _boxes(self, cuts: dict[str, int]) -> list[Box]:
        def ranges(label: str) -> Iterator[tuple[int, int]]:
            extent, count = self._extents[label], cuts[label]
            units = self._blocks[label] if count <= self._blocks.get(label, 0) else extent
            return itertools.pairwise(units * at // count * (extent // units) for at in range(count + 1))

        labels = [label for label, count in cuts.items() if count > 1]
        return [dict(zip(labels, box, strict=True)) for box in itertools.product(*map(ranges, labels))]
