"""Running a loop step by step on a backend's functions."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from .functions import Array, BackendFunctions, from_host, to_host

Body: TypeAlias = Callable[[Sequence[Array]], list[Array]]


def while_loop(
    functions: BackendFunctions[Array], body: Body[Array], operands: Sequence[Array], carries: int, flag: int
) -> list[Array]:
    """The carry at `flag` says whether another step follows."""
    inputs = list(operands)
    while to_host(functions, inputs[flag]):
        inputs[:carries] = body(inputs)
    return inputs[:carries]


def scan(
    functions: BackendFunctions[Array],
    body: Body[Array],
    operands: Sequence[Array],
    types: Sequence[tuple[str, list[int]]],
    carries: int,
    rows: int,
    summed: int,
    steps: int,
    is_reversed: bool,
) -> list[Array]:
    """`types` are those of a step's results. The last `summed` are added up, and those before them are stacked."""
    inputs, stacked = list(operands), len(types) - carries - summed
    parts: list[list[Array]] = [[] for _ in types[carries:]]
    for done, row in enumerate(reversed(range(steps)) if is_reversed else range(steps), 1):
        inputs[carries : carries + rows] = [functions.select(x, 0, row) for x in operands[carries : carries + rows]]
        results = body(inputs)
        inputs[:carries] = results[:carries]
        for earlier, y in zip(parts, results[carries:], strict=True):
            earlier.append(y)
        # Terms are added in pairs, those sums in pairs, and so on, which keeps a long sum accurate.
        for terms in parts[stacked:]:
            _add_down_to(functions, terms, done.bit_count())

    def whole(position: int, terms: list[Array]) -> Array:
        dtype, shape = types[carries + position]
        if not steps:
            return from_host(functions, np.zeros([0, *shape] if position < stacked else shape), dtype)
        if position < stacked:
            return functions.stack(terms[::-1] if is_reversed else terms, 0)
        _add_down_to(functions, terms, 1)
        return terms[0]

    return [*inputs[:carries], *(whole(position, terms) for position, terms in enumerate(parts))]


def _add_down_to(functions: BackendFunctions[Array], terms: list[Array], count: int) -> None:
    while len(terms) > count:
        terms[-2:] = [functions.add(*terms[-2:])]
