//! An einsum that a loop computes slice by slice, and the graphs of that loop's parts.

use einjit_ir::internal::distinct;
use einjit_ir::internal::order::{self, Network, Steps};
use einjit_ir::{DType, Label, Result, Semiring, Subscripts, Term, Value};

use super::arithmetic::log_add_exp;
use super::view::View;
use super::{einsum, nothing};
use crate::kernel::{Access, Binary, Buffer, BufferId, Kernel, Storage, Write};
use crate::plan::Graph;
use crate::plan::loops::{Argument, SlicedLabel};

/// A value as it is stored, and the types that it is then cast to. A slice casts only what it reads.
#[derive(Clone)]
pub(super) struct Uncast {
    pub view: View,
    pub casts: Vec<DType>,
}

pub(in crate::plan) struct Contraction {
    pub value: Value,
    pub network: Network,
    pub steps: Steps,
    /// The empty buffer that links its stand-ins.
    pub marker: BufferId,
    /// The name of each label of the network. Labels of extent 1 are not in it.
    labels: Vec<Label>,
    /// The output repeats no label.
    subscripts: Subscripts,
    semiring: Semiring,
    operands: Vec<Uncast>,
    result: View,
    /// A diagonal replaces a part of a filled array.
    write: Write,
}

impl Contraction {
    /// Adds the stand-ins to `graph`. `result` has one axis for each distinct label of the output.
    pub(super) fn new(
        graph: &mut Graph,
        value: Value,
        (subscripts, semiring, path): einsum::Einsum,
        operands: Vec<Uncast>,
        result: View,
    ) -> Result<Self> {
        let shapes: Vec<&[usize]> = operands.iter().map(|operand| &operand.view.shape[..]).collect();
        let (network, labels) = order::network(subscripts, &shapes)?;
        let steps = order::given_or_auto(&network, path)?;
        let marker = graph.marker(Storage::Shared);
        operands.iter().for_each(|operand| graph.stand_in(&marker, &operand.view, false));
        graph.stand_in(&marker, &result, true);
        let output = distinct(subscripts.output.clone());
        let write = if output.len() < subscripts.output.len() { Write::Replace } else { Write::Fresh };
        let subscripts = Subscripts { inputs: subscripts.inputs.clone(), output };
        Ok(Self { value, network, steps, marker: marker.buffer, labels, subscripts, semiring, operands, result, write })
    }

    /// Learns where the passes have put its arrays.
    pub fn follow(&mut self, stand_ins: &[Kernel]) {
        let (last, reads) = stand_ins.split_last().expect("one stands in for the result");
        let accesses = reads.iter().map(|kernel| &kernel.reads()[0]).chain([last.result()]);
        let views = self.operands.iter_mut().map(|operand| &mut operand.view).chain([&mut self.result]);
        for (view, Access { buffer, offset, strides, .. }) in views.zip(accesses) {
            (view.buffer, view.offset, view.strides) = (*buffer, *offset, strides[..view.shape.len()].into());
        }
    }

    pub fn working_size(&self) -> usize {
        self.result.dtype.working().size()
    }

    /// The labels that have several ranges of these `lengths`: those of the output, and then the summed ones.
    pub fn sliced_labels(&self, lengths: &[usize]) -> (Vec<SlicedLabel>, Vec<SlicedLabel>) {
        let sliced = self.labels.iter().zip(&self.network.extents).zip(lengths);
        let sliced = sliced.map(|((&label, extent), &length)| SlicedLabel { label, count: extent / length, length });
        sliced.filter(|axis| axis.count > 1).partition(|axis| self.subscripts.output.contains(&axis.label))
    }

    /// The operands and then the result, in a loop over `axes`.
    pub fn arguments(&self, axes: &[SlicedLabel]) -> Vec<Argument> {
        let views = self.operands.iter().map(|operand| &operand.view).chain([&self.result]);
        let terms = self.subscripts.inputs.iter().chain([&self.subscripts.output]);
        let argument = |(view, term): (&View, &Term)| {
            let stride = |axis: &SlicedLabel| {
                let own = term.iter().zip(&view.strides).filter(|(label, _)| **label == axis.label);
                own.map(|(_, stride)| stride * axis.length as i64).sum()
            };
            Argument::Moving { buffer: view.buffer, offset: view.offset, strides: axes.iter().map(stride).collect() }
        };
        views.zip(terms).map(argument).collect()
    }

