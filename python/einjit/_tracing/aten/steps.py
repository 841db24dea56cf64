"""Calls of operators that change nothing in place, and how the table turns one into the builder's calls."""

import functools
import math
import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch.utils._sympy.printers import PythonPrinter

from ..._arrays import dtype_name
from ..._errors import Error
from ..._native import Size
from ..dialects import NumPyDialect
from ..locations import enter
from ..spellings.refusals import FormError
from ..symbols import Kind, Symbol
from ..trace import Trace, current
from .table import DeclinedError, Row, Style, as_array

# Where a result lies is no part of a program, and a row asks for the type if it needs that.
_IGNORED = {"dtype", "layout", "device", "pin_memory", "memory_format", "non_blocking", "implicit", "requires_grad"}
_WIDER = {"float16": "float32", "bfloat16": "float32"}


class Symbolic(NamedTuple):
    """A number that follows from the sizes of a call."""

    expression: Any
    example: Any

    def evaluate(self, symbols: dict[str, Any]) -> Any:
        return eval(_code(self.expression), {"math": math, "torch": torch}, symbols)


@functools.lru_cache(maxsize=4096)
def _code(expression: Any) -> Any:
    return compile(PythonPrinter().doprint(expression), "<size>", "eval")


class Node:
    """The elements that a tensor has at one time."""

    __slots__ = ("device", "dtype", "has_gradient", "order", "shape", "step")

    def __init__(self, tensor: torch.Tensor, step: "Step | None" = None, *, has_gradient: bool = False) -> None:
        self.step, self.dtype, self.device = step, dtype_name(tensor.dtype), tensor.device
        self.has_gradient = has_gradient
        """Whether a program would pass a gradient back through it."""
        self.shape: list[Any] = [plain_or_symbolic(extent) for extent in tensor.shape]
        strides = [example_of(plain_or_symbolic(stride)) for stride in tensor.stride()]
        long = [axis for axis, extent in enumerate(self.shape) if example_of(extent) > 1]
        by_stride = iter(sorted(long, key=lambda axis: -strides[axis]))
        self.order = [next(by_stride) if axis in long else axis for axis in range(len(strides))]
        """Its axes as they lie in memory, from the outermost."""


@dataclass(eq=False)
class Step:
    op: Callable[..., Any]
    """It takes real tensors too."""
    args: list[Any]
    kwargs: dict[str, Any]
    row: Row | None = None
    """None leaves it to PyTorch."""
    results: list[Node] = field(default_factory=list)
    missing: list[Node] = field(default_factory=list)
    """The results that the row does not give."""
    promoted: str | None = None
    """The type that it computes in, if that is not its result's."""
    is_view: bool = False
    has_effect: bool = False
    """Whether it must run, and in its turn, as a random draw must."""
    is_chore: bool = False
    """Whether it computes nothing that a user would miss in a compiled part, as a check does."""
    place: str = ""

    def operands(self) -> Iterator[Node]:
        return (x for x in flattened([self.args, *self.kwargs.values()]) if type(x) is Node)


def plain_or_symbolic(number: Any) -> Any:
    if not isinstance(number, torch.SymInt | torch.SymFloat | torch.SymBool):
        return number
    if (example := number.node.hint) is None:
        raise DeclinedError("a size or a number depends on a tensor's values")
    return example if number.node.expr.is_number else Symbolic(number.node.expr, example)


def example_of(number: Any) -> Any:
    return number.example if type(number) is Symbolic else number


def flattened(tree: Any) -> Iterator[Any]:
    if isinstance(tree, list | tuple) and type(tree) is not Symbolic:
        for child in tree:
            yield from flattened(child)
    else:
        yield tree


def mapped(tree: Any, replace: Callable[[Any], Any]) -> Any:
    """Sequences become lists."""
    if isinstance(tree, dict):
        return {key: mapped(child, replace) for key, child in tree.items()}
    if isinstance(tree, list | tuple) and type(tree) is not Symbolic:
        return [mapped(child, replace) for child in tree]
    return replace(tree)


