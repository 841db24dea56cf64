"""Runs the program of a part, as a node of autograd's graph that does as little in Python as it can.

Dynamo's guards fix which tensors are plain, so that is looked at once. What a backward pass needs stays in capsules,
and never becomes a tensor.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any

import torch
from torch import Tensor
from torch._C import _autograd, _from_dlpack, _to_dlpack
from torch.autograd import forward_ad

from .. import _frameworks, _native, _torch
from .._arrays import dtype_name
from .._tracing.aten.steps import Blank, Node

_Gradients = tuple[Tensor | None, ...]
# Older versions of PyTorch cannot say whether a checkpoint wants to see what is saved.
_saving_hooks = getattr(_autograd, "_top_saved_tensors_default_hooks", lambda _: None)


class Launcher:
    """Runs `program` on operands like these. It gives `results`, and computes in `dtypes`."""

    def __init__(
        self, program: _native.Program, operands: list[Tensor], results: list[Node], dtypes: set[str], limits: Any
    ) -> None:
        self.function, self.read = _native.function_of(program, *limits)
        tensors = [operands[at] for at in self.read]
        is_real = not any("complex" in name for name in dtypes)
        self._is_usual = is_real and _torch.are_plain(tensors) and all(x.is_cpu and not x.is_neg() for x in tensors)
        self.wanted = [x.requires_grad for x in tensors]
        self.records = self._is_usual and torch.is_grad_enabled() and any(self.wanted)
        """Whether a call like the first gets a node of this module's."""
        self.constants = [at for at, node in enumerate(results) if not node.has_gradient]
        if self.records:
            self.forward, self.count, self.kept, self.inactive = self.function.pullback(self.wanted)
            types = [(dtype_name(x.dtype), tuple(x.shape)) for x in tensors]
            self.unseeded = [False] * (len(self.forward.output_types(types)) - self.count)

    def __call__(self, operands: list[Tensor]) -> Sequence[Tensor]:
        tensors = [operands[at] for at in self.read]
        if self._is_usual and not _torch.is_watched() and forward_ad._current_level < 0:
            if not torch.is_grad_enabled() or not any(wanted := [x.requires_grad for x in tensors]):
                return [*map(_from_dlpack, _run(self.function, [*map(_to_dlpack, tensors)]))]
            if self.records and wanted == self.wanted and _saving_hooks(False) is None:
                return _record_passes(self, *tensors)  # type: ignore[no-any-return]
        return _torch.run(self.function, tensors)

    def from_inputs(self, tensors: Sequence[Tensor], cotangents: Sequence[Tensor | None]) -> list[Tensor | None]:
        """A second derivative, or a batch of cotangents, runs the forward pass again."""
        wanted = [x.requires_grad for x in tensors]
        forward = self.function.pullback(wanted)[0]
        results = forward.output_types([(dtype_name(x.dtype), tuple(x.shape)) for x in tensors])
        return _torch.gradients(
            self.function, wanted, tensors, None, [*cotangents, *[None] * len(results)][: len(results)]
        )


@dataclass(frozen=True)
class Loss:
    """A part whose only result with a gradient is one number. As one program, its two passes fuse and store little."""

    template: _native.Template
    """It gives the part's results, and then the gradients."""
    count: int
    position: int
    """That of the number among the results."""
    constants: list[int]
    wanted: list[bool]
    is_given: list[bool]
    """Which operands get a gradient."""


def loss_of(
    launcher: Launcher, template: _native.Template, inputs: list[Blank], operands: list[Tensor], results: list[Node]
) -> Loss | None:
    """`launcher` runs the program of `template`, which has `inputs`."""
    active = [at for at in range(len(results)) if at not in launcher.inactive]
    if len(active) != 1 or results[active[0]].shape:
        return None
    seeded = [at in active for at in range(len(results))] + launcher.unseeded
    reached = {*compress(launcher.read, launcher.function.backward(launcher.wanted, seeded)[1])}
    is_given = [at in reached for at in range(len(operands))]

    def composed(choose: Callable[[_native.Builder, list[_native.Value]], list[_native.Value]]) -> _native.Template:
        builder, names = _native.Builder(), template.program.input_names
        values = [builder.declare(name, x.dtype, x.shape, False, None) for name, x in zip(names, inputs, strict=True)]
        return builder.finish(choose(builder, values))

    alone = template if len(results) == 1 else composed(lambda b, xs: [b.inline(template, xs)[active[0]]])
    joined = alone.value_and_grad([*compress(template.program.input_names, is_given)])
    if len(results) > 1:
        # What the two compute alike is computed once.
        gradients = joined
        joined = composed(lambda b, xs: [*b.inline(template, xs), *b.inline(gradients, xs)[1:]])
    return Loss(joined, len(results), active[0], launcher.constants, [x.requires_grad for x in operands], is_given)


