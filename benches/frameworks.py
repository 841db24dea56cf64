"""Measures the cost of a call from PyTorch and JAX, and a training loop in which einjit and PyTorch take turns."""

import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

import einjit

LAYER = einjit.Program.parse("""
input x: f32[batch, width]
param w: f32[width, width]
output tanh(einsum("bi,oi->bo", x, w))
""")
POOLS = {
    "PyTorch alone": "torch",
    "einjit on PyTorch's threads": "shared",
    "einjit on its own threads": "separate",
}


def microseconds(call: Callable[[], Any], repeats: int) -> float:
    """The median of some rounds, after one that warms up."""
    rounds = []
    for _ in range(8):
        start = time.perf_counter()
        for _ in range(repeats):
            call()
        rounds.append((time.perf_counter() - start) / repeats * 1e6)
    return statistics.median(rounds[1:])


def call_costs() -> None:
    import jax
    import torch

    tensor, leaf, array = torch.ones(4, 4), torch.ones(4, 4, requires_grad=True), jax.numpy.ones((4, 4))

    def costs(of_tensors: Callable[..., Any], of_arrays: Callable[..., Any]) -> dict[str, float]:
        jitted = jax.jit(lambda x: of_arrays("ij,jk->ik", x, x))
        calls = {
            "PyTorch": lambda: of_tensors("ij,jk->ik", tensor, tensor),
            "PyTorch, with backward": lambda: torch.autograd.grad(of_tensors("ij,jk->ik", leaf, leaf), leaf, tensor),
            "JAX": lambda: of_arrays("ij,jk->ik", array, array).block_until_ready(),
            "JAX, under jit": lambda: jitted(array).block_until_ready(),
        }
        return {name: microseconds(call, 300) for name, call in calls.items()}

    ours, theirs = costs(einjit.einsum, einjit.einsum), costs(torch.einsum, jax.numpy.einsum)
    print(f"{'A 4 x 4 product, in µs':30}{'einjit':>8}{'its own':>9}")
    for name in ours:
        print(f"{name:30}{ours[name]:8.1f}{theirs[name]:9.1f}")


def training_step(pool: str) -> float:
    """Eight layers, of which every other one is einjit's."""
    import torch

    torch.manual_seed(0)
    x = torch.randn(256, 256)
    weights = [(torch.randn(256, 256) / 16).requires_grad_() for _ in range(8)]
    optimizer, run = torch.optim.Adam(weights, lr=1e-4), einjit.compile(LAYER, [x, x])
    # A forked child is what keeps to its own threads.
    einjit._frameworks.is_forked = pool == "separate"

    def step() -> None:
        y = x
        for depth, w in enumerate(weights):
            y = run([y, w]) if depth % 2 and pool != "torch" else torch.tanh(y @ w.T)
        optimizer.zero_grad()
        (y - x).square().mean().backward()
        optimizer.step()

    return microseconds(step, 20)


def main() -> None:
    if len(sys.argv) > 1:
        print(training_step(sys.argv[1]))
        return
    call_costs()
    print("\nA training step, in ms")
    for name, pool in POOLS.items():
        print(f"{name:30}{float(subprocess.check_output([sys.executable, __file__, pool])) / 1000:8.1f}")


if __name__ == "__main__":
    main()
