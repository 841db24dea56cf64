"""CUDA from Python, as far as it can be shown to work without a GPU."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the stand-in and NVIDIA's wheels are for Linux")

HERE = Path(__file__).parent


def test_tensors_on_the_stand_in_driver(tmp_path: Path) -> None:
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    subprocess.run([HERE.parents[1] / "tests/gpu/standin/build", tmp_path], env=os.environ | {"PATH": path}, check=True)
    settings = {"LD_LIBRARY_PATH": str(tmp_path), "EINJIT_NVRTC": str(tmp_path / "libnvrtc.so")}
    command = [sys.executable, "-m", "pytest", "--quiet", HERE / "stand_in_cuda.py"]
    subprocess.run(command, env=os.environ | settings | {"EINJIT_CACHE_BYTES": "0"}, check=True)


def test_nvrtc_is_found_in_its_wheel_without_any_setting() -> None:
    script = """
import einjit
assert ".entry" in einjit.explain(einjit.Program.parse("input x: f32[8]\\noutput exp(x)"), emit="ptx")
assert "nvidia/cu13/lib/libnvrtc" in open("/proc/self/maps").read()
"""
    hints = ("EINJIT_NVRTC", "VIRTUAL_ENV", "CONDA_PREFIX", "CUDA_HOME", "CUDA_PATH", "LD_LIBRARY_PATH")
    environment = {name: value for name, value in os.environ.items() if name not in hints}
    subprocess.run([sys.executable, "-c", script], env=environment, check=True)
