"""The backends "numpy", "torch" and "jax", against the reference and as oracles for the compiler."""

import shutil
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from helpers import assert_identical, integers

import einjit
from einjit._backends import registry

ROOT = Path(__file__).parents[2]
MODELS = [*sorted(ROOT.glob("benches/programs/*.ein")), ROOT / "examples/hmm.ein"]
EXACT_TYPES = ["bool", "int8", "uint8", "int32", "int64", "complex64"]
LOOKUP = einjit.Program.parse("input x: f32[4]\ninput i: i64[2]\noutput take(non_negative(x, 'x'), i, axis=0)")


def usable(name: str, monkeypatch: pytest.MonkeyPatch) -> str:
    """Registers a variant of a bundled backend, since `torch.compile` takes seconds and `jax.jit` tenths of one."""
    library, _, variant = name.partition(" ")
    pytest.importorskip(library)
    monkeypatch.setattr(registry, "_entries", registry._entries)
    backend = registry.named(library)
    if variant:
        compiler = type(backend.compiler)(backend="eager") if variant == "traced" else None
        einjit.register_backend(name, backend.functions, compiler=compiler)
    return name


@pytest.fixture(params=["numpy", "torch interpreted", "jax"])
def oracle(request: pytest.FixtureRequest, monkeypatch: pytest.MonkeyPatch) -> str:
    return usable(request.param, monkeypatch)


@pytest.fixture(params=["numpy", "torch traced", "jax"])
def backend(request: pytest.FixtureRequest, monkeypatch: pytest.MonkeyPatch) -> str:
    return usable(request.param, monkeypatch)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("numpy", {"dtypes": ["float64"], "gradients": True}),
        ("numpy", {"dtypes": [*EXACT_TYPES, "uint64"]}),
        ("numpy", {"dtypes": ["float16"], "rtol": 2**-10}),
        ("torch interpreted", {"dtypes": ["float32", *EXACT_TYPES], "modes": ["unstable", "scaled_max"]}),
        ("torch interpreted", {"dtypes": ["bfloat16"], "rtol": 2**-7}),
        ("jax", {"dtypes": ["float64", "bool"], "modes": ["unstable"]}),
    ],
)
def test_each_passes_the_check(name: str, options: dict[str, Any], monkeypatch: pytest.MonkeyPatch) -> None:
    summary = einjit.check_backend(usable(name, monkeypatch), **options)
    # PyTorch cannot add in uint64.
    assert [case for case in summary.unsupported if not ("torch" in name and case.startswith("sum("))] == []
    assert summary.passed > 80


def model(path: Path) -> tuple[einjit.Program, list[np.ndarray]]:
    """In double precision, so that a tight tolerance holds."""
    program, random, inputs = einjit.Program.parse(path.read_text().replace("f32", "f64")), np.random.default_rng(0), []
    for line in str(program).splitlines():
        if line.startswith(("input ", "param ")):
            shape = [int(extent) for extent in line.partition("[")[2].rstrip("]").split(",")]
            inputs.append(random.integers(-20, 20, shape) if "i64" in line else random.normal(0, 0.3, shape))
    return program, inputs


def assert_close(got: Any, want: Any) -> None:
    for one, other in zip(*(each if isinstance(each, tuple) else (each,) for each in (got, want)), strict=True):
        np.testing.assert_allclose(one, np.asarray(other), rtol=0, atol=1e-11 * np.abs(one).max(), strict=True)


@pytest.mark.parametrize("path", MODELS, ids=lambda path: path.stem)
def test_the_compiler_agrees_with_each_on_whole_models(path: Path, oracle: str) -> None:
    program, inputs = model(path)
    run = einjit.compile(program, inputs, oracle)
    assert run.report["backend"] == oracle
    assert_close(einjit.compile(program, inputs, "jit")(inputs), run(inputs))


@pytest.mark.parametrize("mode", ["unstable", "scaled_max", "logspace_max"])
@pytest.mark.parametrize("library", ["torch interpreted", "jax"])
def test_the_compiler_s_gradients_agree_with_each_library_s_own(
    library: str, mode: str, monkeypatch: pytest.MonkeyPatch
) -> None:
    program, (symbols, *weights) = model(ROOT / "examples/hmm.ein")
    run = einjit.compile(program, [symbols, *weights], usable(library, monkeypatch))
    if library == "jax":
        import jax

        with jax.enable_x64(True):
            value, gradients = jax.jit(jax.value_and_grad(lambda weights: run([symbols, *weights])))(weights)
    else:
        import torch

        leaves = [torch.tensor(each, requires_grad=True) for each in weights]
        value = run([symbols, *leaves])
        gradients, value = torch.autograd.grad(value, leaves), value.detach()
    training = program.stabilize(mode).value_and_grad(program.input_names[1:])
    assert_close(einjit.compile(training, [symbols, *weights], "jit")([symbols, *weights]), (value, *gradients))


