//! NumPy's `.npy` format.
//!
//! Nothing is allocated on a header's word: memory grows only with the bytes that arrive. The crates for this format
//! do trust the header's length, and parse it as arbitrary Python.

use std::io::{self, Read, Write};

use einjit_ir::DType;
use einjit_runtime::{Tensor, element_count};

use super::{invalid, read_up_to, row_major_bytes, swap_bytes};

pub(crate) const MAGIC: &[u8] = b"\x93NUMPY";

/// Far above what an array of numbers needs, at any rank.
const LONGEST_HEADER: usize = 1 << 20;

/// The data starts at a multiple of this.
const ALIGNMENT: usize = 64;

const NATIVE_ORDER: char = if cfg!(target_endian = "little") { '<' } else { '>' };

struct Header {
    dtype: DType,
    swapped: bool,
    fortran_order: bool,
    shape: Vec<usize>,
}

/// Reads one array, which must be all that `reader` holds.
pub(crate) fn read(reader: &mut dyn Read) -> io::Result<Tensor> {
    let Header { dtype, swapped, fortran_order, mut shape } = read_header(reader)?;
    let needed = element_count(dtype, &shape).map_err(io::Error::other)? * dtype.size();
    let mut bytes = read_up_to(reader, needed + 1)?;
    if bytes.len() != needed {
        let found = if bytes.len() < needed { format!("only {}", bytes.len()) } else { "more".into() };
        return Err(invalid(format!("its header describes {dtype}{shape:?}, of {needed} bytes, but {found} follow")));
    }
    if swapped {
        swap_bytes(&mut bytes, dtype);
    }
    let mut axes: Vec<usize> = (0..shape.len()).collect();
    if fortran_order {
        shape.reverse();
        axes.reverse();
    }
    Tensor::from_bytes(dtype, &bytes, &shape).and_then(|array| array.transpose(&axes)).map_err(io::Error::other)
}

pub(crate) fn write(writer: &mut dyn Write, array: &Tensor) -> io::Result<()> {
    let order = if array.dtype().size() == 1 { '|' } else { NATIVE_ORDER };
    let shape: String = array.shape().iter().map(|length| format!("{length}, ")).collect();
    let header = format!("{{'descr': '{order}{}', 'fortran_order': False, 'shape': ({shape}), }}", code(array.dtype()));
    let preamble = MAGIC.len() + 4;
    let length = (preamble + header.len() + 1).next_multiple_of(ALIGNMENT) - preamble;
    writer.write_all(&[MAGIC, &[1, 0], &u16::try_from(length).map_err(io::Error::other)?.to_le_bytes()].concat())?;
    writeln!(writer, "{header:0$}", length - 1)?;
    writer.write_all(&row_major_bytes(array)?)
}

/// NumPy's code for a type, without the byte order. It saves `bfloat16` as two opaque bytes.
fn code(dtype: DType) -> String {
    let kind = match dtype {
        DType::Bool => 'b',
        DType::BF16 => 'V',
        _ if dtype.is_signed() => 'i',
        _ if dtype.is_unsigned() => 'u',
        _ if dtype.is_complex() => 'c',
        _ => 'f',
    };
    format!("{kind}{}", dtype.size())
}

/// The format allows whatever `numpy.dtype` takes. This leaves out the names whose size depends on the writer's machine.
fn is_called(dtype: DType, descr: &str) -> bool {
    let (letter, word) = match dtype {
        DType::Bool => ("?", "bool"),
        DType::I8 => ("b", "int8"),
        DType::I16 => ("h", "int16"),
        DType::I32 => ("i", "int32"),
        DType::I64 => ("q", "int64"),
        DType::U8 => ("B", "uint8"),
        DType::U16 => ("H", "uint16"),
        DType::U32 => ("I", "uint32"),
        DType::U64 => ("Q", "uint64"),
        DType::F16 => ("e", "float16"),
        DType::F32 => ("f", "float32"),
        DType::F64 => ("d", "float64"),
        DType::C64 => ("F", "complex64"),
        DType::C128 => ("D", "complex128"),
        _ => return descr == code(dtype),
    };
    [letter, word, &code(dtype)].contains(&descr)
}

fn read_header(reader: &mut dyn Read) -> io::Result<Header> {
    let width = match read_up_to(reader, MAGIC.len() + 2)?.strip_prefix(MAGIC) {
        Some([1, 0]) => 2,
        Some([2 | 3, 0]) => 4,
        Some([major, minor]) => return Err(invalid(format!("version {major}.{minor} of the .npy format is unknown"))),
        _ => return Err(invalid("it is not a .npy, .npz or .safetensors file")),
    };
    let mut exactly = |count| match read_up_to(reader, count)? {
        bytes if bytes.len() == count => Ok(bytes),
        _ => Err(invalid("it ends inside its header")),
    };
    let length = exactly(width)?.iter().rev().fold(0, |length, &byte| length << 8 | usize::from(byte));
    if length > LONGEST_HEADER {
        return Err(invalid(format!("its header claims to be {length} bytes long")));
    }
    parse_header(&String::from_utf8_lossy(&exactly(length)?))
}

/// Reads a dictionary such as `{'descr': '<f4', 'fortran_order': False, 'shape': (2, 3)}`.
fn parse_header(text: &str) -> io::Result<Header> {
    let text = text.replace('"', "'");
    let value = |key: &str| Some(text.split_once(&format!("'{key}'"))?.1.trim_start().strip_prefix(':')?.trim_start());
    let enclosed = |key, open, close| Some(value(key)?.strip_prefix(open)?.split_once(close)?.0);
    let malformed = |key| invalid(format!("its header has no valid `{key}`"));

    if value("descr").is_some_and(|descr| descr.starts_with('[')) {
        return Err(invalid("it holds records, not numbers; save one field"));
    }
    let descr = enclosed("descr", '\'', '\'').ok_or_else(|| malformed("descr"))?;
    let unordered = descr.strip_prefix(['<', '>', '|', '=']).unwrap_or(descr);
    let dtype = *DType::ALL.iter().find(|&&dtype| is_called(dtype, unordered)).ok_or_else(|| {
        invalid(format!("its element type `{}` is not supported; convert it with `astype`", descr.escape_debug()))
    })?;
    let swapped = descr.starts_with(['<', '>']) && !descr.starts_with(NATIVE_ORDER);

    let fortran_order = match value("fortran_order") {
        Some(flag) if flag.starts_with("True") => true,
        Some(flag) if flag.starts_with("False") => false,
        _ => return Err(malformed("fortran_order")),
    };

    let lengths = enclosed("shape", '(', ')').ok_or_else(|| malformed("shape"))?.trim();
    // Python 2 wrote long integers as `3L`.
    let length = |text: &str| text.trim().trim_end_matches('L').parse().map_err(|_| malformed("shape"));
    let shape = lengths.split_terminator(',').map(length).collect::<io::Result<_>>()?;
    Ok(Header { dtype, swapped, fortran_order, shape })
}
