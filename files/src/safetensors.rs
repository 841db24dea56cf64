//! The safetensors format: the length of a JSON header, that header, and then little-endian, row-major arrays.
//!
//! The crate for this format wants the whole file in memory, where a program may need one array of a large model.

use std::cmp::Reverse;
use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom, Write};

use einjit_ir::DType;
use einjit_runtime::{Tensor, element_count};
use serde_json::{Map, Value, json};

use super::archive::Members;
use super::{invalid, read_up_to, row_major_bytes, swap_bytes};

/// The format's own limit.
const LONGEST_HEADER: u64 = 100_000_000;
const LENGTH_BYTES: u64 = 8;
/// The one key of the header that names no array.
const METADATA: &str = "__metadata__";

/// The format has no magic number, but its header starts with a brace and is far shorter than 4 GB.
pub(crate) fn is_start(bytes: &[u8]) -> bool {
    matches!(bytes, [_, _, _, _, 0, 0, 0, 0, b'{', ..])
}

pub(crate) struct Reader {
    file: BufReader<File>,
    header: Map<String, Value>,
    /// Where the arrays start in the file, and their length together.
    start: u64,
    length: u64,
}

impl Reader {
    pub fn open(mut file: BufReader<File>) -> io::Result<Self> {
        let (size, mut length) = (file.seek(SeekFrom::End(0))?, [0; LENGTH_BYTES as usize]);
        file.rewind()?;
        file.read_exact(&mut length)?;
        let length = u64::from_le_bytes(length);
        if length > LONGEST_HEADER.min(size.saturating_sub(LENGTH_BYTES)) {
            return Err(invalid(format!("its header claims to be {length} bytes long, in a file of {size}")));
        }
        let mut header: Map<String, Value> = serde_json::from_slice(&read_up_to(&mut file, length as usize)?)
            .map_err(|cause| invalid(format!("its header is not valid JSON: {cause}")))?;
        header.shift_remove(METADATA);
        Ok(Self { file, header, start: LENGTH_BYTES + length, length: size - LENGTH_BYTES - length })
    }
}

impl Members for Reader {
    fn names(&self) -> Vec<String> {
        self.header.keys().cloned().collect()
    }

    fn holds(&self, name: &str) -> bool {
        self.header.contains_key(name)
    }

    fn read(&mut self, name: &str) -> io::Result<Tensor> {
        let entry = self.header.get(name).ok_or(io::ErrorKind::NotFound)?;
        let malformed = |key| invalid(format!("its header has no valid `{key}`"));
        let numbers = |key| serde_json::from_value::<Vec<usize>>(entry[key].clone()).map_err(|_| malformed(key));
        let given = entry["dtype"].as_str().ok_or_else(|| malformed("dtype"))?;
        let dtype = *(DType::ALL.iter().find(|&&dtype| code(dtype).is_some_and(|code| code == given)))
            .ok_or_else(|| invalid(format!("its element type `{}` is not supported", given.escape_debug())))?;
        let shape = numbers("shape")?;
        let [start, end] = numbers("data_offsets")?[..] else { return Err(malformed("data_offsets")) };

        let needed = element_count(dtype, &shape).map_err(io::Error::other)? * dtype.size();
        if end.checked_sub(start) != Some(needed) || end as u64 > self.length {
            return Err(invalid(format!(
                "its header describes {dtype}{shape:?}, of {needed} bytes, at {start} to {end} of {} bytes of data",
                self.length
            )));
        }
        self.file.seek(SeekFrom::Start(self.start + start as u64))?;
        let mut bytes = read_up_to(&mut self.file, needed)?;
        if cfg!(target_endian = "big") {
            swap_bytes(&mut bytes, dtype);
        }
        Tensor::from_bytes(dtype, &bytes, &shape).map_err(io::Error::other)
    }
}

pub(crate) fn write(writer: &mut dyn Write, names: &[String], arrays: &[Tensor]) -> io::Result<()> {
    // The widest elements first, so that every array is aligned with no gap before it.
    let mut members: Vec<(&String, &Tensor)> = names.iter().zip(arrays).collect();
    members.sort_by_key(|(_, array)| Reverse(array.dtype().size()));
    let (mut header, mut end) = (Map::new(), 0);
    for &(name, array) in &members {
        let (start, dtype) = (end, code_for(name, array.dtype())?);
        end += array.len() * array.dtype().size();
        header.insert(name.clone(), json!({ "dtype": dtype, "shape": array.shape(), "data_offsets": [start, end] }));
    }
    let mut header = serde_json::to_vec(&header)?;
    header.resize(header.len().next_multiple_of(LENGTH_BYTES as usize), b' ');
    writer.write_all(&(header.len() as u64).to_le_bytes())?;
    writer.write_all(&header)?;
    members.into_iter().try_for_each(|(_, array)| {
        let mut bytes = row_major_bytes(array)?;
        if cfg!(target_endian = "big") {
            swap_bytes(bytes.to_mut(), array.dtype());
        }
        writer.write_all(&bytes)
    })
}

/// The name of the type of an array that is to be written, or why the format cannot hold that array.
pub(crate) fn code_for(name: &str, dtype: DType) -> io::Result<String> {
    if name == METADATA {
        return Err(invalid(format!("safetensors reserves the name `{name}`")));
    }
    code(dtype).ok_or_else(|| invalid(format!("`{name}` is {dtype}, which safetensors cannot hold")))
}

fn code(dtype: DType) -> Option<String> {
    (dtype != DType::C128).then(|| dtype.to_string().to_uppercase())
}
