//! Timing single kernels. A probe is one more call in a job's list, so the machine code is that of any other run.
//! Its function is called as a leaf is, which on x86-64 is always as System V says.

/// What a probe's function finds behind the last of its four arguments. The others mean nothing.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Probe {
    /// The function's own address.
    pub function: usize,
    /// It ends its chain, so this is 0.
    pub next: usize,
    /// Any word.
    pub host: usize,
    /// The number of the kernel that has just run on this thread, or [`Self::BLOCK_STARTS`].
    pub kernel: usize,
}

impl Probe {
    /// No kernel has run yet on this block.
    pub const BLOCK_STARTS: usize = usize::MAX;
}
