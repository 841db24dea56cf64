"""Takes the arguments of a call apart into tensors and constants, which is all that a graph can hold.

Dynamo traces `outline`, and so guards whatever that looks at.
"""

import functools
from collections.abc import Iterator
from types import CellType, FunctionType, MethodType
from typing import Any

import numpy as np
import torch
from torch._dynamo import symbolic_convert
from torch._dynamo.comptime import comptime
from torch.fx.experimental import symbolic_shapes

from .._tracing.trees import is_dataclass

Outline = tuple[Any, ...]
"""A tag, something that goes with it, and the outlines of the parts."""

# A graph's arguments are tensors and plain values, so it refers to these by their `id`.
remembered: dict[int, Any] = {}


@torch.compiler.assume_constant_result
def remember(target: Any) -> int:
    remembered[id(target)] = target
    return id(target)


@torch.compiler.assume_constant_result
def is_one_graph() -> bool:
    return bool(symbolic_convert.tls.current_tx.one_graph)


def outline(tree: Any, tensors: list[torch.Tensor], is_static: bool, within: tuple[Any, ...] = ()) -> Outline:
    """Appends a tensor for each input. `within` has the code of the functions whose variables lead here."""
    kind = type(tree)
    if isinstance(tree, torch.Tensor):
        tensors.append(tree)
        return "input", "tensor"
    if isinstance(tree, np.ndarray):
        tensors.append(torch.from_numpy(tree))
        return "input", "array"
    if kind is float and not is_static:
        # As a factor, a float stays a variable of the graph.
        tensors.append(torch.ones((), dtype=torch.float64, device="cpu") * tree)
        return "input", "float"
    if kind is list or isinstance(tree, tuple):
        tag, detail, parts = "container", kind, list(tree)
    elif isinstance(tree, dict):
        tag, detail, parts = "container", kind, list(tree.items())
    elif is_dataclass(tree) and not is_static:
        tag, detail, parts = "fields", kind, list(vars(tree).items() if hasattr(tree, "__dict__") else _fields(tree))
    elif kind is functools.partial:
        tag, detail, parts, is_static = "partial", None, [tree.func, tree.args, tree.keywords], True
    elif kind is MethodType:
        tag, detail, parts, is_static = "method", None, [tree.__func__, tree.__self__], True
    elif kind is FunctionType and "<" in tree.__qualname__ and tree.__code__ not in within:
        # It may be new in each call, and hold tensors of the graph.
        cells = [cell.cell_contents for cell in tree.__closure__ or ()]
        tag, detail, parts = "function", tree.__code__, [tree.__defaults__, tree.__kwdefaults__, cells]
        comptime(_note_namespace)
        is_static, within = True, (*within, detail)
    else:
        return fixed(tree)
    return tag, remember(detail), *[outline(part, tensors, is_static, within) for part in parts]


def fixed(value: Any) -> Outline:
    kind = type(value)
    # Otherwise a number that changes breaks the graph, since einjit follows it faster by itself.
    if (kind is int or kind is float or kind is bool) and is_one_graph():
        value = symbolic_shapes.guard_scalar(value)
    elif kind is FunctionType:
        # This has Dynamo guard the function itself, and not only its code.
        id(value)
    return "constant", remember(value)


def joined(kind: type, parts: list[Outline]) -> Outline:
    """That of a container. The parts of a dict are pairs."""
    return "container", remember(kind), *parts


def _fields(instance: Any) -> list[tuple[str, Any]]:
    return [(name, getattr(instance, name)) for name in type(instance).__dataclass_fields__]


_namespaces: dict[int, dict[str, Any]] = {}


def _note_namespace(context: Any) -> None:
    function = context.get_local("tree")._i_will_not_complain_if_bc_breaks_VariableTracker()
    _namespaces[id(function.get_code())] = function.get_globals()


def kinds_in(tree: Outline) -> list[str]:
    """For each input, whether it is a "tensor", an "array" of NumPy's or a "float"."""
    return [tree[1]] if tree[0] == "input" else [kind for part in tree[2:] for kind in kinds_in(part)]


def rebuild(tree: Outline, inputs: Iterator[Any]) -> Any:
    tag, number, *outlines = tree
    if tag == "input":
        return next(inputs)
    detail, parts = remembered[number], [rebuild(part, inputs) for part in outlines]
    match tag:
        case "container":
            return getattr(detail, "_make", detail)(parts)
        case "fields":
            instance = object.__new__(detail)
            for name, value in parts:
                object.__setattr__(instance, name, value)
            return instance
        case "partial":
            return functools.partial(parts[0], *parts[1], **parts[2])
        case "method":
            return MethodType(*parts)
        case "function":
            function = FunctionType(detail, _namespaces[number], None, parts[0], tuple(map(CellType, parts[2])))
            function.__kwdefaults__ = parts[1]
            return function
    return detail
