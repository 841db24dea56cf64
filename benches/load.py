"""Measures einjit under load: many callers, many programs, and jobs far larger than usual. Linux only."""

import argparse
import math
import os
import threading
import time
import timeit
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest.mock import Mock

import numpy as np

import einjit

CORES = len(os.sched_getaffinity(0))
LAYER = 'x = softmax(einsum("ri,io->ro", x, w), axis=1)\n'


def layers(count: int) -> einjit.Program:
    return einjit.Program.parse(f"input x: f32[rows, 256]\ninput w: f32[256, 256]\n{LAYER * count}output x")


def layer_inputs(rows: int) -> list[np.ndarray]:
    random = np.random.default_rng(0)
    return [random.random((rows, 256), np.float32), random.random((256, 256), np.float32)]


def calls_per_second(call: Callable[[], object], callers: int) -> float:
    start = time.perf_counter()

    def count(_: int) -> int:
        calls = 0
        while time.perf_counter() < start + 1:
            call()
            calls += 1
        return calls

    with ThreadPoolExecutor(callers) as pool:
        return sum(pool.map(count, range(callers))) / (time.perf_counter() - start)


def concurrency() -> None:
    inputs = layer_inputs(512)
    run, crowded = (einjit.compile(layers(2), inputs, threads=threads) for threads in (CORES, 8 * CORES))
    alone = calls_per_second(lambda: run(inputs), 1)
    print(f"one caller on {CORES} cores: {alone:.0f} calls/s")
    print(f"16 callers: {calls_per_second(lambda: run(inputs), 16) / alone:.2f} of that")
    print(f"{8 * CORES} threads per call: {calls_per_second(lambda: crowded(inputs), 1) / alone:.2f}")

    def beside(name: str, action: Callable[[], object]) -> None:
        stop = threading.Event()

        def repeat() -> None:
            while not stop.wait(1e-4):
                action()

        thread = threading.Thread(target=repeat)
        thread.start()
        print(f"beside a thread that {name}: {calls_per_second(lambda: run(inputs), 1) / alone:.2f}")
        stop.set()
        thread.join()

    beside("compiles", lambda: einjit.compile(layers(2), inputs))
    functions = Mock()
    beside("replaces a backend", lambda: einjit.register_backend("spare", functions))


def churn() -> None:
    x = np.ones(5, np.float32)
    for number in range(1, 100_001):
        einjit.compile(einjit.Program.parse(f"input x: f32[5]\ny = x * {number}\noutput y"), [x])([x])
        if number in (1_000, 10_000, 100_000):
            megabytes = int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") / 1e6
            mappings = len(Path("/proc/self/maps").read_text().splitlines())
            print(f"after {number} programs: {megabytes:.1f} MB resident, {mappings} mappings")


def growth() -> None:
    def measure(count: int, rows: int) -> None:
        inputs = layer_inputs(rows)
        run = einjit.compile(layers(count), inputs)
        seconds, report = min(timeit.repeat(lambda: run(inputs), number=1, repeat=3)), run.report
        costs = f"compiles in {report['compile_seconds']:.3f} s, runs in {seconds:.3f} s"
        print(f"{count} layers of {rows} rows: {costs}, {report['peak_bytes']} bytes of scratch")

    for count, rows in [(1_000, 64), (10_000, 64), (4, 20_000), (4, 200_000)]:
        measure(count, rows)


def large() -> None:
    """A tenth of the elements, and then over 2^31. It takes 9 GB."""
    for rows in (3_277, 32_771):
        x = np.ones((rows, 65_537), np.float32)
        x[-1, -1] = 1_000_001
        for subscripts, last in [("ij->i", 1_065_537), ("ij->j", rows + 1_000_000), ("ij->", x.size + 1_000_000)]:
            start = time.perf_counter()
            got = np.ravel(einjit.einsum(subscripts, x))[-1]
            print(f"{subscripts} of {x.size} elements: {time.perf_counter() - start:.2f} s")
            if not math.isclose(got, last, rel_tol=1e-5):
                raise SystemExit(f"the last element is {got}, not {last}")
        del x
    column = (np.arange(32_771) % 251).astype(np.uint8)
    outer = einjit.einsum("i,j->ij", column, np.ones(65_537, np.uint8))
    if not (np.array_equal(outer[:, 0], column) and np.array_equal(outer[:, -1], column)):
        raise SystemExit("a result of over 2^31 elements is wrong")
    print(f"a result of {outer.size} elements is right")


def main() -> None:
    parts = {part.__name__: part for part in (concurrency, churn, growth, large)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts, help="run one part (default: all)")
    only = parser.parse_args().only
    os.environ["EINJIT_FALLBACK"] = "0"
    for name in [only] if only else parts:
        parts[name]()


if __name__ == "__main__":
    main()
