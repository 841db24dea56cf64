"""A call of a jitted function, or of one of einjit's own, as a node of one of Dynamo's graphs."""

import inspect
import itertools
import types
import uuid
import warnings
from collections.abc import Sequence
from functools import partial
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode, _get_current_dispatch_mode

from .._arrays import dtype_name
from .._backends.compiled import compile
from .._errors import Error, UnsupportedError
from .._native import Builder, Compiled, Value, function_of
from .._tracing.aten.recorder import Recorder, written_by
from .._tracing.aten.steps import Blank, example_of, plain_or_symbolic
from .._tracing.cache import Cache
from .._tracing.recording import Recording, record
from .._tracing.signature import Signature
from .._tracing.torch_replay import Steps
from .._tracing.transforms import Transformed
from .extents import Extents, Shapes
from .outlines import Outline, kinds_in, rebuild

# By key. Dynamo would look at a dict only once for each graph.
SITES = types.SimpleNamespace()


class Site:
    """`call` is the outline of a function, its arguments and its keywords. `examples` are fakes of its inputs."""

    def __init__(self, call: Outline, examples: Sequence[Tensor], options: dict[str, Any]) -> None:
        # Graphs are cached on disk, and nothing else says all that a site does for other sizes.
        self.key = f"site_{uuid.uuid4().hex}"
        self._call, self._kinds, self._examples = call, kinds_in(call), [(x.dtype, x.device) for x in examples]
        if "tensor" not in self._kinds:
            raise UnsupportedError("none of its arguments is a tensor")
        self._device = examples[self._kinds.index("tensor")].device
        self._held = rebuild(call, itertools.repeat(None))
        self._options = {name: x for name, x in options.items() if name in inspect.signature(compile).parameters}
        self._compiled: Cache[Compiled] = Cache()
        shapes = [tuple(example_of(plain_or_symbolic(extent)) for extent in x.shape) for x in examples]
        recording = self._record(shapes)
        if recording.guards.is_volatile:
            raise UnsupportedError("it does something that no guard can follow")
        self.template, self.fill, self.guards = recording.template, recording.fill, recording.guards
        self._is_general, self._replay = recording.is_general, cast(Steps | None, recording.recapture)
        self._inputs = [Blank(tuple(x.shape), dtype_name(x.dtype)) for x in recording.sources]
        outside = self._replay.outside if self._replay else recording.sources[len(examples) :]
        self._is_foreign = [kind != "tensor" for kind in self._kinds] + [not isinstance(x, Tensor) for x in outside]
        self.outside = tuple(map(_as_tensor, outside))
        """What it reads besides its arguments. The graph has to take these too, so that they get gradients."""
        is_transformed = torch._C._are_functorch_transforms_active()
        self.extents = Extents(examples, self._result_shapes, lambda x: not is_transformed and self._is_alike(x))
        self._dtypes = [getattr(torch, y.dtype) for y in self._results(shapes)]
        # `clear_cache` gives a jitted function new ones.
        self.guards.same(partial(getattr, self._held[0], "_programs", None))
        setattr(SITES, self.key, self)

    def _record(self, shapes: Shapes) -> Recording:
        def whole(*inputs: Any, held: Any) -> Any:
            function, args, kwargs = rebuild(self._call, iter(inputs))
            return function(*args, **kwargs)

        inputs = [_blank(kind, shape, *x) for kind, shape, x in zip(self._kinds, shapes, self._examples, strict=True)]
        # The guards start from `held`.
        traced = Transformed(whole, Signature(whole, ["held"], ()), "unstable", None)
        with _WritesUndone():
            return record(traced, tuple(inputs), {"held": self._held}, inputs)

    def _inputs_for(self, shapes: Shapes) -> list[Blank]:
        given = [x._replace(shape=shape) for x, shape in zip(self._inputs, shapes, strict=False)]
        return given + self._inputs[len(given) :]

    def _results(self, shapes: Shapes) -> list[Value]:
        builder, inputs = Builder(), self._inputs_for(shapes)
        values = [builder.declare(f"input_{at}", x.dtype, x.shape, False, None) for at, x in enumerate(inputs)]
        return builder.inline(self.template.program_for(inputs), values)

    def _result_shapes(self, shapes: Shapes) -> Shapes | None:
        """None if the trace does not serve these shapes."""
        try:
            return [y.shape for y in self._results(shapes)]
        except (Error, ValueError, OverflowError):
            return None

    def _is_alike(self, shapes: Shapes) -> bool:
        """Whether a trace for these shapes gives the program that the first one gives for them."""
        try:
            expected = self.template.program_for(self._inputs_for(shapes))
            return self._is_general and self._record(shapes).template.program == expected
        except Exception:
            return False

    def run(self, tensors: list[Tensor]) -> list[Tensor]:
        """Takes the inputs and then `outside`, which may be real or fake."""
        # Autograd cannot see that a NumPy array was refilled before the backward pass.
        tensors = [
            x.to(self._device, copy=True) if moves else x for x, moves in zip(tensors, self._is_foreign, strict=True)
        ]
        inputs, outside = tensors[: len(self._kinds)], tensors[len(self._kinds) :]
        captured = self._replay(outside) if self._replay else outside
        if captured is None:
            raise UnsupportedError("a tensor that a jitted function computes from outside has changed its shape")
        is_symbolic = self.extents.symbols and any(isinstance(n, torch.SymInt) for x in inputs for n in x.shape)
        # einjit's backend takes the trace itself. Only the operator of fixed shapes follows `torch.func`.
        is_wanted = is_symbolic or isinstance(_get_current_dispatch_mode(), Recorder)
        if is_wanted and not torch._C._are_functorch_transforms_active():
            return _for_any_sizes(self.key, inputs + captured)  # type: ignore[no-any-return]
        return self.launch(inputs + captured)

    def launch(self, operands: list[Tensor]) -> list[Tensor]:
        shapes = tuple([tuple(map(int, x.shape)) for x in operands])
        if (run := self._compiled.get(shapes)) is None:
            run = compile(self.template.program_for(self._inputs_for(shapes)), operands, **self._options)
            self._compiled.add(shapes, run, run)
        results = run(operands)
        return list(results) if type(results) is tuple else [results]

    def constants(self, wanted: list[bool]) -> list[int]:
        """The results that no gradient of the `wanted` operands passes through."""
        function, kept = function_of(self.template.program, None, None)
        if not any(wanted := [wanted[at] for at in kept]):
            return list(range(len(self._dtypes)))
        return [at for at in function.pullback(wanted)[3] if at < len(self._dtypes)]

    def blank_results(self, operands: list[Tensor]) -> list[Tensor]:
        shapes = self.extents.of_results([x.shape for x in operands])
        return [operands[0].new_empty(shape, dtype=dtype) for shape, dtype in zip(shapes, self._dtypes, strict=True)]


