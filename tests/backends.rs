//! Third-party backends: registration, detection, fallback and `check_backend`.

use std::ops::{Add, Div, Mul, Sub};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use einjit::{
    BackendArray, BackendCompiler, BackendFunctions, BackendProgram, CheckOptions, Compiled, DType, DefaultCompiler,
    Error, ErrorKind, Options, ReferenceFunctions as Reference, Result, Stability, Subscripts, Tensor, check_backend,
    compile_with, register_backend, run_program,
};

/// An array type of its own for each `TAG`, which keeps the tests' registrations apart.
#[derive(Clone, Debug)]
struct Wrapped<const TAG: u8>(Tensor);

macro_rules! operators {
    ($($operator:ident $method:ident),*) => {$(
        impl<const TAG: u8> $operator for Wrapped<TAG> {
            type Output = Result<Self>;

            fn $method(self, other: Self) -> Result<Self> {
                self.0.$method(other.0).map(Self)
            }
        }
    )*};
}

operators!(Add add, Sub sub, Mul mul, Div div);

impl<const TAG: u8> BackendArray for Wrapped<TAG> {
    fn shape(&self) -> &[usize] {
        self.0.shape()
    }

    fn dtype(&self) -> DType {
        self.0.dtype()
    }

    fn from_tensor(tensor: &Tensor) -> Result<Self> {
        Ok(Self(tensor.clone()))
    }

    fn to_tensor(&self) -> Result<Tensor> {
        Ok(self.0.clone())
    }
}

type Hook = dyn Fn(&str, Result<Tensor>) -> Result<Tensor> + Send + Sync;

/// Only the required functions. Each result passes through a hook, with the function's name.
struct Minimal<const TAG: u8>(Box<Hook>);

impl<const TAG: u8> Minimal<TAG> {
    fn correct() -> Self {
        Self(Box::new(|_, result| result))
    }
}

fn unwrap<const TAG: u8>(arrays: &[Wrapped<TAG>]) -> Vec<Tensor> {
    arrays.iter().map(|array| array.0.clone()).collect()
}

macro_rules! delegate {
    ($($name:ident($($parameter:ident: $type:ty),*) => ($($argument:expr),*);)*) => {$(
        fn $name(&self, $($parameter: $type),*) -> Result<Self::Array> {
            (self.0)(stringify!($name), Reference.$name($($argument),*)).map(Wrapped)
        }
    )*};
}

impl<const TAG: u8> BackendFunctions for Minimal<TAG> {
    type Array = Wrapped<TAG>;

    delegate! {
        exp(x: &Self::Array) => (&x.0);
        log(x: &Self::Array) => (&x.0);
        sum(x: &Self::Array, axes: &[usize], keepdims: bool) => (&x.0, axes, keepdims);
        max(x: &Self::Array, axes: &[usize], keepdims: bool) => (&x.0, axes, keepdims);
        min(x: &Self::Array, axes: &[usize], keepdims: bool) => (&x.0, axes, keepdims);
        maximum(x: &Self::Array, y: &Self::Array) => (&x.0, &y.0);
        reshape(x: &Self::Array, shape: &[usize]) => (&x.0, shape);
        broadcast_to(x: &Self::Array, shape: &[usize]) => (&x.0, shape);
        stack(parts: &[Self::Array], axis: usize) => (&unwrap(parts), axis);
        concat(parts: &[Self::Array], axis: usize) => (&unwrap(parts), axis);
        take(x: &Self::Array, indices: &Self::Array, axis: usize) => (&x.0, &indices.0, axis);
        einsum(terms: &Subscripts, parts: &[Self::Array], path: Option<&[Vec<usize>]>) => (terms, &unwrap(parts), path);
    }
}

struct Failing(ErrorKind);

impl<A: BackendArray> BackendCompiler<A> for Failing {
    fn compile(&self, _: &BackendProgram, _: &[A]) -> Result<Compiled<A>> {
        Err(Error::new(self.0, "not today"))
    }
}

fn doubling() -> BackendProgram {
    "input x: f64[n]\ny = x * 2\noutput y".parse().unwrap()
}

fn vector<const TAG: u8>(len: usize) -> [Wrapped<TAG>; 1] {
    [Wrapped(Tensor::from_vec(vec![1.5; len], &[len]).unwrap())]
}

#[test]
fn the_newest_matching_predicate_wins_unless_a_name_is_given() {
    let chosen =
        |len, options| compile_with(&doubling(), &vector::<0>(len), &options).map(|c| c.report().backend.clone());
    assert_eq!(chosen(1, Options::default()).unwrap_err().kind(), ErrorKind::Type);
    register_backend("any", Minimal::<0>::correct(), None, Some(|_| true)).unwrap();
    register_backend("pairs", Minimal::<0>::correct(), None, Some(|x| x.shape() == [2])).unwrap();
    register_backend("shy", Minimal::<0>::correct(), None, None).unwrap();
    assert_eq!(chosen(2, Options::default()).unwrap(), "pairs");
    assert_eq!(chosen(3, Options::default()).unwrap(), "any");
    assert_eq!(chosen(2, Options::default().backend("shy")).unwrap(), "shy");

    register_backend("any", Minimal::<0>::correct(), None, Some(|_| true)).unwrap();
    assert_eq!(chosen(2, Options::default()).unwrap(), "any");
    assert_eq!(einjit::registered_backends().iter().filter(|name| *name == "any").count(), 1);

    let unknown = chosen(2, Options::default().backend("jti")).unwrap_err().to_string();
    assert!(["`jti`", "interpreter", "jit", "pairs"].iter().all(|word| unknown.contains(word)), "{unknown}");
    assert_eq!(chosen(2, Options::default().backend("jit")).unwrap_err().kind(), ErrorKind::Type);
    assert_eq!(register_backend("", Reference, None, None).unwrap_err().kind(), ErrorKind::Value);
}

