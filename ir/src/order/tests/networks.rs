//! Networks for the tests.

use crate::order::Network;
use crate::order::random::Random;

/// Reads explicit subscripts, in which `a` has the first extent, `b` the second, and so on.
pub fn parse(subscripts: &str, extents: &[usize]) -> Network {
    let term = |text: &str| text.bytes().map(|label| u32::from(label - b'a')).collect();
    let (inputs, output) = subscripts.split_once("->").unwrap();
    Network { inputs: inputs.split(',').map(term).collect(), output: term(output), extents: extents.to_vec() }
}

/// Has hyperedges, scalars, lone labels, extents of 1 and unconnected parts.
pub fn irregular(operands: usize, seed: u64) -> Network {
    let mut random = Random::new(seed);
    let labels = 3 + operands;
    let term = |_| random.permutation(labels)[..random.below(5)].iter().map(|&label| label as u32).collect();
    let inputs: Vec<Vec<u32>> = (0..operands).map(term).collect();
    let used = (0..labels as u32).filter(|label| inputs.iter().any(|term| term.contains(label)));
    let output = used.filter(|_| random.below(6) == 0).collect();
    Network { inputs, output, extents: (0..labels).map(|_| 1 + random.below(9)).collect() }
}

pub fn matrix_chain(extents: Vec<usize>) -> Network {
    let last = extents.len() as u32 - 1;
    Network { inputs: (0..last).map(|label| vec![label, label + 1]).collect(), output: vec![0, last], extents }
}

/// A closed square lattice, with its operands shuffled so that their order is no hint.
pub fn lattice(side: usize, extent: usize) -> Network {
    let mut inputs = vec![Vec::new(); side * side];
    let place = Random::new(1).permutation(side * side);
    let mut extents = Vec::new();
    for site in 0..side * side {
        let right = (site % side + 1 < side).then_some(site + 1);
        let below = (site / side + 1 < side).then_some(site + side);
        for neighbour in right.into_iter().chain(below) {
            inputs[place[site]].push(extents.len() as u32);
            inputs[place[neighbour]].push(extents.len() as u32);
            extents.push(extent);
        }
    }
    Network { inputs, output: Vec::new(), extents }
}

/// The order that sweeps `lattice(side, _)` row by row, which is close to the best.
pub fn lattice_sweep(side: usize) -> Vec<[usize; 2]> {
    let place = Random::new(1).permutation(side * side);
    let so_far = |site: usize| if site == 1 { place[0] } else { place.len() + site - 2 };
    (1..place.len()).map(|site| [so_far(site), place[site]]).collect()
}
