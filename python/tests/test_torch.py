"""PyTorch's tensors, autograd and compiler."""

import gc
import subprocess
import sys
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
import pytest
import torch
from helpers import integers
from torch.autograd import gradcheck, gradgradcheck
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close

import einjit

MODEL = einjit.Program.parse("""
input x: f64[batch, 3]
input rows: i64[2]
param w: f64[3, 4]
y = tanh(einsum("bi,io->bo", take(x, rows, axis=0), softmax(w, axis=0)))
is_positive = y > 0
total = logsumexp(y)
output y, is_positive, total
""")


def model(x: torch.Tensor, rows: torch.Tensor, w: torch.Tensor) -> tuple[torch.Tensor, ...]:
    y = torch.tanh(x[rows] @ w.softmax(0))
    return y, y > 0, y.logsumexp((0, 1))


def leaf(*shape: int, dtype: torch.dtype = torch.float64) -> torch.Tensor:
    return torch.randn(shape, dtype=dtype, generator=torch.Generator().manual_seed(sum(shape))).requires_grad_()


def model_inputs(batch: int = 5) -> list[torch.Tensor]:
    return [leaf(batch, 3), torch.tensor([-1, 2]), leaf(3, 4)]


def whole(*shape: int) -> torch.Tensor:
    return torch.from_numpy(integers(*shape))


def assert_same(got: Any, want: Any) -> None:
    assert_close(got, want, rtol=0, atol=0)


@pytest.mark.parametrize("name", [*(np.dtype(code).name for code in "?bhiqBHIQefdFD"), "bfloat16"])
def test_every_type_goes_in_and_out(name: str) -> None:
    a, b, dtype = whole(3, 4).abs(), whole(4, 5).abs(), getattr(torch, name)
    assert_same(einjit.einsum("ij,jk->ik", a.to(dtype), b.to(dtype)), (a @ b).to(dtype))


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x.T,
        lambda x: x[1:, ::2],
        lambda x: x[:1].expand(5, 6),
        lambda x: x[:0],
        lambda x: (x + 2j * x).conj(),
        lambda x: (x + 2j * x).conj().imag,
        torch.nn.Parameter,
    ],
)
def test_views_are_read_as_they_look(view: Callable[[torch.Tensor], torch.Tensor]) -> None:
    x = view(whole(4, 6))
    assert_same(einjit.einsum("ij,kj->ik", x, x), torch.einsum("ij,kj->ik", x, x))


def test_an_input_is_not_copied() -> None:
    # A copy would take 512 GiB.
    x = torch.ones(1, dtype=torch.float64).expand(1 << 18, 1 << 18)
    assert einjit.einsum("ii", x).item() == 1 << 18


def test_a_result_is_writable_and_outlives_its_call() -> None:
    x = whole(200, 200)
    result, reference = einjit.einsum("ij->ji", x), weakref.ref(x)
    del x
    gc.collect()
    assert reference() is None
    other = einjit.einsum("ij->ji", torch.zeros_like(result))
    assert_same(result.add_(1), whole(200, 200).T + 1)
    assert not other.any()


def test_other_operands_join_tensors() -> None:
    x, backwards = whole(2, 3), integers(3)[::-1]
    want = 0.1 * (x @ torch.from_numpy(backwards.copy()))
    assert_close(einjit.einsum(",j,ij->i", 0.1, backwards, x), want)
    assert_close(einjit.einsum(backwards.tolist(), [1], x, [0, 1], 0.1, []), want)


def test_keywords() -> None:
    a, b = whole(3, 4), whole(4, 5)
    assert_same(einjit.einsum("ij,jk", a, b, dtype=torch.bfloat16, optimize=[(0, 1)]), (a @ b).bfloat16())
    assert_same(einjit.einsum("ij,jk", a, b, dtype=np.int32, out=None), (a @ b).int())
    assert_same(einjit.einsum("ij,jk", a, b, semiring="max"), (a[:, :, None] + b).amax(1))


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda x: einjit.einsum("ij", x, out=x), einjit.DTypeError, "`out` only with NumPy"),
        (lambda x: einjit.einsum("ij", x, axis=1), einjit.DTypeError, "unexpected keyword argument 'axis'"),
        (lambda x: einjit.einsum("ij,jk", x, x), einjit.InputError, "label `j`"),
        (lambda x: einjit.einsum("ij,ij", x, x.to(torch.float8_e4m3fn)), einjit.DTypeError, "operand 1 has dtype"),
        (lambda x: einjit.einsum("ij", x.to_sparse()), einjit.DTypeError, "only dense"),
        (lambda x: einjit.einsum("ij,ij", x, x.to("meta")), einjit.InputError, "operand 1 is on meta"),
        (lambda x: einjit.compile(MODEL, model_inputs())([x]), einjit.InputError, "wrong number of inputs"),
        (lambda x: einjit.compile(MODEL, model_inputs())(model_inputs()[:1]), einjit.InputError, "wrong number"),
        (lambda x: einjit.compile(MODEL, model_inputs())(model_inputs(6)), einjit.InputError, r"\[6, 3\]"),
        (lambda x: einjit.compile(MODEL, model_inputs(2))(model_inputs(2)), einjit.IndexRangeError, "index 2"),
    ],
)
def test_errors(call: Callable[[torch.Tensor], Any], error: type[Exception], words: str) -> None:
    with pytest.raises(error, match=words):
        call(whole(2, 3))


