//! Programs.

use einjit::{BackendProgram, Builder, ErrorKind, Op, Value};
use pyo3::prelude::*;
use rustc_hash::FxHashMap;

use crate::adapters::{Types, borrowed, types_of};
use crate::arguments;
use crate::errors::{OrRaise, exception};
use crate::operands::Operands;

/// A typed list of array operations, with any number of inputs and outputs. It never changes; `str` gives its text.
#[pyclass(frozen, eq, hash, module = "einjit")]
#[derive(PartialEq, Hash)]
pub struct Program(pub BackendProgram);

#[pymethods]
impl Program {
    /// Reads the text of a `.ein` file.
    #[staticmethod]
    fn parse(text: &Bound<'_, PyAny>) -> PyResult<Self> {
        let _mode = einjit_runtime::StandardFloats::enter();
        arguments::string(text, "the text of the program")?.parse().map(Self).or_raise()
    }

    /// The same function, computed in a safer representation.
    ///
    /// `mode` is "scaled_max", "scaled_min", "scaled_sum", "logspace_max", "logspace_min" or "unstable".
    fn stabilize(&self, mode: &Bound<'_, PyAny>) -> PyResult<Self> {
        Ok(Self(self.0.stabilize(arguments::string(mode, "mode")?.parse().or_raise()?)))
    }

    /// A program that gives this one's only output, a scalar, and then its gradient for each named input.
    fn value_and_grad(&self, names: &Bound<'_, PyAny>) -> PyResult<Self> {
        self.0.value_and_grad(&read_names(names)?).map(Self).or_raise()
    }

    /// The programs `(forward, backward)` that give the gradient for each named input, for any cotangents.
    ///
    /// `forward` takes this program's inputs, and gives its outputs followed by some saved arrays. `backward` takes
    /// the inputs, the saved arrays and one cotangent per output. `inputs` are needed only to bind named extents.
    #[pyo3(signature = (names, inputs = None))]
    fn forward_backward(
        &self,
        py: Python<'_>,
        names: &Bound<'_, PyAny>,
        inputs: Option<&Bound<'_, PyAny>>,
    ) -> PyResult<(Self, Self)> {
        let (names, types) = (read_names(names)?, input_types(&self.0, inputs)?);
        let types = borrowed(&types);
        let (forward, backward) = py.detach(|| self.0.specialize(&types)?.forward_backward(&names)).or_raise()?;
        Ok((Self(forward), Self(backward)))
    }

    /// The names of the inputs and params, in the order that calls pass them.
    #[getter]
    fn input_names(&self) -> Vec<&str> {
        self.0.input_names().collect()
    }

    /// The names of the results, in order.
    #[getter]
    fn output_names(&self) -> Vec<String> {
        self.0.output_names()
    }

    fn __str__(&self) -> String {
        self.0.to_string()
    }

    fn __repr__(&self) -> String {
        format!("<einjit.Program ({}) -> ({})>", self.input_names().join(", "), self.output_names().join(", "))
    }
}

fn read_names(names: &Bound<'_, PyAny>) -> PyResult<Vec<String>> {
    names.extract().map_err(|_| exception(ErrorKind::Type, "names must be a list of input names"))
}

/// The types and shapes of `inputs`, or else those that `program` declares.
pub fn input_types(program: &BackendProgram, inputs: Option<&Bound<'_, PyAny>>) -> PyResult<Types> {
    if let Some(inputs) = inputs {
        let mut operands = Operands::or_adapter();
        operands.read_inputs(inputs)?;
        return operands.adapter().map_or_else(|| Ok(operands.types()), |adapter| types_of(adapter, inputs));
    }
    let types = program.inputs().iter().zip(program.input_names()).map(|(&input, name)| {
        let ty = &program.instruction(input).ty;
        let unbound = || exception(ErrorKind::Value, format!("`{name}` is {ty}; pass inputs to bind its extents"));
        Ok((ty.dtype, ty.shape().ok_or_else(unbound)?.to_vec()))
    });
    types.collect()
}

/// The program that gives the outputs that are `chosen` from their sources alone, and the positions of those inputs.
pub fn part(program: &BackendProgram, chosen: &[bool]) -> einjit::Result<(BackendProgram, Vec<usize>)> {
    let outputs: Vec<_> = program.outputs().iter().zip(chosen).filter(|pair| *pair.1).map(|pair| *pair.0).collect();
    let (is_needed, mut builder) = (program.needed_by(&outputs), Builder::deriving(program));
    let (mut copies, mut kept) = (FxHashMap::default(), Vec::new());
    for (value, instruction) in program.instructions().filter(|(value, _)| is_needed[value.index()]) {
        builder.set_origin(value);
        let operands: Vec<Value> = instruction.operands.iter().map(|operand| copies[operand]).collect();
        let copy = match instruction.op {
            Op::Input { position, role } => {
                kept.push(position);
                builder.declare(program.name(value).unwrap_or_default(), role, instruction.ty.clone())
            }
            _ => builder.push(instruction.op.clone(), &operands),
        };
        copies.insert(value, copy?);
    }
    let outputs: Vec<Value> = outputs.iter().map(|output| copies[output]).collect();
    Ok((builder.finish(&outputs)?, kept))
}
