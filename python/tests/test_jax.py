"""JAX's arrays and transformations."""

import pathlib
import subprocess
import sys
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import assert_identical, integers

import einjit

MODEL = einjit.Program.parse("""
input x: f32[batch, 3]
input rows: i32[2]
param w: f32[3, 4]
y = tanh(einsum("bi,io->bo", take(x, rows, axis=0), softmax(w, axis=0)))
is_positive = y > 0
total = logsumexp(y)
output y, is_positive, total
""")

each_mode = pytest.mark.parametrize("mode", [lambda function: function, jax.jit], ids=["eager", "jit"])


def model(inputs: list[jax.Array]) -> tuple[jax.Array, ...]:
    x, rows, w = inputs
    y = jnp.tanh(x[rows] @ jax.nn.softmax(w, 0))
    return y, y > 0, jax.nn.logsumexp(y)


def whole(*shape: int, dtype: Any = np.float32) -> jax.Array:
    return jnp.asarray(integers(*shape, dtype=dtype))


def model_inputs(batch: int = 5) -> list[jax.Array]:
    return [whole(batch, 3) / 3, jnp.array([-1, 2]), whole(3, 4)]


def assert_close(got: Any, want: Any) -> None:
    assert all(isinstance(x, jax.Array) for x in jax.tree.leaves(got))
    jax.tree.map(lambda got, want: np.testing.assert_allclose(got, want, 1e-5, 1e-6, strict=True), got, want)


@pytest.fixture
def with_64_bits() -> Iterator[None]:
    jax.config.update("jax_enable_x64", True)
    yield
    jax.config.update("jax_enable_x64", False)


@each_mode
@pytest.mark.usefixtures("with_64_bits")
def test_every_type_goes_in_and_out(mode: Callable[..., Any]) -> None:
    a, b = abs(integers(3, 4)), abs(integers(4, 5))
    dtypes = [*"?bhiqBHIQefdFD", jnp.bfloat16]
    pairs = [(jax.device_put(a.astype(dtype)), jax.device_put(b.astype(dtype))) for dtype in dtypes]
    results = mode(lambda pairs: [einjit.einsum("ij,jk->ik", *pair) for pair in pairs])(pairs)
    for result, dtype in zip(results, dtypes, strict=True):
        assert isinstance(result, jax.Array)
        assert_identical(np.asarray(result), (a @ b).astype(dtype))


@each_mode
def test_operands_are_promoted_as_in_jax(mode: Callable[..., Any]) -> None:
    x, counts = whole(2, 3), whole(3, dtype=np.int32)
    assert_close(mode(lambda x, n: einjit.einsum(",ij,j,i->i", 0.5, x, n, np.ones(2)))(x, counts), 0.5 * x @ counts)


@each_mode
def test_empty_arrays(mode: Callable[..., Any]) -> None:
    x = jnp.zeros((2, 0))
    assert_close(mode(lambda x: [einjit.einsum("ij->i", x), einjit.einsum("ij->j", x)])(x), [x.sum(1), x.sum(0)])


@each_mode
def test_a_program_and_its_gradients(mode: Callable[..., Any]) -> None:
    run, (x, rows, w) = einjit.compile(MODEL, model_inputs()), model_inputs()
    assert_close(mode(run)([x, rows, w]), model([x, rows, w]))

    def gradients(function: Callable[..., Any]) -> Any:
        def loss(x: jax.Array, w: jax.Array) -> Any:
            y, is_positive, total = function([x, rows, w])
            return (y * is_positive).sum() + total

        return mode(lambda: [jax.grad(loss, (0, 1))(x, w), jax.grad(lambda w: function([x, rows, w])[2])(w)])()

    assert_close(gradients(run), gradients(model))


def test_compiling_inside_a_trace() -> None:
    assert_close(jax.jit(lambda inputs: einjit.compile(MODEL, inputs)(inputs))(model_inputs()), model(model_inputs()))


def test_transformations_compose() -> None:
    def derivatives(einsum: Callable[..., jax.Array], x: jax.Array, w: jax.Array) -> list[Any]:
        def function(x: jax.Array, w: jax.Array) -> jax.Array:
            return jnp.sin(einsum("i,ij,j->", x, w, x))

        def chain(w: jax.Array) -> Any:
            return jax.lax.scan(lambda v, row: (einsum("i,ij->j", v, w) * row, None), x[0], x)[0].sum()

        return [
            jax.vmap(jax.grad(function, 1), (0, None))(x, w),
            jax.jacrev(jax.jacrev(function))(x[0], w),
            jax.grad(jax.jit(jax.checkpoint(chain)))(w),
            jax.jacfwd(chain)(w / 4),
            jax.hessian(function, (0, 1))(x[0], w),
            jax.jacrev(jax.jacfwd(function))(x[0], w),
            jax.jacfwd(jax.jacfwd(function))(x[0], w),
            jax.grad(lambda w: jax.vmap(function, (1, None))(x.T, w).sum())(w),
            jax.linear_transpose(lambda v: einsum("i,ij->j", v, w), x[0])(x[1]),
            jax.linear_transpose(jax.vmap(jax.linearize(lambda v: function(v, w), x[0])[1]), x)(x[:, 0]),
            jax.vmap(function, (0, None))(x[:0], w),
        ]

    run = jax.jit(derivatives, static_argnums=0)
    assert_close(run(einjit.einsum, whole(4, 3), whole(3, 3)), run(jnp.einsum, whole(4, 3), whole(3, 3)))


