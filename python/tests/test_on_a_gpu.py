"""PyTorch, JAX and CuPy on a real GPU, with their own streams and allocators. `scripts/gpu-check` runs these."""

import copy
import gc
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from helpers import assert_identical, integers
from torch import nn
from torch.nn import functional

import einjit

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch finds no GPU")

HAS_TENSOR_CORES = torch.cuda.is_available() and torch.cuda.get_device_capability() >= (8, 0)
# About a tenth of a second, in which the host queues all that follows.
DELAY_CYCLES = 200_000_000
LOSS = einjit.Program.parse("""
input x: f32[64, 48]
param w: f32[40, 48]
output sum(log(einsum("bi,oi->bo", exp(x), softmax(w, axis=1))))
""")


def loss(x, w):
    return torch.log(x.exp() @ torch.softmax(w, 1).T).sum()


def on_gpu(*shape, dtype=np.float32):
    return torch.from_numpy(integers(*shape, dtype=dtype)).cuda()


@pytest.fixture
def jax():
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    module = pytest.importorskip("jax")
    if module.default_backend() != "gpu":
        pytest.skip("JAX has no CUDA plugin")
    return module


@pytest.mark.parametrize("name", ["float16", "bfloat16", "float32", "float64", "complex64", "int32", "int64"])
@pytest.mark.parametrize(("rows", "terms", "columns"), [(5, 7, 3), (130, 23, 67), (256, 24, 384)])
def test_products_are_exact_in_every_layout(name, rows, terms, columns):
    a, b = (on_gpu(*shape).to(getattr(torch, name)) for shape in ((rows, terms), (terms, columns)))
    want = (a.cpu().to(torch.complex128) @ b.cpu().to(torch.complex128)).real
    for x in (a, a.T.contiguous().T):
        for y in (b, b.T.contiguous().T):
            got = einjit.einsum("ik,kj->ij", x, y)
            assert got.is_cuda and got.dtype == a.dtype and torch.equal(got.cpu().real.double(), want)


def test_views_that_are_not_aligned():
    x = on_gpu(65, 133)[1:, 1:129]
    assert torch.equal(einjit.einsum("ik,jk->ij", x, x), x @ x.T)


def test_a_call_is_ordered_on_the_current_stream_and_does_not_wait():
    x, side = torch.zeros(256, 256, device="cuda"), torch.cuda.Stream()
    einjit.einsum("ik,kj->ij", x, x).sum()
    x.fill_(0)
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        torch.cuda._sleep(DELAY_CYCLES)
        x.fill_(1)
        total = einjit.einsum("ik,kj->ij", x, x).sum()
        assert not side.query()
    side.synchronize()
    assert total.item() == 256**3


def test_a_dropped_result_is_not_reused_before_its_readers_have_run():
    x = torch.ones(512, 512, device="cuda")
    einjit.einsum("ij->ji", x)
    torch.cuda._sleep(DELAY_CYCLES)
    totals = [einjit.einsum("ij->ji", x * scale).sum() for scale in range(8)]
    assert [total.item() for total in totals] == [scale * 512**2 for scale in range(8)]


def test_threads_on_their_own_streams_share_a_program():
    x, w = on_gpu(64, 48), on_gpu(40, 48)
    run = einjit.compile(LOSS.value_and_grad(["w"]), [x, w])
    wanted = [run([x + shift, w])[1].cpu() for shift in range(4)]

    def work(shift):
        with torch.cuda.stream(torch.cuda.Stream()):
            return all(torch.equal(run([x + shift, w])[1].cpu(), wanted[shift]) for _ in range(50))

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(work, range(4)))


def test_autograd_to_second_order():
    def derivatives(function, x, w):
        (gradient,) = torch.autograd.grad(value := function(x, w.requires_grad_()), w, create_graph=True)
        return value, gradient, *torch.autograd.grad((gradient**2).sum(), w)

    x, w = on_gpu(64, 48) / 2, on_gpu(40, 48) / 2
    run = einjit.compile(LOSS, [x, w])
    wanted = derivatives(loss, x.double(), w.double())
    for got, want in zip(derivatives(lambda *inputs: run(inputs), x, w), wanted, strict=True):
        assert (got - want).abs().max() <= 1e-4 * want.abs().max()


def test_a_traced_function_and_its_gradient():
    x, w = on_gpu(64, 48) / 2, on_gpu(40, 48) / 2
    both = einjit.value_and_grad(lambda w, x: einjit.log(einjit.exp(x) @ einjit.softmax(w, axis=1).T).sum())
    for rows in (64, 50, 33, 7):
        wanted = torch.func.grad_and_value(loss, 1)(x[:rows].double(), w.double())[::-1]
        for got, want in zip(both(w, x[:rows]), wanted, strict=True):
            assert got.is_cuda and (got - want).abs().max() <= 1e-4 * want.abs().max()


