//! A plan for one thread, which can be given more.

use std::sync::Arc;

use einjit_codegen::cpu::Isa;
use einjit_ir::{Result, Specialized};

use super::Blueprint;
use crate::Strides;

pub(super) struct Draft {
    strides: Vec<Strides>,
    isa: Isa,
    pub serial: Blueprint,
}

fn plan(program: &Arc<Specialized>, strides: &[Strides], isa: Isa, threads: usize) -> Result<Blueprint> {
    Blueprint::new(program, &strides.iter().map(Strides::as_slice).collect::<Vec<_>>(), isa, threads)
}

impl Draft {
    pub fn new(program: Specialized, strides: Vec<Strides>, isa: Isa) -> Result<Self> {
        Ok(Self { serial: plan(&Arc::new(program), &strides, isa, 1)?, strides, isa })
    }

    pub fn scratch_bytes(&self) -> usize {
        self.serial.scratch_bytes()
    }

    /// The plan for as many of `threads` as fit in `budget` bytes, if that is more than one.
    pub fn parallel(&self, threads: usize, budget: usize) -> Result<Option<Blueprint>> {
        let (mut best, mut fitting, mut too_many, mut next) = (None, 1, threads + 1, threads);
        while fitting < next && self.scratch_bytes() <= budget {
            let blueprint = plan(&self.serial.program, &self.strides, self.isa, next)?;
            if blueprint.scratch_bytes() <= budget {
                (best, fitting) = (Some(blueprint), next);
            } else {
                too_many = next;
            }
            next = fitting.midpoint(too_many);
        }
        Ok(best)
    }

    pub fn widen(self, threads: usize, budget: usize) -> Result<Blueprint> {
        Ok(self.parallel(threads, budget)?.unwrap_or(self.serial))
    }
}
