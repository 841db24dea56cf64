//! A program as one entry function, or as the several that keep it to a memory limit.

use std::sync::Arc;

use einjit_codegen::cpu::Artifact;
use einjit_codegen::description::Description;
use einjit_ir::{Result, Specialized};

use super::executable::CpuOptions;
use super::function::Blueprint;
use super::limited::{self, Pipeline};
use super::pool;

/// Blueprints or functions: one, or those that a pipeline calls.
pub(super) enum Parts<F> {
    Whole(F),
    Cut(Box<Pipeline>, Vec<F>),
}

impl Parts<Blueprint> {
    pub fn plan(program: &Arc<Specialized>, strides: &[&[isize]], options: CpuOptions) -> Result<Self> {
        let threads = options.threads.clamp(1, pool::MAX_THREADS);
        match options.memory_limit {
            None => Blueprint::new(program, strides, options.isa, threads).map(Self::Whole),
            Some(limit) => limited::plan(program, strides, options.isa, threads, limit),
        }
    }

    pub fn describe(&self, program: &Specialized) -> Description {
        let (mut description, parts, pipeline) = match self {
            Self::Whole(whole) => (Description::new(program, whole.scratch_bytes()), std::slice::from_ref(whole), None),
            Self::Cut(pipeline, parts) => {
                let empty = Description::new(program, pipeline.scratch_bytes());
                (Description { stages: pipeline.describe(program), ..empty }, &parts[..], Some(pipeline))
            }
        };
        for (number, part) in parts.iter().enumerate() {
            let runs = pipeline.map_or(1, |pipeline| pipeline.runs(number));
            part.artifact.describe(&part.program, runs, &mut description);
        }
        description
    }

    /// The text that `list` gives for each part.
    pub fn listing(&self, list: fn(&Artifact) -> Result<String>) -> Result<String> {
        let numbered = |(number, part): (usize, &Blueprint)| Ok(format!("; part {number}\n{}", list(&part.artifact)?));
        match self {
            Self::Whole(whole) => list(&whole.artifact),
            Self::Cut(_, parts) => parts.iter().enumerate().map(numbered).collect(),
        }
    }

    /// Calls `edit` with each artifact, and the number that its first kernel has in the description.
    pub fn edit(&mut self, edit: impl Fn(&mut Artifact, usize)) {
        let parts = match self {
            Self::Whole(whole) => std::slice::from_mut(whole),
            Self::Cut(_, parts) => parts,
        };
        let mut first = 0;
        for Blueprint { artifact, .. } in parts {
            edit(artifact, first);
            first += artifact.kernels();
        }
    }
}
