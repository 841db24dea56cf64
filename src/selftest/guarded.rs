//! Memory between pages that cannot be touched, so that an access out of bounds crashes at once.

use std::sync::Arc;

use crate::{DType, Tensor};

/// The end of an array that lies against a guard page.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Edge {
    First,
    Last,
}

impl Edge {
    pub fn other(self) -> Self {
        if self == Self::First { Self::Last } else { Self::First }
    }
}

/// A multiple of every system's page size, and wide enough that a stray row lands in it too.
const GUARD: usize = 1 << 16;
/// What fills the room around the array.
const CANARY: u8 = 0xa5;

pub struct Guarded {
    /// The accessible pages.
    room: *mut u8,
    room_len: usize,
    start: usize,
    len: usize,
}

// SAFETY: it is the only owner of its mapping.
unsafe impl Send for Guarded {}
// SAFETY: nothing writes through `&self`.
unsafe impl Sync for Guarded {}

impl Guarded {
    /// `len` bytes, `shift` bytes away from the guard at `edge`.
    pub fn new(len: usize, edge: Edge, shift: usize) -> Self {
        let room_len = (len + shift).next_multiple_of(GUARD);
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        // SAFETY: this maps new memory, and opens and fills only its middle.
        let room = unsafe {
            let mapping = libc::mmap(std::ptr::null_mut(), room_len + 2 * GUARD, libc::PROT_NONE, flags, -1, 0);
            assert_ne!(mapping, libc::MAP_FAILED);
            let room = mapping.cast::<u8>().add(GUARD);
            assert_eq!(libc::mprotect(room.cast(), room_len, libc::PROT_READ | libc::PROT_WRITE), 0);
            room.write_bytes(CANARY, room_len);
            room
        };
        Self { room, room_len, start: if edge == Edge::First { shift } else { room_len - len - shift }, len }
    }

    fn room(&mut self) -> &mut [u8] {
        // SAFETY: `new` made these bytes writable.
        unsafe { std::slice::from_raw_parts_mut(self.room, self.room_len) }
    }

    pub fn bytes(&mut self) -> &mut [u8] {
        let range = self.start..self.start + self.len;
        &mut self.room()[range]
    }

    /// Whether nothing has been written beside the array.
    pub fn surroundings_are_intact(&mut self) -> bool {
        let (start, end, room) = (self.start, self.start + self.len, self.room());
        room[..start].iter().chain(&room[end..]).all(|&byte| byte == CANARY)
    }

    /// A flat array of the bytes, which become read-only.
    pub fn into_tensor(self, dtype: DType) -> Tensor {
        let (data, count) = (self.room.wrapping_add(self.start), self.len / dtype.size());
        // SAFETY: the pages are ours, the elements lie within them, and the tensor owns the mapping.
        unsafe {
            assert_eq!(libc::mprotect(self.room.cast(), self.room_len, libc::PROT_READ), 0);
            Tensor::from_raw_parts(dtype, data, &[count], &[1], Arc::new(self)).expect("the layout is valid")
        }
    }
}

impl Drop for Guarded {
    fn drop(&mut self) {
        // SAFETY: this is the range that `new` mapped.
        unsafe { libc::munmap(self.room.sub(GUARD).cast(), self.room_len + 2 * GUARD) };
    }
}
