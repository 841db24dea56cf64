"""Runs one of Dynamo's graphs on fake tensors, to learn its steps."""

import contextlib
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._C import _functorch
from torch._dispatch.python import enable_python_dispatcher
from torch._guards import detect_fake_mode
from torch._subclasses import FakeTensor, FakeTensorMode
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._pytree import tree_leaves, tree_map_only

from .._tracing.aten.recorder import Recorder
from .._tracing.aten.steps import Node, Step, Symbolic, flattened, mapped, needed_by, plain_or_symbolic
from .._tracing.aten.table import DeclinedError

_NUMBERS = (torch.SymInt, torch.SymFloat, torch.SymBool)
# Only autograd's own graph could do what these ask for.
_FOR_AUTOGRAD = ("register_hook", "retain_grad", "requires_grad_", "backward", "grad", "_make_dual", "_unpack_dual")
# These run their first argument on the rest, and only say what to keep for the gradient.
_WRAPPERS = ("tag_activation_checkpoint", "wrap")


class Update(NamedTuple):
    """What a graph leaves in one of its inputs."""

    position: int
    target: Node
    elements: Node
    is_tracked: bool
    """Whether autograd has to see the write."""


class Capture(NamedTuple):
    inputs: dict[int, Node]
    """By their positions among the arguments, which the graph's own tensors follow."""
    attributes: list[Tensor]
    parameters: set[Node]
    symbols: dict[str, tuple[int, int | None]]
    """For each symbolic number, the argument that it is, or that has it as the extent of an axis."""
    steps: list[Step]
    updates: list[Update]
    outputs: list[Any]
    device: torch.device
    records_gradients: bool
    has_autocast: bool
    final_mode: bool | None
    """Whether it leaves gradients enabled, if it changes that."""


def capture(graph: torch.fx.GraphModule, arguments: Sequence[Any]) -> Capture:
    """Raises `DeclinedError` if only PyTorch can run this graph."""
    examples = [node.meta.get("example_value") for node in graph.graph.find_nodes(op="placeholder")]
    examples = [
        x if isinstance(x, (Tensor, *_NUMBERS)) else given for x, given in zip(examples, arguments, strict=True)
    ]
    devices = [
        x.device for x in tree_leaves([n.meta.get("example_value") for n in graph.graph.nodes]) if isinstance(x, Tensor)
    ]
    device = next((each for each in devices if each.type == "cuda"), torch.device("cpu"))
    mode, has_autocast = torch.is_grad_enabled(), torch._C._is_any_autocast_enabled()
    switches = graph.graph.find_nodes(op="call_function", target=torch._C._set_grad_enabled)
    records_gradients = mode or any(node.args[0] for node in switches)
    recorder = Recorder(device, records_gradients=records_gradients)
    interpreter = _Interpreter(graph, recorder, len(arguments))
    with detect_fake_mode(arguments) or FakeTensorMode(), enable_python_dispatcher(), interpreter.undone:
        if device.type == "cuda":
            # PyTorch would otherwise choose fused kernels of its own, which have no formulas.
            interpreter.undone.enter_context(sdpa_kernel(SDPBackend.MATH))
            interpreter.undone.enter_context(torch.backends.cudnn.flags(enabled=False))
        try:
            outputs = interpreter.run(*[interpreter.declare(at, x) for at, x in enumerate(examples)])
            final_mode = None if torch.is_grad_enabled() == mode else not mode
            updates, outputs = interpreter.finish(outputs)
        except DeclinedError:
            raise
        except Exception as error:
            # Dynamo has run the same graph, so the fault is not the model's.
            reason = f"{type(error).__name__}: {error}".splitlines()[0]
            raise DeclinedError(f"its operators cannot be followed without values ({reason})") from error
    wanted = [x for x in flattened(outputs) if type(x) is Node] + [update.elements for update in updates]
    steps = needed_by(wanted, recorder.steps)
    used = flattened([outputs, *([x.args, *x.kwargs.values(), *(y.shape for y in x.results)] for x in steps)])
    if any(str(s) not in interpreter.symbols for x in used if type(x) is Symbolic for s in x.expression.free_symbols):
        raise DeclinedError("a size or a number follows from no argument")
    parameters = {
        node for at, node in interpreter.inputs.items() if at < len(arguments) and _is_parameter(arguments[at])
    }
    return Capture(
        *(interpreter.inputs, interpreter.attributes, parameters, interpreter.symbols, steps, updates, outputs),
        *(device, records_gradients, has_autocast, final_mode),
    )


def _is_parameter(x: Any) -> bool:
    return isinstance(x, torch.nn.Parameter)


def _fresh(x: Tensor) -> Tensor:
    """A fake tensor that is like `x`, and shares nothing with it."""
    if type(x) not in (FakeTensor, Tensor, torch.nn.Parameter) or x.layout != torch.strided or x.is_nested:
        raise DeclinedError(f"a {type(x).__name__} of layout {x.layout} is no plain tensor")
    if _functorch.is_functorch_wrapped_tensor(x):
        raise DeclinedError("it is compiled inside a transform of `torch.func`")
    fresh = torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device=x.device)
    if not x.requires_grad:
        return fresh
    # It is no leaf, so that it may be changed in place if the real one may.
    with torch.enable_grad():
        return fresh.copy_(torch.empty_like(fresh).requires_grad_()) if 0 not in x.stride() else fresh.requires_grad_()


