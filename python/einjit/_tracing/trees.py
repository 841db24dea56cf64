"""Arrays in nested lists, tuples, dicts and dataclasses."""

import dataclasses
import enum
import functools
import sys
import types
from collections import OrderedDict
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator
from typing import Any

import numpy as np

from .. import _native
from .._errors import DTypeError

# What cannot change between two calls, and so may be part of a program without being declared static.
_FIXED = (int, complex, str, bytes, range, type, enum.Enum, np.dtype, np.ufunc, types.NoneType, types.EllipsisType)
_FUNCTIONS = (types.FunctionType, types.BuiltinFunctionType)
_NDARRAY = np.ndarray

# Of a static argument's own attributes, which may refer to it again.
_DEEPEST_STATE = 6

_LIBRARIES = sys.stdlib_module_names | {
    *("einjit", "numpy", "scipy", "torch", "jax", "jaxlib", "opt_einsum", "cotengra", "autoray", "extended_einsum"),
    *("einops", "array_api_compat", "array_api_extra"),
    *("cupy", "pandas", "pytest", "_pytest", "coverage", "IPython", "ipykernel", "debugpy", "_pydevd_bundle"),
}

Filler = Callable[[Iterator[Any]], Any]


def is_library(module: Any) -> bool:
    """Whether the module of this name is one whose own variables are no part of a user's state."""
    return str(module).partition(".")[0] in _LIBRARIES


def digest(array: np.ndarray[Any, Any]) -> int:
    """Changes when an element does."""
    distinct = np.asarray(array)[(*(slice(None if stride else 1) for stride in array.strides), ...)]
    elements = distinct.T if distinct.flags.f_contiguous else distinct
    if array.dtype.hasobject or not elements.flags.c_contiguous:
        elements = np.frombuffer(elements.tobytes(), np.uint8)
    return _native.digest(elements.reshape(-1).view(np.uint8))


def is_array(value: Any) -> bool:
    """Of any library. NumPy's scalars count, but their classes do not."""
    # Asking a traced array would count as a look at its extents.
    has_shape = hasattr(type(value), "shape") or hasattr(value, "shape")
    return has_shape and hasattr(value, "dtype") and not isinstance(value, type)


def is_input(value: Any) -> bool:
    """Whether an argument is read at each call, and is not part of the program."""
    return type(value) is float or is_array(value)


def describe(trees: Iterable[Any], inputs: list[Any], key: list[Any]) -> None:
    """Appends the inputs in `trees` to one list, and all that a program depends on but their extents to the other.

    Every call runs this, so it tries the commonest kinds first and makes one flat key.
    """
    for tree in trees:
        kind = type(tree)
        if kind is _NDARRAY:
            inputs.append(tree)
            key += kind, tree.ndim, tree.dtype
        elif kind is float:
            inputs.append(np.asarray(tree))
            key.append(kind)
        elif kind is int:
            key += kind, tree
        elif branches := _branches(tree):
            key += kind, branches[0] and _describe_keys(branches[0]), len(branches[1])
            describe(branches[1], inputs, key)
        elif is_array(tree):
            inputs.append(tree)
            # CuPy's devices have no hash.
            device = getattr(tree, "device", None)
            key += (
                kind,
                len(tree.shape),
                tree.dtype,
                device if device.__hash__ else repr(device),
                getattr(tree, "weak_type", None),
            )
        elif isinstance(tree, _FIXED + _FUNCTIONS) or hasattr(tree, "__wrapped__") or _is_torch_constant(tree):
            key.append(describe_static(tree))
        else:
            raise DTypeError(
                f"an argument holds a value of type {kind.__name__}, which is not an array, a number, a list, a tuple, "
                "a dict or a dataclass; if the program may depend on it, name the argument in `static=`"
            )


def describe_static(tree: Any) -> tuple[Any, ...]:
    """A key for an argument that is part of the program."""
    if not is_dataclass(tree) and (branches := _branches(tree)):
        return type(tree), _describe_keys(branches[0]), *map(describe_static, branches[1])
    if not isinstance(tree, Hashable):
        raise DTypeError(f"a static argument must be hashable, but one holds a {type(tree).__name__}")
    return _describe_state(tree, _DEEPEST_STATE)


def _describe_keys(keys: tuple[Any, ...]) -> tuple[Any, ...]:
    for key in keys:
        if type(key) is not str:
            return tuple(map(describe_static, keys))
    return keys


def _describe_state(value: Any, depth: int) -> tuple[Any, ...]:
    """Tells apart what `==` does not, such as 1 and 1.0 or 0.0 and -0.0, also within objects. NaN equals itself."""
    kind: Any = type(value)
    if kind.__eq__ is object.__eq__ or kind is str or kind is int:
        return kind, value
    if isinstance(value, float | complex | np.inexact):
        return kind, repr(value)
    parts: Iterable[Any] = ()
    if isinstance(value, tuple | list | frozenset):
        parts = value
    elif isinstance(value, dict):
        parts = value.items()
    elif isinstance(value, types.MethodType):
        parts = value.__func__, value.__self__
    elif not is_library(kind.__module__):
        parts = [object.__getstate__(value)]
    try:
        hash(value)
    except TypeError:
        # Its parts stand for it. If it has none, as an array has not, it is only ever equal to itself.
        value = None if depth and (parts or isinstance(value, tuple | list | dict)) else _Identity(value)
    return kind, value, *(_describe_state(part, depth - 1) for part in (parts if depth else ()))


