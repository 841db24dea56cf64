"""The elementary and special functions, against NumPy, SciPy and mpmath."""

import itertools
import platform
from collections.abc import Callable
from typing import Any

import mpmath
import numpy as np
import pytest
from scipy import special

import einjit
from einjit._tracing.operations import elementwise

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

EXACT = ["floor", "ceil", "trunc", "round", "sign", "signbit", "isnan", "isinf", "isfinite", "copysign", "nextafter"]
HOLOMORPHIC = ["log1p", "expm1", "log2", "log10", "exp2", "asin", "acos", "atan"]
HOLOMORPHIC += ["sinh", "cosh", "asinh", "acosh", "atanh"]
ELEMENTARY = [*HOLOMORPHIC, "cbrt", "atan2", "hypot"]
SPECIAL = {
    "erf": special.erf,
    "erfc": special.erfc,
    "sigmoid": special.expit,
    "logit": special.logit,
    "log_sigmoid": special.log_expit,
    "lgamma": special.gammaln,
    "digamma": special.digamma,
    "xlogy": special.xlogy,
}
PRECISE: dict[str, Callable[..., Any]] = {
    **{name: getattr(mpmath, name) for name in ELEMENTARY if name not in ("log2", "exp2")},
    "log2": lambda x: mpmath.log(x, 2),
    "exp2": lambda x: 2**x,
    "cbrt": lambda x: mpmath.sign(x) * mpmath.cbrt(abs(x)),
    "logaddexp": lambda x, y: max(x, y) + mpmath.log1p(mpmath.exp(-abs(x - y))),
    "erf": mpmath.erf,
    "erfc": mpmath.erfc,
    "sigmoid": lambda x: 1 / (1 + mpmath.exp(-x)),
    "logit": lambda x: mpmath.log(x / (1 - x)),
    "log_sigmoid": lambda x: -mpmath.log1p(mpmath.exp(-x)),
    "lgamma": lambda x: mpmath.loggamma(x).real,
    "digamma": mpmath.digamma,
    "xlogy": lambda x, y: x * mpmath.log(y),
}
OF_TWO = ("copysign", "nextafter", "atan2", "hypot", "logaddexp", "xlogy")
# With a negative argument, these are within so many ulps of this number, or of a larger result.
CANCELLING = {"lgamma": (4, 8), "digamma": (4, 8), "logaddexp": (2, 1)}
FLOATS = [np.float32, np.float64]


def reference(name: str) -> Any:
    return SPECIAL.get(name) or getattr(np, name)


def program(text: str, *inputs: np.ndarray) -> einjit.Program:
    declared = [f"input {name}: {x.dtype}{list(x.shape)}" for name, x in zip("xy", inputs, strict=False)]
    return einjit.Program.parse("\n".join([*declared, f"output {text}"]))


def evaluate(text: str, *inputs: np.ndarray) -> np.ndarray:
    return einjit.compile(program(text, *inputs), inputs)(inputs)


def call(name: str, *inputs: np.ndarray) -> np.ndarray:
    return evaluate(f"{name}({', '.join('xy'[: len(inputs)])})", *inputs)


def sample(dtype: Any, count: int, seed: int = 0) -> np.ndarray:
    """Numbers of every size, with many that are moderate, small or near 1."""
    random, info = np.random.default_rng(seed), np.finfo(dtype)
    sizes = [
        np.exp2(random.uniform(info.minexp - info.nmant, info.maxexp, count)),
        random.uniform(0, 0.73 * info.maxexp, count),
        random.uniform(0, 30, count),
        random.uniform(0, 8, count),
        random.uniform(0, 2, count),
        random.uniform(0, 1, count),
        np.exp2(random.uniform(-60, 0, count)),
        1 + random.uniform(-1, 1, count) * np.exp2(random.uniform(-info.nmant, 0, count)),
    ]
    return (np.concatenate(sizes) * random.choice([-1, 1], count * len(sizes))).astype(dtype)


def samples(name: str, dtype: Any, count: int) -> list[np.ndarray]:
    return [sample(dtype, count, seed) for seed in range(1 + (name in OF_TWO))]