@pytest.mark.parametrize("semiring", ["sum", "log", "max"])
@pytest.mark.parametrize(
    ("subscripts", "shapes"),
    [
        ("...ij,...jk,k", [(2, 1, 3, 4), (5, 4, 2), (1,)]),
        ("iij,jk->kik", [(3, 3, 2), (2, 4)]),
        ("ij,jk->kk", [(2, 0), (0, 3)]),
        (",".join(chr(0x3B1 + at) + chr(0x3B2 + at) for at in range(60)), [(2, 2)] * 60),
    ],
    ids=["stretched", "diagonals", "empty", "long"],
)
def test_each_takes_einsums_that_its_library_does_not(
    subscripts: str, shapes: list[tuple[int, ...]], semiring: str, oracle: str
) -> None:
    inputs = [np.random.default_rng(at).uniform(0.5, 1, shape) for at, shape in enumerate(shapes)]
    text = "".join(f"input x{at}: f64{list(shape)}\n" for at, shape in enumerate(shapes))
    text += f"output einsum('{subscripts}', {', '.join(f'x{at}' for at in range(len(shapes)))}, semiring='{semiring}')"
    got = einjit.compile(einjit.Program.parse(text), inputs, oracle)(inputs)
    np.testing.assert_allclose(np.asarray(got), einjit.einsum(subscripts, *inputs, semiring=semiring), rtol=1e-12)


def test_casts_saturate(oracle: str) -> None:
    x = np.array([np.nan, np.inf, -np.inf, 2.0**31, 2.0**63, -1.9, 255.9], np.float32)
    program = einjit.Program.parse("input x: f32[7]\noutput cast(x, 'u8'), cast(x, 'i32'), cast(x, 'i64')")
    for got, want in zip(einjit.compile(program, [x], oracle)([x]), einjit.compile(program, [x])([x]), strict=True):
        assert_identical(np.asarray(got), want)


def test_bad_values_are_errors_at_their_line_even_in_traced_code(backend: str) -> None:
    x, indices = np.array([1, 2, np.nan, 4], np.float32), np.array([-4, 3])
    run = einjit.compile(LOOKUP, [x, indices + 9], backend)
    assert_identical(np.asarray(run([x, indices])), x[[0, 3]])
    for bad in (4, -5):
        with pytest.raises(einjit.IndexRangeError, match=f"(?s)index {bad} is out of range .* extent 4.*:3:8"):
            run([x, [0, bad]])
    with pytest.raises(einjit.InputError, match="`x` has a negative entry"):
        run([x - 2, indices])


def test_results_are_new_row_major_arrays_whatever_the_inputs_strides(backend: str) -> None:
    program = einjit.Program.parse("input x: f64[3, 4]\noutput x, transpose(x), reshape(x, -1)")
    run = einjit.compile(program, [integers(3, 4)], backend)
    for x in (integers(3, 4), integers(4, 3).T[::-1], integers(3, 4).astype(">f8")):
        for got, want in zip(map(np.asarray, run([x])), (x, x.T, x.ravel()), strict=True):
            assert_identical(got, want.astype(np.float64))
            assert got.flags.c_contiguous and not np.shares_memory(got, x)


def test_torch_compiles_with_its_own_code_generator() -> None:
    torch = pytest.importorskip("torch")
    if not shutil.which("g++"):
        pytest.skip("torch.compile needs a C++ compiler")
    x, indices = torch.arange(8.0)[::2], torch.tensor([-1, 1])
    run = einjit.compile(LOOKUP, [x, indices], "torch")
    assert (run.report["backend"], run([x, indices]).tolist()) == ("torch", [6, 2])


def test_torch_makes_constants_on_the_device_of_its_inputs(monkeypatch: pytest.MonkeyPatch) -> None:
    name = usable("torch interpreted", monkeypatch)
    import torch

    program = einjit.Program.parse("input x: f32[2]\ninput y: f32[2]\nconst c: f32[2] = [1, 2]\noutput x * c + y")
    inputs = [torch.ones(2, device="meta"), np.ones(2, np.float32)]
    run = einjit.compile(program, inputs, name)
    assert (run.report["device"], run(inputs).device.type) == ("meta", "meta")
    with pytest.raises(einjit.InputError, match="input 0 is on the meta, but input 1 is on the cpu"):
        run([inputs[0], torch.ones(2)])
    with pytest.raises(einjit.DTypeError, match="its own arrays or NumPy's, not Tensor"):
        einjit.compile(program, inputs, "numpy")


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("dtype", ["int8", "uint8", "int64", "float32"])
def test_whole_quotients_bits_and_windows(backend: str, dtype: str) -> None:
    def function(x: Any, y: Any) -> list[Any]:
        results = [x // y, x % y, np.fmod(x, y), x[::-2], np.lib.stride_tricks.sliding_window_view(x + y, 3, 0)]
        if dtype == "float32":
            return [*results, x.view("int32"), x.view("int32").view("float32"), np.imag(x + 2j * y.clip(-9, 9))]
        return [*results, x & y, x | y, x ^ y, x << y, x >> y, x.view(dtype.removeprefix("u"))]

    y = np.array([0, 1, -1, 3, -7, 8, 64, -128, 127]).astype(dtype)
    for got, want in zip(einjit.jit(function, backend=backend)(y[:, None], y), function(y[:, None], y), strict=True):
        assert_identical(np.asarray(got), want)
