"""Fits a hidden Markov model to sequences drawn from another one.

A sequence's probability is about 1e-80, far below float32's range, so `--stability unstable` gives -inf.
"""

import numpy as np

import einjit
from training import Array, ascend, draw, options

STATES, SYMBOLS, LENGTH, SEQUENCES = 8, 20, 100, 64


def model() -> einjit.Program:
    """The mean log-likelihood of a sequence, by the forward algorithm in ordinary arithmetic."""
    return einjit.Program.parse(f"""
input symbols: i64[time, sequences]
param start: f32[states]
param transition: f32[states, states]
param emission: f32[alphabet, states]
move = softmax(transition, axis=1)
emit = softmax(emission, axis=0)

def step(alpha, symbol):
    return einsum("bi,ij->bj", alpha, move) * take(emit, symbol, axis=0), None

first = softmax(start, axis=0) * take(emit, select(symbols, axis=0, index=0), axis=0)
alpha, _ = scan(step, first, slice(symbols, 1, None, axis=0))
output log_likelihood = sum(log(sum(alpha, axis=1))) / {SEQUENCES}
""")


def sequences(random: np.random.Generator) -> Array:
    """Symbols as [time, sequence], from states that tend to persist and that each favour a few symbols."""
    moves = 0.8 * np.eye(STATES) + 0.2 * random.dirichlet(np.ones(STATES), STATES)
    emissions = random.dirichlet(np.full(SYMBOLS, 0.15), STATES)
    states = [random.integers(STATES, size=SEQUENCES)]
    for _ in range(1, LENGTH):
        states.append(draw(random, moves[states[-1]]))
    return draw(random, emissions[np.array(states)])


def main() -> None:
    chosen = options(__doc__)
    random = np.random.default_rng(chosen.seed)
    shapes = {"start": (STATES,), "transition": (STATES, STATES), "emission": (SYMBOLS, STATES)}
    logits = {name: random.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    ascend(model().stabilize(chosen.stability), sequences(random), logits, chosen.steps)


if __name__ == "__main__":
    main()