def edges(name: str, dtype: Any) -> list[np.ndarray]:
    info = np.finfo(dtype)
    sizes = [0, info.smallest_subnormal, info.tiny, 0.25, 0.5, 1, 1.5, 2, 2.5, 3, 2**info.nmant + 1, info.max, np.inf]
    values = np.array([*sizes, *(-np.array(sizes)), np.nan], dtype)
    return [values[:, None], values] if name in OF_TWO else [values]


def ulps(name: str, inputs: list[np.ndarray], least: float = 0) -> np.ndarray:
    """The errors of finite results, in ulps of the exact value or of `least`, whichever is larger."""
    got, rough = call(name, *inputs), reference(name)(*(x.astype(np.float64) for x in inputs))
    is_finite = np.isfinite(rough.astype(got.dtype))
    if name in ("lgamma", "digamma"):  # SciPy overflows early in the one, and cannot invert a subnormal in the other.
        is_finite |= np.isfinite(got)
    np.testing.assert_array_equal(got[~is_finite], rough.astype(got.dtype)[~is_finite])
    got, rough, inputs = got[is_finite], rough[is_finite], [x[is_finite] for x in inputs]
    errors = got - rough
    if got.dtype == np.float64:
        with mpmath.workprec(120):
            exact = [PRECISE[name](*map(mpmath.mpf, each)) for each in zip(*inputs, strict=True)]
            rough = np.array(exact, float)
            errors = np.array([a - b for a, b in zip(map(mpmath.mpf, got), exact, strict=True)])
    return (abs(errors) / np.spacing(np.maximum(abs(rough), least).astype(got.dtype)).astype(float)).astype(float)


def count_for(dtype: Any) -> int:
    return 20_000 if dtype == np.float32 else 300


def assert_same(got: np.ndarray, want: np.ndarray, most_ulps: float = 0) -> None:
    """The same type, NaNs, infinities and signs of zeros."""
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    if want.dtype.kind != "f":
        return np.testing.assert_array_equal(got, want)
    info = np.finfo(want.dtype)
    np.testing.assert_allclose(got, want, most_ulps * float(info.eps), most_ulps * float(info.smallest_subnormal))
    np.testing.assert_array_equal(np.signbit(got[want == 0]), np.signbit(want[want == 0]))


@pytest.mark.parametrize("dtype", [np.float16, *FLOATS])
@pytest.mark.parametrize("name", EXACT)
def test_exact_functions_give_numpys_bits(name: str, dtype: Any) -> None:
    for inputs in samples(name, dtype, 1000), edges(name, dtype):
        want = reference(name)(*inputs)
        if name == "nextafter":  # Between the zeros, NumPy's half precision alone does not follow C.
            want = np.where(inputs[0] == inputs[1], inputs[1], want)
        assert_same(call(name, *inputs), want)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", ELEMENTARY)
def test_elementary_functions_are_within_two_ulp(name: str, dtype: Any) -> None:
    assert ulps(name, samples(name, dtype, count_for(dtype))).max() <= 2


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", SPECIAL)
def test_special_functions_are_within_four_ulp(name: str, dtype: Any) -> None:
    inputs = samples(name, dtype, count_for(dtype))
    if name in ("lgamma", "digamma"):
        inputs = [abs(inputs[0])]
    elif name == "erfc":  # mpmath fails on larger ones.
        inputs = [inputs[0].clip(-1e9, 1e9)]
    assert ulps(name, inputs).max() <= 4


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", CANCELLING)
def test_functions_that_cancel_are_precise_on_the_scale_of_their_terms(name: str, dtype: Any) -> None:
    most, scale = CANCELLING[name]
    assert ulps(name, samples(name, dtype, count_for(dtype)), scale).max() <= most


@pytest.mark.parametrize("dtype", [np.float16, *FLOATS])
@pytest.mark.parametrize("name", PRECISE)
def test_zeros_infinities_and_nan(name: str, dtype: Any) -> None:
    inputs = edges(name, dtype)
    want = reference(name)(*(x.astype(np.float64) for x in inputs)).astype(dtype)
    if name == "lgamma":  # SciPy overflows at a subnormal.
        want = np.where((inputs[0] != 0) & (abs(inputs[0]) < 1e-30), -np.log(abs(inputs[0])), want)
    got = call(name, *inputs)
    if name in CANCELLING:
        most, scale = CANCELLING[name]
        cancels = (inputs[0] < 0) & (abs(want) < scale) & (want != 0)
        assert np.all(abs(got - want)[cancels] <= most * np.spacing(dtype(scale)))
        got, want = got[~cancels], want[~cancels]
    assert_same(got, want, 4)


