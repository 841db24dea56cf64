"""Extents that go to the builder unread, and so leave a trace good for other extents."""

from typing import Any

from . import operations as ops


def size(x: Any, axis: int) -> Any:
    return x._value.size(axis % x.ndim)


def sizes(x: Any) -> list[Any]:
    return [size(x, axis) for axis in range(x.ndim)]


def product(extents: list[Any]) -> Any:
    return size(ops.ravel(_blank(extents)), 0)


def is_same(first: list[Any], second: list[Any]) -> bool:
    """Whether two lists of sizes are equal. The trace notes the answer, and not the sizes."""
    return bool(_blank(first)._held.has_shape_of(_blank(second)._held))


def _blank(extents: list[Any]) -> Any:
    return ops.rearrange("broadcast_to", [False], extents)
