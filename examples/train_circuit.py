"""Fits a probabilistic circuit, a binary tree over 128 categorical pixels, to noisy copies of a few images.

An image's probability starts near 1e-115, far below float32's range, so `--stability unstable` gives -inf.
"""

import numpy as np

import einjit
from training import Array, ascend, draw, options

DEPTH, UNITS, SHADES, IMAGES, PROTOTYPES = 7, 16, 8, 256, 6
PIXELS = 2**DEPTH


def model() -> einjit.Program:
    """The mean log-likelihood of an image. Each layer multiplies neighbouring regions, and mixes their units."""
    lines = [
        f"input pixels: i64[{PIXELS}, {IMAGES}]",
        f"param leaves: f32[{PIXELS}, {SHADES}, {UNITS}]",
        # The input layer: each unit of each pixel is a distribution over shades, read at the pixel's own.
        f"x = take_along_axis(softmax(leaves, axis=1), reshape(pixels, ({PIXELS}, {IMAGES}, 1)), axis=1)",
    ]
    for layer in range(1, DEPTH + 1):
        regions = PIXELS >> layer
        lines += [
            f"param mix{layer}: f32[{regions}, {UNITS if regions > 1 else 1}, {UNITS}]",
            f"pairs = reshape(x, ({regions}, 2, {IMAGES}, {UNITS}))",
            "product = select(pairs, axis=1, index=0) * select(pairs, axis=1, index=1)",
            f'x = einsum("rbi,roi->rbo", product, softmax(mix{layer}, axis=2))',
        ]
    lines.append(f"output log_likelihood = sum(log(x)) / {IMAGES}")
    return einjit.Program.parse("\n".join(lines))


def images(random: np.random.Generator) -> Array:
    """Shades as [pixel, image]. Each image follows one of a few prototypes."""
    prototypes = random.dirichlet(np.full(SHADES, 0.2), (PIXELS, PROTOTYPES))
    return draw(random, prototypes[:, random.integers(PROTOTYPES, size=IMAGES)])


def main() -> None:
    chosen = options(__doc__)
    random = np.random.default_rng(chosen.seed)
    shapes = {"leaves": (PIXELS, SHADES, UNITS)}
    for layer in range(1, DEPTH + 1):
        shapes[f"mix{layer}"] = (PIXELS >> layer, UNITS if layer < DEPTH else 1, UNITS)
    logits = {name: random.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    ascend(model().stabilize(chosen.stability), images(random), logits, chosen.steps)


if __name__ == "__main__":
    main()
