"""What `torch.compile` calls for each graph, and what it gets back."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from .. import _native
from .._arguments import read_count, read_flag, read_limit, read_text
from .._errors import DTypeError, UnsupportedError
from .._tracing.aten.steps import Node, Step, Symbolic, flattened, mapped
from .._tracing.aten.table import DeclinedError
from .capture import capture
from .part import Options, Part
from .schedule import schedule

_OPTIONS = ("stability", "fallback", "threads", "memory_limit")


def backend(
    graph: torch.fx.GraphModule,
    example_inputs: Sequence[Any],
    *,
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
    name: str | None = None,
) -> Callable[..., Any]:
    """The backend "einjit" of `torch.compile`, which finds it by that name.

    The options are `stability`, `fallback`, `threads` and `memory_limit`, as for `einjit.jit`. `mode` has no effect.
    """
    limits, may_fall_back = read_options(options or {})
    compiled = CompiledGraph(graph, example_inputs, limits, may_fall_back)
    if compiled.refusal:
        compiled.fall_back(f"a whole graph, because {compiled.refusal}")
    elif left := dict.fromkeys(map(name_of, compiled.left)):
        compiled.fall_back(", ".join(left))
    return compiled.run


def read_options(options: Mapping[str, Any]) -> tuple[Options, bool]:
    if unknown := options.keys() - {*_OPTIONS}:
        raise DTypeError(f"there is no option {min(unknown)!r}; they are {', '.join(_OPTIONS)}")
    stability = "unstable" if options.get("stability") is None else read_text(options["stability"], "stability")
    _native.Program.parse("output y = 0").stabilize(stability)
    limits = (
        read_count(options.get("threads"), "threads"),
        read_limit(options.get("memory_limit"), "memory_limit", "bytes"),
    )
    fallback = read_flag(options.get("fallback", True), "fallback")
    return Options(stability, *limits), _native.may_fall_back(None, "auto", fallback, *limits)


def name_of(step: Step) -> str:
    name = str(step.op) if hasattr(step.op, "_schema") else step.op.__name__
    return ".".join(name.split(".")[:2])


class CompiledGraph:
    def __init__(
        self, graph: torch.fx.GraphModule, examples: Sequence[Any], options: Options, may_fall_back: bool
    ) -> None:
        self._eager, self._may_fall_back = graph, may_fall_back
        self.actions: list[Part | Step] = []
        self.refusal = ""
        """Why PyTorch runs all of it, if it does."""
        try:
            self._graph = capture(graph, examples)
            self.actions = schedule(self._graph, options)
        except DeclinedError as error:
            self.refusal = str(error)
        self.left = [x for x in self.actions if isinstance(x, Step) and x.row is None and not x.is_chore]

    def fall_back(self, what: str) -> None:
        if not self._may_fall_back:
            raise UnsupportedError(f"einjit would leave to PyTorch, but fallback is off: {what}")
        warnings.warn(f"einjit leaves to PyTorch: {what}", RuntimeWarning, stacklevel=2)

    def run(self, *arguments: Any) -> Any:
        if self.refusal:
            return self._eager(*arguments)
        graph, given = self._graph, (*arguments, *self._graph.attributes)
        if graph.updates and _overlap([given[at] for at in graph.inputs], [given[x.position] for x in graph.updates]):
            self.fall_back("a whole graph, because it changes an input that shares its memory with another")
            return self._eager(*arguments)
        if graph.has_autocast or graph.records_gradients != torch.is_grad_enabled():
            # The steps have autocast's conversions already.
            with torch.set_grad_enabled(graph.records_gradients), torch._C._DisableAutocast():
                outputs = self._run(given)
        else:
            outputs = self._run(given)
        if graph.final_mode is not None:
            torch.set_grad_enabled(graph.final_mode)
        return outputs

    def _run(self, given: Sequence[Any]) -> Any:
        graph = self._graph
        values = {node: given[at] for at, node in graph.inputs.items()}
        symbols = {name: _read(given[at], axis) for name, (at, axis) in graph.symbols.items()}
        sizes = tuple([x for x in symbols.values() if type(x) is not float])

        def resolve(x: Any) -> Any:
            if type(x) is Node:
                return values[x]
            return x.evaluate(symbols) if type(x) is Symbolic else x

        for position, target, *_ in graph.updates:
            values[target] = given[position]
            if graph.records_gradients:
                # The backward pass may need the old elements.
                values[graph.inputs[position]] = given[position].clone()
        for action in self.actions:
            if isinstance(action, Part):
                action.run(values, sizes, resolve)
            else:
                results = action.op(*mapped(action.args, resolve), **mapped(action.kwargs, resolve))
                values.update(
                    zip(action.results, [x for x in flattened(results) if isinstance(x, Tensor)], strict=False)
                )
        for _, target, elements, is_tracked in graph.updates:
            (values[target] if is_tracked else values[target].detach()).copy_(
                values[elements] if is_tracked else values[elements].detach()
            )
        return tuple([values[x] if type(x) is Node else mapped(x, resolve) for x in graph.outputs])


def _read(argument: Any, axis: int | None) -> Any:
    if axis is not None:
        return argument.shape[axis]
    return argument.item() if isinstance(argument, Tensor) else argument


def _overlap(tensors: list[Tensor], written: list[Tensor]) -> bool:
    """Whether any of `written`, which are among `tensors`, may share an element with another."""
    storages = [x.untyped_storage().data_ptr() for x in tensors]
    if len(set(storages)) == len(storages):
        return False
    spans = [_span(x) for x in tensors]
    return any(sum(start < other[1] and other[0] < end for other in spans) > 1 for start, end in map(_span, written))


def _span(x: Tensor) -> tuple[int, int]:
    last = sum((extent - 1) * stride for extent, stride in zip(x.shape, x.stride(), strict=True))
    return (x.data_ptr(), x.data_ptr() + (last + 1) * x.element_size()) if x.numel() else (0, 0)