def test_inside_torch_compile():
    x = on_gpu(32, 32)
    function = torch.compile(lambda x: einjit.einsum("ik,jk->ij", x + 1, x) * 2, fullgraph=True, backend="aot_eager")
    assert torch.equal(function(x), (x + 1) @ x.T * 2)


def compiled(model, **settings):
    """A bundle of `gpu-check` has no entry points, so PyTorch would not find the backend by its name."""
    import einjit.torch

    torch.compiler.reset()
    return torch.compile(model, backend=einjit.torch.backend, fullgraph=True, **settings)


def assert_trains_as_eager(model, *inputs, tolerance=1e-9, **settings):
    """Compares the result, the gradients and the buffers after a step on each of `inputs`."""

    def step(module, run, x):
        y = run(x)
        return y, torch.autograd.grad((y * y).sum(), [*module.parameters()]), [*module.buffers()]

    plain, run = copy.deepcopy(model), compiled(model, **settings)
    for x in inputs:
        torch.testing.assert_close(step(model, run, x), step(plain, plain, x), rtol=tolerance, atol=tolerance)


def doubles(*shape):
    return torch.randn(shape, dtype=torch.float64, device="cuda")


@pytest.mark.parametrize(
    ("layers", "shape"),
    [
        (lambda: [nn.Linear(20, 50), nn.GELU(), nn.LayerNorm(50), nn.Linear(50, 3), nn.LogSoftmax(1)], (20,)),
        (lambda: [nn.Conv2d(3, 6, 3), nn.BatchNorm2d(6), nn.ReLU(), nn.MaxPool2d(2)], (3, 12, 12)),
        (lambda: [nn.TransformerEncoderLayer(16, 2, 24, dropout=0, batch_first=True)], (10, 16)),
    ],
    ids=["perceptron", "convolution", "transformer"],
)
def test_the_backend_trains_on_changing_batches(layers, shape):
    model = nn.Sequential(*layers()).double().cuda()
    assert_trains_as_eager(model, *(doubles(batch, *shape) for batch in (33, 21, 22)))


def test_the_backend_looks_up_rows_and_scatters_their_gradient():
    indices = torch.randint(100, (50, 7), device="cuda")
    assert_trains_as_eager(nn.Sequential(nn.Embedding(100, 12), nn.Tanh()).double().cuda(), indices)


def test_the_backend_puts_new_tensors_and_changing_floats_on_the_gpu():
    def function(x, scale):
        return x * scale + torch.arange(x.shape[1], device=x.device), torch.ones(3, device=x.device)

    x, run = doubles(5, 9), compiled(function)
    for scale in (0.5, 1.5, 2.5):
        torch.testing.assert_close(run(x, scale), function(x, scale))
    constant = compiled(lambda x: torch.ones(3, device=x.device) * 2)(x)
    assert constant.device == x.device and constant.tolist() == [2, 2, 2]


@pytest.mark.filterwarnings("ignore:einjit leaves to PyTorch")
def test_the_backend_takes_turns_with_pytorch_on_the_current_stream(monkeypatch):
    def function(x, on_host):
        y = functional.scaled_dot_product_attention(x, x.tanh(), x + 1)
        return (y * on_host).sort().values.cumsum(-1)

    monkeypatch.delenv("EINJIT_FALLBACK")
    x, on_host, side = on_gpu(2, 2, 24, 16) / 4, torch.tensor(2.0), torch.cuda.Stream()
    run, want = compiled(function), function(x + 1, on_host)
    run(x, on_host)
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        torch.cuda._sleep(DELAY_CYCLES)
        got = run(x.add_(1), on_host)
    side.synchronize()
    torch.testing.assert_close(got, want, rtol=1e-4, atol=1e-4)


def test_scans_and_their_gradients_on_changing_lengths():
    text = """
        input x: f64[steps, batch, 12]
        param w: f64[12, 12]
        def step(h, row):
            h = tanh(einsum("bi,ij->bj", h, w) + row)
            return h, h
        last, all = scan(step, select(x, axis=0, index=0), x)
        output sum(all * x)
    """
    program, w = einjit.Program.parse(text), (doubles(12, 12) / 8).requires_grad_()
    for steps, batch in ((1, 5), (50, 5), (51, 300), (9, 1009)):
        x = doubles(steps, batch, 12)
        h, want = x[0], 0
        for row in x:
            h = torch.tanh(h @ w + row)
            want = want + (h * row).sum()
        got = einjit.compile(program, [x, w])([x, w])
        torch.testing.assert_close((got, torch.autograd.grad(got, w)), (want, torch.autograd.grad(want, w)))