@pytest.mark.parametrize("dtype", FLOATS)
def test_whole_results_are_exact(dtype: Any) -> None:
    info = np.finfo(dtype)
    exponents, counts = np.arange(info.minexp - info.nmant, info.maxexp), np.arange(-200, 200).astype(dtype)
    assert_same(call("exp2", exponents.astype(dtype)), np.ldexp(dtype(1), exponents))
    assert_same(call("log2", np.ldexp(dtype(1), exponents)), exponents.astype(dtype))
    assert_same(call("log10", np.array([f"1e{n}" for n in range(-30, 31)], dtype)), np.arange(-30, 31).astype(dtype))
    assert_same(call("cbrt", counts * counts * counts), counts)
    assert_same(call("hypot", 3 * counts, 4 * counts), 5 * abs(counts))


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint8", "int16", "uint32", "int64"])
def test_integers_give_numpys_types(dtype: str) -> None:
    x = np.array([0, 1, 2, -3, 7]).astype(dtype)
    for name in [*EXACT, *ELEMENTARY, "logaddexp", "angle"]:
        for inputs in [[x, x[::-1]], [x, x.astype(np.int8)]] if name in OF_TWO else [[x]]:
            if (name, dtype) == ("sign", "bool"):
                with pytest.raises(einjit.DTypeError, match="`sign` takes real numbers, not bool"):
                    call(name, x)
            else:
                assert_same(call(name, *inputs), reference(name)(*inputs), 4)
    for name, function in SPECIAL.items():
        inputs = [x, x[::-1]] if name in OF_TWO else [x]
        assert_same(call(name, *inputs), function(*(each.astype(float) for each in inputs)), 4)


@pytest.mark.parametrize("name", ["floor", "signbit", "cbrt", "hypot", "sigmoid", "lgamma"])
def test_a_real_function_refuses_complex_numbers(name: str) -> None:
    with pytest.raises(einjit.DTypeError, match=f"`{name}` takes real .*not c128"):
        call(name, *[np.array([1j])] * (1 + (name in OF_TWO)))


def complex_grid(parts: list[float], dtype: Any) -> np.ndarray:
    signed = [*parts, *(-part for part in parts)]
    return np.array([complex(*pair) for pair in itertools.product(signed, signed)], dtype)


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
@pytest.mark.parametrize("name", [*HOLOMORPHIC, "round", "sign", "angle"])
def test_complex_functions_on_and_off_their_branch_cuts(name: str, dtype: Any) -> None:
    grows = name in ("expm1", "exp2", "sinh", "cosh")
    z = complex_grid([0.0, 1e-30, 1e-6, 0.3, 0.99, 1.0, 1.01, 2.5, 6.0, *([] if grows else [1e5, 1e12, 1e30])], dtype)
    got, want = call(name, z), reference(name)(z.astype(np.complex128))
    if name == "log1p":  # NumPy's rounds `1 + z`.
        want = np.where(abs(z) < 0.5, special.log1p(z.astype(np.complex128)), want)
    assert got.dtype == reference(name)(z).dtype
    is_finite = np.isfinite(want)
    np.testing.assert_allclose(got[is_finite], want[is_finite], 8 * np.finfo(dtype).eps, np.finfo(dtype).tiny)
    np.testing.assert_array_equal(np.real(got[~is_finite]), np.real(want[~is_finite]).astype(z.real.dtype))


@pytest.mark.parametrize("name", ["asin", "acos", "atan", "asinh", "acosh", "atanh", "isnan", "isinf", "isfinite"])
def test_complex_infinities_and_nan(name: str) -> None:
    z = complex_grid([0.0, 0.5, 2.0, np.inf, np.nan], np.complex128)
    got, want = call(name, z), reference(name)(z)
    for part in np.real, np.imag:
        # Beside a NaN, the standard leaves signs open.
        assert_same(*(np.where(np.isnan(z), abs(part(x)), part(x)) for x in (got, want)), 8)


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="NumPy's values at infinities are the C library's")
@pytest.mark.parametrize("backend", ["jit", "interpreter"])
@pytest.mark.parametrize("name", ["exp", "sin", "cos", "tan", "sinh", "cosh", "tanh"])
def test_complex_exponentials_at_infinities_and_nan(name: str, backend: str) -> None:
    z = complex_grid([0.0, 0.5, 2.0, 710.4, 2000.0, np.inf, np.nan], np.complex128)
    got, want = einjit.jit(lambda z: getattr(np, name)(z), backend=backend)(z), getattr(np, name)(z)
    # The standard leaves signs open beside a NaN, and for an infinite angle.
    is_open = np.isnan(want) | ~np.isfinite(z.real if name in ("sin", "cos", "tan") else z.imag)
    for part in np.real, np.imag:
        assert_same(*(np.where(is_open, abs(part(x)), part(x)) for x in (got, want)), 8)