def site_called(key: str) -> Site:
    if not hasattr(SITES, key):
        raise UnsupportedError("this einjit call was traced in another process")
    return cast(Site, getattr(SITES, key))


def _blank(kind: str, shape: tuple[int, ...], dtype: torch.dtype, device: torch.device) -> Any:
    x = torch.zeros((), dtype=dtype, device=device).expand(shape)
    return x if kind == "tensor" else x.numpy(force=True) if kind == "array" else 0.0


def _as_tensor(x: Any) -> Tensor:
    with warnings.catch_warnings():
        # It warns of an array that is read-only.
        warnings.simplefilter("ignore")
        return x if isinstance(x, Tensor) else torch.from_numpy(np.asarray(x))


class _WritesUndone(TorchDispatchMode):
    """A function may update a tensor from outside, such as a counter. The graph will do that again."""

    def __init__(self) -> None:
        super().__init__()
        self._former: list[tuple[Tensor, Tensor]] = []

    def __torch_dispatch__(self, op: Any, _: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        self._former += [(x.data, x.clone()) for x in written_by(op, args, kwargs or {}) if isinstance(x, Tensor)]
        return op(*args, **(kwargs or {}))

    def __exit__(self, *error: Any) -> None:
        super().__exit__(*error)
        for x, elements in reversed(self._former):
            x.copy_(elements)


@torch.library.custom_op("einjit::call", mutates_args=())
def _for_any_sizes(key: str, operands: list[Tensor]) -> list[Tensor]:
    return site_called(key).launch(operands)


@torch.library.custom_op("einjit::pull", mutates_args=())
def _pull(key: str, operands: list[Tensor], wanted: list[bool], cotangents: list[Tensor | None]) -> list[Tensor]:
    """A graph cannot say what the forward pass saves for each size, so this runs that pass again."""
    copies = [x.detach().requires_grad_(is_wanted) for x, is_wanted in zip(operands, wanted, strict=True)]
    with torch.enable_grad():
        results = site_called(key).launch(copies)
    ends = {y: g for y, g in zip(results, cotangents, strict=True) if y.requires_grad and g is not None}
    sources = [*itertools.compress(copies, wanted)]
    found = (
        torch.autograd.grad([*ends], sources, [*ends.values()], allow_unused=True) if ends else [None] * len(sources)
    )
    return [x.new_zeros(x.shape) if g is None else g for x, g in zip(sources, found, strict=True)]


def _keep(ctx: Any, inputs: tuple[str, list[Tensor]], output: list[Tensor]) -> None:
    ctx.key, ctx.wanted = inputs[0], [x.requires_grad for x in inputs[1]]
    ctx.save_for_backward(*inputs[1])
    ctx.mark_non_differentiable(*[output[at] for at in site_called(ctx.key).constants(ctx.wanted)])


def _backward(ctx: Any, cotangents: list[Tensor | None]) -> tuple[None, list[Tensor | None]]:
    gradients = iter(_pull(ctx.key, list(ctx.saved_tensors), ctx.wanted, cotangents))
    return None, [next(gradients) if is_wanted else None for is_wanted in ctx.wanted]


_for_any_sizes.register_fake(lambda key, operands: site_called(key).blank_results(operands))
_for_any_sizes.register_autograd(_backward, setup_context=_keep)
_pull.register_fake(
    lambda _, operands, wanted, __: [x.new_empty(x.shape) for x in itertools.compress(operands, wanted)]
)