def test_a_callable_returns_the_kind_that_it_is_given() -> None:
    tensors = [x.detach() for x in model_inputs()]
    arrays = [x.numpy() for x in tensors]
    for examples in (tensors, arrays):
        run = einjit.compile(MODEL, examples)
        assert_close(run(tensors), model(*tensors))
        assert [type(x) for x in run(arrays)] == [np.ndarray] * 3


@pytest.mark.parametrize(
    ("subscripts", "shapes", "semiring"),
    [
        ("ij,jk,kl->il", [(2, 3), (3, 4), (4, 2)], "sum"),
        ("ii,...i->...", [(3, 3), (2, 1, 3)], "sum"),
        ("ij,j->ii", [(2, 3), (1,)], "sum"),
        ("ij,jk->ik", [(2, 3), (3, 4)], "log"),
        ("ij,jk->ik", [(2, 3), (3, 4)], "max"),
    ],
)
def test_gradcheck_of_einsums(subscripts: str, shapes: list[tuple[int, ...]], semiring: Any) -> None:
    def function(*operands: torch.Tensor) -> Any:
        return einjit.einsum(subscripts, *operands, semiring=semiring)

    operands = [leaf(*shape) for shape in shapes]
    assert gradcheck(function, operands)
    assert gradgradcheck(function, operands)


def test_gradcheck_of_complex_inputs() -> None:
    program = einjit.Program.parse("""
    input z: c128[3]
    input x: f64[3]
    product = einsum("i,j->ij", exp(z) * x, conj(z) / (z + 2))
    size = sum(abs(z * z + x))
    output product, size
    """)
    inputs = [leaf(3, dtype=torch.complex128), leaf(3)]
    run = einjit.compile(program, inputs)
    assert gradcheck(lambda *inputs: run(inputs), inputs)
    assert gradgradcheck(lambda *inputs: run(inputs), inputs)
    assert gradcheck(lambda z, x: einjit.einsum("i,i,j->j", z, x, z.conj()), inputs)


@pytest.mark.parametrize("backend", ["jit", "interpreter"])
@pytest.mark.parametrize("frozen", [None, 0, 2])
def test_gradcheck_of_a_program(backend: str, frozen: int | None) -> None:
    inputs = [x.detach() if position == frozen else x for position, x in enumerate(model_inputs())]
    run = einjit.compile(MODEL, inputs, backend=backend)
    assert [y.requires_grad for y in run(inputs)] == [True, False, True]
    assert gradcheck(lambda *inputs: run(inputs)[::2], inputs)


def test_gradients_of_a_stabilized_program() -> None:
    program = einjit.Program.parse('input e: f32[2]\nparam w: f32[2]\noutput log(einsum("i,i->", exp(e), w))')
    inputs = [torch.tensor([-500.0, -500.0], requires_grad=True), torch.tensor([0.25, 0.75], requires_grad=True)]
    einjit.compile(program.stabilize("scaled_max"), inputs)(inputs).backward()
    assert_close([x.grad for x in inputs], [torch.tensor([0.25, 0.75]), torch.ones(2)])


def test_gradients_of_an_expression_with_a_constant() -> None:
    a, b, c = leaf(2, 3), whole(3, 4), leaf(4, 5)
    expression = einjit.contract_expression("ij,jk,kl->il", a.shape, b, c.shape, constants=[1])
    assert_close(expression(a.detach(), c.detach()), a @ b @ c)
    assert_close(expression(a, c), a @ b @ c)
    assert gradcheck(expression, (a, c))
    assert_close(einjit.contract_expression("ij,jk", a, b.shape, constants=[0])(b), a.detach() @ b)


def test_gradients_in_bfloat16() -> None:
    a, b = whole(3, 4).bfloat16().requires_grad_(), whole(4, 5).bfloat16()
    einjit.einsum("ij,jk->ik", a, b).sum().backward()
    assert_same(a.grad, b.sum(1).expand(3, 4))


def test_autograd_sees_changes_in_place() -> None:
    x = leaf(3)
    inputs = [x * 1]
    y = einjit.compile(einjit.Program.parse("input x: f64[3]\noutput exp(x)"), inputs)(inputs)
    y.mul_(2).sum().backward(retain_graph=True)
    assert_close(x.grad, 2 * x.exp())
    inputs[0].add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


