"""The manual's examples and the type stubs stay true."""

import importlib.util
import re
import subprocess
import sys
from pathlib import Path

import pytest

import einjit

ROOT = Path(__file__).parents[2]
PAGES = [
    page for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))) if "```python" in page.read_text("utf-8")
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_in_the_manual_run(page: Path, tmp_path: Path) -> None:
    """A page's examples run in order in a process of their own. Those in einjit's language are parsed."""
    text, script = page.read_text("utf-8"), ""
    for block in re.finditer(r"^```python\n(.*?)^```", text, re.DOTALL | re.MULTILINE):
        if re.match(r"(#.*\n)*(input|param|const) \w+:", block[1]):
            einjit.Program.parse(block[1])
        else:
            # Blank lines keep the page's line numbers in tracebacks.
            script += "\n" * (text.count("\n", 0, block.start(1)) - script.count("\n")) + block[1]
    if "extended_einsum" in script and importlib.util.find_spec("extended_einsum") is None:
        pytest.skip("extended-einsum is not installed; it needs Python 3.12 or newer")
    for library in re.findall(r"^(?:import|from) (pyscf|quimb|tensorly)", script, re.MULTILINE):
        if importlib.util.find_spec(library) is None:
            pytest.skip(f"{library} is not installed")
    runner = "import sys; exec(compile(sys.stdin.buffer.read(), sys.argv[1], 'exec'))"
    subprocess.run([sys.executable, "-c", runner, page], input=script.encode(), cwd=tmp_path, check=True)


def test_the_stubs_match_the_extension(tmp_path: Path) -> None:
    subprocess.run([sys.executable, "-m", "mypy.stubtest", "einjit._native"], cwd=tmp_path, check=True)
