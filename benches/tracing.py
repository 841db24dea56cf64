"""Measures what `einjit.jit` adds: the time of a cached call on tiny arrays, and the time to trace a long loop."""

import time
import timeit
from collections.abc import Callable
from typing import Any

import numpy as np

import einjit


def microseconds(call: Callable[[], Any]) -> float:
    return min(timeit.repeat(call, number=1000, repeat=50)) * 1e3


def chain(evidence: Any, move: Any) -> Any:
    state = move[0]
    for row in evidence:
        state = (state @ move) * einjit.exp(row)
    return einjit.log(state.sum())


def main() -> None:
    x = np.ones(4)
    flat, nested = einjit.jit(lambda a, b: a * b + 1), einjit.jit(lambda model, a: a * model["w"] + model["b"])
    compiled, model = flat.compiled(x, x), {"w": x, "b": x}
    print(f"compiled program      {microseconds(lambda: compiled([x, x])):6.2f} us")
    print(f"jit, two arrays       {microseconds(lambda: flat(x, x)):6.2f} us")
    print(f"jit, array and dict   {microseconds(lambda: nested(model, x)):6.2f} us")
    for steps in 1_000, 10_000:
        start = time.perf_counter()
        einjit.jit(chain).program(np.zeros((steps, 8)), np.eye(8))
        print(f"tracing {4 * steps:5} operations {time.perf_counter() - start:5.2f} s")


if __name__ == "__main__":
    main()
