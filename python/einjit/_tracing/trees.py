"""Arrays in nested lists, tuples and dicts."""

import enum
import types
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any

import numpy as np

from .._errors import DTypeError

# What cannot change between two calls, and so may be part of a program without being declared static.
_FIXED = (int, complex, str, bytes, range, type, enum.Enum, np.dtype, np.ufunc, types.NoneType, types.EllipsisType)
_FUNCTIONS = (types.FunctionType, types.BuiltinFunctionType)
_NDARRAY = np.ndarray

Filler = Callable[[Iterator[Any]], Any]


def is_array(value: Any) -> bool:
    """Of any library. NumPy's scalars count, but their classes do not."""
    return hasattr(value, "shape") and hasattr(value, "dtype") and not isinstance(value, type)


def is_input(value: Any) -> bool:
    """Whether an argument is read at each call, and is not part of the program."""
    return type(value) is float or is_array(value)


def describe(trees: Iterable[Any], inputs: list[Any], key: list[Any]) -> None:
    """Appends the inputs in `trees` to one list, and all else that a program could depend on to the other.

    Every call runs this, so it tries the commonest kinds first and makes one flat key.
    """
    for tree in trees:
        kind = type(tree)
        if kind is _NDARRAY:
            inputs.append(tree)
            key += kind, tree.shape, tree.dtype
        elif kind is float:
            inputs.append(np.asarray(tree))
            key.append(kind)
        elif kind is int:
            key += kind, tree
        elif branches := _branches(tree):
            key += kind, branches[0], len(tree)
            describe(branches[1], inputs, key)
        elif is_array(tree):
            inputs.append(tree)
            key += kind, tree.shape, tree.dtype, getattr(tree, "device", None)
        elif isinstance(tree, _FIXED + _FUNCTIONS) or hasattr(tree, "__wrapped__"):
            key.append(describe_static(tree))
        else:
            raise DTypeError(
                f"an argument holds a value of type {kind.__name__}, which is not an array, a number, a list, a tuple "
                "or a dict; if the program may depend on it, name the argument in `static=`"
            )


def describe_static(tree: Any) -> tuple[Any, ...]:
    """Tells apart what `==` does not, such as 1 and True or 0.0 and -0.0, and makes NaN equal itself."""
    if branches := _branches(tree):
        return type(tree), branches[0], *map(describe_static, branches[1])
    if isinstance(tree, float | complex | np.inexact):
        return type(tree), repr(tree)
    if not isinstance(tree, Hashable):
        raise DTypeError(f"a static argument must be hashable, but one holds a {type(tree).__name__}")
    return type(tree), tree


def replace_leaves(tree: Any, replace: Callable[[Any, str], Any], name: str = "") -> Any:
    """A copy of `tree` with `replace(leaf, name)` for each leaf. Its keys and positions extend `name`."""
    branches = _branches(tree)
    if not branches:
        return replace(tree, name)
    keys, children = branches
    named = zip(keys, children, strict=True) if keys else enumerate(children)
    return _maker(tree)([replace_leaves(child, replace, f"{name}_{key}") for key, child in named])


def split(tree: Any, arrays: list[Any]) -> Filler:
    """Appends the arrays in `tree`, and returns a function that makes such a tree from others."""
    if branches := _branches(tree):
        make, fillers = _maker(tree), [split(child, arrays) for child in branches[1]]
        return lambda others: make([fill(others) for fill in fillers])
    if is_array(tree):
        arrays.append(tree)
        return next
    if not isinstance(tree, (float, *_FIXED)):
        raise DTypeError(f"a traced function returns arrays in lists, tuples and dicts, not a {type(tree).__name__}")
    return lambda _: tree


def _branches(tree: Any) -> tuple[tuple[Any, ...], Iterable[Any]] | None:
    """The keys, if it has any, and the children of a container."""
    kind = type(tree)
    if kind is list or isinstance(tree, tuple):
        return (), tree
    if kind is dict or kind is OrderedDict:
        return tuple(tree), tree.values()
    return None


def _maker(container: Any) -> Callable[[list[Any]], Any]:
    """Makes a container like this one from a list of children."""
    kind = type(container)
    if isinstance(container, dict):
        keys = tuple(container)
        return lambda children: kind(zip(keys, children, strict=True))
    return getattr(kind, "_make", kind)
