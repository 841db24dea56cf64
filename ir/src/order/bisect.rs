//! Multilevel hypergraph bisection: merge close vertices, cut the small graph, and refine on the way back
//! with Fiduccia and Mattheyses's moves.

use std::collections::BinaryHeap;

use smallvec::SmallVec;

use super::graph::{Graph, rough_log2};
use super::meter::Meter;
use super::random::Random;

/// Merging stops at this many vertices.
const COARSEST: usize = 24;

/// Larger nets say little about which vertices are close, and are slow to scan.
const LARGEST_MATCHING_NET: usize = 32;

/// Cuts tried on the coarsest graph.
const FIRST_CUTS: usize = 4;

/// A refining pass ends after this many moves without a better cut.
const PATIENCE: usize = 100;

/// The operands of `graph` on each side of a cut through few summed labels. Neither side is empty.
///
/// The smaller side aims to hold at least `least_share` of the operands.
pub(super) fn bisect(graph: &Graph, least_share: f64, random: &mut Random, meter: &mut Meter) -> Vec<bool> {
    let operands = graph.terms.len();
    let least = ((operands as f64 * least_share) as usize).clamp(1, operands / 2);
    let mut coarsest = Hypergraph::of(graph);
    let mut finer = Vec::new();
    while coarsest.weights.len() > COARSEST {
        meter.charge(coarsest.work());
        let (coarse, cluster_of) = coarsest.coarsen(operands.div_ceil(COARSEST / 2), random);
        if coarse.weights.len() * 10 > coarsest.weights.len() * 9 {
            break;
        }
        finer.push((std::mem::replace(&mut coarsest, coarse), cluster_of));
    }
    let (mut best, mut sides) = ((usize::MAX, 0), Vec::new());
    for _ in 0..FIRST_CUTS {
        let mut start = vec![false; coarsest.weights.len()];
        start[random.below(coarsest.weights.len())] = true;
        let cut = Cut::new(&coarsest, start, least).refine(random, meter);
        if cut.badness() < best {
            (best, sides) = (cut.badness(), cut.sides);
        }
    }
    for (level, cluster_of) in finer.iter().rev() {
        let projected = cluster_of.iter().map(|&cluster| sides[cluster]).collect();
        sides = Cut::new(level, projected, least).refine(random, meter).sides;
    }
    sides
}

type Indices = SmallVec<[u32; 6]>;

struct Hypergraph {
    /// The number of operands in each vertex.
    weights: Vec<usize>,
    /// The vertices of each net, and the price of cutting it.
    nets: Vec<(Indices, i64)>,
    nets_of: Vec<Indices>,
}

impl Hypergraph {
    fn new(weights: Vec<usize>, mut nets: Vec<(Indices, i64)>) -> Self {
        nets.retain(|(pins, _)| pins.len() > 1);
        let mut nets_of = vec![Indices::new(); weights.len()];
        for (net, (pins, _)) in nets.iter().enumerate() {
            pins.iter().for_each(|&vertex| nets_of[vertex as usize].push(net as u32));
        }
        Self { weights, nets, nets_of }
    }

    /// Output labels are free to cut, since the last step has them in any case.
    fn of(graph: &Graph) -> Self {
        let price = |&extent: &f64| (16.0 * rough_log2(extent)) as i64;
        let mut nets: Vec<_> = graph.extents.iter().map(|extent| (Indices::new(), price(extent))).collect();
        for (vertex, term) in graph.terms.iter().enumerate() {
            for &label in term.iter().filter(|&&label| !graph.in_output[label as usize]) {
                nets[label as usize].0.push(vertex as u32);
            }
        }
        Self::new(vec![1; graph.terms.len()], nets)
    }

    /// The work of one pass over the graph.
    fn work(&self) -> usize {
        60 * self.weights.len() + 30 * self.nets.iter().map(|(pins, _)| pins.len()).sum::<usize>()
    }

    /// Merges each vertex with its closest neighbour. Returns the smaller graph, and where each vertex went.
    fn coarsen(&self, heaviest: usize, random: &mut Random) -> (Self, Vec<usize>) {
        const UNMATCHED: usize = usize::MAX;
        let mut cluster_of = vec![UNMATCHED; self.weights.len()];
        let mut closeness = vec![0.0; self.weights.len()];
        let (mut weights, mut neighbours) = (Vec::new(), Vec::new());
        for vertex in random.permutation(self.weights.len()) {
            if cluster_of[vertex] != UNMATCHED {
                continue;
            }
            cluster_of[vertex] = weights.len();
            let mut weight = self.weights[vertex];
            for (pins, price) in self.nets_of[vertex].iter().map(|&net| &self.nets[net as usize]) {
                for other in pins.iter().take(LARGEST_MATCHING_NET).map(|&other| other as usize) {
                    if cluster_of[other] == UNMATCHED && weight + self.weights[other] <= heaviest {
                        closeness[other] += *price as f64 / ((pins.len() - 1) * self.weights[other]) as f64;
                        neighbours.push(other);
                    }
                }
            }
            let rated = neighbours.drain(..).map(|other| (std::mem::take(&mut closeness[other]), other));
            if let Some((_, other)) = rated.max_by(|a, b| a.0.total_cmp(&b.0)) {
                cluster_of[other] = weights.len();
                weight += self.weights[other];
            }
            weights.push(weight);
        }
        let merge = |(pins, price): &(Indices, i64)| {
            let mut pins: Indices = pins.iter().map(|&vertex| cluster_of[vertex as usize] as u32).collect();
            pins.sort_unstable();
            pins.dedup();
            (pins, *price)
        };
        (Self::new(weights, self.nets.iter().map(merge).collect()), cluster_of)
    }
}

