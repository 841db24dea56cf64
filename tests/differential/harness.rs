//! The comparison itself: it reaches everything, accepts what is right and catches what is wrong.

use std::cell::RefCell;
use std::collections::BTreeSet;

use einjit::internal::selftest::{self, Case, Expectation, INTERPRETER, Tally};
use einjit::{
    BackendFunctions, BinaryOp, CompareOp, DType, Op, ReduceOp, ReferenceFunctions, Result, Semiring, Subscripts,
    Tensor, UnaryOp,
};

use crate::apply;

use crate::settings::is_shortened;

type Implementation<'a> = &'a dyn Fn(&Op, &[Tensor], DType) -> Result<Tensor>;

/// Runs `case` with `implementation` for each operation.
fn evaluate(case: &Case, implementation: Implementation<'_>) -> Result<Vec<Tensor>> {
    let outputs = selftest::evaluate(&case.program, &case.inputs(), &mut |op, x, dtype| implementation(op, x, dtype))?;
    let dtypes = case.program.outputs().iter().map(|&output| case.program.instruction(output).ty.dtype);
    outputs.iter().zip(dtypes).map(|(output, dtype)| cast(output, dtype)).collect()
}

fn cast(x: &Tensor, dtype: DType) -> Result<Tensor> {
    apply(&Op::Cast(dtype), std::slice::from_ref(x))
}

fn accepts(count: u32, implementation: Implementation<'_>) -> Result<(), String> {
    crate::search::search(count, 0, |choices| {
        let case = Case::generate(choices, DType::ALL);
        let outcome =
            Expectation::of(&case.program, &case.inputs(), INTERPRETER).check(&evaluate(&case, implementation));
        outcome.map(drop).map_err(|failure| format!("{failure}\n{case}"))
    })
}

#[test]
fn the_generator_reaches_everything_and_most_elements_are_decided() {
    let (reached, fractions) = (RefCell::new(BTreeSet::new()), RefCell::new(Vec::new()));
    let reach = |name: &str| _ = reached.borrow_mut().insert(name.to_owned());
    crate::search::search(500, 0, |choices| {
        let case = Case::generate(choices, DType::ALL);
        for instruction in case.program.nested_instructions() {
            reach(instruction.op.name());
            reach(instruction.ty.dtype.name());
            if let Op::Einsum { semiring, path, subscripts } = &instruction.op {
                reach(&format!("{semiring} semiring"));
                path.iter().for_each(|_| reach("path"));
                subscripts.inputs.iter().filter(|term| term.len() >= 7).for_each(|_| reach("high rank"));
            }
        }
        for input in case.inputs() {
            let traits = [
                (input.is_empty(), "empty"),
                (input.len() > 500_000, "large"),
                (input.strides().contains(&0), "repeated"),
                (input.strides().iter().any(|&stride| stride < 0), "reversed"),
                (input.as_ptr().addr() % input.dtype().real().size() != 0, "unaligned"),
            ];
            traits.iter().filter(|pair| pair.0).for_each(|pair| reach(pair.1));
        }
        let expectation = Expectation::of(&case.program, &case.inputs(), INTERPRETER);
        reach(if expectation.is_error() { "error" } else { "success" });
        let Tally { elements, decisive, .. } =
            expectation.check(&evaluate(&case, &|op, operands, _| apply(op, operands)))?;
        fractions.borrow_mut().extend((elements > 0).then(|| decisive as f64 / elements as f64));
        Ok(())
    })
    .unwrap_or_else(|failure| panic!("{failure}"));
    if is_shortened(500) {
        return;
    }

    let others = "einsum, where, cast, softmax, reshape, broadcast_to, transpose, stack, concat, take, take_along_axis, \
        scatter_add, scatter_max, select, slice, sliding_window_view, bitcast, non_negative, argmax, argmin, sum semiring, log semiring, max semiring, path, high rank, empty, \
        large, repeated, reversed, unaligned, error";
    let wanted = (others.split(", "))
        .chain(UnaryOp::ALL.iter().map(|op| op.name()))
        .chain(BinaryOp::ALL.iter().map(|op| op.name()))
        .chain(CompareOp::ALL.iter().map(|op| op.name()))
        .chain(ReduceOp::ALL.iter().map(|op| op.name()))
        .chain(DType::ALL.iter().map(|dtype| dtype.name()));
    assert_eq!(wanted.filter(|name| !reached.borrow().contains(*name)).collect::<Vec<_>>(), [""; 0]);
    let fractions = fractions.into_inner();
    let mean = fractions.iter().sum::<f64>() / fractions.len() as f64;
    assert!(mean > 0.8, "only {mean:.2} of a case's elements are decided, on average");
}

