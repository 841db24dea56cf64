"""Another library's floating-point mode changes no result, and is left as it was."""

import subprocess
import sys

import jax
import numpy as np
import pytest
import torch
from helpers import assert_identical

import einjit

SMALL, LARGE = np.full((4, 4), 3e-5, np.float16), np.full((4, 4), 1024, np.float16)


def test_xla_flushes_nothing_of_ours():
    got = jax.jit(lambda a, b: einjit.einsum("ij,jk", a, b))(SMALL, LARGE)
    assert_identical(np.asarray(got), SMALL * np.float16(4096))


@pytest.mark.parametrize("backend", ["jit", "interpreter"])
def test_a_flushing_caller_gets_subnormal_numbers_and_keeps_its_mode(backend):
    x, tiny = np.full(1 << 18, 2.0**-100, np.float32), np.float32(2.0**-100)
    if not torch.set_flush_denormal(True):
        pytest.skip("this processor cannot flush")
    try:
        program = einjit.Program.parse(f"input x: f32[n]\noutput x * {2.0**-40}, x * 0 + {2.0**-140}")
        results = einjit.compile(program, [x], backend, threads=2)([x])
        assert tiny * np.float32(2.0**-40) == 0
    finally:
        torch.set_flush_denormal(False)
    assert all((result.view(np.int32) == 1 << 9).all() for result in results)


def test_workers_do_not_inherit_the_mode():
    script = """
import einjit, numpy as np, torch
x = np.full(1 << 20, -90, np.float32)
run = einjit.compile(einjit.Program.parse("input x: f32[n]\\noutput exp(x)"), [x], threads=4)
torch.set_flush_denormal(True)
results = [run([x]), run([torch.tensor(x)]).numpy()]
torch.set_flush_denormal(False)
assert all(result.view(np.int32).all() for result in [*results, run([x]), run([x])])
"""
    subprocess.run([sys.executable, "-c", script], check=True)