def inside(name: str) -> list[np.ndarray]:
    """Arguments at which the function is smooth."""
    unit, wide = [-0.9, -0.3, 0, 0.5], [-40, -2.3, -0.4, 0, 0.7, 3.1, 40]
    domains = {"acosh": [1.1, 3, 40], "logit": [0.01, 0.3, 0.9], "cbrt": [-8, 0.3, 5], "erf": unit, "erfc": [*unit, 5]}
    domains |= dict.fromkeys(["asin", "acos", "atanh", "log1p"], unit)
    domains |= {name: [0.2, 1, 3] for name in ("log2", "log10")}
    domains |= {name: [-7.3, -0.4, 0.1, 1, 2.5, 8, 300] for name in ("lgamma", "digamma")}
    x = np.array(domains.get(name, wide), float)
    return [x, np.array([2, 1, 30, 0.5, 0.7, 3, 1e-3])] if name in OF_TWO else [x]


@pytest.mark.parametrize("name", PRECISE)
def test_a_compiled_program_keeps_its_derivative_inside_a_trace(name: str) -> None:
    inputs = inside(name)

    def gradient(function: Callable[..., Any]) -> Any:
        return einjit.value_and_grad(lambda *x: function(*x).sum())(*inputs)[1]

    run = einjit.compile(einjit.jit(lambda *x: elementwise(name, *x)).program(*inputs), inputs)
    np.testing.assert_allclose(gradient(lambda *x: run(x)), gradient(lambda *x: elementwise(name, *x)), rtol=1e-14)


@pytest.mark.parametrize("name", PRECISE)
def test_two_derivatives_in_both_modes(name: str) -> None:
    inputs = inside(name)
    smooth = (lambda x, y: mpmath.log(mpmath.exp(x) + mpmath.exp(y))) if name == "logaddexp" else PRECISE[name]

    def function(*x: Any) -> Any:
        return elementwise(name, *x)

    def reverse(f: Callable[..., Any], at: int) -> Callable[..., Any]:
        return lambda *x: einjit.value_and_grad(lambda *x: f(*x).sum(), argnums=at)(*x)[1]

    def forward(f: Callable[..., Any], at: int) -> Callable[..., Any]:
        tangents = [np.ones_like(x) if position == at else None for position, x in enumerate(inputs)]
        return lambda *x: einjit.jvp(f, x, tangents)[1]

    def exact(*positions: int) -> np.ndarray:
        orders = [positions.count(position) for position in range(len(inputs))]
        with mpmath.workprec(200):
            return np.array([mpmath.diff(smooth, point, orders) for point in zip(*inputs, strict=True)], float)

    for first in range(len(inputs)):
        for mode in reverse, forward:
            np.testing.assert_allclose(mode(function, first)(*inputs), exact(first), 1e-13, 1e-50)
        for second, mode in itertools.product(range(len(inputs)), [reverse, forward]):
            got = mode(reverse(function, first), second)(*inputs)
            np.testing.assert_allclose(got, exact(first, second), 1e-11, 1e-15)


def gradients(text: str, *inputs: np.ndarray) -> list[list[float]]:
    derived = program(f"sum({text})", *inputs).value_and_grad(list("xy"[: len(inputs)]))
    return [gradient.tolist() for gradient in einjit.compile(derived, inputs)(inputs)[1:]]


