"""Notes the operators that PyTorch calls on fake tensors, as steps that change nothing in place."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._subclasses import FakeTensor
from torch.utils._python_dispatch import TorchDispatchMode

from ..._arrays import dtype_name
from .formulas import formula_for, functional_form
from .steps import Node, Step, flattened, is_served, mapped, plain_or_symbolic
from .table import DeclinedError, Style, row_of, rows
from .versions import Versions

aten = torch.ops.aten

_CHECKS = ("aten::_assert_async", "aten::_assert_scalar", "aten::_linalg_check_errors")
# These draw in the shape of their first operand, and do not read it.
_FILLS = {"bernoulli_", "normal_", "uniform_", "exponential_", "random_", "cauchy_", "log_normal_", "geometric_"}
_FILLS |= {"rand_like", "randn_like", "randint_like"}
# PyTorch would take these apart into reshapes, copies and batched products.
_WHOLE: dict[Any, str] = {torch.einsum: "einsum", torch.nn.functional.linear: "linear"}
_WHOLE |= dict.fromkeys([torch.matmul, Tensor.matmul, operator.matmul], "matmul")


class Recorder(TorchDispatchMode):
    def __init__(self, device: torch.device, *, records_gradients: bool = False) -> None:
        super().__init__()
        self.steps: list[Step] = []
        self.place = ""
        """Where the user's code makes the calls that follow."""
        self.device = device
        self.versions = Versions(self.emit, records_gradients)
        self._depth = 0

    def call(self, function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """Calls one of `torch`'s functions."""
        with self:
            result = function(*args, **kwargs)
        is_whole = function in _WHOLE and not kwargs.get("out") and not torch._C._are_functorch_transforms_active()
        if is_whole and self.versions.is_new(result, [x for x in flattened(args) if isinstance(x, Tensor)]):
            operands = list(flattened(args))
            step = self._step(function, operands, kwargs, [result], rows()[_WHOLE[function]])
            if step.row is not None:
                self.steps.append(step)
                self.versions.bind(result, step.results[0])
        return result

    def emit(self, op: Any, args: Sequence[Any], like: Sequence[Tensor], **flags: Any) -> list[Node]:
        """Adds a step whose results are like these tensors."""
        self.steps.append(step := self._step(op, args, {}, like, row_of(op), **flags))
        return step.results

    def leave(self, op: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any], results: list[Tensor]) -> None:
        """Adds a call that only PyTorch can make, and that changes none of its arguments."""
        self.steps.append(step := self._step(op, args, kwargs, results, None, has_effect=True))
        for tensor, node in zip(results, step.results, strict=True):
            self.versions.bind(tensor, node)

    def __torch_dispatch__(self, op: Any, _: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        kwargs, schema = kwargs or {}, op._schema
        if op.namespace in ("prim", "profiler"):
            return op(*args, **kwargs)
        # Autograd mostly takes these apart before they get here.
        if op.has_kernel_for_dispatch_key(torch._C.DispatchKey.CompositeImplicitAutograd) and row_of(op) is None:
            with self:
                return op.decompose(*args, **kwargs)
        if not self._depth and op is not aten.detach.default:
            for x in _tensors([args, *kwargs.values()]):
                self.versions.follow_autograd(x)
        if torch.Tag.inplace_view in op.tags:
            return self._change_view(op, args, kwargs)
        written = _tensors(written_by(op, args, kwargs))
        shapes, result = [x.shape for x in written], op(*args, **kwargs)
        if shapes != [x.shape for x in written]:
            raise DeclinedError(f"`{op}` changes the shape of its `out`")
        new = [x for x in _tensors(result) if not any(x is each for each in written)]
        if new and op.is_view and isinstance(args[0], FakeTensor):
            self.versions.add_views(op, args, new)
        elif new or written:
            self._compute(op, args, kwargs, written, new)
        elif schema.name in _CHECKS or op.namespace != "aten":
            self.steps.append(self._step(op, args, kwargs, [], None, has_effect=True, is_chore=schema.name in _CHECKS))
        return result

    def _change_view(self, op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """As `squeeze_` does."""
        view = functional_form(op)
        if view is None or not view.is_view or kwargs:
            raise DeclinedError(f"`{op}` changes the shape or the memory of a tensor")
        former = self.versions.set_aside(args[0])
        self.versions.add_views(view, [former, *args[1:]], [op(*args)])
        return args[0]

    def _compute(self, op: Any, args: Sequence[Any], kwargs: Any, written: list[Tensor], new: list[Tensor]) -> None:
        is_random = torch.Tag.nondeterministic_seeded in op.tags and row_of(op) is None
        is_update = len(written) == 1 and not new and bool(args) and written[0] is args[0]
        step = self._step(op, args, kwargs, written + new, row_of(op) if is_update or not written else None)
        may_decompose = not is_random or op is aten.native_dropout.default
        if step.row is None and may_decompose and self._decompose(op, args, kwargs, written, new):
            return
        if step.row is None:
            step.has_effect = is_random or op.namespace not in ("aten", "prims")
            if op._opname in _FILLS:
                blank = self._step(
                    _blank, [args[0].shape, args[0].stride(), args[0].dtype, args[0].device], {}, args[:1]
                )
                blank.is_chore, step.args[0] = True, blank.results[0]
                self.steps.append(blank)
        step.op = _on_copies(op) if written else op
        self.steps.append(step)
        for tensor, node in zip(written + new, step.results, strict=True):
            (self.versions.bind if any(tensor is x for x in new) else self.versions.write)(tensor, node)

    def _decompose(self, op: Any, args: Sequence[Any], kwargs: Any, written: list[Tensor], new: list[Tensor]) -> bool:
        """Takes PyTorch's own formula for `op`, if the table serves all of that."""
        functional = functional_form(op) if written and not new else None
        formula = functional or formula_for(op)
        if formula is None or self._depth > _DEEPEST_FORMULA:
            return False
        first, before = len(self.steps), self.versions.snapshot([args, *kwargs.values()])
        self._depth += 1
        try:
            with self:
                result = formula(*args, **{name: x for name, x in kwargs.items() if not (functional and name == "out")})
            results, targets = _tensors(result), written if functional else new
            results = [x for x in results if functional or not any(x is each for each in written)]
            nodes = [self.versions.read(x) for x in results]
            is_whole = result is not NotImplemented and [x.shape for x in results] == [x.shape for x in targets]
        except (DeclinedError, AssertionError, IndexError, RuntimeError, TypeError, ValueError):
            is_whole = False
        finally:
            self._depth -= 1
        is_draw = op is aten.native_dropout.default
        if not is_whole or any(x.row is None and not (x.is_chore or is_draw) for x in self.steps[first:]):
            del self.steps[first:]
            self.versions.restore(before)
            return False
        for tensor, node in zip(targets, nodes, strict=True):
            (copy,) = self.emit(aten.clone.default, [node], [tensor])
            (self.versions.write if functional else self.versions.bind)(tensor, copy)
        return True

    def _step(
        self, op: Any, args: Sequence[Any], kwargs: Any, like: Sequence[Tensor], row: Any = None, **flags: Any
    ) -> Step:
        """It has `row` only if that serves it."""
        takes_numbers = row is not None and row.style in (Style.ELEMENTWISE, Style.COMPARISON)

        def refer(x: Any) -> Any:
            if isinstance(x, torch.SymFloat) and takes_numbers:
                return self._number(x)
            if takes_numbers and isinstance(x, FakeTensor) and x.is_cpu and not like[0].is_cpu:
                return self._moved(x)
            return self.versions.read(x) if isinstance(x, FakeTensor) else plain_or_symbolic(x)

        step = Step(op, mapped(args, refer), mapped(kwargs, refer), row, place=self.place, **flags)
        operands = list(step.operands())
        # These take only the shape of a tensor.
        is_blank = getattr(op, "_opname", "").endswith("_like") or getattr(op, "_opname", "").startswith("new_")
        has_gradient = not is_blank and op not in self.versions.STOPS and any(x.has_gradient for x in operands)
        step.results = [
            Node(x, step, has_gradient=has_gradient and (x.is_floating_point() or x.is_complex())) for x in like
        ]
        if row is not None and row.style is Style.COMPARISON:
            step.promoted = dtype_name(torch.result_type(*args))
        if any(x.layout != torch.strided for x in like):
            raise DeclinedError(f"`{op}` gives a tensor that is not dense")
        if any(x.device != self.device for x in (*operands, *step.results)) or not is_served(step):
            step.row = None
        return step

    def _moved(self, scalar: Tensor) -> Node:
        """PyTorch lets a CPU tensor without axes meet those on a GPU."""
        like = torch.empty((), dtype=scalar.dtype, device=self.device)
        self.steps.append(step := self._step(Tensor.to, [scalar, self.device], {}, [like], is_chore=True))
        return step.results[0]

    def _number(self, number: torch.SymFloat) -> Node:
        """A float that changes from call to call is an input, so that it compiles nothing."""
        like = torch.empty((), dtype=torch.float64, device=self.device)
        options = {"dtype": like.dtype, "device": like.device}
        self.steps.append(step := self._step(torch.scalar_tensor, [number], options, [like], is_chore=True))
        return step.results[0]


# Some formulas are written in terms of each other.
_DEEPEST_FORMULA = 8


def _tensors(tree: Any) -> list[Tensor]:
    return [x for x in flattened(tree) if isinstance(x, FakeTensor)]


def _is_written(parameter: Any) -> bool:
    return parameter.alias_info is not None and parameter.alias_info.is_write


def written_by(op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
    given = dict(zip((each.name for each in op._schema.arguments), args, strict=False)) | kwargs
    return [*flattened([given.get(each.name) for each in op._schema.arguments if _is_written(each)])]


def _blank(shape: list[int], strides: list[int], dtype: torch.dtype, device: torch.device) -> Tensor:
    return torch.empty_strided(shape, strides, dtype=dtype, device=device)


@functools.cache
def _on_copies(op: Any) -> Callable[..., Any]:
    """`op`, which writes into copies and returns them before its other results."""
    names = [each.name for each in op._schema.arguments]
    written = [each.name for each in op._schema.arguments if _is_written(each)]
    if op._opname in _FILLS:
        return op  # type: ignore[no-any-return]

    def call(*args: Any, **kwargs: Any) -> list[Tensor]:
        given = dict(zip(names, args, strict=False)) | kwargs
        given |= {
            name: mapped(given[name], lambda x: x if x is None else x.clone()) for name in written if name in given
        }
        copies = [x for x in flattened([given.get(name) for name in written]) if x is not None]
        results = flattened(op(**given))
        return copies + [x for x in results if isinstance(x, Tensor) and not any(x is copy for copy in copies)]

    call.__name__ = call.__qualname__ = str(op)
    return call