struct Cut<'a> {
    graph: &'a Hypergraph,
    sides: Vec<bool>,
    /// The weight on each side, and the least that either should have.
    weights: [usize; 2],
    least: usize,
    /// For each net, its vertices on each side.
    pins: Vec<[u32; 2]>,
    /// How far the price falls if each vertex changes sides.
    gains: Vec<i64>,
    price: i64,
}

impl<'a> Cut<'a> {
    fn new(graph: &'a Hypergraph, sides: Vec<bool>, least: usize) -> Self {
        let mut cut = Self {
            graph,
            sides: vec![false; sides.len()],
            weights: [graph.weights.iter().sum(), 0],
            least,
            pins: graph.nets.iter().map(|(pins, _)| [pins.len() as u32, 0]).collect(),
            gains: graph.nets_of.iter().map(|nets| nets.iter().map(|&net| -graph.nets[net as usize].1).sum()).collect(),
            price: 0,
        };
        (0..sides.len()).filter(|&vertex| sides[vertex]).for_each(|vertex| cut.flip(vertex, |_| {}));
        cut
    }

    /// Balance comes first, and then the price.
    fn badness(&self) -> (usize, i64) {
        (self.least.saturating_sub(self.weights[0].min(self.weights[1])), self.price)
    }

    /// Moves `vertex` to the other side, and reports the vertices whose gain changes.
    fn flip(&mut self, vertex: usize, mut changed: impl FnMut(usize)) {
        let from = usize::from(self.sides[vertex]);
        for &net in &self.graph.nets_of[vertex] {
            let (pins, price) = &self.graph.nets[net as usize];
            let counts = &mut self.pins[net as usize];
            let (leaving, joining) = (counts[from], counts[from ^ 1]);
            let gain_behind = i64::from(joining == 0) + i64::from(leaving == 2);
            let loss_ahead = i64::from(leaving == 1) + i64::from(joining == 1);
            counts[from] -= 1;
            counts[from ^ 1] += 1;
            if gain_behind + loss_ahead > 0 {
                for other in pins.iter().map(|&other| other as usize).filter(|&other| other != vertex) {
                    let change = if self.sides[other] == self.sides[vertex] { gain_behind } else { -loss_ahead };
                    if change != 0 {
                        self.gains[other] += change * price;
                        changed(other);
                    }
                }
            }
        }
        self.price -= self.gains[vertex];
        self.gains[vertex] = -self.gains[vertex];
        self.sides[vertex] = !self.sides[vertex];
        self.weights[from] -= self.graph.weights[vertex];
        self.weights[from ^ 1] += self.graph.weights[vertex];
    }

    fn refine(mut self, random: &mut Random, meter: &mut Meter) -> Self {
        loop {
            let before = self.badness();
            self.pass(random);
            meter.charge(self.graph.work());
            if self.badness() >= before {
                return self;
            }
        }
    }

    /// Moves each vertex at most once, best gain first, and then goes back to the best cut on the way.
    fn pass(&mut self, random: &mut Random) {
        let mut queues = [BinaryHeap::new(), BinaryHeap::new()];
        for vertex in 0..self.sides.len() {
            queues[usize::from(self.sides[vertex])].push((
                self.gains[vertex],
                random.bits() as u16 as u32,
                vertex as u32,
            ));
        }
        // Among equal gains the latest change wins, which keeps the moves together.
        let mut age = u32::from(u16::MAX);
        let mut moved = vec![false; self.sides.len()];
        let (mut best, mut since_best, mut changed) = (self.badness(), Vec::new(), Vec::new());
        while since_best.len() < PATIENCE {
            let open = (0..2).filter(|&side| self.weights[side] >= self.least);
            let Some(side) = open.max_by_key(|&side| queues[side].peek().copied()) else { break };
            let Some((gain, _, vertex)) = queues[side].pop() else { break };
            let vertex = vertex as usize;
            if moved[vertex] || gain != self.gains[vertex] || self.graph.weights[vertex] == self.weights[side] {
                continue;
            }
            moved[vertex] = true;
            self.flip(vertex, |other| changed.push(other));
            for other in changed.drain(..).filter(|&other| !moved[other]) {
                age = age.saturating_add(1);
                queues[usize::from(self.sides[other])].push((self.gains[other], age, other as u32));
            }
            since_best.push(vertex);
            if self.badness() < best {
                best = self.badness();
                since_best.clear();
            }
        }
        since_best.into_iter().for_each(|vertex| self.flip(vertex, |_| {}));
    }
}
