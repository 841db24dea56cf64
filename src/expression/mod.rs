//! Contraction expressions: one einsum, ordered and compiled once, and called many times.

mod einsum;
mod folding;
mod packing;

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Mutex, PoisonError};

use einjit_runtime::cpu::SlicedLabel;
use einjit_runtime::{Strides, row_major_strides};

use crate::compile::compile_for_strides;
use crate::device::cpu::cpu_executable;
use crate::{
    BackendProgram, Compiled, DType, Error, ErrorKind, Options, PathOptions, PathStrategy, Report, Result, RunOptions,
    Semiring, Specialized, Stage, Tensor, TensorType, compile_with, contract_path,
};
use einsum::Einsum;
use packing::Panels;

/// What [`contract_expression`] knows of one operand.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum ExpressionOperand {
    /// An array of this type and shape, which each call passes.
    Variable(DType, Vec<usize>),
    /// An array that is the same in every call. The expression keeps a copy.
    Constant(Tensor),
}

impl ExpressionOperand {
    fn ty(&self) -> (DType, &[usize]) {
        match self {
            Self::Variable(dtype, shape) => (*dtype, shape),
            Self::Constant(tensor) => (tensor.dtype(), tensor.shape()),
        }
    }
}

/// The settings of [`contract_expression`].
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ExpressionOptions {
    /// Where the order comes from.
    pub strategy: PathStrategy,
    /// What to add and multiply with.
    pub semiring: Semiring,
    /// How to compile, which includes the memory limit.
    pub compile: Options,
}

/// An einsum that [`contract_expression`] made ready. Any number of threads may call it at once.
#[derive(Debug)]
pub struct Expression {
    path: Vec<Vec<usize>>,
    /// What a call computes: its operands are the variable ones, and then `constants`.
    einsum: Einsum,
    /// Contracted among themselves and packed. Axes that are in panels are split in two.
    constants: Vec<Tensor>,
    compiled: Compiled,
    sliced_labels: Vec<SlicedLabel>,
    options: Options,
    /// The code for the slice that was last run alone.
    last_slice: Mutex<Option<Compiled>>,
}

/// Orders and compiles the einsum of `operands`, and does once whatever work its constants allow.
///
/// ```
/// use einjit::{DType, ExpressionOperand, Tensor};
///
/// let weights = Tensor::from_vec(vec![1.0f32, 2.0, 3.0, 4.0], &[2, 2])?;
/// let operands = [ExpressionOperand::Variable(DType::F32, vec![2]), ExpressionOperand::Constant(weights)];
/// let expression = einjit::contract_expression("i,ij->j", &operands, &Default::default())?;
/// let result = expression.run(&[Tensor::from_vec(vec![10.0f32, 1.0], &[2])?])?;
/// assert_eq!(result.to_vec::<f32>()?, [13.0, 24.0]);
/// # Ok::<(), einjit::Error>(())
/// ```
pub fn contract_expression(
    subscripts: &str,
    operands: &[ExpressionOperand],
    options: &ExpressionOptions,
) -> Result<Expression> {
    let (dtypes, shapes): (Vec<DType>, Vec<&[usize]>) = operands.iter().map(ExpressionOperand::ty).unzip();
    let types: Vec<_> = dtypes.iter().zip(&shapes).map(|(&dtype, &shape)| TensorType::new(dtype, shape)).collect();
    let checked = BackendProgram::einsum(subscripts, &types, options.semiring, None)?;
    let is_constant = |&position: &usize| matches!(operands[position], ExpressionOperand::Constant(_));
    let mut ordering = PathOptions::default();
    ordering.strategy = options.strategy.clone();
    ordering.constants = (0..operands.len()).filter(is_constant).collect();
    let (path, _) = contract_path(subscripts, &shapes, &ordering)?;

    let options = options.compile.clone();
    let (einsum, folded) = folding::fold(&Einsum::of(&checked, &path)?, operands, &options)?;
    let compile = |panels: &Panels| {
        let constants = panels.pack(&einsum, &folded)?;
        let variables = einsum.shapes[..einsum.shapes.len() - constants.len()].iter();
        let strides: Vec<Strides> = (variables.map(|shape| row_major_strides(shape)))
            .chain(constants.iter().map(|constant| constant.strides().into()))
            .collect();
        let strides: Vec<&[isize]> = strides.iter().map(Strides::as_slice).collect();
        let compiled =
            compile_for_strides(&Specialized::of(panels.program(&einsum, &constants)?)?, &strides, &options)?;
        let sliced = cpu_executable(&compiled, &strides)?.and_then(|code| code.sliced_labels().pop());
        Ok((constants, compiled, sliced.unwrap_or_default()))
    };
    let panels = Panels::choose(&einsum, folded.len())?;
    let mut made: Result<_> = compile(&panels);
    // A slice is a range of the caller's own labels, which a part of a split label need not be.
    let fits_whole = made.as_ref().map_or_else(|error| error.kind() != ErrorKind::Memory, |made| made.2.is_empty());
    if !fits_whole && panels.splits_labels() {
        made = compile(&panels.without_splits());
    }
    let (constants, compiled, sliced_labels) = made?;
    Ok(Expression { path, einsum, constants, compiled, sliced_labels, options, last_slice: Mutex::default() })
}

impl Expression {
    /// Contracts the variable operands, in their order and with any strides, and returns a new row-major array.
    pub fn run(&self, operands: &[Tensor]) -> Result<Tensor> {
        self.run_with(operands, &RunOptions::default())
    }

