"""CUDA from Python, as far as it can be shown to work without a GPU."""

import importlib
import os
import subprocess
import sys
import venv
from pathlib import Path

import numpy as np
import pytest

import einjit

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the stand-in and NVIDIA's wheels are for Linux")

HERE = Path(__file__).parent
TO_PTX = r'einjit.explain(einjit.Program.parse("input x: f32[8]\noutput exp(x)"), emit="ptx")'


@pytest.fixture(scope="module")
def stand_ins(tmp_path_factory):
    """The environment of a process whose GPU is the stand-in."""
    folder = tmp_path_factory.mktemp("standin")
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    subprocess.run([HERE.parents[1] / "tests/gpu/standin/build", folder], env=environment, check=True)
    settings = {"LD_LIBRARY_PATH": str(folder), "EINJIT_NVRTC": str(folder / "libnvrtc.so"), "EINJIT_CACHE_BYTES": "0"}
    return environment | settings


def test_tensors_on_the_stand_in_driver(stand_ins):
    subprocess.run([sys.executable, "-m", "pytest", "--quiet", HERE / "stand_in_cuda.py"], env=stand_ins, check=True)


def test_a_bundle_checks_a_gpu_with_nothing_but_numpy(stand_ins, tmp_path):
    pack = [sys.executable, HERE.parents[1] / "scripts/gpu-check", "pack", "--package", Path(einjit.__file__).parent]
    subprocess.run(pack, cwd=tmp_path, check=True)
    subprocess.run(["tar", "xf", "einjit-gpu-check.tar.gz"], cwd=tmp_path, check=True)
    venv.create(tmp_path / "bare")
    [packages] = (tmp_path / "bare").glob("lib/*/site-packages")
    (packages / "numpy").symlink_to(Path(np.__file__).parent)
    (packages / "numpy.libs").symlink_to(Path(np.__file__).parent.with_suffix(".libs"))
    python, bundle = tmp_path / "bare/bin/python", tmp_path / "einjit-gpu-check"
    subprocess.run([python, "-m", "pytest", "--version"], env={"PYTHONPATH": bundle / "site"}, check=True)

    def run(*options, **settings):
        command = [python, bundle / "scripts/gpu-check", "run", "--cases=0", *options]
        status = subprocess.run(command, cwd=tmp_path, env=stand_ins | settings, check=False).returncode
        return status, (tmp_path / "gpu-report.md").read_text()

    status, report = run()
    assert status == 0 and "Stand-in for tests" in report and "| Times | skipped: PyTorch is missing" in report
    assert report.count("programs match the interpreter on the gpu") == 2
    status, report = run(STANDIN_REPLACE="__syncthreads();")
    assert status == 1 and "| Self-test, seed 1 | failed" in report and "elements are wrong" in report
    status, report = run("--minutes=0.001")
    assert status == 1 and "| Self-test, seed 1 | ran out of time" in report


def test_nvrtc_is_found_in_its_wheel_without_any_setting() -> None:
    script = f"""
import einjit
assert ".entry" in {TO_PTX}
assert "nvidia/cu13/lib/libnvrtc" in open("/proc/self/maps").read()
"""
    hints = ("EINJIT_NVRTC", "VIRTUAL_ENV", "CONDA_PREFIX", "CUDA_HOME", "CUDA_PATH", "LD_LIBRARY_PATH")
    environment = {name: value for name, value in os.environ.items() if name not in hints}
    subprocess.run([sys.executable, "-c", script], env=environment, check=True)


def test_nvrtc_that_does_not_look_beside_itself_gets_its_builtins(tmp_path: Path) -> None:
    """The library in the wheel of 13.0 has no search path."""
    [folder] = [Path(root) / "lib" for root in importlib.import_module("nvidia.cu13").__path__]
    library = tmp_path / "libnvrtc.so.13"
    library.write_bytes((folder / library.name).read_bytes().replace(b"$ORIGIN", b"/absent"))
    for builtins in folder.glob("libnvrtc-builtins.so.*"):
        (tmp_path / builtins.name).symlink_to(builtins)
    script = f"import einjit; assert '.entry' in {TO_PTX}"
    environment = os.environ | {"EINJIT_NVRTC": str(library), "LD_LIBRARY_PATH": ""}
    status = subprocess.run([sys.executable, "-c", script], env=environment, check=False).returncode
    library.unlink()
    assert status == 0


def test_nvrtc_leaves_the_limit_on_stacks_alone() -> None:
    script = f"""
import resource, threading, einjit
resource.setrlimit(resource.RLIMIT_STACK, (4 << 20, resource.getrlimit(resource.RLIMIT_STACK)[1]))
texts = []
compiler = threading.Thread(target=lambda: texts.append({TO_PTX}))
compiler.start()
while compiler.is_alive():
    assert resource.getrlimit(resource.RLIMIT_STACK)[0] == 4 << 20
assert texts
"""
    subprocess.run([sys.executable, "-c", script], check=True)
