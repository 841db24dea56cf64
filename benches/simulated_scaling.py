#!/usr/bin/env python3
"""Estimates the efficiency on many threads: it times each task on one thread, and replays them on simulated ones.

The simulation ignores memory bandwidth, and the cost of moving data from one core's cache to another's.
"""

from __future__ import annotations

import argparse
import heapq
import math
import os
import re
import statistics
import sys
import time
import timeit
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from einjit import _native
from harness import workloads
from scaling import bits, keeps_bits, prepare


@dataclass
class Recording:
    """The seconds of each task of each parallel step, and those outside all such steps."""

    steps: list[np.ndarray]
    serial: float

    def replay(self, threads: int, barrier: float) -> float:
        return self.serial + sum(step_seconds(step.tolist(), threads) + barrier for step in self.steps)


def step_seconds(tasks: list[float], threads: int) -> float:
    """Deals the tasks out as the pool does: a thread takes its own share, and then what is left of the next ones'."""
    threads = min(threads, len(tasks))
    edges = [share * len(tasks) // threads for share in range(threads + 1)]
    following, free = edges[:-1], [(0.0, thread, thread) for thread in range(threads)]
    for _ in tasks:
        now, thread, share = heapq.heappop(free)
        while following[share] == edges[share + 1]:
            share = (share + 1) % threads
        heapq.heappush(free, (now + tasks[following[share]], thread, share))
        following[share] += 1
    return max(free)[0]


def record(call: Callable[[], Any], rounds: int) -> Recording:
    """Each figure is the least of several runs."""
    runs: list[tuple[list[list[float]], float]] = []
    seconds: list[float] = []
    for _ in range(rounds):
        # Timed from within, since handing thousands of times to Python is no part of the call.
        steps = _native.time_tasks(lambda: seconds.append(timeit.timeit(call, number=1)))
        runs.append((steps, seconds[-1] - sum(map(sum, steps))))
    steps_of_runs, serial = zip(*runs, strict=True)
    return Recording([np.min(step, axis=0) for step in zip(*steps_of_runs, strict=True)], min(serial))


def processor_seconds(call: Callable[[], Any]) -> float:
    """Unlike one task, a whole call seldom runs without another process taking its core for a while."""
    start = time.process_time()
    call()
    return time.process_time() - start


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", default=workloads.bundled_suites(), help="as for run.py")
    parser.add_argument("--only", default="", type=re.compile, metavar="REGEX", help="run the cases that match")
    parser.add_argument("--threads", type=int, nargs="+", default=[8, 32, 128], help="the simulated threads")
    parser.add_argument("--least", type=float, default=10, metavar="MS", help="skip cases that one thread does sooner")
    parser.add_argument("--rounds", type=int, default=5, help="runs per case and number of threads")
    parser.add_argument("--barrier", type=float, metavar="US", help="its cost on two threads; measured by default")
    arguments = parser.parse_args()
    os.environ.update(EINJIT_FALLBACK="0")

    barrier = _native.time_barrier(2) if arguments.barrier is None else arguments.barrier / 1e6
    print(f"A barrier takes {1e6 * barrier:.2f} us on two threads, and as much again for each doubling.\n")
    print(f"{'':36}{'1 thread':>12}", *(f"{threads:>6}" for threads in arguments.threads))
    are_same, all_rows = True, []
    for suite in arguments.suites:
        rows: list[list[float]] = []
        for workload in [each for each in workloads.load(suite) if arguments.only.search(each.name)]:
            arrays = [each.draw(np.random.default_rng(0)) for each in workload.inputs]
            expected = bits((call := prepare(workload, arrays, 1))())
            if (alone := min(processor_seconds(call) for _ in range(arguments.rounds))) < arguments.least / 1000:
                continue
            rows.append([])
            for threads in arguments.threads:
                call = prepare(workload, arrays, threads)
                are_same &= keeps_bits(call, expected, workload.name, threads)
                seconds = record(call, arguments.rounds).replay(threads, barrier * math.log2(threads))
                rows[-1].append(alone / seconds / threads)
            print(f"{workload.name[:36]:36}{1000 * alone:9.2f} ms", *(f"{x:6.0%}" for x in rows[-1]), flush=True)
        print_means(rows)
        all_rows += rows
    if len(arguments.suites) > 1:
        print_means(all_rows)
    return int(not are_same)


def print_means(rows: list[list[float]]) -> None:
    means = [statistics.geometric_mean(column) for column in zip(*rows, strict=True)]
    print(f"{f'geometric mean of {len(rows)}':48}", *(f"{x:6.0%}" for x in means), "\n", flush=True)


if __name__ == "__main__":
    sys.exit(main())
