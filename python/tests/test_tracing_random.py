"""Random functions give under `jit` what they give when run plainly, on each library's arrays, as state changes."""

import os
import random
import types
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

import einjit

SEED, CASES = int(os.environ.get("EINJIT_TEST_SEED", 0)), int(os.environ.get("EINJIT_TEST_CASES", 150))
N = 3

# Each takes and gives N x N values. `{a}` and `{b}` are such values, `{s}` is a number and `{m}` is a mask.
EXPRESSIONS = [
    "{a} + {b}",
    "{a} - {s}",
    "{s} * {a}",
    "{a} * {b}",
    "{a} / ({b} * {b} + 1)",
    "{a} / 4",
    "{a} @ {b}",
    "{a} ** 2",
    "({a} * {a} + 1) ** {s}",
    "2.0 ** ({a} > 0)",
    "{a} * {m}",
    "{a}.T",
    "{a} - {a}.sum(0)",
    "{a} - {b}.sum() / ({m}.sum() + 1)",
    "{a} + {b}[1]",
    "{a} * {b}[0, 2]",
    "{a}[order]",
    "{a}.reshape(N * N)[:N] + {b}",
    "xp.tanh({a})",
    "xp.where({m}, {a}, {s})",
    "xp.where({m}, {a}, {b})",
    "xp.maximum({a} + 0.125, {b} * 3)",
    "{a} if state.flag else -{a}",
    "helper({a})",
    "state({a})",
    "{a} * (({s} > 0) * {s})",
]
OWN_EXPRESSIONS = {
    "numpy": ["{a}.transpose(0, 1)", "{a} - {a}.max(1)", "{a}.mean(1, keepdims=True) * {b}"],
    "torch": ["{a}.transpose(-2, -1)", "{a} - {a}.max(1).values", "{a} + {a}.min(0)[1]", "{a}.sum(1, True) * {b}"],
    "jax": ["{a}.transpose(0, 1)", "{a} - {a}.mean(1)", "{a}.astype(int) * {b}"],
}
STATEMENTS = ["{new} += {s}", "{new} *= {b}", "for row in {new}: row -= {b}[0]", "alias = {new}.T; alias += 1"]
OUTSIDE = ["state.w", "state.w.T", "(state.w * 2)", "state.table['w']", "state.layers[1]", "weights", "xp.exp(weights)"]
NUMBERS = ["2", "0.5", "rate", "(1 - rate)", "state.gain", "GAIN", "np.log(2)", "float(weights.sum() > 0)"]

PRELUDE = """
def helper(x):
    return x * GAIN

class State:
    def __call__(self, x):
        return x + self.table["gain"]
"""


def make_source(rng, library):
    values, lines = ["x", "y"], []

    def fill(template, **more):
        a, b = rng.choice(values[-3:]), rng.choice(OUTSIDE if rng.random() < 0.4 else values)
        return template.format(a=a, b=b, s=rng.choice(NUMBERS), m=f"({rng.choice(values[:2])} > 0)", **more)

    for step in range(rng.randint(1, 5)):
        lines.append(f"v{step} = ({fill(rng.choice(EXPRESSIONS + OWN_EXPRESSIONS[library]))}) * 1")
        if rng.random() < 0.2:
            lines.append(fill(rng.choice(STATEMENTS), new=f"v{step}"))
        values.append(f"v{step}")
    return "def function(x, y, rate):\n" + "".join(f"    {line}\n" for line in lines) + f"    return {values[-1]}\n"


