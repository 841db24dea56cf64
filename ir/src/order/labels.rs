//! The labels of an einsum's operands, and of its intermediates.

use std::collections::HashMap;

use super::graph::{Contraction, Graph};
use super::{Network, Objective, Steps};
use crate::{Error, ErrorKind, Label, Result, Subscripts};

/// The network of an einsum, and the name of each of its labels. An axis that is stretched from 1 has no label.
pub fn network(subscripts: &Subscripts, shapes: &[&[usize]]) -> Result<(Network, Vec<Label>)> {
    let mismatch = |message: String| Err(Error::new(ErrorKind::Value, message));
    let mut network = Network::default();
    let (mut ids, mut labels, mut sources) = (HashMap::new(), Vec::new(), Vec::new());
    for (operand, (term, shape)) in subscripts.inputs.iter().zip(shapes).enumerate() {
        let (mut own_extents, mut own_ids) = (HashMap::new(), Vec::new());
        for (&label, &extent) in term.iter().zip(*shape) {
            match own_extents.insert(label, extent) {
                Some(other) if other != extent => {
                    let both = format!("both {other} and {extent} in operand {operand}");
                    return mismatch(format!("label `{label}` is {both}, so it has no diagonal"));
                }
                None if extent != 1 => {}
                _ => continue,
            }
            let id = *ids.entry(label).or_insert_with(|| {
                labels.push(label);
                sources.push(operand);
                network.extents.push(extent);
                labels.len() - 1
            });
            if network.extents[id] != extent {
                let first = format!("{} in operand {}", network.extents[id], sources[id]);
                return mismatch(format!("label `{label}` is {first} but {extent} in operand {operand}"));
            }
            own_ids.push(id as u32);
        }
        network.inputs.push(own_ids);
    }
    network.output = subscripts.output.iter().filter_map(|label| Some(ids.remove(label)? as u32)).collect();
    Ok((network, labels))
}

/// The labels of each operand, and then of each step's result.
pub fn labels_of_values(network: &Network, steps: &Steps) -> Vec<Vec<u32>> {
    Contraction::after(&Graph::new(network, Objective::Flops), steps).legs.iter().map(|legs| legs.to_vec()).collect()
}
