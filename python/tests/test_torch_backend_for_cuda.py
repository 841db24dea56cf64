"""The backend serves the operators that PyTorch chooses for CUDA. The tensors are fake, so nothing runs on a GPU."""

import pytest
import torch
from torch import nn
from torch._subclasses import FakeTensorMode
from torch.nn import functional

from einjit._dynamo.backend import CompiledGraph, name_of, read_options
from einjit._tracing.aten.formulas import formula_for

CASES = {
    "attention": lambda x, _: functional.scaled_dot_product_attention(*[x[None, None]] * 3, is_causal=True),
    "batch norm": lambda x, _: functional.batch_norm(x[..., None], None, None, x[0], x[1], training=True),
    "lstm cell": lambda x, _: torch.lstm_cell(x, (x, x), x.repeat(4, 1), x.repeat(4, 1)),
    "gru cell": lambda x, _: torch.gru_cell(x, x, x.repeat(3, 1), x.repeat(3, 1)),
    "scalar on the CPU": lambda x, scalar: (x * scalar, scalar < x),
}


def left_to_pytorch(function):
    graphs = []

    def backend(graph, examples):
        graphs.append(CompiledGraph(graph, examples, *read_options({})))
        return graph

    torch.compiler.reset()
    with FakeTensorMode():
        torch.compile(function, backend=backend, fullgraph=True)(torch.empty(8, 8, device="cuda"), torch.empty(()))
    (graph,) = graphs
    return graph.refusal or [name_of(step) for step in graph.left]


@pytest.mark.parametrize("name", CASES)
def test_no_operator_is_left(name):
    assert left_to_pytorch(CASES[name]) == []
    assert torch.backends.cudnn.enabled and torch.backends.cuda.flash_sdp_enabled()


def test_work_on_the_cpu_is_left():
    assert left_to_pytorch(lambda x, scalar: x * scalar.exp()) == ["aten.exp"]


@pytest.mark.parametrize("bias", [True, False])
def test_the_formulas_of_fused_cells(bias):
    x, state, cell = torch.randn(3, 5, 4, dtype=torch.float64)

    def fused(name, layer, last):
        formula = formula_for(getattr(torch.ops.aten, f"_thnn_fused_{name}_cell").default)
        return formula(x @ layer.weight_ih.T, state @ layer.weight_hh.T, last, layer.bias_ih, layer.bias_hh)

    lstm, gru = (kind(4, 4, bias=bias).double() for kind in (nn.LSTMCell, nn.GRUCell))
    torch.testing.assert_close(fused("lstm", lstm, cell)[:2], lstm(x, (state, cell)))
    torch.testing.assert_close(fused("gru", gru, state)[0], gru(x, state))
