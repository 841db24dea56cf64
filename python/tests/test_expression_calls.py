"""Expressions as opt_einsum's users write them, and with the arrays of frameworks as constants."""

import pickle
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from helpers import assert_identical, integers

import einjit

A, B = integers(3, 4), integers(4, 3)


@pytest.mark.parametrize("out", [np.empty((3, 3)), np.empty((3, 3), order="F"), np.empty((3, 3), np.float32)])
def test_out(out: Any) -> None:
    expression = einjit.contract_expression("ij,jk", A.shape, B.shape)
    for a in A, (2 * A).tolist():
        assert expression(a, B, out=out) is out
        np.testing.assert_array_equal(out, a @ B)


def test_out_may_overlap_an_operand_or_have_no_axes() -> None:
    x = integers(40, 40)
    want = x @ x
    assert_identical(einjit.contract_expression("ij,jk", x.shape, x.shape)(x, x, out=x), want)
    assert einjit.contract_expression("ij->", A.shape)(A, out=np.empty((), np.float32)) == A.sum()


@pytest.mark.parametrize(
    ("out", "words"), [(np.zeros(3), "shape"), (np.zeros((3, 3), int), "int64"), ([0], "NumPy array")]
)
def test_a_bad_out_stays_as_it_was(out: Any, words: Any) -> None:
    with pytest.raises(einjit.Error, match=words):
        einjit.contract_expression("ij,jk", A.shape, B.shape)(A / 7, B, out=out)
    assert not np.any(out)


def test_sublists() -> None:
    assert_identical(einjit.contract_expression(A.shape, [0, 1], B.shape, [1, 2], [2, 0])(A, B), (A @ B).T)
    assert_identical(einjit.contract_expression(A.shape, [..., 1], B, [1, 2], constants=[1])(A), A @ B)


def test_limits_may_be_floats_and_paths_arrays() -> None:
    subscripts, shapes, path = "ab,bc,cd->ad", [(64, 64)] * 3, np.array([[1, 2], [0, 1]])

    def slices(limit: Any) -> Any:
        expression = einjit.contract_expression(subscripts, *shapes, optimize=path, memory_limit=limit)
        assert expression.path == path.tolist()
        return len(expression.slices(float))

    assert slices(3e4) == slices(30_000) > 1 == slices(np.inf)
    assert einjit.contract_path(subscripts, *shapes, shapes=True, optimize=list(path), max_elements=1e2)[1].slices > 1


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32, torch.complex64])
def test_a_parameter_as_a_constant(dtype: Any) -> None:
    w, x = torch.nn.Parameter(torch.tensor(B).to(dtype)), torch.tensor(A).to(dtype).requires_grad_()
    expression = einjit.contract_expression("ij,jk", x.shape, w.conj(), constants=[1])
    want = x @ w.detach().clone()
    w.data.zero_()
    for each in expression, pickle.loads(pickle.dumps(expression)):
        got = each(x)
        torch.testing.assert_close(got, want, rtol=0, atol=0)
        gradients = [torch.autograd.grad(y, x, torch.ones_like(y), retain_graph=True)[0] for y in (got, want)]
        torch.testing.assert_close(*gradients, rtol=0, atol=0)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int32"])
@pytest.mark.parametrize("w", [B, B.astype(int), jnp.asarray(B), jnp.asarray(B, "bfloat16")], ids=lambda w: w.dtype)
def test_constants_beside_jax_are_promoted_as_in_einsum(dtype: Any, w: Any) -> None:
    x = jnp.asarray(A, dtype)
    expression, want = einjit.contract_expression("ij,jk", x.shape, w, constants=[1]), jnp.einsum("ij,jk", x, w)
    for got in expression(x), jax.jit(expression)(x):
        assert isinstance(got, jax.Array) and got.dtype == want.dtype and (got == want).all()


def test_constants_in_a_traced_function() -> None:
    expression = einjit.contract_expression("ij,jk", A.shape, torch.tensor(B).bfloat16(), constants=[1])
    assert_identical(einjit.jit(lambda x: expression(x) + 1)(np.float32(A)), np.float32(A @ B + 1))


def test_tensordot_and_transpose_stay_in_one_compiled_graph() -> None:
    import einjit.torch

    def function(a: Any, b: Any) -> Any:
        return einjit.transpose(einjit.tensordot(a, b, 1), (1, 0))

    got = torch.compile(function, fullgraph=True, backend="aot_eager")(torch.tensor(A), torch.tensor(B))
    assert_identical(got.numpy(), (A @ B).T)


def test_operands_in_one_list() -> None:
    a, b = torch.tensor(A, requires_grad=True), torch.tensor(B)
    for subscripts, operands in ("ij,jk", [a, b]), ("ij,jk", (a, b)), ("ij->j", [a]), ("...j->...", [a]):
        torch.testing.assert_close(einjit.einsum(subscripts, operands), torch.einsum(subscripts, operands))
    assert_identical(einjit.einsum("ij->j", [b[0], b[1]]), B[0] + B[1])
    assert_identical(einjit.einsum("ij->ji", [b[0]]), B[:1].T)
