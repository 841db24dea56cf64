"""Jitted functions and einjit's own are part of the graphs of `torch.compile`, whatever its backend."""

import dataclasses
import functools
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch import nn
from torch._dynamo.testing import CompileCounterWithBackend
from torch_helpers import observe, real

import einjit
import einjit.torch

BACKENDS = ["einjit", "eager", "aot_eager"]
torch.manual_seed(0)


def counted(function, backend="einjit", **settings):
    torch.compiler.reset()
    counter = CompileCounterWithBackend(backend)
    return torch.compile(function, backend=counter, **{"fullgraph": True} | settings), counter


def assert_same(function, run, *inputs):
    torch.testing.assert_close(observe(function, run, inputs), observe(function, function, inputs))


def by_name(x, y):
    rows = einjit.argmax(y, axis=0)
    z = einjit.where(x > 0, einjit.exp(x), einjit.pow(einjit.abs(y), 1.5))
    return (
        einjit.logsumexp(einjit.concat([z, y], axis=1), axis=(0,), keepdims=True),
        einjit.cast(einjit.take(z, rows, 0), torch.float32),
        einjit.reshape(einjit.transpose(z), (x.shape[1], -1)),
        einjit.einsum("ij,kj->ik", z, einjit.stop_gradient(y), semiring="log"),
        einjit.log10(einjit.array(einjit.softmax(x, 1))),
        einjit.stop_gradient(z),
    )


@dataclasses.dataclass
class Pair:
    first: torch.Tensor
    second: torch.Tensor


@einjit.jit(static="power")
def structured(pair, others, *, power, count=1):
    return {"pair": Pair(pair.second**power, pair.first * others["rate"] * count), "name": "a", "none": None}


def in_containers(x, y):
    result = structured(Pair(x, y.exp()), {"rate": 0.5}, power=0.25, count=3)
    assert result["name"] == "a" and result["none"] is None
    return result["pair"].first, result["pair"].second


with_gradient = einjit.value_and_grad(lambda w, e: (e.exp() @ w.softmax(0)).log().sum(), stability="logspace_max")
mapped = einjit.vmap(lambda x, y: np.outer(x, y).max(0))


def transformed(x, y):
    return with_gradient(x[0], y - 900), mapped(x, y), einjit.jvp(torch.sin, (x,), (y,)), torch.vmap(einjit.exp)(x)


def advance(rate, carry, row):
    return carry * rate + row, carry.sum()


def looped(x, y):
    w, scale = y.T @ y, 0.5

    def step(carry, row, shift=1):
        return einjit.tanh(carry @ w * scale + row + shift), carry

    return einjit.scan(step, x[0], y, reverse=True), einjit.scan(functools.partial(advance, y[0]), x[0], x)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("function", [by_name, in_containers, transformed, looped])
def test_calls_are_part_of_one_graph(function, backend):
    run, _ = counted(function, backend)
    for _ in range(2):
        assert_same(function, run, real(3, 4), real(3, 4))


def test_no_import_is_needed():
    call = "torch.compile(lambda x: einjit.exp(x + 0), backend='eager', fullgraph=True)(torch.zeros(()))"
    script = f"import einjit, torch; print({call}.item())"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout.split() == [b"1.0"]


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.w, self.linear, self.shift = nn.Parameter(real(4, 4)), nn.Linear(4, 2).double(), np.arange(4.0)
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, x):
        return mix(self, x.sin()) * self.w.sum()


@einjit.jit(static="layer")
def mix(layer, x):
    layer.calls.add_(1)
    return layer.linear(x @ layer.w.softmax(0) + layer.shift) * layer.calls


