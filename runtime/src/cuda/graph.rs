//! All of a program's launches as one CUDA graph, which is replayed with one call.

use std::ptr::{null, null_mut};
use std::sync::Arc;

use cudarc::driver::sys::{CUgraph, CUgraphExec, CUgraphNode};
use einjit_codegen::cuda::Launch;
use einjit_ir::Result;

use super::GpuStream;
use super::driver::{Gpu, call};
use super::kernel::Kernel;

pub(super) struct Graph {
    gpu: &'static Gpu,
    /// Kept, because its nodes name those of `instance`.
    graph: CUgraph,
    instance: CUgraphExec,
    /// One per launch.
    nodes: Vec<CUgraphNode>,
    /// The addresses that the nodes have now.
    bases: Vec<u64>,
}

// SAFETY: a graph may be used from any thread, one at a time, which `&mut self` ensures.
unsafe impl Send for Graph {}

impl Graph {
    /// The launches of one step may run side by side. The GPU's context must be current.
    pub fn new(gpu: &'static Gpu, kernels: &[Arc<Kernel>], steps: &[Vec<Launch>], bases: &[u64]) -> Result<Self> {
        let mut graph = null_mut();
        // SAFETY: it writes only to `graph`.
        unsafe { call!(cuGraphCreate(&mut graph, 0)) }?;
        let mut new = Self { gpu, graph, instance: null_mut(), nodes: Vec::new(), bases: bases.to_vec() };
        let mut before: Vec<CUgraphNode> = Vec::new();
        for step in steps {
            // A join keeps the edges between two wide steps few.
            if before.len() > 1 && step.len() > 1 {
                let mut join = null_mut();
                // SAFETY: the nodes are this graph's.
                unsafe { call!(cuGraphAddEmptyNode(&mut join, graph, before.as_ptr(), before.len())) }?;
                before = vec![join];
            }
            let dependencies = if before.is_empty() { null() } else { before.as_ptr() };
            for launch in step {
                let mut node = null_mut();
                // SAFETY: the nodes are this graph's, the driver copies the arguments, and nothing runs yet.
                kernels[launch.function].describe(launch, bases, |launch| unsafe {
                    call!(cuGraphAddKernelNode_v2(&mut node, graph, dependencies, before.len(), launch))
                })?;
                new.nodes.push(node);
            }
            before = new.nodes[new.nodes.len() - step.len()..].to_vec();
        }
        // SAFETY: it writes only to `instance`.
        unsafe { call!(cuGraphInstantiateWithFlags(&mut new.instance, graph, 0)) }?;
        Ok(new)
    }

    /// Points the nodes whose addresses have changed at `bases`, and queues the graph. After an error it must be dropped.
    ///
    /// # Safety
    /// As for [`Kernel::launch`], with the kernels and steps that the graph was made of.
    pub unsafe fn launch(
        &mut self,
        kernels: &[Arc<Kernel>],
        steps: &[Vec<Launch>],
        bases: &[u64],
        stream: &GpuStream,
    ) -> Result<()> {
        if self.bases != bases {
            for (launch, &node) in steps.iter().flatten().zip(&self.nodes) {
                if launch.arguments.iter().any(|argument| bases[argument.base] != self.bases[argument.base]) {
                    // SAFETY: the node is the graph's, and launches that are already queued keep their arguments.
                    kernels[launch.function].describe(launch, bases, |launch| unsafe {
                        call!(cuGraphExecKernelNodeSetParams_v2(self.instance, node, launch))
                    })?;
                }
            }
            self.bases.copy_from_slice(bases);
        }
        // SAFETY: the caller's promise.
        unsafe { call!(cuGraphLaunch(self.instance, stream.raw())) }
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        // SAFETY: both are ours, and the driver frees an instance only after its launches.
        let _ = self.gpu.enter(|| unsafe {
            let destroyed = if self.instance.is_null() { Ok(()) } else { call!(cuGraphExecDestroy(self.instance)) };
            destroyed.and(call!(cuGraphDestroy(self.graph)))
        });
    }
}