def test_an_optimizer_takes_the_same_steps() -> None:
    def train(function: Callable[[list[torch.Tensor]], Any]) -> torch.Tensor:
        inputs = model_inputs()
        optimizer = torch.optim.Adam(inputs[::2], lr=0.1)
        for _ in range(10):
            optimizer.zero_grad()
            function(inputs)[2].backward()
            optimizer.step()
        return inputs[2]

    assert_close(train(einjit.compile(MODEL, model_inputs())), train(lambda inputs: model(*inputs)))


def test_function_transforms() -> None:
    def derivatives(einsum: Callable[..., torch.Tensor]) -> list[torch.Tensor]:
        def function(x: torch.Tensor, w: torch.Tensor) -> torch.Tensor:
            return einsum("i,ij,j->", x, w, x).sin()

        x, w = whole(4, 3), whole(3, 3)
        per_example = torch.func.vmap(torch.func.grad(function, 1), (0, None))(x, w)
        return [per_example, torch.func.jacrev(torch.func.jacrev(function))(x[0], w)]

    assert_close(derivatives(einjit.einsum), derivatives(torch.einsum))


def test_tracers_see_the_call() -> None:
    x, y = whole(3, 3), whole(3, 3) + 1
    assert_same(make_fx(lambda x: einjit.einsum("ij,jk", x, x))(x)(y), y @ y)
    assert einjit.einsum("ij,jk->i", x.to("meta"), y.to("meta")).shape == (3,)


def test_a_number_joins_the_device_of_the_tensors() -> None:
    x = torch.ones(2, 3, device="meta")
    assert einjit.einsum("ij,->ij", x, 2.0).is_meta
    assert einjit.jit(lambda rate, x: rate * x)(0.5, x).is_meta
    with pytest.raises(einjit.InputError, match="operand 1 is on cpu"):
        einjit.einsum("ij,j->ij", x, np.ones(3))


@pytest.mark.parametrize("backend", ["eager", "aot_eager", "inductor"])
def test_a_whole_graph_compiles(backend: str) -> None:
    import einjit.torch

    runs = [einjit.compile(MODEL, model_inputs()), einjit.compile(MODEL.stabilize("scaled_max"), model_inputs(7))]
    expression = einjit.contract_expression("bo,io->bi", (2, 4), (3, 4))

    def function(run: einjit.Compiled, x: torch.Tensor, rows: torch.Tensor, w: torch.Tensor) -> torch.Tensor:
        y, _, total = run([x, rows, w])
        return einjit.einsum("bi,ci->b", expression(y, w), x, optimize=True) + total

    compiled = torch.compile(function, fullgraph=True, backend=backend)
    # Another batch makes its extent symbolic. Inductor takes too long to compile it all again.
    for run, batch in [(runs[0], 5), (runs[1], 7)][: 1 if backend == "inductor" else 2]:
        x, rows, w = model_inputs(batch)
        y, _, total = model(x, rows, w)
        got, want = compiled(run, x, rows, w), (y @ w.T @ x.T).sum(1) + total
        assert_close(got, want)
        assert_close(torch.autograd.grad(got.sum(), (x, w)), torch.autograd.grad(want.sum(), (x, w)))


def test_a_graph_tells_callables_apart() -> None:
    import einjit.torch

    x, compiled = whole(3), torch.compile(lambda run, x: run([x]), fullgraph=True, backend="aot_eager")
    for factor in (2, 3):
        run = einjit.compile(einjit.Program.parse(f"input x: f64[3]\noutput x * {factor}"), [x])
        assert_same(compiled(run, x), x * factor)


def test_in_a_new_process_threads_are_shared_and_a_fork_and_a_graph_break_work() -> None:
    script = """
import os, sys, einjit
assert not {"torch", "jax", "opt_einsum", "cotengra", "dask"} & set(sys.modules)
import pathlib, signal, torch
torch.set_num_threads(2)
x = torch.ones(300, 300)
def compute():
    return einjit.einsum("ij,jk->ik", x, x).numpy().min() == 300
assert compute() and "torch._dynamo" not in sys.modules
assert not any(name.read_text().startswith("einjit") for name in pathlib.Path("/proc/self/task").glob("*/comm"))
if hasattr(os, "fork"):
    if not os.fork():
        signal.alarm(60)
        os._exit(not compute())
    assert os.wait()[1] == 0
x.requires_grad_()
torch.compile(lambda x: einjit.einsum("ij,kj->", x + 1, x, optimize=True) * 2, backend="aot_eager")(x).backward()
assert (x.grad == 1800).all()
"""
    subprocess.run([sys.executable, "-W", "ignore", "-c", script], check=True)
