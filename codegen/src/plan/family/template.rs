//! The kernels of a family, with their strides and offsets as steps along the dimensions of their buffers.

use einjit_ir::{Op, Shape, Specialized};
use smallvec::SmallVec;

use super::likeness::{Extents, Likeness};
use crate::kernel::{Access, Buffer, Kernel, Storage, Strides, row_major};
use crate::plan::group::Cluster;
use crate::plan::{Graph, Target};

/// One number of an access.
#[derive(Clone, Copy)]
enum Part {
    Offset,
    Stride(u16),
    GatherStride,
}

/// A number has so many `steps` along a `dimension` of its buffer.
struct Term {
    kernel: u32,
    operand: u8,
    part: Part,
    dimension: u16,
    steps: i64,
}

pub(crate) struct Template {
    /// Its extents are those of the primes, and its strides and offsets are 0.
    graph: Graph,
    clusters: Vec<Cluster>,
    primes: Extents,
    /// In the order of kernels and operands.
    terms: Vec<Term>,
}

impl Template {
    /// `None` unless each open axis of a kernel walks whole open dimensions, and nothing else moves along one. That makes
    /// it right for any extents, whatever the passes have done.
    pub(super) fn new(
        mut graph: Graph,
        clusters: Vec<Cluster>,
        strides: &[&[isize]],
        primes: &[usize],
    ) -> Option<Self> {
        let mut terms = Vec::new();
        for (kernel, Kernel { axes, operands, .. }) in (0..).zip(&mut graph.kernels) {
            for (operand, Access { buffer, offset, strides: own, gather }) in (0..).zip(operands) {
                let buffer = &graph.buffers[buffer.index()];
                let units = units(buffer, strides);
                let mut dimensions: SmallVec<[usize; 8]> = (0..units.len()).filter(|&each| units[each] != 0).collect();
                dimensions.sort_unstable_by_key(|&dimension| -units[dimension]);
                let walks =
                    (0..).zip(own).zip(&*axes).map(|((at, stride), axis)| (Part::Stride(at), stride, axis.extent));
                let gathers = gather.iter_mut().map(|gather| (Part::GatherStride, &mut gather.stride, 1));
                for (part, number, extent) in walks.chain(gathers).chain([(Part::Offset, offset, 1)]) {
                    let is_open = primes.contains(&extent);
                    for &dimension in &dimensions {
                        let (steps, length) = (*number / units[dimension], buffer.shape[dimension]);
                        if steps == 0 {
                            continue;
                        } else if (is_open || primes.contains(&length)) && (steps, length) != (1, extent) {
                            return None;
                        }
                        *number -= steps * units[dimension];
                        terms.push(Term { kernel, operand, part, dimension: dimension as u16, steps });
                    }
                    if *number != 0 {
                        return None;
                    }
                }
            }
        }
        Some(Self { graph, clusters, primes: primes.into(), terms })
    }

    pub(super) fn bytes(&self) -> usize {
        let Graph { kernels, buffers, .. } = &self.graph;
        let own = |kernel: &Kernel| size_of_val(&kernel.operands[..]) + size_of_val(kernel.body.nodes());
        let constant = |buffer: &Buffer| if let Storage::Constant(bytes) = &buffer.storage { bytes.len() } else { 0 };
        let within = kernels.iter().map(own).chain(buffers.iter().map(constant)).sum::<usize>();
        let lists = [size_of_val(&kernels[..]), size_of_val(&buffers[..]), size_of_val(&self.terms[..])];
        size_of::<Self>() + size_of_val(&self.clusters[..]) + lists.iter().sum::<usize>() + within
    }

    /// The kernels and clusters of one member of the family.
    pub(super) fn fill(
        &self,
        program: &Specialized,
        strides: &[&[isize]],
        likeness: &Likeness,
        target: &Target,
    ) -> (Graph, Vec<Cluster>) {
        let resize = |extent: &mut usize| {
            *extent = self.primes.iter().position(|prime| prime == extent).map_or(*extent, |at| likeness.open[at]);
        };
        let Graph { buffers, kernels, provenance, checks, .. } = &self.graph;
        let copy = |old: &Buffer| Buffer { shape: Shape::from_slice(&old.shape), storage: old.storage.clone(), ..*old };
        let (mut buffers, mut kernels) = (Vec::from_iter(buffers.iter().map(copy)), kernels.clone());
        for buffer in &mut buffers {
            buffer.shape.iter_mut().for_each(resize);
            if let Storage::Input(position) = buffer.storage
                && let Some(count) = position.checked_sub(strides.len())
                && let Op::Constant(constant) = &program.program().instruction(likeness.counts[count]).op
            {
                buffer.storage = Storage::Constant(constant.bytes().to_vec());
            }
        }
        kernels.iter_mut().flat_map(|kernel| &mut kernel.axes).for_each(|axis| resize(&mut axis.extent));
        for terms in self.terms.chunk_by(|a, b| (a.kernel, a.operand) == (b.kernel, b.operand)) {
            let access = &mut kernels[terms[0].kernel as usize].operands[usize::from(terms[0].operand)];
            let units = units(&buffers[access.buffer.index()], strides);
            for term in terms {
                *match term.part {
                    Part::Offset => &mut access.offset,
                    Part::Stride(axis) => &mut access.strides[usize::from(axis)],
                    Part::GatherStride => &mut access.gather.as_mut().expect("it had one").stride,
                } += term.steps * units[usize::from(term.dimension)];
            }
        }
        let mut clusters = self.clusters.clone();
        for cluster in &mut clusters {
            cluster.axes.iter_mut().for_each(|axis| resize(&mut axis.extent));
            cluster.cycles = cluster.members.iter().map(|&(kernel, _)| (target.cycles)(&kernels[kernel])).sum();
        }
        let (provenance, checks) = (provenance.clone(), checks.clone());
        (Graph { inputs: strides.len(), buffers, kernels, provenance, checks, ..Graph::default() }, clusters)
    }
}

/// The elements in one step along each dimension of `buffer`, given the `strides` of the inputs.
fn units(buffer: &Buffer, strides: &[&[isize]]) -> Strides {
    let Storage::Input(position) = buffer.storage else { return row_major(&buffer.shape) };
    // The parts of complex numbers are a last dimension.
    let (strides, is_complex) = (strides[position], buffer.shape.len() > strides[position].len());
    let unit =
        |(&stride, &extent): (&isize, &usize)| if extent == 1 { 0 } else { (stride as i64) << u8::from(is_complex) };
    let mut units = Strides::new();
    strides.iter().zip(&buffer.shape).map(unit).chain(is_complex.then_some(1)).for_each(|unit| units.push(unit));
    units
}
