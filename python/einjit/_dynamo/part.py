"""Steps that are compiled together, as one program for each set of sizes."""

import linecache
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor

from .. import _native
from .._tracing import operations as ops
from .._tracing.aten.steps import Blank, Lowering, Node, Step, Symbolic
from .._tracing.cache import Cache
from .._tracing.dialects import NumPyDialect
from .._tracing.locations import Locator
from .._tracing.trace import Trace
from .launch import Launcher, Loss, LossLauncher, loss_of

_Launcher = Launcher | LossLauncher

# Of traces that have read an extent, and so do not serve all shapes.
_TEMPLATES = 4


class Options(NamedTuple):
    stability: str = "unstable"
    threads: int | None = None
    memory_limit: int | None = None


class _Template(NamedTuple):
    template: _native.Template
    sizes: list[Symbolic]
    """They are the extents of the inputs that follow the tensors."""
    fixed: dict[Symbolic, Any]
    """The other numbers, which are part of the program."""
    loss: Loss | None = None


class _Placed(Locator):
    """Points errors at the line of the model that a step comes from."""

    place = ""

    def here(self) -> _native.Location | None:
        file, _, line = self.place.rpartition(":")
        text = linecache.getline(file, int(line)).rstrip() if file else ""
        indent = len(text) - len(text.lstrip())
        return _native.Location(file, int(line), text, indent, len(text.encode())) if text else None


class Part:
    def __init__(self, steps: list[Step], results: list[Node], parameters: set[Node], options: Options) -> None:
        made = {node for step in steps for node in step.results}
        self.steps, self.results = steps, results
        self.operands = list(dict.fromkeys(x for step in steps for x in step.operands() if x not in made))
        self._dtypes = {node.dtype for node in (*made, *self.operands)}
        self._parameters, self._options = parameters, options
        self._templates: list[_Template] = []
        self._launchers: Cache[_Launcher] = Cache()
        # A program's results are row-major, so it gives the axes in the order that PyTorch would store them in.
        self._shuffled = [
            (node, sorted(range(len(node.order)), key=node.order.__getitem__))
            for node in results
            if node.order != sorted(node.order)
        ]

    def run(self, values: dict[Node, Any], sizes: tuple[int, ...], evaluate: Callable[[Symbolic], Any]) -> None:
        """Adds the results to `values`."""
        operands = [values[node] for node in self.operands]
        if (launcher := self._launchers.get(sizes)) is None:
            launcher, is_fixed = self._launcher(operands, evaluate)
            if not is_fixed:
                self._launchers.add(sizes, launcher, launcher.function)
        values.update(zip(self.results, launcher(operands), strict=True))
        for node, axes in self._shuffled:
            values[node] = values[node].permute(axes)
        if not launcher.read:
            # A program runs where its inputs are.
            values.update({node: values[node].to(node.device) for node in self.results})

    def _launcher(self, operands: list[Tensor], evaluate: Callable[[Symbolic], Any]) -> tuple[_Launcher, bool]:
        """Also says whether it holds a float, which may differ in a call with the same sizes."""
        for traced in self._templates:
            if all(evaluate(number) == value for number, value in traced.fixed.items()):
                inputs = self._inputs(traced, operands, evaluate)
                try:
                    program = (traced.loss or traced).template.program_for(inputs)
                except (ValueError, OverflowError):
                    continue
                return self._launcher_of(traced, program, inputs, operands), _has_float(traced.fixed)
        traced = self._trace(operands, evaluate)
        inputs = self._inputs(traced, operands, evaluate)
        launcher = self._launcher_of(traced, traced.template.program, inputs, operands)
        # In float16, gradients underflow unless they have the loss's scale from the start.
        may_join = isinstance(launcher, Launcher) and launcher.records and "float16" not in self._dtypes
        if may_join and (loss := loss_of(cast(Launcher, launcher), traced.template, inputs, operands, self.results)):
            traced = traced._replace(loss=loss)
            launcher = self._launcher_of(traced, loss.template.program, inputs, operands)
        self._templates = [traced, *self._templates][:_TEMPLATES]
        return launcher, _has_float(traced.fixed)

    def _inputs(self, traced: _Template, operands: list[Tensor], evaluate: Callable[[Symbolic], Any]) -> list[Blank]:
        tensors = [Blank(tuple(x.shape), node.dtype) for node, x in zip(self.operands, operands, strict=True)]
        return tensors + [Blank((evaluate(size),), "bool") for size in traced.sizes]

    def _launcher_of(
        self, traced: _Template, program: _native.Program, inputs: list[Blank], operands: list[Tensor]
    ) -> _Launcher:
        """`program` is that of the trace's loss, if it has one."""
        facts = self.results, self._dtypes, self._options[1:]
        if traced.loss is None:
            return Launcher(program, operands, *facts)
        return LossLauncher(
            traced.loss, program, lambda xs: Launcher(traced.template.program_for(inputs), xs, *facts), facts[2]
        )

    def _trace(self, tensors: Sequence[Tensor], evaluate: Callable[[Symbolic], Any]) -> _Template:
        with Trace(NumPyDialect()) as trace, torch._C.DisableTorchFunction():
            trace.locator = locator = _Placed()
            declared = {
                node: trace.declare(Blank(tuple(x.shape), node.dtype), "tensor", node in self._parameters)
                for node, x in zip(self.operands, tensors, strict=True)
            }
            lowering = Lowering(declared.__getitem__, evaluate)
            for step in self.steps:
                locator.place = step.place
                lowering.add(step)
            arrays = [(lowering.arrays[node], node.order) for node in self.results]
            template = trace.finish([x if order == sorted(order) else ops.transpose(x, order) for x, order in arrays])
        sizes = [number for number, x in lowering.numbers.items() if isinstance(x, _native.Size)]
        fixed = {number: x for number, x in lowering.numbers.items() if not isinstance(x, _native.Size)}
        return _Template(template.stabilize(self._options.stability), sizes, fixed)


def _has_float(numbers: dict[Symbolic, Any]) -> bool:
    return any(not symbol.is_integer for number in numbers for symbol in number.expression.free_symbols)
