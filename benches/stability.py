"""Measures the range and the precision of each stability mode."""

import math
from typing import Any

import numpy as np

import einjit

MODES = ["unstable", "scaled_min", "scaled_max", "scaled_sum", "logspace_max"]
DISTANCES = [*range(1, 1000), *(10**power for power in range(3, 31))]


def compiled(source: str, mode: str, name: str, inputs: list[Any]) -> einjit.Compiled:
    return einjit.compile(einjit.Program.parse(source).stabilize(mode).value_and_grad([name]), inputs, fallback=False)


def first_failures(dtype: str, mode: str, is_wide: bool) -> tuple[float | None, float | None]:
    """The first distances at which the value and the gradient of a product of exponentials are wrong."""
    # A product of matrices, since a lone dot product can keep a scale for each of its terms.
    source = f"""
        input a: {dtype}[2]; input b: {dtype}[2]
        product = einsum("ki,ji->kj", exp(broadcast_to(a, (2, 2))), exp(broadcast_to(b, (2, 2))))
        output y = select(select(log(product), 0, 0), 0, 0)
    """
    run = compiled(source, mode, "a", [np.zeros(2, dtype)] * 2)
    floor, rounding = 1e-4 if dtype == "float32" else 1e-10, 2 * float(np.finfo(dtype).eps)
    bad_values, bad_gradients = [], []
    for d in np.array(DISTANCES, dtype).tolist():
        value, gradient = run(list(np.array([[0, -d], [-d, 0]] if is_wide else [[-d, -d], [0, 0]], dtype)))
        if not abs(float(value) - (math.log(2) - d)) <= max(floor, rounding * d):
            bad_values.append(d)
        if not np.allclose(gradient, 0.5, rtol=1e-3):
            bad_gradients.append(d)
    return min(bad_values, default=None), min(bad_gradients, default=None)


def hmm(dtype: str, mode: str, arrays: list[Any]) -> Any:
    """The log-likelihood, and its gradient for the transitions."""
    lines = [
        f"input e: {dtype}[steps, sequences, n]; param start: {dtype}[n]; param w: {dtype}[n, n]",
        "p = exp(e); move = softmax(w, axis=1); alpha = softmax(start, axis=0) * select(p, 0, 0)",
        *(f'alpha = einsum("bi,ij->bj", alpha, move) * select(p, 0, {step})' for step in range(1, len(arrays[0]))),
        "output y = sum(log(sum(alpha, axis=1)))",
    ]
    inputs = [array.astype(np.float32).astype(dtype) for array in arrays]
    return compiled("\n".join(lines), mode, "w", inputs)(inputs)


def main() -> None:
    for dtype in ("float32", "float64"):
        for mode in MODES:
            tiny, wide = (first_failures(dtype, mode, is_wide) for is_wide in (False, True))
            print(f"{dtype} {mode}: (value, gradient) fail from {tiny} when all tiny, {wide} with wide fibres")
    random = np.random.default_rng(0)
    for steps in (100, 2000):
        arrays = [random.normal(-3, 1, (steps, 16, 32)), random.normal(size=32), random.normal(size=(32, 32))]
        exact_value, exact_gradient = hmm("float64", "logspace_max", arrays)
        for mode in MODES[1:]:
            value, gradient = hmm("float32", mode, arrays)
            errors = (
                abs(value / exact_value - 1),
                np.abs(gradient - exact_gradient).max() / np.abs(exact_gradient).max(),
            )
            print(f"{steps} steps, {exact_value / 16:.0f} each, {mode}: errors {errors[0]:.0e}, {errors[1]:.0e}")


if __name__ == "__main__":
    main()
