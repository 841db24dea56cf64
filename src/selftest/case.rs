//! A program with inputs.

use std::fmt;

use crate::{BackendProgram, DType, Specialized, Tensor};

use crate::selftest::guarded::{Edge, Guarded};
use crate::selftest::rewrite::{pruned, traced};

/// A valid program, and inputs with any layout.
pub struct Case {
    /// The program.
    pub program: BackendProgram,
    /// The same instructions, with every value as an output.
    pub(in crate::selftest) traced: BackendProgram,
    pub(in crate::selftest) inputs: Vec<Input>,
    /// Where arrays meet a guard page in the first run. The second run takes the other edge.
    pub(in crate::selftest) edge: Edge,
    /// How many bytes outputs are moved away from their alignment.
    pub(in crate::selftest) output_shift: usize,
    pub(in crate::selftest) choices: Vec<u8>,
}

/// A strided view of `bytes` that reaches both their first and their last element.
#[derive(Clone)]
pub(in crate::selftest) struct Input {
    pub dtype: DType,
    pub shape: Vec<usize>,
    pub strides: Vec<isize>,
    /// The position of the element at index 0, 0, ...
    pub offset: usize,
    /// How many bytes the elements are moved away from their alignment.
    pub shift: usize,
    pub bytes: Vec<u8>,
}

impl Case {
    /// The inputs, each next to a page that cannot be read.
    pub fn inputs(&self) -> Vec<Tensor> {
        self.inputs_at(self.edge)
    }

    /// The same inputs for another program, whose transforms are carried out.
    pub fn with_program(&self, program: &BackendProgram) -> Self {
        let program = pruned(Specialized::of(program.clone()).unwrap().program());
        Self { traced: traced(&program), program, inputs: self.inputs.clone(), choices: self.choices.clone(), ..*self }
    }

    pub(in crate::selftest) fn inputs_at(&self, edge: Edge) -> Vec<Tensor> {
        let place = |input: &Input| {
            let mut memory = Guarded::new(input.bytes.len(), edge, input.shift);
            memory.bytes().copy_from_slice(&input.bytes);
            let flat = memory.into_tensor(input.dtype);
            flat.strided(input.offset, &input.shape, &input.strides).expect("the view was made to fit")
        };
        self.inputs.iter().map(place).collect()
    }
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", self.program.to_string().trim_end())?;
        for (name, input) in self.program.input_names().zip(&self.inputs) {
            writeln!(f, "# {name}: strides {:?}, {} bytes out of alignment", input.strides, input.shift)?;
        }
        if self.choices.is_empty() {
            return Ok(());
        }
        let seed: String = self.choices.iter().map(|byte| format!("{byte:02x}")).collect();
        writeln!(f, "# To run this case alone, set EINJIT_TEST_CASE=0x{seed}")
    }
}
