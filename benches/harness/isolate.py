"""Keeps each engine in a process of its own, stopped while it waits so that its spinning threads slow no other."""

from __future__ import annotations

import contextlib
import importlib
import multiprocessing
import os
import signal
import timeit
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from time import perf_counter
from typing import Any

import numpy as np

from . import engines
from .workloads import Workload

# Short calls are timed in batches of about this long, well above the clock's resolution.
_BATCH_SECONDS = 1e-3


class EngineFailed(Exception):
    """The engine raised an error, crashed or ran out of time."""


class _Bench:
    """The state of one engine's process. Its public methods are the requests."""

    def __init__(self, engine: engines.Engine) -> None:
        self._engine = engine

    def load(self, workload: Workload) -> float:
        """Returns the time to prepare the workload and call it once."""
        importlib.import_module(self._engine.module)
        self._workload = workload
        self._arrays = self._draw(seed=0)
        start = perf_counter()
        self._runner = self._engine.prepare(workload)
        preparation = perf_counter() - start
        natives = [self._runner.convert(array) for array in self._arrays]
        self._timer = timeit.Timer("call(natives)", globals={"call": self._runner.call, "natives": natives})
        return preparation + self._timer.timeit(1)

    def time(self, seconds: float) -> float:
        """Returns the best time per call."""
        deadline = perf_counter() + seconds
        best = self._timer.timeit(1)
        while perf_counter() < deadline:
            calls = 1 + int(_BATCH_SECONDS / best)
            best = min(best, self._timer.timeit(calls) / calls)
        return best

    def results(self) -> list[np.ndarray]:
        """Refills the timed buffers first, so that an engine which remembered their values is caught."""
        for array, values in zip(self._arrays, self._draw(seed=1), strict=True):
            np.copyto(array, values)
        results = self._runner.call([self._runner.convert(array) for array in self._arrays])
        return list(map(self._runner.to_host, results if isinstance(results, list | tuple) else [results]))

    def _draw(self, seed: int) -> list[np.ndarray]:
        random = np.random.default_rng(seed)
        return [each.draw(random) for each in self._workload.inputs]


def _answer_requests(name: str, device: str, connection: Connection) -> None:
    os.setsid()
    os.environ.update(JAX_PLATFORMS="cuda" if device == "gpu" else "cpu", XLA_PYTHON_CLIENT_PREALLOCATE="false")
    bench = _Bench(engines.REFERENCE if name == "reference" else engines.BY_DEVICE[device][name])
    while True:
        method, arguments = connection.recv()
        try:
            answer = getattr(bench, method)(*arguments)
        except engines.NotApplicable as refusal:
            answer = refusal
        except Exception as error:
            answer = EngineFailed(" ".join(f"{type(error).__name__}: {error}".split())[:200])
        connection.send(answer)


class IsolatedEngine:
    """A handle on one engine's process, which starts on demand and again after a crash."""

    def __init__(self, name: str, timeout: float, device: str = "cpu") -> None:
        self._name = name
        self._device = device
        self._timeout = timeout
        self._child: tuple[BaseProcess, Connection] | None = None

    def request(self, method: str, *arguments: Any) -> Any:
        _, connection = self._child or self._start()
        self._signal(signal.SIGCONT)
        try:
            connection.send((method, arguments))
            answered = connection.poll(self._timeout)
            answer = connection.recv() if answered else None
        except (EOFError, OSError):
            self.close()
            raise EngineFailed("crashed") from None
        if not answered:
            self.close()
            raise EngineFailed(f"took over {self._timeout:g} s")
        self._signal(signal.SIGSTOP)
        if isinstance(answer, Exception):
            raise answer
        return answer

    def close(self) -> None:
        if self._child:
            self._signal(signal.SIGKILL)
            self._child[0].kill()
            self._child[0].join()
            self._child = None

    def _start(self) -> tuple[BaseProcess, Connection]:
        context = multiprocessing.get_context("spawn")
        near, far = context.Pipe()
        process = context.Process(target=_answer_requests, args=(self._name, self._device, far))
        process.start()
        far.close()
        self._child = process, near
        return self._child

    def _signal(self, number: int) -> None:
        """Reaches the engine's own children too, such as torch.compile's workers."""
        if self._child and (group := self._child[0].pid):
            # A process that has only just started does not lead a group yet.
            with contextlib.suppress(ProcessLookupError):
                os.killpg(group, number)