class _Interpreter(torch.fx.Interpreter):
    def __init__(self, graph: torch.fx.GraphModule, recorder: Recorder, arguments: int) -> None:
        super().__init__(graph)
        self.extra_traceback = False
        self.inputs: dict[int, Node] = {}
        self.attributes: list[Tensor] = []
        self.symbols: dict[str, tuple[int, int | None]] = {}
        self._recorder, self._arguments = recorder, arguments
        self._tensors: dict[int, Tensor] = {}
        self._autocasts: list[torch.autocast] = []
        self.undone = contextlib.ExitStack()
        """Puts PyTorch's modes back, wherever the graph has stopped."""
        self.undone.callback(torch.set_grad_enabled, torch.is_grad_enabled())
        self.undone.callback(torch.set_autocast_cache_enabled, torch.is_autocast_cache_enabled())
        self.undone.callback(
            _functorch.pop_dynamic_layer_stack_and_undo_to_depth, _functorch.get_dynamic_layer_stack_depth()
        )
        self.undone.callback(lambda: [each.__exit__(None, None, None) for each in reversed(self._autocasts)])
        torch.set_autocast_cache_enabled(False)

    def declare(self, position: int, x: Any) -> Any:
        if isinstance(x, _NUMBERS):
            self.symbols[str(x.node.expr)] = position, None
        if not isinstance(x, Tensor):
            return x
        self._tensors[position] = tensor = _fresh(x)
        self.inputs[position] = self._recorder.versions.declare(tensor)
        for axis, extent in enumerate(x.shape):
            if isinstance(extent, torch.SymInt) and extent.node.expr.is_symbol:
                self.symbols.setdefault(str(extent.node.expr), (position, axis))
        return tensor

    def run_node(self, node: torch.fx.Node) -> Any:
        recorder, target, example = self._recorder, node.target, node.meta.get("example_value")
        if node.op == "get_attr" and isinstance(attribute := self.fetch_attr(target), Tensor):
            known = [at for at, x in enumerate(self.attributes) if x is attribute]
            if known:
                return self._tensors[self._arguments + known[0]]
            self.attributes.append(attribute)
            return self.declare(self._arguments + len(self.attributes) - 1, attribute)
        if node.op not in ("call_function", "call_method", "call_module"):
            return super().run_node(node)
        args, kwargs = self.fetch_args_kwargs_from_env(node)
        name, recorder.place = getattr(target, "__name__", target), _place(node)
        if name in _FOR_AUTOGRAD:
            raise DeclinedError(f"it calls `{name}`")
        if name == "_enter_autocast":
            self._autocasts.append(target(*args))
            torch.set_autocast_cache_enabled(False)
            return self._autocasts[-1]
        if name == "_exit_autocast":
            self._autocasts.remove(args[0])
        if name == "item" and isinstance(example, _NUMBERS) and node.args[0].op == "placeholder":
            # This is how Dynamo passes a float that may change.
            self.symbols[str(example.node.expr)] = next(at for at, x in self._tensors.items() if x is args[0]), None
            return example
        if isinstance(target, torch._ops.HigherOrderOperator):
            if name in _WRAPPERS:
                return recorder.call(args[0], args[1:], {})
            return self._leave(target, args, kwargs, example)
        if node.op == "call_method":
            function = getattr(Tensor if isinstance(args[0], Tensor) else type(args[0]), target)
        else:
            function = self.fetch_attr(target) if node.op == "call_module" else target
        if name == "lstm":
            # Without gradients, PyTorch would make it one operator of oneDNN's.
            with torch.backends.mkldnn.flags(enabled=False, allow_tf32=None):
                return recorder.call(function, args, kwargs)
        return recorder.call(function, args, kwargs)

    def _leave(self, target: Any, args: Any, kwargs: Any, example: Any) -> Any:
        """For an operator that takes graphs, such as an `autograd.Function` or `torch.cond`."""
        if torch._C._is_any_autocast_enabled() or torch._C._are_functorch_transforms_active():
            raise DeclinedError(f"`{target.__name__}` is called under autocast or a transform")
        mode, results = torch.is_grad_enabled(), tree_map_only(Tensor, _fresh, example)
        operands = [x for x in tree_leaves([args, kwargs]) if isinstance(x, (Tensor, *_NUMBERS))]
        blanks = tree_map_only((Tensor, *_NUMBERS), lambda _: _OPERAND, (args, kwargs))

        def call(*operands: Any) -> list[Tensor]:
            given = iter(operands)
            args, kwargs = tree_map_only(_Operand, lambda _: next(given), blanks)
            with torch.set_grad_enabled(mode):
                return [x for x in tree_leaves(target(*args, **kwargs)) if isinstance(x, Tensor)]

        call.__name__ = target.__name__
        for x in operands:
            if isinstance(x, Tensor):
                self._recorder.versions.follow_autograd(x)
        self._recorder.leave(call, operands, {}, [x for x in tree_leaves(results) if isinstance(x, Tensor)])
        return results

    def finish(self, outputs: Any) -> tuple[list[Update], list[Any]]:
        versions, updates = self._recorder.versions, []

        def refer(x: Any) -> Any:
            if not isinstance(x, Tensor):
                return plain_or_symbolic(x)
            versions.follow_autograd(x, is_result=True)
            return versions.read(x)

        for position, tensor in self._tensors.items():
            if (slot := versions.slot(tensor)).is_written:
                updates.append(Update(position, Node(tensor), refer(tensor), slot.is_tracked))
                # An output that shares its memory is then a view of the caller's tensor.
                slot.node = updates[-1].target
        return updates, mapped(outputs, refer)


class _Operand:
    pass


_OPERAND = _Operand()


def _place(node: torch.fx.Node) -> str:
    """The last line outside PyTorch that leads to `node`, as "file:line"."""
    frames = re.findall(r'File "(.*)", line (\d+)', node.meta.get("stack_trace") or "")
    own = [frame for frame in frames if not frame[0].startswith(torch.__path__[0])]
    return ":".join((own or frames)[-1]) if frames else ""