class World:
    """A function with the state that it reads, for one library."""

    def __init__(self, rng, library):
        self.rng, self.library = rng, library
        self.source = make_source(rng, library)
        self.scope = {"np": np, "N": N, "order": [2, 0, 0], "GAIN": 2, "__name__": "generated"}
        exec(PRELUDE + self.source, self.scope)
        state = self.scope["state"] = self.scope["State"]()
        state.flag, state.gain, state.w = True, 3, self.array("float32")
        state.table, state.layers = {"w": self.array("float32"), "gain": 1}, [None, self.array("float32")]
        self.scope["weights"] = self.array("float32")
        self.dtypes = rng.choice(["float32", "float32", "int32"]), rng.choice(["float32", "int16", "float64", "int32"])
        own = {"numpy": np, "torch": torch, "jax": jnp}[library]
        self.scope["xp"] = types.SimpleNamespace(
            **{name: self.either(own, name) for name in ("tanh", "exp", "where", "maximum")}
        )

    @staticmethod
    def either(module, name):
        def function(*operands):
            is_traced = any(isinstance(x, einjit.TracedArray) for x in operands)
            return getattr(einjit if is_traced else module, name)(*operands)

        return function

    def array(self, dtype):
        values = np.random.default_rng(self.rng.getrandbits(32)).uniform(-2, 2, (N, N)).astype(dtype)
        if self.library == "torch":
            return torch.tensor(values, requires_grad="float" in dtype)
        return jnp.asarray(values) if self.library == "jax" else values

    def change(self):
        state, scope, number = self.scope["state"], self.scope, self.rng.choice([1, 1.0, 3, 0.25])
        changes = [
            lambda: setattr(state, "flag", not state.flag),
            lambda: setattr(state, "gain", number),
            lambda: setattr(state, "w", self.array("float32")),
            lambda: state.table.update(w=self.array("float32"), gain=number),
            lambda: state.layers.__setitem__(1, self.array("float32")),
            lambda: scope.update(GAIN=number),
            lambda: scope.update(weights=self.array("float32")),
        ]
        for w in state.w, scope["weights"], state.layers[1]:
            if self.library == "numpy":
                changes.append(lambda w=w: np.negative(w, out=w))
            elif self.library == "torch":
                changes += [lambda w=w: w.data.neg_(), lambda w=w: setattr(w, "data", self.array("float32").data)]
        for change in self.rng.sample(changes, 3):
            change()

    def results(self, function, x, y, rate, wants_gradients):
        """The value, and then the gradients of a weighted sum of it, as NumPy's arrays or None."""
        weights = np.arange(N * N, dtype=np.float32).reshape(N, N) / 8
        if self.library == "torch":
            with torch.set_grad_enabled(wants_gradients):
                value = function(x, y, rate)
            state = self.scope["state"]
            leaves = [w for w in (x, y, state.w, state.table["w"], self.scope["weights"]) if w.requires_grad]
            if not value.requires_grad:
                return [value.numpy()]
            total = (value * torch.tensor(weights)).sum()
            gradients = torch.autograd.grad(total, leaves, materialize_grads=True)
            return [each.detach().numpy() for each in (value, *gradients)]
        value = function(x, y, rate)
        if self.library == "jax" and wants_gradients and x.dtype == value.dtype == np.float32:
            return [np.asarray(value), np.asarray(jax.grad(lambda x: (function(x, y, rate) * weights).sum())(x))]
        return [np.asarray(value)]


def check(seed, library):
    """Returns how many calls it has compared."""
    rng = random.Random(f"{SEED} {library} {seed}")
    world = World(rng, library)
    plain, compared = world.scope["function"], 0
    jitted = einjit.jit(plain)
    for _ in range(4):
        arguments = *map(world.array, world.dtypes), rng.choice([0.25, -0.5]), rng.random() < 0.6
        try:
            with warnings.catch_warnings(action="error", category=RuntimeWarning):
                wanted = world.results(plain, *arguments)
        except (RuntimeError, TypeError, ValueError, RuntimeWarning):
            # The library refuses this function, so it has no plain meaning.
            continue
        for got, want in zip(world.results(jitted, *arguments), wanted, strict=True):
            scale = max(1.0, np.abs(want).max())
            np.testing.assert_allclose(got, want, rtol=0, atol=1e-4 * scale, strict=True, err_msg=world.source)
        compared += 1
        world.change()
    return compared


@pytest.mark.parametrize("library", ["numpy", "torch", "jax"])
def test_a_jitted_function_is_the_plain_one(library):
    cases = CASES // 3 if library == "jax" else CASES
    assert sum(check(seed, library) for seed in range(cases)) > 2 * cases