def test_a_small_while_loop_does_not_make_the_host_wait():
    text = """
        input x: f64[9]
        def goes_on(y):
            return max(y) > 1
        def step(y):
            return y / 2
        output while_loop(goes_on, step, x)
    """
    x = torch.full((9,), 2.0**200, dtype=torch.float64, device="cuda")
    run = einjit.compile(einjit.Program.parse(text), [x])
    run([x])
    torch.cuda._sleep(DELAY_CYCLES)
    y = run([x])
    assert not torch.cuda.current_stream().query()
    assert y.tolist() == [1] * 9


def test_linear_algebra_under_vmap():
    program = einjit.Program.parse("input a: f64[10, 10]\ninput b: f64[10, 3]\noutput solve(a, b), cholesky(a)")
    a, b = doubles(13, 10, 10), doubles(10, 3)
    a = a @ a.mT + torch.eye(10, device="cuda")
    run = einjit.compile(program, [a[0], b])
    got = torch.vmap(lambda a: tuple(run([a, b])))(a)
    torch.testing.assert_close(got, (torch.linalg.solve(a, b.expand(13, 10, 3)), torch.linalg.cholesky(a)))


def test_a_bad_index_is_an_error_that_leaves_the_gpu_usable():
    program = einjit.Program.parse("input x: f32[9, 4]\ninput i: i64[3]\noutput take(x, i, axis=0)")
    x, good, bad = on_gpu(9, 4), torch.tensor([8, 0, -1]).cuda(), torch.tensor([8, 9, 0]).cuda()
    run = einjit.compile(program, [x, good])
    with pytest.raises(einjit.Error, match="9"):
        run([x, bad])
    assert torch.equal(run([x, good]), x[good])


def test_a_result_that_does_not_fit_is_an_error_that_leaves_the_gpu_usable():
    x = torch.ones(500_000, device="cuda", dtype=torch.float64)
    with pytest.raises(MemoryError):
        einjit.einsum("i,j->ij", x, x)
    assert einjit.einsum("i,i->", x, x).item() == 500_000


def test_offsets_past_32_bits():
    x = torch.ones(2**16 + 1, 2**16, device="cuda", dtype=torch.int8)
    x[-1, -1] = 5
    totals = einjit.einsum("ij->i", x, dtype="int32")
    assert totals[0] == 2**16 and totals[-1] == 2**16 + 4


def test_slices_under_a_memory_limit():
    arrays = [on_gpu(24, 24, 24, dtype=np.float64)] * 4
    subscripts = "abc,ade,bdf,cef->"
    program = einjit.Program.parse(f'input x: f64[24, 24, 24]\noutput einsum("{subscripts}", x, x, x, x)')
    run = einjit.compile(program, arrays[:1], memory_limit=400_000)
    assert run.report["slices"] > 1 and run(arrays[:1]) == torch.einsum(subscripts, *arrays)


def test_memory_stays_level():
    x = on_gpu(1024, 1024)

    def free_after(calls):
        for _ in range(calls):
            einjit.einsum("ij->ji", x)
        torch.cuda.synchronize()
        return torch.cuda.mem_get_info()[0]

    # Other processes may use the GPU too. A leak of every result would take 40 GB.
    assert free_after(10) - free_after(10_000) < 8 << 30


def test_a_result_follows_record_stream():
    x, side = torch.ones(512, 512, device="cuda"), torch.cuda.Stream()
    y = einjit.einsum("ij->ji", x)
    (x * 2).sum()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        torch.cuda._sleep(DELAY_CYCLES)
        total = y.sum()
    y.record_stream(side)
    del y
    others = [einjit.einsum("ij->ji", x * 2) for _ in range(4)]
    torch.cuda.synchronize()
    assert total.item() == 512**2 and others[0][0, 0] == 2


def test_a_training_step_is_captured_and_outlives_its_program():
    def step(run):
        return torch.autograd.grad(run([x, w]), w)[0]

    x, w = on_gpu(64, 48) / 2, (on_gpu(40, 48) / 2).requires_grad_()
    run, graph, side = einjit.compile(LOSS, [x, w]), torch.cuda.CUDAGraph(), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        step(run)
    with torch.cuda.graph(graph):
        gradient = step(run)
    del run
    gc.collect()
    for _ in range(3):
        x.add_(torch.rand_like(x))
        graph.replay()
        torch.testing.assert_close(gradient, step(lambda inputs: loss(*inputs)), rtol=1e-4, atol=1e-4)