@pytest.mark.parametrize("backend", BACKENDS)
def test_what_a_jitted_function_reads_from_outside_is_followed(backend):
    model = Layer()
    run, counter = counted(model, backend)
    for calls in 1, 2, 3:
        x = real(3, 4)
        got = run(x).sum()
        hidden = x.sin() @ model.w.softmax(0) + torch.from_numpy(model.shift)
        want, sources = (model.linear(hidden) * calls * model.w.sum()).sum(), [x, *model.parameters()]
        torch.testing.assert_close([got, torch.autograd.grad(got, sources)], [want, torch.autograd.grad(want, sources)])
        assert counter.frame_count == max(calls - 1, 1)
        model.w.data += real(4, 4)
        model.shift += 1
        if calls == 2:
            model.w = nn.Parameter(real(4, 4))


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_variable_that_changes_compiles_again_and_a_float_does_not(backend):
    settings = {"scale": 2}
    jitted = einjit.jit(lambda x, rate: torch.tanh(x * settings["scale"]) * rate)
    run, counter = counted(function := lambda x, rate: jitted(x + 1, rate).sum(), backend)
    for settings["scale"], rate in (2, 0.1), (2, 0.2), (2, 0.3), (2, 0.4), (3, 0.5):
        assert_same(function, run, real(3), rate)
    assert counter.frame_count == 3


flattened = einjit.jit(lambda x, w: (np.tanh(x @ w).reshape(-1), np.diff(x, axis=0), x.argmax(0)))


def resized(x, w):
    flat, steps, places = flattened(x, w)
    gram = einjit.einsum("bti,cti->bc", x, x)
    return flat.view(x.shape[0], -1), steps + x[1:], places, einjit.exp(gram), einjit.concat([gram, x[..., 0]], 1)


@pytest.mark.parametrize("backend", BACKENDS)
def test_one_graph_serves_all_sizes(backend):
    run, counter = counted(resized, backend)
    for batch, length in (3, 4), (5, 6), (4, 9), (7, 7), (12, 3):
        assert_same(resized, run, real(batch, length, 2), real(2, 3))
    assert counter.frame_count == 2


@pytest.mark.parametrize("backend", ["einjit", "aot_eager"])
@pytest.mark.parametrize("jitted", [einjit.jit(lambda x: x[:20] * 2), einjit.jit(lambda x: x / len(x))])
def test_sizes_that_a_graph_does_not_serve_get_another(jitted, backend):
    run, _ = counted(function := lambda x: (y := jitted(x)) + y.shape[0], backend, dynamic=True)
    for length in 3, 4, 25:
        assert_same(function, run, real(length))


@pytest.mark.parametrize("is_whole", [True, False])
def test_a_size_as_an_argument(is_whole):
    run, _ = counted(function := lambda x: einjit.reshape(x + 1, (len(x), 2, 2)) * 2, fullgraph=is_whole)
    for length in 3, 5, 6:
        assert_same(function, run, real(length, 4))


class Scaled:
    factor = 3

    @einjit.jit(static="self")
    def of(self, x):
        return x.exp() * self.factor


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_jitted_method_is_part_of_the_graph(backend):
    scaled = Scaled()
    run, counter = counted(function := lambda x: scaled.of(x + 1).sum(), backend)
    assert_same(function, run, real(3, 4))
    assert counter.frame_count == 1


def test_a_jitted_function_keeps_its_options():
    jitted = einjit.jit(lambda x, power: (x @ x @ x).sum() ** power, memory_limit=8, static=["power"])
    with pytest.raises(torch._dynamo.exc.TorchDynamoException, match="OutOfMemoryError"):
        counted(lambda x: jitted(x + 1, 2), "eager")[0](torch.ones(64, 64))


def test_what_cannot_be_part_of_a_graph_breaks_it():
    generator = np.random.default_rng(0)
    jitted, x = einjit.jit(lambda x: x * generator.random()), torch.ones((), dtype=torch.float64)
    with pytest.raises(torch._dynamo.exc.Unsupported, match="no guard can follow"):
        counted(lambda x: jitted(x) + 1)[0](x)
    run, _ = counted(lambda x: jitted(x + 1) + 1, fullgraph=False)
    assert len({run(x).item() for _ in range(3)}) == 3


def test_a_variable_that_the_compiled_function_sets_is_seen():
    settings = {"scale": 2}
    jitted = einjit.jit(lambda x: x * settings["scale"])

    def function(x):
        settings["scale"] = 3
        return jitted(x + 1)

    assert counted(function, fullgraph=False)[0](torch.ones(())) == 6


def test_an_error_is_the_calls_own():
    run, _ = counted(lambda x: einjit.sum(x + 1, axis=3), fullgraph=False)
    with pytest.raises(einjit.InputError, match="axis"):
        run(torch.ones(2))
