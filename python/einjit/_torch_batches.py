"""The batches of PyTorch's older `vmap`, which `is_grads_batched` uses."""

import itertools
from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch._C._functorch import is_legacy_batchedtensor


def map_legacy_batch(
    run: Callable[[Sequence[Tensor], Sequence[int | None], int], list[Tensor]], inputs: Sequence[Tensor]
) -> list[Tensor]:
    """Calls `run(tensors, axes, size)` on the innermost batch, which its results have as their first axis."""
    batches = [_innermost_batch(x) for x in inputs]
    level, size = max(batches)
    axes = [0 if batch[0] == level else None for batch in batches]
    plain = [
        x if axis is None else torch._remove_batch_dim(x, level, size, 0) for x, axis in zip(inputs, axes, strict=True)
    ]
    return [torch._add_batch_dim(y, 0, level) for y in run(plain, axes, size)]


def _innermost_batch(x: Tensor) -> tuple[int, int]:
    """Its level and its size, or zeros. A tensor does not tell them, so its levels are taken off one by one."""
    levels, level, size = itertools.count(1), 0, 0
    while is_legacy_batchedtensor(x):
        level = next(levels)
        x = torch._remove_batch_dim(x, level, 1, 0)
        size = x.shape[0]
    return level, size