def test_derivatives_at_steps_and_limits() -> None:
    x = np.array([-1.5, 0, 2])
    assert gradients("floor(x) + ceil(x) + trunc(x) + round(x) + sign(x) + isnan(x)", x) == [[0, 0, 0]]
    assert gradients("copysign(x, y)", x, np.array([-0.0, 1, -3])) == [[1, 0, -1], [0, 0, 0]]
    assert gradients("nextafter(x, y)", x, -x) == [[1, 1, 1], [0, 0, 0]]
    assert gradients("hypot(x, y) + atan2(x, y)", np.zeros(1), np.zeros(1)) == [[0], [0]]
    assert gradients("xlogy(x, y)", np.zeros(2), np.array([0.0, 1])) == [[0, 0], [0, 0]]
    x, y = np.array([-np.inf, -np.inf, np.inf, 1e300]), np.array([-np.inf, 0, np.inf, 1e300])
    assert gradients("logaddexp(x, y)", x, y) == [[0, 0, 0.5, 0.5], [0, 1, 0.5, 0.5]]
    assert gradients("sigmoid(x) + log_sigmoid(x)", np.array([-np.inf, 0, np.inf])) == [[1, 0.75, 0]]


@pytest.mark.parametrize("name", [*HOLOMORPHIC, "sign", "angle"])
def test_gradients_through_complex_numbers(name: str) -> None:
    x, y = np.array([-2, -0.3, 0.4, 1.5]), np.array([0.5, -2, 0.2, -0.1])

    def loss(z: np.ndarray) -> np.ndarray:
        return np.real(reference(name)(z) * (2 + 3j))

    want = [(loss(x + 1j * y + step) - loss(x + 1j * y - step)) / 2e-6 for step in (1e-6, 1e-6j)]
    np.testing.assert_allclose(gradients(f"cast({name}(x + y * 1j) * (2 + 3j), f64)", x, y), want, 1e-7)


def test_vmap_aligns_two_operands() -> None:
    x, y = np.arange(1.0, 4), np.arange(8.0).reshape(2, 4)
    got = einjit.vmap(lambda x, y: elementwise("atan2", x, y), in_axes=(0, None))(x, y)
    np.testing.assert_allclose(got, np.atan2(x[:, None, None], y), 1e-15)


@pytest.mark.parametrize("mode", ["scaled_max", "logspace_max"])
def test_stability_modes_keep_values_and_signs(mode: str) -> None:
    x = np.array([-0.7, -0.2, 0.3, 0.6])
    for name in [*PRECISE, "floor", "sign", "copysign", "isnan"]:
        operands = "exp(x) * x, exp(x)" if name in OF_TWO else "exp(x) + 1" if name == "acosh" else "exp(x) / 2"
        plain = program(f"log(exp(x) * {name}({operands}) + 50)", x)
        got = einjit.compile(plain.stabilize(mode), [x])([x])
        np.testing.assert_allclose(got, einjit.compile(plain, [x])([x]), 1e-13, err_msg=name)


@pytest.mark.parametrize("mode", ["scaled_max", "logspace_max"])
@pytest.mark.parametrize(("name", "base"), [("log", np.e), ("log2", 2), ("log10", 10)])
def test_stability_modes_carry_a_sigmoid_into_any_logarithm(name: str, base: float, mode: str) -> None:
    x = np.array([-300, -200, -150], np.float32)
    stable = program(f"{name}(einsum('i,i->', sigmoid(x), sigmoid(x)))", x).stabilize(mode).value_and_grad(["x"])
    value, gradient = einjit.compile(stable, [x])([x])
    np.testing.assert_allclose(value, -300 / np.log(base), 1e-6)
    # The gradient is an exponential, so the rounding of a logarithm of this size is its relative error.
    np.testing.assert_allclose(gradient, np.array([0, 0, 2]) / np.log(base), np.spacing(np.float32(300)), 1e-30)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("text", ["pow(x, -1.5)", "pow(x, -0.5)", "pow(x, 1.5)", "pow(2, x)"])
def test_powers_with_short_formulas(text: str, dtype: Any) -> None:
    x = np.concatenate([sample(dtype, 2000), *edges("pow", dtype)])
    want = eval(text, {"pow": np.power, "x": x.astype(np.longdouble)})
    got = evaluate(text, x)
    assert_same(got, want.astype(dtype), 3)
    assert np.nanmax(abs(got - want) / np.spacing(abs(want).astype(dtype))) <= 2
    points = np.array([0.3, 1, 7])
    slope = eval(text, {"x": points + 1e-30j}).imag / 1e-30
    np.testing.assert_allclose(gradients(text, points)[0], slope, 1e-14)
