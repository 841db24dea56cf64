"""Times several engines on one workload, and checks what they computed."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from .engines import NotApplicable
from .isolate import EngineFailed, IsolatedEngine
from .workloads import Program, Workload

_ROUNDS = 3
_TOLERANCES = {"float16": 1e-2, "float32": 1e-4, "complex64": 1e-4}
_DOUBLE_TOLERANCE = 1e-10


@dataclass
class Measurement:
    """One engine on one workload. An engine that failed has no time."""

    seconds: float | None = None
    first_call_seconds: float | None = None
    relative_error: float | None = None
    failure: str | None = None


def relative_error(results: list[np.ndarray], expected: list[np.ndarray]) -> float:
    """The largest error in any result, over that result's largest entry. Infinite for a wrong shape or a NaN."""
    if [result.shape for result in results] != [result.shape for result in expected]:
        return math.inf
    worst = 0.0
    for got, want in zip(results, expected, strict=True):
        want = want.astype(np.result_type(want.dtype, np.float64))
        differs = got != want
        scale = float(np.max(np.abs(want), where=np.isfinite(want), initial=1e-300))
        error = float(np.max(np.abs(got[differs] - want[differs]), initial=0)) / scale
        worst = max(worst, math.inf if math.isnan(error) else error)
    return worst


def _tolerance(workload: Workload) -> float:
    forward = max(_TOLERANCES.get(each.dtype, _DOUBLE_TOLERANCE) for each in workload.inputs)
    # A backward pass subtracts nearly equal terms.
    return forward * 10 if isinstance(workload, Program) and workload.gradients else forward


def compare(
    workload: Workload, engines: dict[str, IsolatedEngine], reference: IsolatedEngine, seconds: float
) -> dict[str, Measurement]:
    """Spends `seconds` timing each engine, in rounds that take turns so that a noisy moment hits all alike."""
    reference.request("load", workload)
    expected = reference.request("results")

    measurements = {}
    for name, engine in engines.items():
        try:
            measurements[name] = Measurement(first_call_seconds=engine.request("load", workload))
        except NotApplicable:
            continue
        except EngineFailed as failure:
            measurements[name] = Measurement(failure=str(failure))

    for round_number in range(1, _ROUNDS + 1):
        for name, measurement in measurements.items():
            if measurement.failure:
                continue
            try:
                best = engines[name].request("time", seconds / _ROUNDS)
                measurement.seconds = min(best, measurement.seconds or best)
                if round_number == _ROUNDS:
                    error = relative_error(engines[name].request("results"), expected)
                    if error > _tolerance(workload):
                        raise EngineFailed(f"wrong result: relative error {error:.1e}")
                    measurement.relative_error = error
            except EngineFailed as failure:
                measurement.seconds, measurement.failure = None, str(failure)
    return measurements