    /// Like [`Self::run`], but it reports its progress and can be cancelled.
    pub fn run_with(&self, operands: &[Tensor], options: &RunOptions) -> Result<Tensor> {
        self.check(operands)?;
        let results = match &self.constants[..] {
            [] => self.compiled.run_with(operands, options),
            constants => self.compiled.run_with(&[operands, constants].concat(), options),
        };
        only_result(results?)
    }

    /// The order over all operands, in opt_einsum's convention. [`PathStrategy::Given`] takes it back.
    pub fn path(&self) -> &[Vec<usize>] {
        &self.path
    }

    /// How it was compiled, for row-major operands. That includes the number of slices.
    pub fn report(&self) -> &Report {
        self.compiled.report()
    }

    /// Shows one stage of compiling what each call computes.
    pub fn explain(&self, stage: Stage) -> Result<String> {
        self.compiled.explain(stage)
    }

    /// The range of each sliced label in slice number `index`, of [`Report::slices`] in all.
    pub fn slice(&self, index: usize) -> Result<Vec<(char, Range<usize>)>> {
        let (mut rest, mut ranges) = (index, Vec::new());
        for &SlicedLabel { label, count, length } in self.sliced_labels.iter().rev() {
            let start = rest % count * length;
            ranges.push((label, start..start + length));
            rest /= count;
        }
        if rest > 0 {
            let message = format!("there is no slice {index}: the expression has {}", self.report().slices);
            return Err(Error::new(ErrorKind::Index, message));
        }
        ranges.reverse();
        Ok(ranges)
    }

    /// Contracts with each label in `slice` kept to its range. Returns the range of each of the result's axes that
    /// this contributes to, and the contribution, which is `f32` for a 16-bit float.
    ///
    /// The slice may come from an expression on another machine, even if that one slices differently.
    pub fn run_slice(
        &self,
        slice: &[(char, Range<usize>)],
        operands: &[Tensor],
        options: &RunOptions,
    ) -> Result<(Vec<Range<usize>>, Tensor)> {
        self.check(operands)?;
        let extents = self.einsum.extents();
        let ranges = check_slice(slice, &extents)?;
        let narrow = |((operand, shape), term): ((&Tensor, &einjit_ir::Shape), &einjit_ir::Term)| {
            let whole = if operand.shape() == &shape[..] { operand.clone() } else { operand.reshape(shape)? };
            let axes = (0..term.len()).filter(|&axis| shape[axis] == extents[&term[axis]]);
            let mut cuts = axes.filter_map(|axis| Some((axis, ranges.get(&term[axis])?.clone())));
            cuts.try_fold(whole, |part, (axis, range)| part.slice(axis, range))
        };
        let all = operands.iter().chain(&self.constants).zip(&self.einsum.shapes).zip(&self.einsum.subscripts.inputs);
        let parts = all.map(narrow).collect::<Result<Vec<Tensor>>>()?;

        let last = || self.last_slice.lock().unwrap_or_else(PoisonError::into_inner);
        let fits = |compiled: &Compiled| compiled.inputs().map(|input| input.1).eq(parts.iter().map(Tensor::shape));
        let known = last().clone().filter(fits);
        let compiled = match known {
            Some(compiled) => compiled,
            None => {
                let einsum =
                    Einsum { shapes: parts.iter().map(|part| part.shape().into()).collect(), ..self.einsum.clone() };
                compile_with(&einsum.unrounded_program()?, &parts, &self.options)?
            }
        };
        *last() = Some(compiled.clone());
        let range = |label| ranges.get(label).cloned().unwrap_or(0..extents[label]);
        let region = self.einsum.subscripts.output.iter().map(range).collect();
        Ok((region, only_result(compiled.run_with(&parts, options)?)?))
    }

    fn check(&self, operands: &[Tensor]) -> Result<()> {
        let expected = self.einsum.shapes.len() - self.constants.len();
        if operands.len() != expected {
            let message = format!("wrong number of operands: expected {expected}, got {}", operands.len());
            return Err(Error::new(ErrorKind::Value, message));
        }
        for (position, (operand, (dtype, shape))) in operands.iter().zip(self.compiled.inputs()).enumerate() {
            if operand.dtype() != dtype || operand.shape() != shape {
                let kind = if operand.dtype() == dtype { ErrorKind::Value } else { ErrorKind::Type };
                let (given, wanted) =
                    (TensorType::new(operand.dtype(), operand.shape()), TensorType::new(dtype, shape));
                let message = format!("operand {position} is {given}, but the expression was made for {wanted}");
                return Err(Error::new(kind, message));
            }
        }
        Ok(())
    }
}

/// The program that a call runs, and the inputs that follow the caller's.
pub fn compiled_with_constants(expression: &Expression) -> (&Compiled, &[Tensor]) {
    (&expression.compiled, &expression.constants)
}

fn check_slice(slice: &[(char, Range<usize>)], extents: &HashMap<char, usize>) -> Result<HashMap<char, Range<usize>>> {
    let mut ranges = HashMap::new();
    for (label, range) in slice {
        let fault = match extents.get(label) {
            None => "is in no operand that a call contracts".to_owned(),
            Some(&extent) if range.is_empty() || range.end > extent => {
                format!("has extent {extent}, so it has no block from {} to {}", range.start, range.end)
            }
            Some(_) if ranges.insert(*label, range.clone()).is_some() => "is listed twice".to_owned(),
            Some(_) => continue,
        };
        return Err(Error::new(ErrorKind::Value, format!("the slice's label `{label}` {fault}")));
    }
    Ok(ranges)
}

pub(crate) fn only_result(mut results: Vec<Tensor>) -> Result<Tensor> {
    results.pop().ok_or_else(|| Error::new(ErrorKind::Internal, "the backend returned no result"))
}
