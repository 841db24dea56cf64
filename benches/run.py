#!/usr/bin/env python3
"""Times einjit beside NumPy, TBLIS, einsum_ir, PyTorch and JAX, and checks every result against double precision."""

from __future__ import annotations

import argparse
import contextlib
import dataclasses
import importlib.metadata
import json
import os
import platform
import re
import statistics
import sys
from pathlib import Path
from typing import Any

from harness import engines, workloads
from harness.compare import Measurement, compare
from harness.isolate import EngineFailed, IsolatedEngine

NAME_WIDTH, CELL_WIDTH = 30, 14


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    bundled = workloads.bundled_suites()
    parser.add_argument("suites", nargs="*", default=bundled, help=f"{', '.join(bundled)}, or a path (default: all)")
    parser.add_argument("--only", default="", type=re.compile, metavar="REGEX", help="run the cases that match")
    parser.add_argument("--device", choices=engines.BY_DEVICE, default="cpu", help="default: %(default)s")
    parser.add_argument("--engines", help=f"some of {','.join(engines.TIMED)} (default: all that the device has)")
    parser.add_argument("--threads", type=int, help="cores for every engine (default: all)")
    parser.add_argument("--seconds", type=float, default=0.4, help="timing per engine and case (default: %(default)s)")
    parser.add_argument("--timeout", type=float, default=300, help="seconds to wait for a compiler")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write every figure to this file")
    arguments = parser.parse_args()

    known = engines.BY_DEVICE[arguments.device]
    arguments.engines = arguments.engines.split(",") if arguments.engines else list(known)
    if unknown := [name for name in arguments.engines if name not in known]:
        parser.error(f"unknown engine {unknown[0]}; choose from {', '.join(known)}")
    arguments.processor = processor_name() if arguments.device == "cpu" else gpu_name()
    if not arguments.processor:
        parser.error("--device gpu needs PyTorch, and a GPU that it can use")
    if arguments.threads is not None and arguments.threads < 1:
        parser.error("--threads must be at least 1")
    arguments.workloads = {}
    for suite in arguments.suites:
        try:
            arguments.workloads[suite] = [each for each in workloads.load(suite) if arguments.only.search(each.name)]
        except (OSError, ValueError, KeyError, TypeError, SyntaxError) as error:
            parser.error(f"cannot read the suite {suite}: {type(error).__name__}: {error}")
    if not any(arguments.workloads.values()):
        parser.error("no case to run")
    return arguments


def share_cores(threads: int | None) -> int:
    """Gives every engine that starts later the same cores, and returns their number."""
    if sys.platform == "linux":
        cores = sorted(os.sched_getaffinity(0))[:threads]
        os.sched_setaffinity(0, cores)
        threads = len(cores)
    threads = threads or os.cpu_count() or 1
    os.environ.update({f"{library}_NUM_THREADS": str(threads) for library in ("EINJIT", "OMP", "OPENBLAS", "MKL")})
    return threads


def allow_widest_vectors() -> None:
    """Lets the engines that start later use AVX-512, if the processor has it."""
    # These would override what OpenBLAS finds out about the processor.
    for setting in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
        os.environ.pop(setting, None)
    # BLIS, which has TBLIS's kernels, can pass over AVX-512 on a processor that it does not know.
    with contextlib.suppress(OSError):
        if {f"avx512{part}" for part in ("f", "dq", "bw", "vl")} <= set(Path("/proc/cpuinfo").read_text().split()):
            os.environ["BLIS_ARCH_TYPE"] = "skx"


def processor_name() -> str:
    with contextlib.suppress(OSError):
        if found := re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()):
            return found[1]
    return platform.processor() or platform.machine() or "unknown"


def gpu_name() -> str | None:
    if not engines.is_installed("torch"):
        return None
    import torch

    return torch.cuda.get_device_name() if torch.cuda.is_available() else None


def version_of(module: str) -> str:
    try:
        return importlib.metadata.version(module)
    except importlib.metadata.PackageNotFoundError:
        # The bundle of `scripts/gpu-check` has einjit as a bare folder.
        return str(importlib.import_module(module).__version__)


def speedup(measurements: dict[str, Measurement]) -> float | None:
    """einjit's speed over that of the fastest peer."""
    times = {name: each.seconds for name, each in measurements.items() if each.seconds}
    ours = times.pop("einjit", None)
    return min(times.values()) / ours if ours and times else None


def duration(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    unit, size = next(((unit, size) for unit, size in (("s", 1), ("ms", 1e-3)) if seconds >= size), ("us", 1e-6))
    return f"{seconds / size:.2f} {unit}"


def print_row(name: str, cells: list[str]) -> None:
    print(name[:NAME_WIDTH].ljust(NAME_WIDTH) + "".join(cell.rjust(CELL_WIDTH) for cell in cells), flush=True)


def print_case(name: str, columns: list[str], measurements: dict[str, Measurement]) -> None:
    times = [duration(measurements.get(column, Measurement()).seconds) for column in columns]
    ratio = speedup(measurements)
    first_call = measurements.get("einjit", Measurement()).first_call_seconds
    print_row(name, [*times, f"{ratio:.2f}x" if ratio else "-", duration(first_call)])
    for engine, measurement in measurements.items():
        if measurement.failure:
            print(f"  {engine} failed: {measurement.failure}", flush=True)


def main() -> int:
    arguments = parse_arguments()
    threads = share_cores(arguments.threads)
    allow_widest_vectors()
    os.environ.update(EINJIT_FALLBACK="0")
    names = [name for name in arguments.engines if engines.is_installed(engines.TIMED[name].module)]
    for name in sorted(set(arguments.engines) - set(names)):
        print(f"skipping {name}: {engines.TIMED[name].module} is not installed", file=sys.stderr)
    failed = "einjit" in arguments.engines and "einjit" not in names
    versions = {engines.TIMED[name].module: version_of(engines.TIMED[name].module) for name in names}
    cases: list[dict[str, Any]] = []
    record = {"processor": arguments.processor, "threads": threads, "versions": versions, "cases": cases}
    print(f"{record['processor']}, threads: {threads};", ", ".join(map(" ".join, versions.items())))

    with contextlib.ExitStack() as cleanup:
        reference, *timed = (
            cleanup.enter_context(contextlib.closing(IsolatedEngine(name, arguments.timeout, device)))
            for name, device in [("reference", "cpu"), *((name, arguments.device) for name in names)]
        )
        for suite, members in arguments.workloads.items():
            if not members:
                continue
            print()
            print_row(Path(suite).stem, [*names, "speed-up", "first call"])
            ratios = []
            for workload in members:
                try:
                    measurements = compare(workload, dict(zip(names, timed, strict=True)), reference, arguments.seconds)
                except engines.NotApplicable:
                    print(f"skipping {workload.name}: checking gradients needs PyTorch or JAX", file=sys.stderr)
                    continue
                except EngineFailed as failure:
                    print(f"{workload.name}: no reference result: {failure}", file=sys.stderr)
                    failed = True
                    continue
                print_case(workload.name, names, measurements)
                failed |= bool(measurements.get("einjit", Measurement()).failure)
                if ratio := speedup(measurements):
                    ratios.append(ratio)
                figures = {name: dataclasses.asdict(each) for name, each in measurements.items()}
                cases.append({"suite": suite, "id": workload.name, "speedup": ratio, "engines": figures})
                if arguments.json:
                    arguments.json.write_text(json.dumps(record, indent=1) + "\n")
            if ratios:
                mean = statistics.geometric_mean(ratios)
                print(f"over the fastest peer of each case: geometric mean {mean:.2f}x, worst {min(ratios):.2f}x")
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