#[test]
fn only_unsupported_and_internal_errors_fall_back() {
    let options = Options::default().backend("failing").warn(false);
    let allowed = options.resolved().unwrap().fallback;
    for kind in [ErrorKind::Unsupported, ErrorKind::Internal, ErrorKind::Value, ErrorKind::Memory] {
        register_backend("failing", Minimal::<1>::correct(), Some(Box::new(Failing(kind))), None).unwrap();
        let compile = |options| compile_with(&doubling(), &vector::<1>(2), &options);
        assert_eq!(compile(options.clone().fallback(false)).unwrap_err().kind(), kind);
        if allowed && matches!(kind, ErrorKind::Unsupported | ErrorKind::Internal) {
            let compiled = compile(options.clone()).unwrap();
            assert_eq!(compiled.run(&vector(2)).unwrap()[0].0.to_vec::<f64>().unwrap(), [3.0, 3.0]);
            assert_eq!(compiled.report().backend, "interpreter");
            assert_eq!(compiled.report().fallback.as_deref(), Some("not today"));
        } else {
            assert_eq!(compile(options.clone()).unwrap_err().kind(), kind);
        }
    }
}

#[test]
fn the_required_functions_are_enough_to_pass() {
    register_backend("minimal", Minimal::<2>::correct(), None, None).unwrap();
    let in_every_mode = check_backend("minimal", &CheckOptions::default().gradients(true)).unwrap();
    assert!(in_every_mode.unsupported.iter().any(|case| case == "a + b in f32, scaled_max"));
    let summary = check_backend("minimal", &CheckOptions::default().modes(&[Stability::Unstable])).unwrap();
    let lacks = |name: &str| summary.unsupported.iter().any(|case| case.starts_with(name));
    assert!(["tanh", "where", "cast", "scatter_add"].into_iter().all(lacks));
    assert!(!["-a", "minimum", "transpose", "logsumexp", "softmax", "slice"].into_iter().any(lacks));
    assert!(summary.passed > 100);
}

#[test]
fn a_check_lists_every_failure() {
    let flawed = Minimal::<3>(Box::new(|name, result| match name {
        "log" => Reference.multiply(&result.clone()?, &Reference.cast(&Tensor::scalar(1.001), result?.dtype())?),
        "concat" => result?.reshape(&[135]),
        "stack" => panic!("a flaw"),
        "take" => result.or_else(|_| Tensor::scalar(0.0).broadcast_to(&[2, 4, 5])),
        _ => result,
    }));
    register_backend("flawed", flawed, None, None).unwrap();
    let options = CheckOptions::default().dtypes(&[DType::F64]);
    let failures = check_backend("flawed", &options).unwrap_err().to_string();
    for words in ["log(p) in f64: element", "returned f64[135]", "it panicked", "expected the error `index 3"] {
        assert!(failures.contains(words), "no `{words}` in: {failures}");
    }
    assert!(!failures.contains("\n  exp(a)"), "{failures}");
    let options = options.modes(&[Stability::Unstable]);
    assert!(!check_backend("flawed", &options.tolerances(0.01, 0.0)).unwrap_err().to_string().contains("log(p)"));
}

#[test]
fn a_check_reaches_every_mode_and_gradients() {
    /// Right only for programs as written.
    struct Untransformed;

    impl BackendCompiler<Tensor> for Untransformed {
        fn compile(&self, program: &BackendProgram, inputs: &[Tensor]) -> Result<Compiled<Tensor>> {
            match program.transforms() {
                [] => DefaultCompiler::new(Reference).compile(program, inputs),
                _ => Err(Error::new(ErrorKind::Internal, "a transform")),
            }
        }
    }

    register_backend("untransformed", Reference, Some(Box::new(Untransformed)), None).unwrap();
    let check = |options: &CheckOptions| check_backend("untransformed", options).map_err(|error| error.to_string());
    let failures = check(&CheckOptions::default()).unwrap_err();
    for mode in &Stability::ALL[1..] {
        assert!(failures.contains(&format!("\n  take(a, i, axis=1) in f64, {mode}: ")), "{failures}");
    }
    let plain = CheckOptions::default().modes(&[Stability::Unstable]);
    assert!(check(&plain).is_ok());
    assert!(check(&plain.gradients(true)).unwrap_err().contains("the gradient of tanh(a) in f32"));
    assert!(check(&CheckOptions::default().modes(&[])).unwrap_err().contains("a mode"));
}

