"""Each row of the table of spellings gives NumPy's values, types and shapes, and the right gradient."""

import itertools
import re
from pathlib import Path

import numpy as np
import pytest
from numpy_cases import FUNCTIONS, UPDATES, arrays, function_of
from scipy import special

import einjit
from einjit._tracing.spellings import dispatch, listing
from einjit._tracing.spellings.table import rows

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

TOLERANCES = {"float16": 2e-3, "float32": 2e-5, "complex64": 2e-5}


def flat(tree):
    return [x for part in tree for x in flat(part)] if isinstance(tree, list | tuple) else [np.asarray(tree)]


def assert_same(got, want, tolerance=1e-12, about=""):
    for at, (x, y) in enumerate(zip(flat(got), flat(want), strict=True)):
        allowed = max(tolerance, TOLERANCES.get(y.dtype.name, 0)) * (y.dtype.kind in "fc")
        np.testing.assert_allclose(x, y, allowed, allowed, strict=True, err_msg=f"result {at} {about}")


@pytest.mark.parametrize("real", ["float32", "float64"])
@pytest.mark.parametrize("line", FUNCTIONS + UPDATES)
def test_a_line_gives_what_numpy_gives(line, real):
    function = function_of(line)
    assert_same(einjit.jit(function)(**arrays(real)), function(**arrays(real)), TOLERANCES.get(real, 1e-12))


@pytest.mark.parametrize("line", FUNCTIONS + UPDATES)
def test_a_line_has_the_gradient_that_differences_give(line):
    function, others, random = function_of(line), arrays("float64"), np.random.default_rng(0)
    point = {name: others.pop(name) for name in "xwvtp"}
    direction = {name: random.normal(size=x.shape) for name, x in point.items()}

    def loss(point, others):
        pending, total = [function(**point, **others)], 0 * point["x"].sum()
        while pending:
            if isinstance(y := pending.pop(), list | tuple):
                pending += y
            elif getattr(y, "dtype", None) == np.float64:
                total += np.sum(np.sin(np.where(abs(y) < 1e9, y, 0) + np.arange(y.size).reshape(y.shape)))
        return total

    ahead, behind = (loss({name: x + h * direction[name] for name, x in point.items()}, others) for h in (1e-6, -1e-6))
    gradient = einjit.value_and_grad(loss)(point, others)[1]
    slope = sum(np.vdot(gradient[name], direction[name]) for name in point)
    np.testing.assert_allclose(slope, (ahead - behind) / 2e-6, rtol=1e-5, atol=1e-5)


def plain(key):
    return getattr(special, key[8:]) if key.startswith("special.") else getattr(np, key, None)


UFUNCS = [key for key in rows() if isinstance(plain(key), np.ufunc) and not plain(key).signature]
SAMPLES = {
    "bool": [False, True],
    "uint8": [0, 1, 3, 200],
    "int32": [0, 1, 2, -1, -7, 40],
    "float32": [0, 0.25, -0.5, 1, -1, 2.5, -3.75, 30, np.inf, -np.inf, np.nan],
}
SAMPLES["float64"] = SAMPLES["float32"]


@pytest.mark.parametrize("key", UFUNCS)
def test_a_ufunc_on_each_type(key):
    ufunc, cases = plain(key), []
    samples = [np.array(values, dtype) for dtype, values in SAMPLES.items()]
    if key == "reciprocal":
        # For an integer 0, NumPy gives what the processor happens to make of infinity.
        samples = [x if x.dtype.kind == "f" else x[1:] for x in samples]
    pairs = [(x[:, None], y) for x, y in [*zip(samples, samples, strict=True), *itertools.pairwise(samples)]]
    pairs += [(samples[1], 2), (samples[3], 1.5), (3, samples[3])]
    for operands in pairs if ufunc.nin == 2 else [(x,) for x in samples]:
        try:
            cases.append((operands, ufunc(*operands)))
        except TypeError:
            with pytest.raises(einjit.DTypeError):
                einjit.jit(ufunc)(*operands)
        except ValueError:
            assert key == "power"
    results = einjit.jit(lambda cases: [ufunc(*operands) for operands in cases])([operands for operands, _ in cases])
    for got, (operands, want) in zip(results, cases, strict=True):
        assert_same(got, want, about=f"of {operands}")


def test_every_row_is_tested():
    words = set(re.findall(r"\w+", " ".join(FUNCTIONS + UPDATES)))
    own = [key for key in rows() if key not in UFUNCS and not key.startswith("linalg.")]
    assert {key.rpartition(".")[2] for key in own} - words == {"fix", "from_dlpack", "sliding_window_view"}


def test_every_method_has_a_row():
    assert all(name in rows() or f"ndarray.{name}" in rows() for name in dispatch.METHODS | dispatch.ATTRIBUTES)


def test_the_manual_lists_the_table():
    page = (Path(__file__).parents[2] / "docs/numpy.md").read_text("utf-8")
    assert listing.markdown() in page, "paste in what `python -m einjit._tracing.spellings.listing` prints"