class LossLauncher:
    """Runs `loss` for some sizes. `separate` makes the launcher of two passes, which few calls need."""

    def __init__(self, loss: Loss, program: _native.Program, separate: Callable[..., Launcher], limits: Any) -> None:
        self.function, self.read = _native.function_of(program, *limits)
        self.loss, self._make = loss, separate
        self._separate: Launcher | None = None

    def __call__(self, operands: list[Tensor]) -> Sequence[Tensor]:
        is_usual = not _torch.is_watched() and forward_ad._current_level < 0 and _saving_hooks(False) is None
        if is_usual and torch.is_grad_enabled() and [x.requires_grad for x in operands] == self.loss.wanted:
            return _record_loss(self, *operands)  # type: ignore[no-any-return]
        return self.separate(operands)(operands)

    def separate(self, operands: Sequence[Tensor]) -> Launcher:
        self._separate = self._separate or self._make(list(operands))
        return self._separate


def _run(function: _native.Function, capsules: list[Any]) -> list[Any]:
    return function.run(capsules, None, not _frameworks.is_forked, None)


def _results(ctx: Any, launcher: Any, inputs: Sequence[Tensor], capsules: list[Any], facts: Any) -> tuple[Tensor, ...]:
    """The first `facts.count` of `capsules`. The backward pass gets the rest."""
    outputs = tuple(map(_from_dlpack, capsules[: facts.count]))
    # Unlike `save_for_backward`, this lets the caller change an input that the backward pass does not read.
    ctx.state = launcher, inputs, _versions(inputs), capsules[facts.count :]
    ctx.set_materialize_grads(False)
    if facts.constants:
        ctx.mark_non_differentiable(*[outputs[at] for at in facts.constants])
    return outputs


def _state(ctx: Any) -> Any:
    if (state := ctx.state) is None:
        raise RuntimeError("a second backward pass through a compiled graph needs `retain_graph=True` in the first")
    if not _autograd._get_current_graph_task_keep_graph():
        ctx.state = None
    return state


class _Passes(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, launcher: Launcher, *inputs: Tensor) -> tuple[Tensor, ...]:
        return _results(ctx, launcher, inputs, _run(launcher.forward, [*map(_to_dlpack, inputs)]), launcher)

    @staticmethod
    def backward(ctx: Any, *cotangents: Tensor | None) -> _Gradients:
        launcher, inputs, versions, stored = _state(ctx)
        given = [g for g in cotangents if g is not None]
        if torch.is_grad_enabled() or not _torch.are_plain(given):
            _check_unchanged(inputs, versions, range(len(inputs)))
            return None, *launcher.from_inputs(inputs, cotangents)
        _check_unchanged(inputs, versions, launcher.kept)
        seeded = [g is not None for g in cotangents] + launcher.unseeded
        backward, is_given = launcher.function.backward(launcher.wanted, seeded)
        kept, seeds = [_to_dlpack(inputs[at]) for at in launcher.kept], [_to_dlpack(g.resolve_neg()) for g in given]
        return _spread([] if backward is None else _run(backward, kept + stored + seeds), is_given)


class _Loss(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, launcher: LossLauncher, *inputs: Tensor) -> tuple[Tensor, ...]:
        capsules = _run(launcher.function, [_to_dlpack(inputs[at]) for at in launcher.read])
        return _results(ctx, launcher, inputs, capsules, launcher.loss)

    @staticmethod
    def backward(ctx: Any, *cotangents: Tensor | None) -> _Gradients:
        launcher, inputs, versions, stored = _state(ctx)
        # The gradients are handed out, and may be changed.
        ctx.state = ctx.state and (launcher, inputs, versions, None)
        if (seed := cotangents[launcher.loss.position]) is None:
            return (None,) * (1 + len(inputs))
        is_usual = stored is not None and not torch.is_grad_enabled() and _torch.are_plain([seed])
        if is_usual and 0 < abs(scale := seed.item()) < math.inf:
            return _spread(stored, launcher.loss.is_given, scale)
        separate = launcher.separate(inputs)
        _check_unchanged(inputs, versions, separate.read)
        found = dict(
            zip(separate.read, separate.from_inputs([inputs[at] for at in separate.read], cotangents), strict=True)
        )
        return None, *map(found.get, range(len(inputs)))


# `Function.apply` only prepares for `torch.func`, and then calls this.
_record_passes, _record_loss = (super(torch.autograd.Function, each).apply for each in (_Passes, _Loss))


def _versions(tensors: Sequence[Tensor]) -> list[int]:
    return [0 if x.is_inference() else x._version for x in tensors]


def _check_unchanged(inputs: Sequence[Tensor], versions: list[int], positions: Sequence[int]) -> None:
    now = _versions(inputs)
    for at in positions if now != versions else ():
        if now[at] != versions[at]:
            raise RuntimeError(
                f"a tensor of shape {list(inputs[at].shape)} that the gradient needs has been modified by an inplace "
                "operation since the forward pass"
            )


def _spread(capsules: list[Any], is_given: list[bool], scale: float = 1) -> _Gradients:
    gradients = map(_from_dlpack, capsules) if scale == 1 else (_from_dlpack(g).mul_(scale) for g in capsules)
    return None, *[next(gradients) if each else None for each in is_given]
