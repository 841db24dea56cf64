//! How to compile, and the one place that reads the environment.

#[cfg(feature = "cuda")]
pub(crate) mod cuda;

use std::sync::OnceLock;

use crate::{Device, Error, ErrorKind, Isa, Result};

/// More threads than any machine has cores, and few enough for any system to start.
pub(crate) const MOST_THREADS: usize = 1024;

/// The choices that [`compile_with`](crate::compile_with) takes. Start from [`Options::default`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Options {
    /// A registered backend. `None` detects one from the inputs.
    pub backend: Option<String>,
    /// Where to run. `None` is where the inputs live.
    pub device: Option<Device>,
    /// Whether the interpreter may run what a compiler cannot take. `EINJIT_FALLBACK=0` also forbids it.
    pub fallback: bool,
    /// Whether a fallback prints its warning on standard error. The report has the reason either way.
    pub warn: bool,
    /// The most threads that a call uses. `None` is `EINJIT_NUM_THREADS`, then `OMP_NUM_THREADS`, then the CPU quota.
    pub threads: Option<usize>,
    /// The widest instruction set to use. `None` is `EINJIT_ISA`, then the machine's widest.
    pub isa: Option<Isa>,
    /// A bound on the scratch memory of one call to compiled code, in bytes.
    pub memory_limit: Option<usize>,
}

impl Default for Options {
    fn default() -> Self {
        Self { backend: None, device: None, fallback: true, warn: true, threads: None, isa: None, memory_limit: None }
    }
}

impl Options {
    /// Sets [`backend`](Self#structfield.backend).
    pub fn backend(self, name: impl Into<String>) -> Self {
        Self { backend: Some(name.into()), ..self }
    }

    /// Sets [`device`](Self#structfield.device).
    pub fn device(self, device: Device) -> Self {
        Self { device: Some(device), ..self }
    }

    /// Sets [`fallback`](Self#structfield.fallback).
    pub fn fallback(self, fallback: bool) -> Self {
        Self { fallback, ..self }
    }

    /// Sets [`warn`](Self#structfield.warn).
    pub fn warn(self, warn: bool) -> Self {
        Self { warn, ..self }
    }

    /// Sets [`threads`](Self#structfield.threads).
    pub fn threads(self, threads: usize) -> Self {
        Self { threads: Some(threads), ..self }
    }

    /// Sets [`isa`](Self#structfield.isa).
    pub fn isa(self, isa: Isa) -> Self {
        Self { isa: Some(isa), ..self }
    }

    /// Sets [`memory_limit`](Self#structfield.memory_limit).
    pub fn memory_limit(self, bytes: usize) -> Self {
        Self { memory_limit: Some(bytes), ..self }
    }

    /// These options as a compilation would take them now: with `threads`, `isa` and `fallback` settled by the
    /// environment and the machine.
    pub fn resolved(&self) -> Result<Self> {
        memory_cache_bytes()?;
        self.resolved_in(|name| std::env::var_os(name).map(|value| value.to_string_lossy().into_owned()))
    }

    /// Whether the interpreter takes a program that a compiler has refused with `error`.
    pub(crate) fn falls_back_on(&self, error: &Error) -> bool {
        self.fallback && matches!(error.kind(), ErrorKind::Unsupported | ErrorKind::Internal)
    }

    fn resolved_in(&self, environment: impl Fn(&str) -> Option<String>) -> Result<Self> {
        let read = |name: &'static str| {
            let value = environment(name)?.trim().to_owned();
            (!value.is_empty()).then_some(Variable { name, value })
        };
        let threads = match (self.threads, read("EINJIT_NUM_THREADS").or_else(|| read("OMP_NUM_THREADS"))) {
            (Some(0), _) => return Err(Error::new(ErrorKind::Value, "threads must be at least 1")),
            (Some(threads), _) => threads,
            (None, Some(variable)) => variable.threads()?,
            (None, None) => einjit_runtime::cpu::cores(),
        };
        let cap = match self.isa {
            None => read("EINJIT_ISA").map(|variable| variable.isa()).transpose()?,
            given => given,
        };
        let allowed = read("EINJIT_FALLBACK").map_or(Ok(true), |variable| variable.switch())?;
        Ok(Self {
            threads: Some(threads.min(MOST_THREADS)),
            isa: Some(Isa::select(cap)),
            fallback: self.fallback && allowed,
            ..self.clone()
        })
    }
}

