//! Fallible, aligned allocation.

mod freed;

use std::alloc::{Layout, alloc, dealloc};
use std::mem::ManuallyDrop;
use std::ptr::NonNull;

use einjit_ir::{Error, ErrorKind, Result};

use freed::{Found, KEPT_FROM};
pub use freed::{kept_bytes, release_kept};

/// A cache line, and the widest vector.
const ALIGNMENT: usize = 64;
const HUGE_PAGE: usize = 2 << 20;

/// Uninitialized memory, aligned to 64 bytes, or to 2 MiB if it is at least that long.
#[derive(Debug)]
pub struct Allocation(ManuallyDrop<Bytes>);

impl Allocation {
    /// Allocates `bytes` bytes, or gives a [`ErrorKind::Memory`] error.
    #[inline]
    pub fn new(bytes: usize) -> Result<Self> {
        let mut memory = match if bytes >= KEPT_FROM { freed::take(bytes) } else { Found::Nothing } {
            Found::Memory(memory) => memory,
            found => {
                let allocate = || Bytes::new(bytes, matches!(found, Found::Trace));
                allocate().map_or_else(|| retry_after_release(bytes, allocate), Ok)?
            }
        };
        memory.set_len(bytes);
        Ok(Self(ManuallyDrop::new(memory)))
    }

    /// The first byte. It is never null, even in an empty allocation.
    #[inline]
    pub fn as_ptr(&self) -> *mut u8 {
        self.0.data.as_ptr()
    }

    /// The length that was asked for.
    #[inline]
    pub fn len(&self) -> usize {
        self.0.header().len
    }

    /// Whether the length is 0.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Gives up ownership. The address alone is enough for [`Self::from_raw`].
    #[inline]
    pub fn into_raw(self) -> *mut u8 {
        ManuallyDrop::new(self).as_ptr()
    }

    /// Takes ownership back.
    ///
    /// # Safety
    /// `data` came from [`Self::into_raw`], and is passed here once.
    #[inline]
    pub unsafe fn from_raw(data: *mut u8) -> Self {
        // SAFETY: `into_raw` never returns null.
        Self(ManuallyDrop::new(Bytes { data: unsafe { NonNull::new_unchecked(data) } }))
    }
}

impl Drop for Allocation {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: the field is not used again.
        let memory = unsafe { ManuallyDrop::take(&mut self.0) };
        if memory.capacity() >= KEPT_FROM {
            freed::put(memory);
        }
    }
}

/// What to allocate for so many `bytes` that are freed after one call. Calls of many sizes then reuse one piece, whose pages
/// cost nothing until they are touched.
pub(crate) fn usual_scratch(bytes: usize) -> usize {
    const USUAL: usize = HUGE_PAGE - ALIGNMENT;
    if (KEPT_FROM..USUAL).contains(&bytes) { USUAL } else { bytes }
}

#[cold]
fn retry_after_release<T>(bytes: usize, allocate: impl FnOnce() -> Option<T>) -> Result<T> {
    release_kept();
    allocate().ok_or_else(|| Error::new(ErrorKind::Memory, format!("cannot allocate {bytes} bytes")))
}

/// An empty vector with room for `len` items, or a memory error where `Vec::with_capacity` would abort.
pub(crate) fn try_vec<T>(len: usize) -> Result<Vec<T>> {
    let mut items = Vec::new();
    if items.try_reserve_exact(len).is_err() {
        retry_after_release(len.saturating_mul(size_of::<T>()), || items.try_reserve_exact(len).ok())?;
    }
    Ok(items)
}

/// What lies just before an allocation's data.
#[derive(Clone, Copy)]
struct Header {
    start: *mut u8,
    layout: Layout,
    capacity: usize,
    len: usize,
    /// Whether memory of its size had been freed before it was allocated.
    is_recurring: bool,
}

/// Memory from the system allocator, which goes back there on drop.
#[derive(Debug)]
struct Bytes {
    data: NonNull<u8>,
}

// SAFETY: an allocation is the only owner of plain bytes.
unsafe impl Send for Bytes {}
// SAFETY: the header changes only through `&mut self`, and the data only through raw pointers.
unsafe impl Sync for Bytes {}

impl Bytes {
    #[inline]
    fn new(bytes: usize, is_recurring: bool) -> Option<Self> {
        let alignment = alignment_for(bytes);
        let capacity = bytes.checked_next_multiple_of(alignment)?;
        // Aligning by hand keeps small allocations on the allocator's fast path. Padding is never touched.
        let layout = Layout::array::<u8>(capacity.checked_add(size_of::<Header>() + alignment)?).ok()?;
        // SAFETY: the layout is not empty.
        let start = NonNull::new(unsafe { alloc(layout) })?;
        let padding = (start.addr().get() + size_of::<Header>()).next_multiple_of(alignment) - start.addr().get();
        // SAFETY: the padding holds a header, is less than a header plus `alignment`, and ends at an aligned address.
        let data = unsafe {
            let data = start.add(padding);
            data.cast::<Header>().sub(1).write(Header {
                start: start.as_ptr(),
                layout,
                capacity,
                len: bytes,
                is_recurring,
            });
            data
        };
        #[cfg(all(target_os = "linux", not(miri)))]
        if alignment == HUGE_PAGE {
            // SAFETY: the range is ours and page-aligned. The advice changes no contents, and may be refused.
            unsafe { libc::madvise(data.as_ptr().cast(), capacity, libc::MADV_HUGEPAGE) };
        }
        Some(Self { data })
    }

    #[inline]
    fn header(&self) -> Header {
        // SAFETY: `new` wrote it there.
        unsafe { self.data.cast::<Header>().sub(1).read() }
    }

    #[inline]
    fn capacity(&self) -> usize {
        self.header().capacity
    }

    #[inline]
    fn set_len(&mut self, len: usize) {
        // SAFETY: `new` wrote a header there, and `&mut self` excludes other readers.
        unsafe { self.data.cast::<Header>().sub(1).as_mut().len = len }
    }
}

impl Drop for Bytes {
    #[inline]
    fn drop(&mut self) {
        let Header { start, layout, .. } = self.header();
        // SAFETY: these are what `new` allocated.
        unsafe { dealloc(start, layout) }
    }
}

#[inline]
fn alignment_for(bytes: usize) -> usize {
    if bytes >= HUGE_PAGE { HUGE_PAGE } else { ALIGNMENT }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blocks_are_aligned_and_survive_a_raw_round_trip() {
        for (bytes, alignment) in [(0, 64), (1, 64), (100_000, 64), (HUGE_PAGE - 1, 64), (HUGE_PAGE, HUGE_PAGE)] {
            let data = Allocation::new(bytes).unwrap().into_raw();
            assert_eq!(data.addr() % alignment, 0);
            // SAFETY: the allocation has `bytes` bytes, and came from `into_raw`.
            let allocation = unsafe {
                data.write_bytes(0xff, bytes);
                Allocation::from_raw(data)
            };
            assert_eq!((allocation.as_ptr(), allocation.len()), (data, bytes));
        }
    }

    #[test]
    fn impossible_sizes_are_errors() {
        for bytes in [1 << 60, isize::MAX as usize, usize::MAX] {
            assert_eq!(Allocation::new(bytes).unwrap_err().kind(), ErrorKind::Memory);
        }
    }
}
