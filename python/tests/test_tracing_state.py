"""A jitted function follows whatever it reads from outside, and runs its Python again only when it has to."""

import contextvars
import dataclasses
import functools
import gc
import itertools
import sys
import types
import weakref

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from helpers import assert_identical

import einjit

X = np.array([1.0, 2.0])
FACTOR = 2.0


class Slotted:
    __slots__ = ("gain",)


class Layer:
    shared = 1.0

    def __init__(self):
        self.gain, self.options, self.parts = 1.0, {"gain": 1.0}, [1.0]

    @property
    def doubled(self):
        return 2 * self.gain

    def __call__(self, x):
        return x * FACTOR


def test_every_route_to_a_number_is_followed(monkeypatch):
    layer, slotted, module, variable = Layer(), Slotted(), types.ModuleType("settings"), contextvars.ContextVar("gain")
    slotted.gain = module.gain = 1.0
    variable.set(1.0)
    monkeypatch.setitem(sys.modules, "settings", module)
    cached, reference = functools.cache(Layer), weakref.ref(layer)
    bound = functools.partial(lambda owner, x: x * owner.gain, layer)
    names = itertools.cycle(["gain"])

    def imported(x):
        from settings import gain

        return x * gain

    routes = [
        lambda x: x * layer.gain,
        lambda x: x * layer.doubled,
        lambda x: x * layer.shared,
        lambda x: x * layer.options["gain"],
        lambda x: x * sum(layer.parts),
        lambda x: x * getattr(layer, "extra", 1.0),
        lambda x: x * getattr(layer, next(names)),
        lambda x: x * slotted.gain,
        lambda x: x * module.gain,
        lambda x: x * variable.get(),
        lambda x: x * cached().gain,
        lambda x: x * reference().gain,
        lambda x, owner=layer: x * owner.gain,
        layer,
        bound,
        imported,
    ]
    jitted = [einjit.jit(route) for route in routes]
    for gain in 3.0, 4.0, 3.0:
        for at, (route, function) in enumerate(zip(routes, jitted, strict=True)):
            assert function(X).tolist() == route(X).tolist(), at
        layer.gain = layer.extra = layer.options["gain"] = slotted.gain = module.gain = cached().gain = gain
        layer.parts.append(gain)
        variable.set(gain)
        monkeypatch.setattr(Layer, "shared", gain)
        monkeypatch.setitem(globals(), "FACTOR", gain)


def test_what_numpy_computes_from_an_outer_array_follows_its_elements():
    w, start = np.ones((2, 2)), np.ones(2)

    def recurrence(x):
        state = start
        for _ in range(2):
            state = state @ w + x
        return state

    functions = [lambda x: x @ (w * 2), lambda x: x @ w / w.sum(), lambda x: x if w[0, 0] > 2 else -x, recurrence]
    jitted = list(map(einjit.jit, functions))
    for _ in range(3):
        for function, compiled in zip(functions, jitted, strict=True):
            assert_identical(compiled(X), function(X))
        w *= 2


def test_state_that_the_function_changes_itself():
    class Counter:
        steps, history = 0, ()

        @einjit.jit(static="self")
        def stepped(self, x):
            self.steps += 1
            return x * self.steps

        @einjit.jit(static="self")
        def remembered(self, x):
            self.history = (*self.history, 1)
            return x * len(self.history)

    counter = Counter()
    assert [counter.stepped(X)[0] for _ in range(3)] == [1, 2, 3]
    assert [counter.remembered(X)[0] for _ in range(3)] == [1, 2, 3]


def test_random_numbers_are_drawn_at_each_call():
    generator = np.random.default_rng(0)
    noisy = einjit.jit(lambda x: x + generator.normal(size=2))
    assert_identical(np.array([noisy(X), noisy(X)]), X + np.random.default_rng(0).normal(size=(2, 2)))
    legacy = einjit.jit(lambda x: x + np.random.rand())
    assert legacy(X)[0] != legacy(X)[0]

    def dropout(x):
        return x * (torch.rand(x.shape) > 0.5)

    draws = []
    for function in dropout, einjit.jit(dropout):
        torch.manual_seed(0)
        draws.append([function(torch.ones(32)).tolist() for _ in range(3)])
    assert draws[0] == draws[1]


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.ModuleList([torch.nn.Linear(2, 2), torch.nn.Linear(2, 2)])
        self.mixture = torch.nn.Parameter(torch.zeros(2))
        self.traces = []

    def plain(self, x):
        for layer in self.layers:
            x = x @ layer.weight.T + layer.bias
        return (x * self.mixture.softmax(0)).sum() * (0.5 if self.training else 1.0)

    @einjit.jit(static="self")
    def forward(self, x):
        self.traces.append(None)
        return self.plain(x)


