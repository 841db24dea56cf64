"""The labels of an einsum, for other libraries' optimizers and for cutting it into Dask's tasks."""

from collections import Counter
from collections.abc import Iterator, Sequence

from . import _native


class Network:
    """The labels of an einsum whose shapes fit. The terms of its operands leave out axes of extent 1."""

    def __init__(self, subscripts: str, shapes: Sequence[Sequence[int]]) -> None:
        terms, self.output = _native.explicit_subscripts(subscripts, [len(shape) for shape in shapes])
        axes = [list(zip(term, shape, strict=True)) for term, shape in zip(terms, shapes, strict=True)]
        self.terms = ["".join(label for label, extent in each if extent != 1) for each in axes]
        self.extents = dict.fromkeys("".join(terms), 1)
        self.extents |= {label: extent for each in axes for label, extent in each if extent != 1}

    def shape(self, term: str) -> tuple[int, ...]:
        return tuple(self.extents[label] for label in term)

    def steps(self, path: Sequence[Sequence[int]]) -> Iterator[list[str]]:
        """The labels that each step of `path` loops over."""
        live, users = list(self.terms), Counter("".join(self.terms) + self.output)
        for step in path:
            read = "".join(live.pop(position) for position in sorted(step, reverse=True))
            users.subtract(read)
            live.append("".join(label for label in distinct(read) if users[label]))
            users.update(live[-1])
            yield sorted(set(read))


def distinct(labels: str) -> str:
    return "".join(dict.fromkeys(labels))
