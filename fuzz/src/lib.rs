//! What each fuzz target asks of einjit. Each function panics at a fault, and says whether its input was accepted.
//!
//! The differential tests include this file, so that they run it without libFuzzer.

use std::io::Write;

use einjit::{BackendProgram, DType, ErrorKind, Options, Result, Semiring, Specialized, Stage, Subscripts, TensorType};
use einjit_files::ArrayFile;

/// Text is refused with a reason, or is a program that can be planned or refused with one.
pub fn text(bytes: &[u8]) -> bool {
    let program = accepted(String::from_utf8_lossy(bytes).parse());
    program.and_then(|program| specialized(&program)).is_some_and(|program| is_planned(&program))
}

/// A program prints as text that means the same, before and after its transforms are carried out.
pub fn round_trip(bytes: &[u8]) -> bool {
    let Some(program) = accepted(String::from_utf8_lossy(bytes).parse()) else { return false };
    assert_round_trip(&program);
    specialized(&program).inspect(|specialized| assert_round_trip(specialized.program()));
    true
}

/// Subscripts and their operands' shapes, as in `ij,j->i;2x3,3`, mean the same when spelled out, and can be planned.
pub fn subscripts(bytes: &[u8]) -> bool {
    let text = String::from_utf8_lossy(bytes);
    let (text, shapes) = text.rsplit_once(';').unwrap_or((&text, ""));
    let shape = |shape: &str| shape.split('x').filter_map(|length| length.parse().ok()).collect::<Vec<usize>>();
    let types: Vec<TensorType> = shapes.split(',').map(|text| TensorType::new(DType::F32, shape(text))).collect();
    let ranks: Vec<usize> = types.iter().map(TensorType::rank).collect();
    let Some(subscripts) = accepted(Subscripts::parse(text, &ranks)) else { return false };
    assert_eq!(Subscripts::parse(&subscripts.to_string(), &ranks).unwrap(), subscripts);
    let program = accepted(BackendProgram::einsum(text, &types, Semiring::Sum, None)).inspect(assert_round_trip);
    program.and_then(|program| specialized(&program)).is_some_and(|program| is_planned(&program))
}

/// A file is refused with a reason, or gives arrays whose every element can be read.
pub fn arrays(bytes: &[u8]) -> bool {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(bytes).unwrap();
    let arrays = match accepted(ArrayFile::open(file.path())) {
        None => Vec::new(),
        Some(ArrayFile::Single(array)) => vec![Ok(array)],
        Some(ArrayFile::Archive(mut archive)) => archive.names().iter().map(|name| archive.read(name)).collect(),
    };
    let arrays = arrays.into_iter().filter_map(accepted);
    arrays.inspect(|array| assert_eq!(array.to_bytes().unwrap().len(), array.len() * array.dtype().size())).count() > 0
}

pub(crate) fn assert_round_trip(program: &BackendProgram) {
    let text = program.to_string();
    let again: BackendProgram = text.parse().unwrap_or_else(|error| panic!("{error}\nin\n{text}"));
    assert!(again == *program && again.to_string() == text, "{text}\nis read as\n{again}");
}

/// An error must be printable, and must not own up to a bug.
fn accepted<T>(result: Result<T>) -> Option<T> {
    result
        .inspect_err(|error| assert!(error.kind() != ErrorKind::Internal && !error.to_string().is_empty(), "{error}"))
        .ok()
}

/// `program` with a length of 3 for every named extent.
fn specialized(program: &BackendProgram) -> Option<Specialized> {
    let types = program.inputs().iter().map(|&input| &program.instruction(input).ty);
    let lengths = |ty: &TensorType| ty.extents.iter().map(|extent| extent.known().unwrap_or(3)).collect();
    let shapes: Vec<Vec<usize>> = types.clone().map(lengths).collect();
    accepted(program.specialize(&types.zip(&shapes).map(|(ty, shape)| (ty.dtype, &shape[..])).collect::<Vec<_>>()))
}

fn is_planned(specialized: &Specialized) -> bool {
    let inputs = specialized.program().inputs().iter();
    let types: Vec<_> = inputs.map(|&input| (specialized.dtype(input), specialized.shape(input))).collect();
    accepted(einjit::explain(specialized.program(), &types, &Options::default().threads(2), Stage::Plan)).is_some()
}
