"""Reads einsum's two calling conventions."""

import operator
import string
from collections.abc import Iterable, Sequence
from typing import Any

from ._errors import DTypeError, InputError

# Ascending, since an implicit output sorts its labels. After NumPy's 52 letters come the two large CJK blocks.
_LETTERS = string.ascii_uppercase + string.ascii_lowercase
_IDEOGRAPHS = (range(0x4E00, 0xA000), range(0x20000, 0x2A6E0))


def split_arguments(arguments: Sequence[Any]) -> tuple[str, Sequence[Any]]:
    """Returns the subscripts and operands of `(subscripts, x, ...)` or `(x, sublist, ..., [sublist])`."""
    if len(arguments) < 2:
        raise InputError("expected subscripts and at least one operand, or operands that each have a list of labels")
    first = arguments[0]
    if isinstance(first, str | bytes):
        return first if isinstance(first, str) else first.decode("latin-1"), arguments[1:]

    count = len(arguments) // 2
    try:
        sublists = [_read_sublist(sublist) for sublist in (*arguments[1::2], *arguments[2 * count :])]
    except DTypeError as error:
        kind = type(first).__name__
        raise DTypeError(
            f"the subscripts are no string but a {kind}, so each operand needs a sublist: {error}"
        ) from None
    numbers = sorted({label for sublist in sublists for label in sublist if label is not None})
    # Labels that NumPy accepts get the letters that NumPy gives them, so that errors read alike.
    ranks = numbers if max(numbers, default=0) < len(_LETTERS) else range(len(numbers))
    spelling = {None: "..."} | {number: _character(rank) for number, rank in zip(numbers, ranks, strict=True)}
    terms = ["".join(spelling[label] for label in sublist) for sublist in sublists]
    return "->".join([",".join(terms[:count]), *terms[count:]]), arguments[: 2 * count : 2]


def _read_sublist(sublist: Any) -> list[int | None]:
    """An ellipsis becomes None."""
    try:
        labels = [None if label is Ellipsis else operator.index(label) for label in sublist]
    except TypeError:
        raise DTypeError(f"a sublist holds integers and Ellipsis, but this one is {sublist!r}") from None
    if any(label is not None and label < 0 for label in labels):
        raise InputError(f"the sublist {sublist!r} has a negative label")
    return labels


def spell(labels: Iterable[int]) -> str:
    """A term with a letter for each of these numbers."""
    return "".join([_character(label) for label in labels])


def _character(rank: int) -> str:
    if rank < len(_LETTERS):
        return _LETTERS[rank]
    rank -= len(_LETTERS)
    for block in _IDEOGRAPHS:
        if rank < len(block):
            return chr(block[rank])
        rank -= len(block)
    raise InputError(f"sublists can have at most {len(_LETTERS) + sum(map(len, _IDEOGRAPHS))} different labels")
