"""How each library runs a workload, with whatever planning it offers done ahead of the timed call."""

from __future__ import annotations

import importlib.util
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import opt_einsum

from . import einsum_ir, translate
from .workloads import Einsum, Program, Workload

# Beyond this many multiply-adds, NumPy's unplanned loops take seconds and cannot win.
_LOOPS_LIMIT = 10**8


class NotApplicable(Exception):
    """This engine has no way to run this kind of workload."""


@dataclass(frozen=True)
class Runner:
    """`call` maps native arrays to a finished array, or a sequence of them. `convert` makes a native array."""

    call: Callable[[Sequence[Any]], Any]
    convert: Callable[[np.ndarray], Any] = np.asarray
    to_host: Callable[[Any], np.ndarray] = np.asarray


def _on_torch_gpu(call: Callable[[Sequence[Any]], Any]) -> Runner:
    """`call` on CUDA tensors. It ends when the GPU has."""
    import torch

    def finished(arrays: Sequence[Any]) -> Any:
        results = call(arrays)
        torch.cuda.synchronize()
        return results

    return Runner(finished, lambda array: torch.from_numpy(array).cuda(), lambda tensor: tensor.cpu().numpy())


def _expression(einsum: Einsum) -> Any:
    return opt_einsum.contract_expression(einsum.subscripts, *einsum.shapes, optimize=einsum.path or "auto-hq")


def _numpy_path(einsum: Einsum) -> list[Any]:
    steps, _ = opt_einsum.contract_path(einsum.subscripts, *einsum.shapes, shapes=True, optimize="auto-hq")
    return ["einsum_path", *steps]


def _gradient_positions(program: Program) -> list[int]:
    names = [each.name for each in program.inputs]
    return [names.index(name) for name in program.gradients]


def _einjit(workload: Workload, convert: Callable[[np.ndarray], Any] = np.asarray) -> Runner:
    import einjit

    if isinstance(workload, Program):
        program = einjit.Program.parse(workload.text)
        program = program.value_and_grad(workload.gradients) if workload.gradients else program
        return Runner(einjit.compile(program, [convert(np.zeros(each.shape, each.dtype)) for each in workload.inputs]))
    subscripts, einsum = workload.subscripts, einjit.einsum
    if workload.path:
        expression = einjit.contract_expression(subscripts, *workload.shapes, optimize=workload.path)
        return Runner(lambda arrays: expression(*arrays))
    return Runner(lambda arrays: einsum(subscripts, *arrays))


def _einjit_on_gpu(workload: Workload) -> Runner:
    import torch

    return _on_torch_gpu(_einjit(workload, lambda array: torch.from_numpy(array).cuda()).call)


def _numpy(workload: Workload) -> Runner:
    if isinstance(workload, Program):
        if workload.gradients:
            raise NotApplicable
        function = translate.to_function(workload, translate.numpy_operations(), np.asarray)
        return Runner(lambda arrays: function(*arrays))
    if workload.path or not workload.subscripts.isascii():
        expression = _expression(workload)
        return Runner(lambda arrays: np.asarray(expression(*arrays), order="C"))
    subscripts, path = workload.subscripts, _numpy_path(workload)
    return Runner(lambda arrays: np.asarray(np.einsum(subscripts, *arrays, optimize=path), order="C"))


def _numpy_loops(workload: Workload) -> Runner:
    if isinstance(workload, Program) or workload.path or not workload.subscripts.isascii():
        raise NotApplicable
    subscripts, einsum = workload.subscripts, np.einsum
    if opt_einsum.contract_path(subscripts, *workload.shapes, shapes=True)[1].naive_cost > 2 * _LOOPS_LIMIT:
        raise NotApplicable
    return Runner(lambda arrays: np.asarray(einsum(subscripts, *arrays), order="C"))


def _tblis(workload: Workload) -> Runner:
    import pytblis

    if isinstance(workload, Program) or workload.path or not workload.subscripts.isascii():
        raise NotApplicable
    pytblis.set_num_threads(int(os.environ["OMP_NUM_THREADS"]))
    subscripts, path = workload.subscripts, _numpy_path(workload)
    return Runner(lambda arrays: np.asarray(pytblis.einsum(subscripts, *arrays, optimize=path, order="C"), order="C"))


