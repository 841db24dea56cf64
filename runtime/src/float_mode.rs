//! The thread's floating-point mode, which other libraries change. XLA, for one, flushes subnormal numbers to zero.

use std::marker::PhantomData;

/// While it lives, this thread rounds to nearest, keeps subnormal numbers and traps nothing, as generated code and
/// Rust both assume. Dropping it brings back the mode that the thread had.
pub struct StandardFloats {
    /// `None` if that was the standard one.
    foreign: Option<register::Word>,
    _of_this_thread: PhantomData<*const ()>,
}

impl StandardFloats {
    /// Sets the standard mode.
    #[inline]
    #[must_use]
    pub fn enter() -> Self {
        let foreign = Some(register::read()).filter(|mode| mode & register::CONTROLS != register::STANDARD);
        if foreign.is_some() {
            register::write(register::STANDARD);
        }
        Self { foreign, _of_this_thread: PhantomData }
    }
}

impl Drop for StandardFloats {
    #[inline]
    fn drop(&mut self) {
        self.foreign.into_iter().for_each(register::write);
    }
}

/// `MXCSR`, whose six lowest bits only record what has happened.
#[cfg(target_arch = "x86_64")]
mod register {
    use std::arch::asm;

    pub type Word = u32;
    pub const CONTROLS: Word = 0xffc0;
    pub const STANDARD: Word = 0x1f80;

    #[inline]
    pub fn read() -> Word {
        let mut word = 0;
        // SAFETY: it writes four bytes, to `word`.
        unsafe { asm!("stmxcsr [{}]", in(reg) &raw mut word, options(nostack, preserves_flags)) };
        word
    }

    #[inline]
    pub fn write(word: Word) {
        // SAFETY: the word is the standard one, or one that this thread has had.
        unsafe { asm!("ldmxcsr [{}]", in(reg) &raw const word, options(nostack)) };
    }
}

/// `FPCR`.
#[cfg(target_arch = "aarch64")]
mod register {
    use std::arch::asm;

    pub type Word = u64;
    pub const CONTROLS: Word = !0;
    pub const STANDARD: Word = 0;

    #[inline]
    pub fn read() -> Word {
        let word;
        // SAFETY: it only reads a register.
        unsafe { asm!("mrs {}, fpcr", out(reg) word, options(nostack, preserves_flags)) };
        word
    }

    #[inline]
    pub fn write(word: Word) {
        // SAFETY: the word is the standard one, or one that this thread has had.
        unsafe { asm!("msr fpcr, {}", in(reg) word, options(nostack)) };
    }
}

/// The other processors that Cranelift has cannot flush.
#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
mod register {
    pub type Word = u8;
    pub const CONTROLS: Word = 0;
    pub const STANDARD: Word = 0;

    pub fn read() -> Word {
        STANDARD
    }

    pub fn write(_: Word) {}
}
