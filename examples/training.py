"""What the training examples share: their options, and gradient ascent with Adam."""

import argparse
from typing import Any

import numpy as np
from numpy.typing import NDArray

import einjit

Array = NDArray[Any]


def options(description: str | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--steps", type=int, default=200, help="how many updates to make")
    parser.add_argument("--stability", default="logspace_max", help="the stability mode")
    parser.add_argument("--seed", type=int, default=0, help="for the data and the first parameters")
    return parser.parse_args()


def draw(random: np.random.Generator, probabilities: Array) -> Array:
    """One category for each distribution along the last axis."""
    return np.asarray(random.multinomial(1, probabilities).argmax(axis=-1))


def ascend(model: einjit.Program, data: Array, parameters: dict[str, Array], steps: int, rate: float = 0.1) -> None:
    """Raises the log-likelihood that `model` gives for `data` and then `parameters`, which change in place."""
    inputs = [data, *parameters.values()]
    run = einjit.compile(model.value_and_grad(list(parameters)), inputs)
    print(f"compiled {run.report['kernels']} kernels in {run.report['compile_seconds']:.2f} s")

    moments = [(np.zeros_like(array), np.zeros_like(array)) for array in parameters.values()]
    for step in range(steps + 1):
        likelihood, *gradients = run(inputs)
        if step % 10 == 0 or step == steps:
            print(f"step {step:4}: log-likelihood {likelihood:.3f}")
        for array, gradient, (mean, square) in zip(parameters.values(), gradients, moments, strict=True):
            mean += 0.1 * (gradient - mean)
            square += 0.001 * (gradient**2 - square)
            array += rate * mean / (1 - 0.9 ** (step + 1)) / (np.sqrt(square / (1 - 0.999 ** (step + 1))) + 1e-8)
