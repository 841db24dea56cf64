"""Describes a contraction of two row-major arrays to einsum_ir, whose package `etops` takes axes and strides."""

from __future__ import annotations

import math
import os
import timeit
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from .workloads import Einsum

# einsum_ir leaves the size of its matrix kernels to the caller. Its own defaults are tried beside these (m, n, k).
_KERNEL_SIZES = [(32, 64, 256), (64, 24, 128)]


def _terms(einsum: Einsum) -> list[str]:
    return einsum.subscripts.replace("->", ",").split(",")


def can_run(einsum: Einsum) -> bool:
    """It takes two real operands, with no diagonal and no label that only one array has."""
    terms = _terms(einsum)
    labels = "".join(terms)
    return (
        (len(einsum.inputs), len(terms)) == (2, 3)
        and einsum.inputs[0].dtype in ("float32", "float64")
        and all(label.isalpha() and 2 <= labels.count(label) == sum(label in t for t in terms) for label in labels)
    )


def prepare(einsum: Einsum) -> Callable[[Sequence[np.ndarray]], np.ndarray]:
    """The contraction, with the kernel size that is fastest for it."""
    import etops

    *operands, output = _terms(einsum)
    extents = dict(zip("".join(operands), sum(einsum.shapes, ()), strict=True))
    # Its kernels run along the `m` axes, which belong to the left operand, so that one gets the result's last axis.
    left, right = (0, 1) if output[-1:] in operands[0] else (1, 0)
    dtype, shape = einsum.inputs[0].dtype, [extents[label] for label in output]

    def role(label: str) -> object:
        if label not in output:
            return etops.dim.k
        if label not in operands[right]:
            return etops.dim.m
        return etops.dim.c if label in operands[left] else etops.dim.n

    def stride(term: str, label: str) -> int:
        return math.prod(extents[later] for later in term.partition(label)[2]) if label in term else 0

    loops = etops.TensorOperationConfig(
        data_type=getattr(etops, dtype),
        prim_first=etops.prim.zero,
        prim_main=etops.prim.gemm,
        prim_last=etops.prim.none,
        dim_types=[role(label) for label in extents],
        exec_types=[etops.exec.seq for _ in extents],
        dim_sizes=list(extents.values()),
        strides=[[[stride(term, label) for label in extents] for term in (operands[left], operands[right], output)]],
    )

    def tuned(sizes: Sequence[int]) -> Callable[[Sequence[np.ndarray]], np.ndarray]:
        settings = {f"target_{axis}": size for axis, size in zip("mnk", sizes, strict=False)}
        settings["num_threads"] = int(os.environ["OMP_NUM_THREADS"])
        operation = etops.TensorOperation(etops.optimize(loops, settings))

        # `execute` converts its arguments to float32, whatever the operation's type. A view gets doubles past that.
        def execute_doubles(*arrays: np.ndarray) -> None:
            operation.execute(*(array.reshape(-1).view(np.float32) for array in arrays))

        execute = operation.execute if dtype == "float32" else execute_doubles

        def contract(arrays: Sequence[np.ndarray]) -> np.ndarray:
            result = np.empty(shape, dtype)
            execute(arrays[left], arrays[right], result)
            return result

        return contract

    samples = [np.ones(each, dtype) for each in einsum.shapes]
    candidates = [tuned(sizes) for sizes in [(), *_KERNEL_SIZES]]
    return min(candidates, key=lambda contract: min(timeit.repeat(partial(contract, samples), number=1, repeat=3)))
