//! The accuracy of generated elementary functions, on each instruction set, against the standard library's and `libm`'s.

use einjit::{BackendProgram, DType, Isa, Options, Tensor, compile_with};

/// Numbers of every size and both signs, subnormals included, and a dense sweep of the moderate ones.
fn arguments(dtype: DType) -> Vec<f64> {
    let mut random = fastrand::Rng::with_seed(7);
    let limit = if dtype == DType::F32 { 105.0 } else { 750.0 };
    let special =
        [0.0, -0.0, 1.0, f64::INFINITY, f64::NEG_INFINITY, f64::NAN, f32::MAX.into(), f64::MAX, 5e-324, 1e-45];
    let draw = |index: usize| match index % 4 {
        0 if dtype == DType::F32 => f32::from_bits(random.u32(..)).into(),
        0 => f64::from_bits(random.u64(..)),
        1 => limit * (2.0 * random.f64() - 1.0),
        2 => 8.0 * random.f64() - 4.0,
        _ => 1.0 + (random.f64() - 0.5) * 2_f64.powi(-random.i32(0..30)),
    };
    let all = (0..200_000).map(draw).chain(special);
    all.map(|x| if dtype == DType::F32 { f64::from(x as f32) } else { x }).collect()
}

/// The error in units of the last place of `dtype`.
fn ulps(got: f64, exact: f64, dtype: DType) -> f64 {
    let (rounded, next) = match dtype {
        DType::F32 => (f64::from(exact as f32), f64::from((exact as f32).abs().next_up())),
        _ => (exact, exact.abs().next_up()),
    };
    if got == rounded || (got.is_nan() && exact.is_nan()) {
        return 0.0;
    }
    Some((got - exact).abs() / (next - rounded.abs())).filter(|error| !error.is_nan()).unwrap_or(f64::INFINITY)
}

fn evaluate(formula: &str, x: &[f64], dtype: DType, isa: Isa) -> Vec<f64> {
    let source = format!("input x: f64[n]\nx = cast(x, '{dtype}')\ny = cast({formula}, 'f64')\noutput y");
    let (program, inputs): (BackendProgram, _) =
        (source.parse().unwrap(), [Tensor::from_vec(x.to_vec(), &[x.len()]).unwrap()]);
    let compiled = compile_with(&program, &inputs, &Options::default().isa(isa).fallback(false)).unwrap();
    compiled.run(&inputs).unwrap()[0].to_vec().unwrap()
}

fn is_within(most_ulps: f64, name: &str, exact: fn(f64) -> f64) {
    for dtype in [DType::F32, DType::F64] {
        let x = arguments(dtype);
        for isa in Isa::available() {
            for (&x, got) in x.iter().zip(evaluate(&format!("{name}(x)"), &x, dtype, isa)) {
                let error = ulps(got, exact(x), dtype);
                assert!(
                    error <= most_ulps,
                    "{isa}: {name}({x:e}) in {dtype} is {got:e}, {error} ulp from {:e}",
                    exact(x)
                );
            }
        }
    }
}

#[test]
fn exp_and_log_are_within_two_ulp() {
    is_within(2.0, "exp", f64::exp);
    is_within(2.0, "log", f64::ln);
}

#[test]
fn the_other_functions_are_within_four_ulp() {
    is_within(4.0, "tanh", f64::tanh);
    is_within(4.0, "sin", libm::sin);
    is_within(4.0, "cos", libm::cos);
    is_within(4.0, "tan", libm::tan);
    is_within(4.0, "erf", libm::erf);
}

fn powers(pairs: &[(f64, f64)], dtype: DType, isa: Isa) -> Vec<f64> {
    let source = format!("input x: f64[n]\ninput y: f64[n]\noutput cast(pow(cast(x, {dtype}), cast(y, {dtype})), f64)");
    let (x, y): (Vec<f64>, Vec<f64>) = pairs.iter().copied().unzip();
    let (program, inputs) =
        (source.parse().unwrap(), [x, y].map(|each| Tensor::from_vec(each, &[pairs.len()]).unwrap()));
    let compiled = compile_with(&program, &inputs, &Options::default().isa(isa).fallback(false)).unwrap();
    compiled.run(&inputs).unwrap()[0].to_vec().unwrap()
}

