"""The manual's examples and the type stubs stay true."""

import re
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.parametrize("page", ["README.md", "docs/python.md", "docs/backends.md", "docs/stability-and-gradients.md"])
def test_the_examples_in_the_manual_run(page: str) -> None:
    manual = Path(__file__).parents[2] / page
    examples = re.findall(r"```python\n(.*?)```", manual.read_text("utf-8"), re.DOTALL)
    assert examples
    exec(compile("\n".join(examples), manual, "exec"), {})


def test_the_stubs_match_the_extension(tmp_path: Path) -> None:
    subprocess.run([sys.executable, "-m", "mypy.stubtest", "einjit._native"], cwd=tmp_path, check=True)
