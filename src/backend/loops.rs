//! Running a loop step by step on a backend's functions.

use super::interpret::CallOrder;
use crate::{BackendArray, BackendFunctions, DType, Loop, Result, Tensor};

/// The results of `repeated`, whose step is `body`. A scan takes so many `steps`.
pub(super) fn repeat<F: BackendFunctions>(
    functions: &F,
    repeated: &Loop,
    body: &CallOrder,
    steps: usize,
    operands: Vec<F::Array>,
) -> Result<Vec<F::Array>> {
    let (carries, mut inputs) = (repeated.carries(), operands.clone());
    if let Some(flag) = repeated.flag() {
        while inputs[flag].to_tensor()?.to_vec::<bool>()?[0] {
            let next = body.outputs(functions, &inputs)?;
            inputs.splice(..carries, next);
        }
        inputs.truncate(carries);
        return Ok(inputs);
    }

    let further = &repeated.body().outputs()[carries..];
    let (stacked, mut parts) = (further.len() - repeated.summed(), vec![Vec::new(); further.len()]);
    for step in 0..steps {
        for position in carries..carries + repeated.rows() {
            let row = if repeated.is_reversed() { steps - 1 - step } else { step };
            inputs[position] = functions.select(&operands[position], 0, row)?;
        }
        let mut next = body.outputs(functions, &inputs)?;
        parts.iter_mut().zip(next.split_off(carries)).for_each(|(parts, y)| parts.push(y));
        inputs.splice(..carries, next);
        // Terms are added in pairs, those sums in pairs, and so on, which keeps a long sum accurate.
        for terms in &mut parts[stacked..] {
            (0..(step + 1).trailing_zeros()).try_for_each(|_| add_last_two(functions, terms))?;
        }
    }

    inputs.truncate(carries);
    for (position, (mut parts, &y)) in parts.into_iter().zip(further).enumerate() {
        let (dtype, shape) = (body.program.dtype(y), body.program.shape(y));
        inputs.push(if position >= stacked {
            (1..parts.len()).try_for_each(|_| add_last_two(functions, &mut parts))?;
            parts.pop().map_or_else(|| zeros(dtype, shape), Ok)?
        } else if steps == 0 {
            zeros(dtype, &[&[0], shape].concat())?
        } else {
            repeated.is_reversed().then(|| parts.reverse());
            functions.stack(&parts, 0)?
        });
    }
    Ok(inputs)
}

fn add_last_two<F: BackendFunctions>(functions: &F, terms: &mut Vec<F::Array>) -> Result<()> {
    let pair = terms.split_off(terms.len() - 2);
    terms.push(functions.add(&pair[0], &pair[1])?);
    Ok(())
}

pub(super) fn zeros<A: BackendArray>(dtype: DType, shape: &[usize]) -> Result<A> {
    A::from_tensor(&Tensor::from_bytes(dtype, &vec![0; dtype.size()], &[])?.broadcast_to(shape)?.to_row_major()?)
}
