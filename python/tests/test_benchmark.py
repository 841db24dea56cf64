"""The benchmark runs, and its check of results can fail. Nothing here looks at a speed."""

import importlib
import json
import math
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

BENCHES = Path(__file__).parents[2] / "benches"


@pytest.mark.skipif(sys.platform == "win32", reason="the benchmark stops processes with signals")
def test_bundled_cases_agree_with_numpy(tmp_path: Path) -> None:
    figures = tmp_path / "figures.json"
    cases = ["classifier", "factorization", "hooke_law", "lattice_5x5"]
    options = ["--only", f"^({'|'.join(cases)})$", "--engines", "einjit,numpy", "--seconds", "0", "--json", figures]
    subprocess.run([sys.executable, BENCHES / "run.py", *options], check=True)
    rows = json.loads(figures.read_text())["cases"]
    assert sorted(row["id"] for row in rows) == cases
    assert all(row["engines"]["einjit"]["relative_error"] < 1e-4 for row in rows)


def test_wrong_results_are_noticed(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.syspath_prepend(BENCHES)
    relative_error = importlib.import_module("harness.compare").relative_error
    want = [np.array([1.0, -4, -np.inf])]
    assert relative_error(want, want) == 0
    assert relative_error([np.array([2.0, -4, -np.inf])], want) == 0.25
    for wrong in ([np.nan, -4, -np.inf], [1.0, -4, 0], [1.0, -4]):
        assert relative_error([np.array(wrong)], want) == math.inf