#[test]
#[cfg_attr(all(windows, target_env = "gnu"), ignore = "MinGW's own `pow` is over 100 ulp off")]
fn pow_is_within_two_ulp_over_its_whole_range() {
    for dtype in [DType::F32, DType::F64] {
        let (x, mut random) = (arguments(dtype), fastrand::Rng::with_seed(8));
        let round = |y: f64| if dtype == DType::F32 { f64::from(y as f32) } else { y };
        let limit = if dtype == DType::F32 { 105.0 } else { 750.0 };
        let pair =
            |(index, &base): (usize, &f64)| match (index / 4 % 3, limit * (2.0 * random.f64() - 1.0) / base.abs().ln())
            {
                (0, in_range) => (base.abs(), round(in_range)),
                (1, in_range) => (base, round(in_range.round())),
                _ => (base, x[random.usize(..x.len())]),
            };
        let pairs: Vec<_> = x.iter().enumerate().map(pair).collect();
        for isa in Isa::available() {
            for (&(x, y), got) in pairs.iter().zip(powers(&pairs, dtype, isa)) {
                let error = ulps(got, x.powf(y), dtype);
                assert!(error <= 2.0, "{isa}: pow({x:e}, {y:e}) in {dtype} is {got:e}, {error} ulp off");
            }
        }
    }
}

#[test]
fn a_representable_power_is_exact() {
    for (dtype, bits, exponents) in [(DType::F32, 24, -149..=127), (DType::F64, 53, -1074..=1023)] {
        let mut cases: Vec<_> = exponents.map(|n| ((2.0, f64::from(n)), libm::exp2(n.into()))).collect();
        for (base, count) in (3..3000_u64).flat_map(|base| (1..40).map(move |count| (base, count))) {
            let Some(power) = base.checked_pow(count).filter(|power| power >> bits == 0) else { continue };
            let (base, count, power) = (base as f64, f64::from(count), power as f64);
            cases.extend([((base, count), power), ((base / 8.0, count), power / 8_f64.powf(count))]);
            cases.extend((base * base < 1e7).then_some(((base * base, count / 2.0), power)));
        }
        let pairs: Vec<_> = cases.iter().map(|case| case.0).collect();
        for isa in Isa::available() {
            for ((pair, exact), got) in cases.iter().zip(powers(&pairs, dtype, isa)) {
                assert_eq!(got, *exact, "{isa}: pow{pair:?} in {dtype}");
            }
        }
    }
}

/// The expected value is from 2,000-bit arithmetic. Some C libraries are several ulp off here.
#[test]
fn the_double_nearest_to_a_multiple_of_half_pi_keeps_its_digits() {
    let x = 6_381_956_970_095_103.0 * 2_f64.powi(797);
    assert!(ulps(evaluate("cos(x)", &[x], DType::F64, Isa::Baseline)[0], -4.687165924254628e-19, DType::F64) <= 1.0);
}

/// Powers of two become products, which must not show even where the quotient is subnormal or overflows.
#[test]
fn a_quotient_by_a_constant_is_exact() {
    for dtype in [DType::F32, DType::F64] {
        let x = arguments(dtype);
        for divisor in [8.0, -0.25, 3.0, 2_f64.powi(126), 2_f64.powi(127), 2_f64.powi(-140), 0.0] {
            for isa in Isa::available() {
                for (&x, got) in x.iter().zip(evaluate(&format!("x / {divisor:e}"), &x, dtype, isa)) {
                    assert_eq!(ulps(got, x / divisor, dtype), 0.0, "{isa}: {x:e} / {divisor:e} in {dtype}");
                }
            }
        }
    }
}
