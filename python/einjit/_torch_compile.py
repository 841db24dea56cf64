"""Makes einjit's calls operators of `torch.compile`'s graphs. Importing it loads that compiler, which is slow."""

from collections.abc import Sequence
from typing import Any

import torch

from . import _native
from ._progress import Progress
from ._torch import TorchAdapter


class _UntracedAdapter(TorchAdapter):
    """After a graph break, `torch.compile` would go on to compile the adapter's own code."""

    call = torch.compiler.disable(TorchAdapter.call)
    contract = torch.compiler.disable(TorchAdapter.contract)
    einsum = torch.compiler.disable(TorchAdapter.einsum)
    input_types = torch.compiler.disable(TorchAdapter.input_types)
    lend_from_gpu = torch.compiler.disable(TorchAdapter.lend_from_gpu)


_ADAPTER = _UntracedAdapter()

# A graph's arguments are tensors and plain values, so it refers to these by their `id`.
_callables: dict[int, Any] = {}


@torch.compiler.assume_constant_result
def _remember(target: Any) -> int:
    _callables[id(target)] = target
    return id(target)


@torch.compiler.allow_in_graph
def _call(target: int, *arguments: Any) -> Any:
    return _callables[target](*arguments)


@torch.compiler.substitute_in_graph(_native.Compiled.__call__, skip_signature_check=True)
def _call_compiled(self: _native.Compiled, inputs: Sequence[Any], *, progress: Progress = None) -> Any:
    return _call(_remember(self), list(inputs))


@torch.compiler.substitute_in_graph(_native.ContractExpression.__call__, skip_signature_check=True)
def _call_expression(self: _native.ContractExpression, *arrays: Any, progress: Progress = None) -> Any:
    return _call(_remember(self), *arrays)


torch.compiler.allow_in_graph([_native.einsum, _native.tensordot, _native.matmul, _native.dot])
