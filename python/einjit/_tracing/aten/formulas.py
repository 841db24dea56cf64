"""Operators in terms of other operators: PyTorch's own decompositions, and the few that it lacks."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._decomp import decomposition_table
from torch.nn import functional

aten = torch.ops.aten


def formula_for(op: Any) -> Callable[..., Any] | None:
    if op._opname.startswith("_foreach_") and hasattr(aten, name := op._opname.removeprefix("_foreach_")):
        return functools.partial(_for_each, getattr(aten, name))
    formula: Callable[..., Any] | None = _OWN.get(op) or decomposition_table.get(op)
    return formula


@functools.cache
def functional_form(op: Any) -> Any:
    """The operator that returns what `op` writes, if there is one."""

    def parameters(op: Any) -> list[str]:
        return [str(each.type) for each in op._schema.arguments if not each.is_out]

    packet = getattr(getattr(torch.ops, op.namespace), op._opname.removesuffix("_"), None)
    overloads = [getattr(packet, name) for name in packet.overloads()] if packet else []
    return next((x for x in overloads if not x._schema.is_mutable and parameters(x) == parameters(op)), None)


def _for_each(op: Any, *args: Any, **kwargs: Any) -> list[Tensor]:
    """What optimizers call. A list has an argument for each tensor."""
    columns = [x if isinstance(x, list | tuple) else [x] * len(args[0]) for x in args]
    return [op(*row, **kwargs) for row in zip(*columns, strict=True)]


def _dropout(x: Tensor, rate: float, is_training: bool | None) -> Any:
    """With the draw that eager mode makes on a CPU. That reads no elements, so it does not end a compiled part."""
    if is_training is False or rate in (0, 1):
        return NotImplemented
    noise = torch.empty_like(x).bernoulli_(1 - rate)
    return x * (noise / (1 - rate)), noise != 0


def _attention(
    *args: Any, mask: Tensor | None = None, has_weights: bool = True, averages: bool = True, kind: int | None = None
) -> Any:
    """`nn.MultiheadAttention` without gradients. A mask of kind 1 is for the keys of each sequence."""
    *inputs, _, heads, weight, bias, last_weight, last_bias = args
    projected = map(functional.linear, inputs, weight.chunk(3), bias.chunk(3))
    q, k, v = (x.unflatten(-1, (heads, -1)).transpose(1, 2) for x in projected)
    scores = q @ k.mT * q.shape[-1] ** -0.5
    if mask is not None:
        scores = scores.masked_fill((mask[:, None, None] if kind == 1 else mask) != 0, -torch.inf)
    weights = scores.softmax(-1)
    y = functional.linear((weights @ v).transpose(1, 2).flatten(2), last_weight, last_bias)
    return y, (weights.mean(1) if averages else weights) if has_weights else y.new_empty(0)


def _native_attention(*args: Any) -> Any:
    return _attention(*args[:9], **dict(zip(("mask", "has_weights", "averages", "kind"), args[9:], strict=False)))


def _encoder_layer(x: Tensor, *args: Any) -> Tensor:
    """`nn.TransformerEncoderLayer` without gradients."""
    attending, (is_gelu, is_norm_first, eps), norms, layers = args[:6], args[6:9], args[9:13], args[13:17]
    masking = dict(zip(("mask", "kind"), args[17:], strict=False))

    def attend(x: Tensor) -> Tensor:
        return _attention(x, x, x, *attending, has_weights=False, **masking)[0]

    def feed(x: Tensor) -> Tensor:
        activate = functional.gelu if is_gelu else functional.relu
        return functional.linear(activate(functional.linear(x, *layers[:2])), *layers[2:])

    for block, norm in (attend, norms[:2]), (feed, norms[2:]):
        normalize = functools.partial(
            functional.layer_norm, normalized_shape=x.shape[-1:], weight=norm[0], bias=norm[1], eps=eps
        )
        x = x + block(normalize(x)) if is_norm_first else normalize(x + block(x))
    return x


def _lstm_cell(from_input: Tensor, from_state: Tensor, cell: Tensor, *biases: Tensor | None) -> Any:
    """What `nn.LSTMCell` calls on CUDA. Only PyTorch's own backward pass reads the last result."""
    gates = sum((x for x in biases if x is not None), from_input + from_state)
    enter, keep, new, leave = gates.chunk(4, 1)
    cell = keep.sigmoid() * cell + enter.sigmoid() * new.tanh()
    return leave.sigmoid() * cell.tanh(), cell, gates


def _gru_cell(
    from_input: Tensor, from_state: Tensor, state: Tensor, bias: Tensor | None = None, state_bias: Tensor | None = None
) -> Any:
    """The same for `nn.GRUCell`."""
    x, h = ((y if b is None else y + b).chunk(3, 1) for y, b in ((from_input, bias), (from_state, state_bias)))
    new = (x[2] + (x[0] + h[0]).sigmoid() * h[2]).tanh()
    return new + (x[1] + h[1]).sigmoid() * (state - new), state.repeat(1, 5)


def _linspace(op: Any, *args: Any, dtype: torch.dtype | None = None, **options: Any) -> Any:
    """PyTorch's own formula does not round the ends of whole numbers as its kernel does."""
    if dtype is not None and not (dtype.is_floating_point or dtype.is_complex):
        return NotImplemented
    return decomposition_table[op](*args, dtype=dtype, **options)


_LINSPACES = [getattr(aten.linspace, name) for name in ("default", "Tensor_Tensor", "Tensor_Scalar", "Scalar_Tensor")]
_OWN: dict[Any, Callable[..., Any]] = {
    **{op: functools.partial(_linspace, op) for op in _LINSPACES},
    aten.native_dropout.default: _dropout,
    aten._thnn_fused_lstm_cell.default: _lstm_cell,
    aten._thnn_fused_gru_cell.default: _gru_cell,
    aten._native_multi_head_attention.default: _native_attention,
    aten._transformer_encoder_layer_fwd.default: _encoder_layer,
}