def test_complex_gradients_follow_jax() -> None:
    def gradients(einsum: Callable[..., jax.Array]) -> Any:
        gradient = jax.jit(jax.grad(lambda z, x: abs(einsum("i,ij,j->", z, x, z)), (0, 1)))
        return gradient(whole(3, dtype=np.complex64), whole(3, 3))

    assert_close(gradients(einjit.einsum), gradients(jnp.einsum))


@each_mode
def test_an_expression_with_a_constant(mode: Callable[..., Any]) -> None:
    a, b = whole(2, 3), whole(3, 4)
    expression = einjit.contract_expression("ij,jk->ik", a.shape, b, constants=[1])
    assert_close(mode(expression)(a), a @ b)
    assert_close(mode(jax.grad(lambda a: expression(a).sum()))(a), jnp.ones((2, 4)) @ b.T)


@each_mode
def test_errors(mode: Callable[..., Any]) -> None:
    with pytest.raises(einjit.InputError, match=r"\[6, 3\]"):
        mode(einjit.compile(MODEL, model_inputs()))(model_inputs(6))
    with pytest.raises(einjit.DTypeError, match="jax_enable_x64"):
        mode(lambda x: einjit.einsum("i", x, dtype=np.float64))(whole(3))
    with pytest.raises((einjit.IndexRangeError, jax.errors.JaxRuntimeError), match="index 2"):
        jax.block_until_ready(mode(einjit.compile(MODEL, model_inputs(2)))(model_inputs(2)))


def test_frameworks_do_not_mix() -> None:
    import torch

    with pytest.raises(einjit.DTypeError, match="operand 1 is from another framework"):
        einjit.einsum("i,i", whole(3), torch.ones(3))


def test_a_result_is_on_the_device_of_its_operands() -> None:
    script = """if True:
        import einjit, jax
        jax.config.update("jax_num_cpu_devices", 2)
        for device in jax.devices("cpu"):
            y = einjit.einsum("i,i->", *[jax.device_put(jax.numpy.ones(3), device)] * 2)
            print(y, y.devices() == {device})
    """
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "3.0 True\n" * 2


def test_several_devices() -> None:
    tests = pathlib.Path(__file__).with_name("on_four_devices.py")
    subprocess.run([sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", tests], check=True)


@each_mode
def test_an_unused_output_takes_no_part_in_a_gradient(mode: Callable[..., Any]) -> None:
    heads = mode(einjit.jit(lambda x, a, table: ((x * x).sum(), (x * a) @ table, table.max())))
    x, table = jnp.array([1.0, 2.0]), jnp.array([[0.0, -np.inf], [-1.0, -2.0]])
    assert_close(jax.grad(lambda x, a: heads(x, a, table)[0], (0, 1))(x, x), (2 * x, 0 * x))
    assert_close(jax.grad(lambda x: heads(x, x, table)[2])(x), 0 * x)
    assert_close(jax.jacrev(jax.grad(lambda x: heads(x, x, table)[0]))(x), 2 * jnp.eye(2))


@each_mode
def test_a_numpy_operand_may_be_refilled(mode: Callable[..., Any]) -> None:
    # JAX shares the memory of an array that is aligned like this.
    memory = np.empty(1024 + 16, np.float32)
    batch = memory[-memory.ctypes.data % 64 // 4 :][:1024]

    def loss(w: jax.Array) -> Any:
        total = 0
        for value in 1, 10:
            batch[:] = value
            total += einjit.einsum("i,i->", batch, w)
        batch[:] = np.nan
        return total

    assert_close(mode(jax.value_and_grad(loss))(jnp.ones(1024)), (jnp.float32(11 * 1024), jnp.full(1024, 11.0)))


def test_only_what_the_backward_program_reads_is_saved() -> None:
    x, w = whole(2, 3), whole(3, 4)
    assert_close(jax.tree.leaves(jax.vjp(lambda x: einjit.einsum("ij,jk", x, w), x)[1]), [w])