def test_what_cannot_be_captured_leaves_the_capture_intact():
    program = einjit.Program.parse("input x: f32[9, 4]\ninput i: i64[3]\noutput take(x, i, axis=0)")
    x, indices, graph = on_gpu(9, 4), torch.tensor([8, 0, 1]).cuda(), torch.cuda.CUDAGraph()
    run = einjit.compile(program, [x, indices])
    gc.collect()
    with torch.cuda.graph(graph):
        with pytest.raises(einjit.UnsupportedError, match="checks its indices"):
            run([x, indices])
        with pytest.raises(einjit.UnsupportedError, match="make one before"):
            einjit.einsum("ij,ij,ij->j", x, x, x)
        y = x + 1
    graph.replay()
    assert torch.equal(y, x + 1)


@pytest.mark.skipif(not HAS_TENSOR_CORES, reason="the GPU is older than compute capability 8.0")
@pytest.mark.parametrize("name", ["f16", "bf16"])
def test_tensor_cores_pass_their_probe_and_keep_long_sums_accurate(name):
    text = f"input x: {name}[m, k]\ninput y: {name}[m, k]\noutput einsum('ik,jk->ij', cast(x, f32), cast(y, f32))"
    x, y = torch.rand(2, 200, 50_000, device="cuda").to(torch.float16 if name == "f16" else torch.bfloat16)
    run = einjit.compile(einjit.Program.parse(text), [x, y])
    assert "on tensor cores" in run.explain()
    torch.testing.assert_close(run([x, y]).double(), x.double() @ y.double().T, rtol=1e-4, atol=0)


def test_cupy_arrays_go_in_and_out_on_the_current_stream():
    cupy = pytest.importorskip("cupy")
    x = integers(70, 33, dtype=np.float32)
    with cupy.cuda.Stream(non_blocking=True):
        y = einjit.einsum("ik,jk,->ij", cupy.asarray(x)[::-1] + 1, cupy.asarray(x)[::-1], np.float32(2))
        assert isinstance(y, cupy.ndarray)
        assert_identical(y.get(), 2 * (x[::-1] + 1) @ x[::-1].T)
    with pytest.raises(einjit.DTypeError, match="operand 1 is on the CPU"):
        einjit.einsum("ij,ij", cupy.asarray(x), x)


def test_cupy_arrays_in_functions_expressions_and_on_other_devices():
    cupy = pytest.importorskip("cupy")
    x = integers(70, 33, dtype=np.float32)
    array = cupy.asarray(x)
    value, gradient = einjit.value_and_grad(lambda x, scale: (x * x).sum() * scale)(array, 2.0)
    assert value.get() == 2 * (x * x).sum()
    assert_identical(gradient.get(), 4 * x)
    assert_identical(einjit.contract_expression("ij,kj->ik", x.shape, array, constants=[1])(array).get(), x @ x.T)
    program = einjit.Program.parse("input x: f32[70, 33]\noutput x + x")
    assert_identical(einjit.compile(program, [array], device="cpu")([array]).get(), 2 * x)


def test_jax_arrays_go_in_and_out(jax):
    x = integers(70, 33, dtype=np.float32)
    y = einjit.einsum("ik,jk->ij", jax.numpy.asarray(x) + 1, jax.numpy.asarray(x))
    assert y.device.platform == "gpu"
    assert_identical(np.asarray(y), (x + 1) @ x.T)


def test_jax_gradients(jax):
    x = integers(70, 33, dtype=np.float32)
    gradient = jax.grad(lambda x: einjit.einsum("ij,ij->", x, x))(jax.numpy.asarray(x))
    assert_identical(np.asarray(gradient), 2 * x)


def test_jax_reads_a_dropped_result_before_it_is_reused(jax):
    @jax.jit
    def late_total(y, big):
        for _ in range(8):
            big = big @ big
        return (y + big[0, 0]).sum()

    big, scaled = jax.numpy.zeros((8192, 8192)), [jax.numpy.full((512, 512), float(scale)) for scale in range(4)]
    late_total(einjit.einsum("ij->ji", scaled[0]), big).block_until_ready()
    totals = []
    for x in scaled:
        totals.append(late_total(einjit.einsum("ij->ji", x), big))
        gc.collect(0)
    assert [float(total) for total in totals] == [scale * 512**2 for scale in range(4)]