struct Variable {
    name: &'static str,
    value: String,
}

impl Variable {
    fn threads(&self) -> Result<usize> {
        // OpenMP allows a list, with one count per level of nesting.
        let outermost = self.value.split(',').next().unwrap_or_default().trim();
        outermost.parse().ok().filter(|&threads| threads > 0).ok_or_else(|| self.expected("a positive integer"))
    }

    fn isa(&self) -> Result<Isa> {
        self.value.parse().map_err(|_| self.expected("baseline, avx2 or avx512"))
    }

    fn switch(&self) -> Result<bool> {
        match self.value.as_str() {
            "0" => Ok(false),
            "1" => Ok(true),
            _ => Err(self.expected("0 or 1")),
        }
    }

    fn expected(&self, what: &str) -> Error {
        Error::new(ErrorKind::Value, format!("{} is `{}`; expected {what}", self.name, self.value))
    }
}

/// The bound on the cache that the process shares. It is read once.
pub(crate) fn memory_cache_bytes() -> Result<usize> {
    const NAME: &str = "EINJIT_MEMORY_CACHE_BYTES";
    /// Some tens of thousands of einsums.
    const DEFAULT: usize = 128 << 20;
    static BYTES: OnceLock<Result<usize>> = OnceLock::new();
    let read = || match std::env::var_os(NAME).map(|value| value.to_string_lossy().trim().to_owned()) {
        Some(value) if !value.is_empty() => {
            value.parse().map_err(|_| Variable { name: NAME, value }.expected("a number of bytes"))
        }
        _ => Ok(DEFAULT),
    };
    BYTES.get_or_init(read).clone()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn resolve(options: Options, variables: &[(&str, &str)]) -> Result<Options> {
        options.resolved_in(|name| variables.iter().find(|pair| pair.0 == name).map(|pair| pair.1.to_owned()))
    }

    #[test]
    fn threads_come_from_the_option_then_the_variables_then_the_quota() {
        let threads = |options, variables| resolve(options, variables).unwrap().threads.unwrap();
        let both = [("EINJIT_NUM_THREADS", "5"), ("OMP_NUM_THREADS", "7,2")];
        assert_eq!(threads(Options::default().threads(3), &both), 3);
        assert_eq!(threads(Options::default(), &both), 5);
        assert_eq!(threads(Options::default(), &both[1..]), 7);
        assert_eq!(threads(Options::default(), &[("OMP_NUM_THREADS", "")]), einjit_runtime::cpu::cores());
        assert_eq!(threads(Options::default().threads(usize::MAX), &[]), MOST_THREADS);
    }

    #[test]
    fn either_side_can_forbid_fallback() {
        assert!(resolve(Options::default(), &[]).unwrap().fallback);
        assert!(!resolve(Options::default(), &[("EINJIT_FALLBACK", "0")]).unwrap().fallback);
        assert!(!resolve(Options::default().fallback(false), &[("EINJIT_FALLBACK", "1")]).unwrap().fallback);
    }

    #[test]
    fn the_variable_caps_the_instruction_set() {
        assert_eq!(resolve(Options::default(), &[("EINJIT_ISA", "baseline")]).unwrap().isa, Some(Isa::Baseline));
    }

    #[test]
    fn bad_values_are_named() {
        for (name, value) in
            [("EINJIT_NUM_THREADS", "0"), ("OMP_NUM_THREADS", "-2"), ("EINJIT_ISA", "sse9"), ("EINJIT_FALLBACK", "no")]
        {
            let error = resolve(Options::default(), &[(name, value)]).unwrap_err();
            assert!(error.to_string().contains(&format!("{name} is `{value}`")), "{error}");
        }
        assert_eq!(resolve(Options::default().threads(0), &[]).unwrap_err().kind(), ErrorKind::Value);
    }
}