def assert_like_plain(model, x):
    got, want = model(x), model.plain(x)
    torch.testing.assert_close(got, want)
    parameters = [each for each in model.parameters() if each.requires_grad]
    torch.testing.assert_close(torch.autograd.grad(got, parameters), torch.autograd.grad(want, parameters))


@pytest.mark.parametrize("validation", [torch.no_grad, torch.inference_mode])
def test_a_module_through_its_life(validation):
    model, x = Model(), torch.ones(3, 2)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for _ in range(3):
        with validation():
            torch.testing.assert_close(model.eval()(x), model.plain(x))
        assert_like_plain(model.train(), x)
        model(x).backward()
        optimizer.step()
    assert len(model.traces) == 2

    model.mixture.data = torch.tensor([1.0, -1.0])
    assert_like_plain(model, x)
    other = Model()
    torch.testing.assert_close(torch.func.functional_call(model, dict(other.named_parameters()), x), other.plain(x))
    assert_like_plain(model, x)
    model.load_state_dict(other.state_dict(), assign=True)
    model.layers.append(torch.nn.Linear(2, 2))
    assert_like_plain(model, x)
    assert_like_plain(model.double(), x.double())


def test_values_and_shapes_that_python_reads_from_tensors():
    w = torch.tensor([1.0, -1.0, 2.0])
    functions = [lambda x: x * w.max().item(), lambda x: x * len(w[w > 0]), lambda x: x * w[w > 0].sum()]
    jitted, x = list(map(einjit.jit, functions)), torch.ones(2)
    for _ in range(2):
        for function, compiled in zip(functions, jitted, strict=True):
            torch.testing.assert_close(compiled(x), function(x))
        w.data.neg_()


def test_no_grad_within_the_function_stops_gradients():
    def centred(x):
        with torch.no_grad():
            mean = x.mean()
        return (x - mean).sum()

    x = torch.tensor([1.0, 2.0], requires_grad=True)
    assert torch.autograd.grad(einjit.jit(centred)(x), x)[0].tolist() == [1, 1]


def test_an_array_that_is_made_under_jax_jit_is_not_kept():
    shifted, x = einjit.jit(lambda x: x + jnp.arange(2.0)), jnp.ones(2)
    assert jax.jit(shifted)(x).tolist() == jax.jit(lambda x: shifted(x))(x).tolist() == shifted(x).tolist() == [1, 2]


def test_equal_static_arguments_with_other_types_inside():
    @dataclasses.dataclass(frozen=True)
    class Settings:
        gain: object

    x = np.int8([1, 2])
    for wrap, unwrap in [
        (lambda gain: Settings(Settings(gain)), lambda settings: settings.gain.gain),
        (lambda gain: frozenset([gain]), min),
        (lambda gain: {gain: None}, min),
        (lambda gain: Settings(np.array(gain)), lambda settings: settings.gain.item()),
    ]:
        times = einjit.jit(lambda x, settings, unwrap=unwrap: x * unwrap(settings), static="settings")
        for gain in 100, 100.0, 1, True:
            assert_identical(times(x, wrap(gain)), x * gain)


def test_replaced_arrays_are_let_go_and_nothing_compiles_again():
    state = types.SimpleNamespace(w=np.ones(2))
    total = einjit.jit(lambda x: (x * state.w).sum())
    first, compiled = weakref.ref(state.w), total.compiled(X)
    total(np.ones((3, 2)))
    state.w = np.zeros(2)
    assert total(X) == 0 and total.compiled(X) is compiled
    gc.collect()
    assert first() is None


def test_a_debugger_keeps_its_hook():
    seen = []

    def hook(frame, event, argument):
        seen.append(frame.f_code.co_name)

    def doubled(x):
        return x * 2

    previous = sys.gettrace()
    sys.settrace(hook)
    try:
        einjit.jit(doubled)(X)
        assert sys.gettrace() is hook
    finally:
        sys.settrace(previous)
    assert "doubled" in seen