    /// The bytes of one slice's result, in the working type.
    pub fn term_bytes(&self, axes: &[SlicedLabel]) -> usize {
        self.region(axes).shape.iter().fold(self.working_size(), |bytes, &extent| bytes.saturating_mul(extent))
    }

    /// Computes one slice: into a term if it `is_term`, and else into its region of the result.
    pub fn slice(&self, buffers: &[Buffer], axes: &[SlicedLabel], is_term: bool) -> Result<Graph> {
        let mut graph = Graph { inputs: self.operands.len(), ..Graph::default() };
        let mut operands = Vec::new();
        for (operand, term) in self.operands.iter().zip(&self.subscripts.inputs) {
            let stored = graph.borrow(buffers, corner(&operand.view, term, axes), Storage::Input(operands.len()));
            operands.push(operand.casts.iter().fold(stored, |view, &dtype| graph.convert(&view, dtype)));
        }
        let path = order::to_path(operands.len(), &self.steps);
        let result = einsum::lower(&mut graph, self.value, (&self.subscripts, self.semiring, Some(&path)), &operands)?;
        let target = match is_term {
            true => self.term(&mut graph, axes, Storage::Output(0)),
            false => graph.borrow(buffers, self.region(axes), Storage::Output(0)),
        };
        graph.copy(&target, &result).filter(|_| !is_term).into_iter().for_each(|kernel| kernel.write = self.write);
        Ok(graph)
    }

    /// Sets a total to the sum of no terms.
    pub fn clear(&self, axes: &[SlicedLabel]) -> Graph {
        let mut graph = Graph::default();
        let total = self.term(&mut graph, axes, Storage::Output(0)).pairs();
        let nothing = graph.fill(total.dtype, &total.shape, nothing(self.semiring));
        graph.copy(&total, &nothing);
        graph
    }

    /// Adds a term to a total, in place.
    pub fn add(&self, axes: &[SlicedLabel]) -> Graph {
        let mut graph = Graph { inputs: 1, ..Graph::default() };
        let [term, total] = [Storage::Input(0), Storage::Output(0)].map(|at| self.term(&mut graph, axes, at).pairs());
        let sum = graph.formula(&total.shape, &[&total, &term], |b, x| match self.semiring {
            Semiring::Sum => b.binary(Binary::Add, x[0], x[1]),
            Semiring::Max => b.binary(Binary::Max, x[0], x[1]),
            _ => log_add_exp(b, x[0], x[1]),
        });
        graph.write(&total, sum).expect("a region has points").write = Write::Replace;
        graph
    }

    /// Rounds a total into its region of the result.
    pub fn store(&self, buffers: &[Buffer], axes: &[SlicedLabel]) -> Graph {
        let mut graph = Graph { inputs: 1, ..Graph::default() };
        let total = self.term(&mut graph, axes, Storage::Input(0));
        let region = graph.borrow(buffers, self.region(axes), Storage::Output(0));
        graph.copy(&region, &total);
        graph
    }

    fn region(&self, axes: &[SlicedLabel]) -> View {
        corner(&self.result, &self.subscripts.output, axes)
    }

    fn term(&self, graph: &mut Graph, axes: &[SlicedLabel], storage: Storage) -> View {
        graph.allocate(self.result.dtype.working(), &self.region(axes).shape, storage)
    }
}

/// The part of `view` that the first slice has.
fn corner(view: &View, term: &Term, axes: &[SlicedLabel]) -> View {
    let length = |place: usize| axes.iter().find(|axis| axis.label == term[place]).map(|axis| axis.length);
    let cut = (0..term.len()).filter(|&place| view.shape[place] > 1).filter_map(|place| Some((place, length(place)?)));
    cut.fold(view.clone(), |view, (place, length)| view.slice(place, 0, length))
}

impl Graph {
    /// `view`, which looks at one of another graph's `buffers`, as an argument that points to its first element.
    fn borrow(&mut self, buffers: &[Buffer], view: View, storage: Storage) -> View {
        let Buffer { dtype, shape, .. } = &buffers[view.buffer.index()];
        View { buffer: self.add_buffer(Buffer { dtype: *dtype, shape: shape.clone(), storage }), offset: 0, ..view }
    }
}