class Lowering:
    """Adds steps to the current trace. What no step of it has made becomes an input."""

    def __init__(self, declare: Callable[[Node], Symbol], evaluate: Callable[[Symbolic], Any] = example_of) -> None:
        self.arrays: dict[Node, Any] = {}
        self.numbers: dict[Symbolic, Any] = {}
        """What stands for each symbolic number: the `Size` of an input that is there for this alone, or its value."""
        self._declare, self._evaluate = declare, evaluate

    def resolve(self, x: Any) -> Any:
        if type(x) is Node:
            if x not in self.arrays:
                self.arrays[x] = self._declare(x)
            return self.arrays[x]
        if type(x) is Symbolic:
            if x not in self.numbers:
                value = self._evaluate(x)
                is_size = type(value) is int and value >= 0
                self.numbers[x] = current().declare(Blank((value,), "bool"), "size")._held.size(0) if is_size else value
            return self.numbers[x]
        return x

    def add(self, step: Step) -> list[Any]:
        assert step.row is not None
        record, style, asks_for = step.row
        dtype = step.promoted or step.results[0].dtype
        prepare = functools.partial(_prepared, style, _WIDER.get(dtype, dtype) if style in _WIDENING else dtype)
        # A view must come from the very array, so that it sees what is written there.
        resolve = self.resolve if step.is_view else lambda x: _as_numpy(self.resolve(x))
        kwargs = {name: value for name, value in step.kwargs.items() if name not in _IGNORED}
        args, kwargs = mapped([step.args, kwargs], lambda x: prepare(resolve(x)))
        if "shape" in asks_for:
            kwargs["shape"] = mapped(step.results[0].shape, self.resolve)
        if "dtype" in asks_for:
            kwargs["dtype"] = dtype
        results = record(*args, **kwargs)
        results = results if isinstance(results, list | tuple) else [results]
        for node, x in zip(step.results, results, strict=True):
            if x is not None:
                self.arrays[node] = as_array(x, node.dtype)
        return [self.arrays.get(node) for node in step.results]


_WIDENING = (Style.WIDE, Style.ELEMENTWISE)


class Blank(NamedTuple):
    """Enough of an array to declare an input."""

    shape: tuple[int, ...]
    dtype: str


def _as_numpy(x: Any) -> Any:
    is_other = isinstance(x, Symbol) and x._kind is not Kind.NUMPY
    return current().dialect.wrap(x._trace, x._value, Kind.NUMPY) if is_other else x


def _prepared(style: Style, dtype: str, x: Any) -> Any:
    if style is Style.SIZED or not isinstance(x, Symbol | Size):
        return x
    if isinstance(x, Size) and style not in (Style.ELEMENTWISE, Style.COMPARISON):
        return operator.index(x)
    return x if style is Style.PLAIN else as_array(x, dtype)


def is_served(step: Step) -> bool:
    """Tries its row on blanks, and notes the results that this does not give."""

    def blank(node: Node) -> Blank:
        return Blank(tuple(map(example_of, node.shape)), node.dtype)

    if step.row is None or not step.results:
        return False
    with Trace(NumPyDialect()) as trace:
        try:
            for node in step.results:
                trace.declare(blank(node), "result")
            results = enter(Lowering(lambda node: trace.declare(blank(node), "operand")).add, step)
        except (DeclinedError, Error, FormError, ArithmeticError, TypeError, ValueError):
            return False
    pairs = list(zip(step.results, results, strict=True))
    step.missing = [node for node, x in pairs if x is None]
    return all(x is None or x.shape == blank(node).shape for node, x in pairs)


def needed_by(nodes: list[Node], steps: list[Step]) -> list[Step]:
    """Those of `steps` that have an effect or lead to `nodes`. One whose row lacks a needed result loses that row."""
    wanted, needed = set(nodes), []
    for step in reversed(steps):
        if step.has_effect or not wanted.isdisjoint(step.results):
            step.row = step.row if wanted.isdisjoint(step.missing) else None
            wanted.update(step.operands())
            needed.append(step)
    return needed[::-1]
