"""Calls a function for each entry of a batch, under either of PyTorch's two kinds of `vmap`."""

import itertools
from collections.abc import Callable, Sequence
from typing import TypeAlias

import torch
from torch import Tensor
from torch._C._functorch import is_legacy_batchedtensor

Call: TypeAlias = Callable[[list[Tensor]], Sequence[Tensor]]


def map_batch(
    run: Call, allocate: Call, inputs: Sequence[Tensor], axes: Sequence[int | None], size: int
) -> list[Tensor]:
    """The stacked outputs of `run`. Without entries, `allocate` gives tensors of the types of those outputs."""
    pairs = list(zip(inputs, axes, strict=True))
    if size:
        entries = zip(*([x] * size if axis is None else x.unbind(axis) for x, axis in pairs), strict=True)
        return [torch.stack(results) for results in zip(*(run(list(entry)) for entry in entries), strict=True)]
    entry = [x if axis is None else x.new_empty(x.shape[:axis] + x.shape[axis + 1 :]) for x, axis in pairs]
    outputs = [y.new_empty((0, *y.shape)) for y in allocate(entry)]
    # Adding to no elements changes nothing, but gives the inputs a gradient of zeros.
    links = [x.sum().real for x in inputs if _is_inexact(x)]
    return [sum((link.to(y.dtype) for link in links), y) if _is_inexact(y) else y for y in outputs]


def map_legacy_batch(run: Call, allocate: Call, inputs: Sequence[Tensor]) -> list[Tensor]:
    """The same for the innermost batch of the older `vmap`, which `is_grads_batched` uses."""
    batches = [_innermost_batch(x) for x in inputs]
    level, size = max(batches)
    axes = [0 if batch[0] == level else None for batch in batches]
    plain = [
        x if axis is None else torch._remove_batch_dim(x, level, size, 0) for x, axis in zip(inputs, axes, strict=True)
    ]
    return [torch._add_batch_dim(y, 0, level) for y in map_batch(run, allocate, plain, axes, size)]


def _innermost_batch(x: Tensor) -> tuple[int, int]:
    """Its level and its size, or zeros. A tensor does not tell them, so its levels are taken off one by one."""
    levels, level, size = itertools.count(1), 0, 0
    while is_legacy_batchedtensor(x):
        level = next(levels)
        x = torch._remove_batch_dim(x, level, 1, 0)
        size = x.shape[0]
    return level, size


def _is_inexact(x: Tensor) -> bool:
    return bool(x.is_floating_point() or x.is_complex())
