"""The training examples train."""

import re
import subprocess
import sys
from itertools import pairwise
from pathlib import Path

import pytest


def likelihoods(example: str, mode: str, steps: int) -> list[float]:
    script = Path(__file__).parents[2] / "examples" / example
    command = [sys.executable, str(script), f"--steps={steps}", f"--stability={mode}"]
    printed = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    return [float(number) for number in re.findall(r"log-likelihood (\S+)", printed)]


@pytest.mark.parametrize("example", ["train_hmm.py", "train_circuit.py"])
def test_the_likelihood_rises(example: str) -> None:
    logspace, scaled = (likelihoods(example, mode, 40) for mode in ("logspace_max", "scaled_max"))
    assert len(logspace) == 5
    assert all(later > earlier for earlier, later in pairwise(logspace))
    assert logspace[-1] > logspace[0] + 50
    assert scaled == pytest.approx(logspace, rel=1e-3)
    assert likelihoods(example, "unstable", 0) == [float("-inf")]
