"""JAX with several devices. `test_jax.py` runs these in a process of their own, since JAX counts its devices once."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import integers
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as Spec

import einjit

jax.config.update("jax_num_cpu_devices", 4)

DEVICES = jax.devices("cpu")
MESH = Mesh(np.reshape(DEVICES, (2, 2)), ("rows", "columns"))
X, W = (jnp.asarray(integers(*shape, dtype=np.float32)) / 4 for shape in [(4, 4), (4, 6)])


def assert_close(got, want):
    jax.tree.map(lambda got, want: np.testing.assert_allclose(got, want, 1e-4, 1e-5, strict=True), got, want)


def derivatives(f):
    def loss(x, w):
        return sum(jnp.sin(y).sum() for y in jax.tree.leaves(f(x, w)))

    def penalty(x, w):
        return sum((g * g).sum() for g in jax.grad(loss, (0, 1))(x, w))

    def tangents(x, w):
        return jax.jvp(f, (x, w), (x + 1, w - 1))[1]

    return jax.jit(lambda x, w: [f(x, w), jax.grad(loss, 1)(x, w), jax.grad(penalty, (0, 1))(x, w), tangents(x, w)])(
        X, W
    )


def product(x, w):
    return einjit.einsum("ij,jk->ik", x, w)


@pytest.mark.parametrize("check_vma", [True, False])
@pytest.mark.parametrize(("rows", "columns"), [("rows", None), ("rows", "columns"), (None, None)])
def test_replicated_and_varying_operands(rows, columns, check_vma):
    specs = {"in_specs": (Spec(rows), Spec(None, columns)), "out_specs": Spec(rows, columns)}
    assert_close(derivatives(jax.shard_map(product, mesh=MESH, check_vma=check_vma, **specs)), derivatives(jnp.matmul))


def test_shard_map_without_jit():
    f = jax.shard_map(product, mesh=MESH, in_specs=(Spec("rows"), Spec()), out_specs=Spec("rows"))
    assert_close(f(X, W), X @ W)
    assert_close(jax.grad(lambda w: f(X, w).sum())(W), jax.grad(lambda w: (X @ w).sum())(W))


def test_a_gradient_inside_shard_map():
    def step(x, w):
        return jax.grad(lambda w: jax.lax.psum(jax.vmap(product, (0, None))(x[:, None], w).sum(), "rows"))(w)

    f = jax.shard_map(step, mesh=MESH, in_specs=(Spec("rows"), Spec()), out_specs=Spec())
    assert_close(jax.jit(f)(X, W), jax.grad(lambda w: (X @ w).sum())(W))


def test_an_output_of_replicated_operands_is_replicated():
    def outputs(x, w):
        return (x @ w) ** 2, (w * w).sum(), np.float32([1, 2])

    specs = {"in_specs": (Spec("rows"), Spec()), "out_specs": (Spec("rows"), Spec(), Spec())}
    assert_close(derivatives(jax.shard_map(einjit.jit(outputs), mesh=MESH, **specs)), derivatives(outputs))


@pytest.mark.parametrize("kind", ["Auto", "Explicit"])
def test_sharded_operands_under_jit(kind):
    mesh = jax.make_mesh((2,), ("rows",), (getattr(jax.sharding.AxisType, kind),), devices=DEVICES[:2])
    x = jax.device_put(X, NamedSharding(mesh, Spec("rows")))
    with jax.set_mesh(mesh):
        got = jax.jit(jax.grad(lambda x, w: jnp.sin(product(x, w)).sum(), (0, 1)))(x, W)
    assert_close(got, jax.grad(lambda x, w: jnp.sin(x @ w).sum(), (0, 1))(X, W))


@pytest.mark.parametrize("dtype", [jnp.float32, jnp.bfloat16])
def test_a_result_is_committed_only_if_an_operand_is(dtype):
    x, w = X.astype(dtype), W.astype(dtype)
    far = jax.device_put(w, DEVICES[1])
    for operands in (x, w), (x, far), (np.asarray(X), far):
        got, want = product(*operands), jnp.einsum("ij,jk->ik", *operands)
        assert (got.committed, got.devices()) == (want.committed, want.devices())
    assert_close((product(x, w) + far).astype(np.float32), (x @ w + w).astype(np.float32))