#[test]
fn refusing_everything_does_not_pass() {
    let refusing = Minimal::<4>(Box::new(|_, _| Err(Error::new(ErrorKind::Unsupported, "no"))));
    register_backend("refusing functions", refusing, None, None).unwrap();
    register_backend("refusing compiler", Reference, Some(Box::new(Failing(ErrorKind::Unsupported))), None).unwrap();
    for name in ["refusing functions", "refusing compiler"] {
        for &dtype in DType::ALL {
            let failures = check_backend(name, &CheckOptions::default().dtypes(&[dtype])).unwrap_err().to_string();
            assert!(failures.contains("reshape(a, (6, 10))"), "{failures}");
        }
    }
    assert!(check_backend("refusing compiler", &CheckOptions::default().dtypes(&[])).is_err());
}

#[test]
fn the_interpreter_supports_every_case_in_every_type() {
    let summary = check_backend("interpreter", &CheckOptions::default().dtypes(DType::ALL).gradients(true)).unwrap();
    assert_eq!(summary.unsupported, [""; 0]);
}

#[test]
fn the_compiler_supports_every_case() {
    let dtypes = [DType::F32, DType::F64, DType::I32, DType::I64];
    let summary = check_backend("jit", &CheckOptions::default().dtypes(&dtypes).gradients(true)).unwrap();
    assert_eq!(summary.unsupported, [""; 0]);
}

#[test]
fn interpreting_drops_dead_values_and_skips_unused_ones() {
    /// Counts the arrays that are alive.
    struct Token(Arc<AtomicUsize>);

    impl Drop for Token {
        fn drop(&mut self) {
            self.0.fetch_sub(1, Ordering::Relaxed);
        }
    }

    let alive = Arc::new(AtomicUsize::new(0));
    let counting = Minimal::<5>(Box::new(move |name, result| {
        assert_ne!(name, "exp", "nothing needs it");
        assert!(alive.fetch_add(1, Ordering::Relaxed) < 2);
        let x = result?;
        let owner = Arc::new((x.clone(), Token(alive.clone())));
        // SAFETY: the owner holds the array that these parts come from.
        unsafe { Tensor::from_raw_parts(x.dtype(), x.as_ptr(), x.shape(), x.strides(), owner) }
    }));
    let chain: String = (0..20_000).map(|step| format!("x{} = maximum(x{step}, {step})\n", step + 1)).collect();
    let program = format!("input x0: f64[1]\nunused = exp(x0)\n{chain}output x20000").parse().unwrap();
    assert_eq!(run_program(&counting, &program, &vector(1)).unwrap()[0].0.to_vec::<f64>().unwrap(), [19_999.0]);
}

#[test]
fn the_required_functions_run_a_scan() {
    let program = "input x: f64[n]\ndef step(s, row): return 2 * s + row, (s, s * row)
        last, (before, total) = scan(step, 1, x, reverse=True, summed=1)\noutput last, before, total, cumsum(x)";
    let run = |len| {
        let outputs = run_program(&Minimal::<7>::correct(), &program.parse().unwrap(), &vector(len)).unwrap();
        Vec::from_iter(outputs.iter().map(|output| output.0.to_vec::<f64>().unwrap()))
    };
    assert_eq!(run(3), [&[18.5][..], &[8.5, 3.5, 1.0], &[19.5], &[1.5, 3.0, 4.5]]);
    assert_eq!(run(0), [&[1.0][..], &[], &[0.0], &[]]);
}

#[test]
fn the_default_compiler_checks_its_inputs() {
    let compiled = DefaultCompiler::new(Minimal::<6>::correct()).compile(&doubling(), &vector(2)).unwrap();
    assert_eq!(compiled.run(&vector(3)).unwrap_err().kind(), ErrorKind::Value);
}

#[test]
fn the_reference_refuses_bad_calls() {
    let x = Tensor::from_vec(vec![1.0; 6], &[2, 3]).unwrap();
    let pair = [x.clone(), x.transpose(&[1, 0]).unwrap()];
    let subscripts = Subscripts::parse("ij,ij", &[2, 2]).unwrap();
    for result in [
        Reference.sum(&x, &[2], false),
        Reference.max(&x, &[0, 0], false),
        Reference.add(&x, &Tensor::scalar(1i32)),
        Reference.add(&pair[0], &pair[1]),
        Reference.exp(&Tensor::scalar(1i32)),
        Reference.concat(&[], 0),
        Reference.concat(&pair, 0),
        Reference.stack(&pair, 3),
        Reference.take(&x, &x, 0),
        Reference.select(&x, 5, 0),
        Reference.slice(&x, 1, 9, 0),
        Reference.einsum(&subscripts, &pair, None),
        Reference.einsum(&subscripts, &pair[..1], None),
        Reference.einsum(&subscripts, &[x.clone(), x.clone()], Some(&[vec![0, 2]])),
    ] {
        assert!(matches!(result.unwrap_err().kind(), ErrorKind::Value | ErrorKind::Type | ErrorKind::Index));
    }
}