def _einsum_ir(workload: Workload) -> Runner:
    if isinstance(workload, Program) or not einsum_ir.can_run(workload):
        raise NotApplicable
    return Runner(einsum_ir.prepare(workload))


def _torch(workload: Workload, compiled: bool = False, device: str = "cpu") -> Runner:
    import torch

    if isinstance(workload, Einsum):
        if compiled:
            raise NotApplicable
        if len(workload.inputs) > 2 or not workload.subscripts.isascii():
            expression = _expression(workload)
            return Runner(lambda arrays: expression(*arrays).contiguous(), torch.from_numpy)
        subscripts = workload.subscripts
        return Runner(lambda arrays: torch.einsum(subscripts, *arrays).contiguous(), torch.from_numpy)

    function = translate.to_function(workload, translate.torch_operations(), lambda x: torch.from_numpy(x).to(device))
    if compiled:
        torch.compiler.reset()
        function = torch.compile(function, dynamic=False)
    positions = _gradient_positions(workload)

    def value_and_grad(arrays: Sequence[Any]) -> list[Any]:
        parameters = [arrays[position].requires_grad_() for position in positions]
        value = function(*arrays)[0]
        return [value.detach(), *torch.autograd.grad(value, parameters)]

    return Runner(value_and_grad if positions else lambda arrays: function(*arrays), torch.from_numpy)


def _jax(workload: Workload, double: bool = False) -> Runner:
    import jax

    wide = any(each.dtype in ("float64", "complex128") for each in workload.inputs)
    jax.config.update("jax_enable_x64", double or wide)
    # On a GPU the default would be TF32.
    jax.config.update("jax_default_matmul_precision", "highest")
    jax.clear_caches()
    if isinstance(workload, Einsum):
        expression, subscripts = _expression(workload), workload.subscripts
        if workload.path:
            jitted = jax.jit(lambda *arrays: [expression(*arrays, backend="jax")])
        else:
            jitted = jax.jit(lambda *arrays: [jax.numpy.einsum(subscripts, *arrays)])
    else:
        function = translate.to_function(workload, translate.jax_operations(), jax.numpy.asarray)
        positions = _gradient_positions(workload)

        def value_and_grad(*arrays: Any) -> list[Any]:
            value, gradients = jax.value_and_grad(lambda *given: function(*given)[0], positions)(*arrays)
            return [value, *gradients]

        jitted = jax.jit(value_and_grad if positions else function)
    return Runner(lambda arrays: [result.block_until_ready() for result in jitted(*arrays)], jax.numpy.array)


def _reference(workload: Workload) -> Runner:
    """The first library that can run the workload, in double precision."""
    if not (isinstance(workload, Program) and workload.gradients):
        runner = _numpy(workload)
    elif is_installed("torch"):
        runner = _torch(workload)
    elif is_installed("jax"):
        runner = _jax(workload, double=True)
    else:
        raise NotApplicable

    def widen(array: np.ndarray) -> Any:
        inexact = array.dtype.kind in "fc"
        return runner.convert(array.astype(np.result_type(array.dtype, np.float64)) if inexact else array)

    return Runner(runner.call, widen)


@dataclass(frozen=True)
class Engine:
    """`module` is imported before anything is timed."""

    module: str
    prepare: Callable[[Workload], Runner]


TIMED = {
    "einjit": Engine("einjit", _einjit),
    "numpy": Engine("numpy", _numpy),
    "numpy_loops": Engine("numpy", _numpy_loops),
    "tblis": Engine("pytblis", _tblis),
    "einsum_ir": Engine("etops", _einsum_ir),
    "torch": Engine("torch", _torch),
    "torch_compile": Engine("torch", lambda workload: _torch(workload, compiled=True)),
    "jax": Engine("jax", _jax),
}
# Inputs and results stay on the GPU. einjit takes PyTorch's tensors.
TIMED_ON_GPU = {
    "einjit": Engine("einjit", _einjit_on_gpu),
    "torch": Engine("torch", lambda workload: _on_torch_gpu(_torch(workload, device="cuda").call)),
    "torch_compile": Engine("torch", lambda workload: _on_torch_gpu(_torch(workload, True, "cuda").call)),
    "jax": TIMED["jax"],
}
BY_DEVICE = {"cpu": TIMED, "gpu": TIMED_ON_GPU}
REFERENCE = Engine("numpy", _reference)


def is_installed(module: str) -> bool:
    return importlib.util.find_spec(module) is not None