/// Keeps floats in `f64` between operations, which is more than any fusion does. Only `exp` must overflow on time.
#[test]
fn more_precision_is_accepted() {
    accepts(300, &|op, operands, dtype| {
        if let (Op::Bitcast(to), [x]) = (op, operands) {
            let from = match (x.dtype(), to) {
                (DType::C128, DType::F32) => DType::C64,
                (DType::F64, DType::C64 | DType::I32 | DType::U32) => DType::F32,
                (from, _) => from,
            };
            return apply(op, &[cast(x, from)?]);
        }
        if *op == Op::Composite(einjit::Composite::NextAfter) {
            return apply(op, &operands.iter().map(|x| cast(x, dtype)).collect::<Result<Vec<_>>>()?);
        }
        let widen = |x: &Tensor| match x.dtype() {
            dtype if dtype.is_complex() => cast(x, DType::C128),
            dtype if dtype.is_float() => cast(x, DType::F64),
            _ => Ok(x.clone()),
        };
        let wide = apply(op, &operands.iter().map(widen).collect::<Result<Vec<_>>>()?)?;
        match (op, dtype) {
            (Op::Unary(UnaryOp::Exp), DType::F16 | DType::BF16) => cast(&wide, DType::F32),
            (Op::Unary(UnaryOp::Exp), _) => cast(&wide, dtype),
            _ => Ok(wide),
        }
    })
    .unwrap_or_else(|failure| panic!("{failure}"));
}

/// Sums over `axis` from its end, rounding after each term.
fn add_backwards(x: &Tensor, axis: usize) -> Result<Tensor> {
    let term = |index| apply(&Op::Select { axis, index: index as i64 }, std::slice::from_ref(x));
    (0..x.shape()[axis]).rev().map(term).reduce(|total, term| total? + term?).expect("there is a term")
}

/// Rounds every product and partial sum, and leaves functions one unit in the last place off.
#[test]
fn less_precision_is_accepted() {
    let is_small = |x: &Tensor| (1..=2000).contains(&x.len());
    accepts(300, &|op, operands, dtype| match (op, dtype) {
        (Op::Reduce { op: ReduceOp::Sum, axes, keepdims: false }, DType::F32 | DType::F64 | DType::C64)
            if axes.len() == 1 && is_small(&operands[0]) =>
        {
            add_backwards(&operands[0], axes[0])
        }
        (Op::Einsum { subscripts, semiring: Semiring::Sum, .. }, DType::F32 | DType::F64 | DType::C64)
            if operands.len() <= 3
                && operands.iter().all(is_small)
                && apply(op, operands).is_ok_and(|y| is_small(&y)) =>
        {
            let labels = subscripts.inputs.iter().flatten().copied();
            let summed: BTreeSet<char> = labels.filter(|label| !subscripts.output.contains(label)).collect();
            let output = summed.iter().chain(&subscripts.output).copied().collect();
            let products = ReferenceFunctions.einsum(&Subscripts { output, ..(**subscripts).clone() }, operands, None);
            summed.iter().try_fold(products?, |partial, _| add_backwards(&partial, 0))
        }
        (Op::Unary(UnaryOp::Exp | UnaryOp::Log | UnaryOp::Tanh | UnaryOp::Sin), DType::F32) => {
            apply(op, operands)? * Tensor::scalar(1.0 + f32::EPSILON)
        }
        _ => apply(op, operands),
    })
    .unwrap_or_else(|failure| panic!("{failure}"));
}

#[test]
fn small_faults_are_caught() {
    let slightly_off = |x: Tensor| x * Tensor::scalar(1.0001f32);
    let faults: [(&str, Implementation<'_>); 5] = [
        ("tanh is off by 1e-4", &|op, operands, dtype| match (op, dtype) {
            (Op::Unary(UnaryOp::Tanh), DType::F32) => slightly_off(apply(op, operands)?),
            _ => apply(op, operands),
        }),
        ("a log-semiring einsum is off by 1e-4", &|op, operands, dtype| match (op, dtype) {
            (Op::Einsum { semiring: Semiring::Log, .. }, DType::F32) => slightly_off(apply(op, operands)?),
            _ => apply(op, operands),
        }),
        ("an f64 einsum rounds to f32", &|op, operands, dtype| match (op, dtype) {
            (Op::Einsum { .. }, DType::F64) => cast(&cast(&apply(op, operands)?, DType::F32)?, dtype),
            _ => apply(op, operands),
        }),
        ("a long sum drops its last term", &|op, operands, _| match op {
            Op::Reduce { op: ReduceOp::Sum, axes, .. }
                if axes.first().is_some_and(|&a| operands[0].shape()[a] > 60) =>
            {
                apply(op, &[apply(&Op::Slice { axis: axes[0], start: 0, stop: -1 }, operands)?])
            }
            _ => apply(op, operands),
        }),
        ("an einsum takes NaN for 0", &|op, operands, dtype| match op {
            Op::Einsum { .. } if dtype.is_float() => {
                let x = apply(op, operands)?;
                let is_number = apply(&Op::Compare(CompareOp::Equal), &[x.clone(), x.clone()])?;
                apply(&Op::Where, &[is_number, x, cast(&Tensor::scalar(0u8), dtype)?])
            }
            _ => apply(op, operands),
        }),
    ];
    if is_shortened(400) {
        return;
    }
    for (fault, implementation) in faults {
        let failure = accepts(400, implementation).expect_err(fault);
        assert!(failure.contains("elements are wrong") && failure.contains("EINJIT_TEST_CASE="), "{fault}: {failure}");
    }
}
