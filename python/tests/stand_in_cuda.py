"""PyTorch's CUDA tensors in the memory of the stand-in driver. test_cuda.py runs these tests in their own process.

PyTorch itself cannot compute there, so its start-up, its current stream and its allocator are replaced.
The stand-in runs a stream's work only when something waits for it, so work on a wrong stream gives wrong values.
"""

import ctypes
import gc
from ctypes import byref, c_int, c_size_t, c_void_p
from typing import Any

import numpy as np
import pytest
import torch
from helpers import assert_identical, integers
from torch.utils.dlpack import from_dlpack, to_dlpack

import einjit
from einjit._torch import gradients

DRIVER = ctypes.CDLL("libcuda.so.1")
ADD = einjit.Program.parse("input x: f32[2, 3]\ninput y: f32[2, 3]\noutput x + y")
X = integers(2, 3, dtype=np.float32)
CAPTURE_INVALIDATED = 901


class Gpu:
    """One of the stand-in's two, with a stream that is not the default one."""

    def __init__(self, ordinal: int) -> None:
        self.ordinal, self.context, self.stream = ordinal, c_void_p(), c_void_p()
        assert DRIVER.cuInit(0) == DRIVER.cuDevicePrimaryCtxRetain(byref(self.context), ordinal) == 0
        self.call("cuStreamCreate", byref(self.stream), 1)
        self.sources: list[np.ndarray] = []

    def call(self, name: str, *arguments: Any, status: int = 0) -> None:
        assert DRIVER.cuCtxPushCurrent_v2(self.context) == 0
        assert getattr(DRIVER, name)(*arguments) == status
        assert DRIVER.cuCtxPopCurrent_v2(None) == 0

    def upload(self, array: np.ndarray) -> torch.Tensor:
        """`array` is row-major or column-major. The copy is only queued."""
        self.sources.append(array)
        tensor = self.empty_like(torch.from_numpy(array))
        addresses = c_void_p(tensor.data_ptr()), c_void_p(array.ctypes.data)
        self.call("cuMemcpyHtoDAsync_v2", *addresses, c_size_t(array.nbytes), self.stream)
        return tensor

    def empty_like(self, model: torch.Tensor) -> torch.Tensor:
        """The memory is there at once, for any stream, and is never freed."""
        address, stream = c_void_p(), c_void_p()
        self.call("cuStreamCreate", byref(stream), 1)
        # To the stand-in, a context is its device's memory pool.
        self.call("cuMemAllocFromPoolAsync", byref(address), c_size_t(model.nbytes), self.context, stream)
        self.call("cuStreamDestroy_v2", stream)
        capsule = to_dlpack(model)
        pointer_of = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, ctypes.c_char_p)
        tensor = pointer_of(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
        c_void_p.from_address(tensor).value = address.value
        (c_int * 2).from_address(tensor + ctypes.sizeof(c_void_p))[:] = 2, self.ordinal
        return from_dlpack(capsule)

    def download(self, tensor: torch.Tensor) -> np.ndarray:
        assert tensor.device == torch.device("cuda", self.ordinal) and tensor.is_contiguous()
        array = torch.empty(tensor.shape, dtype=tensor.dtype).numpy()
        addresses = c_void_p(array.ctypes.data), c_void_p(tensor.data_ptr())
        self.call("cuMemcpyDtoHAsync_v2", *addresses, c_size_t(array.nbytes), self.stream)
        self.call("cuStreamSynchronize", self.stream)
        return array


GPUS = [Gpu(0), Gpu(1)]


@pytest.fixture(autouse=True)
def without_the_cuda_runtime(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(torch.cuda, "_lazy_init", lambda: None)
    monkeypatch.setattr(torch._C, "_cuda_getCurrentRawStream", lambda at: GPUS[at].stream.value, raising=False)
    monkeypatch.setattr(
        torch.Tensor,
        "new_empty",
        lambda x, shape, dtype: GPUS[x.get_device()].empty_like(torch.empty(shape, dtype=dtype)),
    )


def calls(*names: str) -> list[int]:
    return [DRIVER.standin_calls(name.encode()) for name in names]


def transposer() -> Any:
    return einjit._native.einsum_function("ij->ji", [("float32", X.shape)], "sum", None, None)


@pytest.mark.parametrize("gpu", GPUS)
def test_an_einsum_runs_on_the_current_stream(gpu: Gpu) -> None:
    assert_identical(gpu.download(einjit.einsum("ij,jk->ik", gpu.upload(X), gpu.upload(X.T))), X @ X.T)


def test_calls_neither_copy_nor_wait_and_results_are_the_librarys() -> None:
    gpu = GPUS[1]
    x = gpu.upload(X)
    run = einjit.compile(ADD, [x, x])
    assert run.report["device"] == "gpu" and "__global__" in run.explain("cuda")
    transfers = ("cuMemcpyHtoDAsync_v2", "cuMemcpyDtoHAsync_v2", "cuStreamSynchronize", "cuCtxSynchronize")
    before, [frees] = calls(*transfers), calls("cuMemFreeAsync")
    y = run([run([x, x]), x])
    assert calls(*transfers) == before
    assert_identical(gpu.download(y), 3 * X)
    del y
    assert calls("cuMemFreeAsync") == [frees]


def test_a_result_from_the_pool_is_freed() -> None:
    gpu, function = GPUS[1], transposer()
    y = from_dlpack(function.run([to_dlpack(gpu.upload(X))], None, False, gpu.stream.value)[0])
    [frees] = calls("cuMemFreeAsync")
    del y
    assert calls("cuMemFreeAsync") == [frees + 1]


def test_a_captured_call_is_replayed_after_its_program_is_gone() -> None:
    gpu, graph, instance = GPUS[0], c_void_p(), c_void_p()
    x = gpu.upload(X)
    layers = "input x: f32[2, 3]\n" + "x = x - sum(einsum('ij,kj->ik', x, x)) / 64\n" * 2 + "output x"
    run = einjit.compile(einjit.Program.parse(layers), [x])
    expected = gpu.download(run([x]))
    gc.collect()
    gpu.call("cuStreamBeginCapture_v2", gpu.stream, 0)
    y = run([x])
    del run
    gpu.call("cuStreamEndCapture", gpu.stream, byref(graph))
    assert np.isnan(gpu.download(y)).all()
    gpu.call("cuGraphInstantiateWithFlags", byref(instance), graph, 0)
    gpu.call("cuGraphLaunch", instance, gpu.stream)
    assert_identical(gpu.download(y), expected)


def test_a_call_that_would_wait_or_compile_is_not_captured() -> None:
    gpu = GPUS[0]
    x, columns, indices = gpu.upload(X), gpu.upload(np.asfortranarray(X)), gpu.upload(np.array([1, 0]))
    program = einjit.Program.parse("input x: f32[2, 3]\ninput i: i64[2]\noutput take(x, i, axis=0)")
    run = einjit.compile(program, [x, indices])
    gc.collect()
    gpu.call("cuStreamBeginCapture_v2", gpu.stream, 0)
    for inputs, message in (([x, indices], "checks its indices"), ([columns, indices], "make one before")):
        with pytest.raises(einjit.UnsupportedError, match=message):
            run(inputs)
    gpu.call("cuStreamEndCapture", gpu.stream, None)


def test_a_callable_follows_the_inputs_of_each_call() -> None:
    x = GPUS[0].upload(X)
    for run in (einjit.compile(ADD, [X, X]), einjit.compile(ADD, [x, x])):
        [launches] = calls("cuLaunchKernel")
        assert_identical(run([X, X]), 2 * X)
        assert_identical(run([torch.from_numpy(X)] * 2).numpy(), 2 * X)
        assert calls("cuLaunchKernel") == [launches]
        assert_identical(GPUS[0].download(run([x, x])), 2 * X)
        assert calls("cuLaunchKernel") == [launches + 1]


def test_a_jitted_function_loads_no_code_for_a_new_length() -> None:
    gpu, function = GPUS[0], einjit.jit(lambda x: einjit.cumsum(x - x.max(axis=0), axis=0))

    def loads(length: int) -> int:
        x, [before] = integers(length, 10, dtype=np.float32), calls("cuModuleLoadData")
        assert_identical(gpu.download(function(gpu.upload(x))), np.cumsum(x - x.max(axis=0), axis=0))
        return calls("cuModuleLoadData")[0] - before

    assert loads(40) > 0 and [loads(length) for length in range(41, 50)] == [0] * 9


def test_results_return_to_where_the_inputs_are() -> None:
    run = einjit.compile(ADD, [X, X], device="gpu")
    assert run.report["device"] == "gpu"
    assert_identical(run([X, X]), 2 * X)
    x = GPUS[0].upload(X)
    assert_identical(GPUS[0].download(einjit.compile(ADD, [x, x], device="cpu")([x, x])), 2 * X)


def test_an_expression_with_a_constant() -> None:
    expression = einjit.contract_expression("ij,kj->ik", X.shape, X + 1, constants=[1])
    assert_identical(GPUS[0].download(expression(GPUS[0].upload(X))), X @ (X + 1).T)


def test_the_backward_program_runs_there_too() -> None:
    gpu, cotangent = GPUS[0], integers(2, 2, dtype=np.float32)
    function = einjit._native.einsum_function("ij,kj->ik", [("float32", X.shape)] * 2, "sum", None, None)
    inputs = [gpu.upload(X), gpu.upload(X + 1)]
    # A node of autograd's graph would need a real device.
    gradient, _ = gradients(function, (True, False), inputs, None, [gpu.upload(cotangent)])
    assert_identical(gpu.download(gradient), cotangent @ (X + 1))


def test_without_a_stream_the_results_are_complete() -> None:
    """This is how JAX's arrays are run."""
    gpu = GPUS[0]
    x = gpu.upload(X)
    gpu.call("cuStreamSynchronize", gpu.stream)
    assert_identical(gpu.download(from_dlpack(transposer().run([to_dlpack(x)], None, False, None)[0])), X.T)


def test_a_capture_of_the_pools_memory_is_refused_and_left_intact() -> None:
    gpu, compiled, fresh = GPUS[0], transposer(), transposer()
    x = gpu.upload(X)
    compiled.run([to_dlpack(x)], None, False, gpu.stream.value)
    # To free the garbage of earlier tests during a capture would spoil it.
    gc.collect()
    blocking = c_void_p()
    gpu.call("cuStreamCreate", byref(blocking), 0)
    # The default stream would wait for a blocking one.
    for captured, used in ((gpu.stream, gpu.stream.value), (blocking, 0)):
        gpu.call("cuStreamBeginCapture_v2", captured, 0)
        for function in (compiled, fresh):
            with pytest.raises(einjit.UnsupportedError, match="cannot be captured in a CUDA graph"):
                function.run([to_dlpack(x)], None, False, used)
        gpu.call("cuStreamEndCapture", captured, None)


def test_constants_stay_if_their_runs_cannot_be_waited_for() -> None:
    gpu = GPUS[0]
    x = gpu.upload(X)
    run = einjit.compile(einjit.Program.parse("input x: f32[2, 3]\nconst c: f32[3] = [1, 2, 4]\noutput x * c"), [x])
    y, other = run([x]), Gpu(0)
    gc.collect()
    other.call("cuStreamBeginCapture_v2", other.stream, 0)
    before = calls("cuCtxSynchronize", "cuMemFreeAsync")
    del run
    assert calls("cuCtxSynchronize", "cuMemFreeAsync") == [before[0] + 1, before[1]]
    other.call("cuStreamEndCapture", other.stream, None, status=CAPTURE_INVALIDATED)
    assert_identical(gpu.download(y), X * np.float32([1, 2, 4]))


def test_the_special_streams() -> None:
    gpu, function = GPUS[0], transposer()
    x = gpu.upload(X)
    gpu.call("cuStreamSynchronize", gpu.stream)
    y = from_dlpack(function.run([to_dlpack(x)], None, False, 1)[0])
    gpu.call("cuStreamSynchronize", None)
    assert_identical(gpu.download(y), X.T)
    with pytest.raises(einjit.UnsupportedError, match="CU_STREAM_PER_THREAD"):
        function.run([to_dlpack(x)], None, False, 2)


@pytest.mark.parametrize(
    ("status", "message"),
    [
        (700, "CUDA_ERROR_ILLEGAL_ADDRESS; an earlier kernel failed"),
        (710, "ASSERT; an earlier"),
        (998, "with status 998"),
    ],
)
def test_lasting_and_unknown_errors_are_explained(status: int, message: str) -> None:
    gpu = GPUS[0]
    x = gpu.upload(X)
    gpu.call("standin_fail", status)
    try:
        with pytest.raises(einjit.InternalError, match=message):
            einjit.einsum("ij->ji", x)
    finally:
        gpu.call("standin_fail", 0)


def test_mixed_devices_are_an_error() -> None:
    x, y = (gpu.upload(X) for gpu in GPUS)
    for inputs, message in (
        ([x, y], "operand 1 is on GPU 1, but operand 0 is on GPU 0"),
        ([y, torch.from_numpy(X)], "operand 1 is on the CPU, but operand 0 is on GPU 1"),
        ([X, x], "operand 1 is on GPU 0, but operand 0 is on the CPU"),
    ):
        with pytest.raises(einjit.InputError, match=message):
            einjit.einsum("ij,ij", *inputs)
        with pytest.raises(einjit.InputError, match=message):
            einjit.compile(ADD, inputs)