class _Identity:
    def __init__(self, value: Any) -> None:
        self._value = value

    def __hash__(self) -> int:
        return id(self._value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and other._value is self._value


def _is_torch_constant(value: Any) -> bool:
    return type(value).__module__ == "torch" and type(value).__name__ in ("dtype", "device")


def replace_leaves(tree: Any, replace: Callable[[Any, str], Any], name: str = "") -> Any:
    """A copy of `tree` with `replace(leaf, name)` for each leaf. Its keys and positions extend `name`."""
    branches = _branches(tree)
    if not branches:
        return replace(tree, name)
    keys, children = branches
    named = zip(keys, children, strict=True) if keys else enumerate(children)
    return _maker(tree)([replace_leaves(child, replace, f"{name}_{key}") for key, child in named])


def leaves(tree: Any, name: str) -> list[tuple[str, Any]]:
    """All but the containers and the Nones in `tree`, each with the expression that reaches it from `name`."""
    return [(path, leaf) for path, leaf, _ in paired(tree, tree, name) if leaf is not None]


def refill(tree: Any, others: Iterable[Any]) -> Any:
    """A tree like `tree`, with `others` for its `leaves`."""
    given = iter(others)
    return replace_leaves(tree, lambda leaf, _: None if leaf is None else next(given))


def paired(model: Any, tree: Any, name: str) -> Iterator[tuple[str, Any, Any]]:
    """Each leaf of `model`, with its path and what `tree` has there. Where containers differ, they are the pair."""
    own, other = _branches(model), _branches(tree)
    if not (own and other and type(model) is type(tree) and len(own[1]) == len(other[1]) and {*own[0]} == {*other[0]}):
        yield name, model, tree
        return
    for key in own[0] or range(len(own[1])):
        if is_dataclass(model):
            yield from paired(getattr(model, str(key)), getattr(tree, str(key)), f"{name}.{key}")
        else:
            yield from paired(model[key], tree[key], f"{name}[{key!r}]")


def outline(tree: Any) -> str:
    """What an error calls the top of `tree`."""
    if branches := _branches(tree):
        return f"a {type(tree).__name__} of {list(branches[0]) or len(branches[1])}"
    return "None" if tree is None else "an array" if is_array(tree) else f"a {type(tree).__name__}"


def is_dataclass(tree: Any) -> bool:
    """Whether it is an instance of one that holds arrays, and is neither an array nor an enum's member itself."""
    kind = type(tree)
    return hasattr(kind, "__dataclass_fields__") and not (hasattr(kind, "__array__") or isinstance(tree, enum.Enum))


def fixed_parts(tree: Any, is_static: bool) -> Iterator[Any]:
    """Whatever in `tree` is neither an input nor a container, and the classes of its containers."""
    branches = None if is_static and is_dataclass(tree) else _branches(tree)
    if branches:
        yield type(tree)
        for child in branches[1]:
            yield from fixed_parts(child, is_static)
    elif is_static or not is_input(tree):
        yield tree


def is_container(tree: Any) -> bool:
    return _branches(tree) is not None


def split(tree: Any, arrays: list[Any]) -> Filler:
    """Appends the arrays in `tree`, and returns a function that makes such a tree from others."""
    if branches := _branches(tree):
        make, fillers = _maker(tree), [split(child, arrays) for child in branches[1]]
        return lambda others: make([fill(others) for fill in fillers])
    if is_array(tree):
        arrays.append(tree)
        return next
    if not (isinstance(tree, (float, *_FIXED)) or _is_torch_constant(tree)):
        containers = "lists, tuples, dicts and dataclasses"
        raise DTypeError(f"a traced function returns arrays in {containers}, not a {type(tree).__name__}")
    return lambda _: tree


def _branches(tree: Any) -> tuple[tuple[Any, ...], Collection[Any]] | None:
    """The keys, if it has any, and the children of a container."""
    kind = type(tree)
    if kind is list or isinstance(tree, tuple):
        return (), tree
    if kind is dict or kind is OrderedDict:
        return tuple(tree), tree.values()
    if is_dataclass(tree):
        # `__post_init__` may have set more than the fields.
        fields = {
            field.name: getattr(tree, field.name) for field in dataclasses.fields(tree) if hasattr(tree, field.name)
        }
        fields |= getattr(tree, "__dict__", {})
        return tuple(fields), fields.values()
    return None


def _maker(container: Any) -> Callable[[list[Any]], Any]:
    """Makes a container like this one from a list of children."""
    kind = type(container)
    if isinstance(container, dict):
        keys = tuple(container)
        return lambda children: kind(zip(keys, children, strict=True))
    if is_dataclass(container) and (branches := _branches(container)):
        return functools.partial(_make_dataclass, kind, branches[0])
    return getattr(kind, "_make", kind)


def _make_dataclass(kind: type, names: tuple[str, ...], children: list[Any]) -> Any:
    """Without `__init__`, whose checks and conversions have run on the values already."""
    instance: object = object.__new__(kind)
    for name, child in zip(names, children, strict=True):
        object.__setattr__(instance, name, child)
    return instance
