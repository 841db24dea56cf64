//! Differentiated and stabilized programs.

use crate::{BackendProgram, Builder, Constant, DType, Op, Result, Specialized, Stability, Value};

use super::{Generator, MEDIUM, SMALL};
use crate::rewrite::{copy, outputs, pruned, real_inputs, replay};
use crate::{Case, Random};

impl Case {
    /// A program in a stability mode, with its transforms carried out. If it `differentiates`, it gives a weighted sum
    /// of the outputs, and the gradient for each real input.
    pub fn transformed(choices: &[u8], mode: Stability, differentiates: bool) -> Self {
        let mut generator = Generator::new(choices, DType::ALL);
        // A mode makes a program many times longer.
        if mode != Stability::Unstable || generator.budget.elements > MEDIUM.elements {
            generator.budget = SMALL;
        }
        if mode != Stability::Unstable {
            generator.budget.turns = 20;
        }
        generator.for_gradients = differentiates;
        generator.positive = matches!(mode, Stability::LogspaceMin | Stability::LogspaceMax);
        let results = generator.program();
        let mut random = Random(generator.random.bits());
        let case = Self::finish(generator, &results, choices);
        let program = transform(&case.program, mode, differentiates, &mut random);
        let program = program.unwrap_or_else(|error| panic!("{error}\nin {mode}, for\n{case}"));
        Self { program: pruned(program.program()), ..case }
    }
}

fn transform(
    program: &BackendProgram,
    mode: Stability,
    differentiates: bool,
    random: &mut Random,
) -> Result<Specialized> {
    let mut builder = Builder::new();
    let values = replay(&mut builder, program, |builder, value, operands| match program.instruction(value).op {
        Op::Input { .. } if random.below(4) == 0 => {
            builder.param(program.name(value).unwrap(), program.instruction(value).ty.clone())
        }
        _ => copy(builder, program, value, operands),
    });
    let (results, names) = (outputs(program, &values), real_inputs(program));
    Specialized::of(if differentiates && !names.is_empty() {
        let loss = weighted_sum(&mut builder, &results, random)?;
        builder.finish(&[loss])?.stabilize(mode).value_and_grad(&names)?
    } else {
        builder.finish(&results)?.stabilize(mode)
    })
}

/// The sum of the real parts of `arrays`, weighted by small integers.
fn weighted_sum(builder: &mut Builder, arrays: &[Value], random: &mut Random) -> Result<Value> {
    let mut total = builder.scalar(0.0, DType::F32);
    for &array in arrays {
        let shape = builder.shape(array).unwrap();
        let bytes: Vec<u8> =
            (0..shape.iter().product()).flat_map(|_| (random.below(4) as f32 - 1.0).to_ne_bytes()).collect();
        let weights = builder.constant(Constant::new(DType::F32, &shape, bytes)?);
        let terms = builder.multiply(array, weights)?;
        let terms = builder.cast(terms, builder.ty(terms).dtype.real())?;
        let sum = builder.sum(terms, None, false)?;
        total = builder.add(total, sum)?;
    }
    Ok(total)
}
