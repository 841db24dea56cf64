use super::networks::{irregular, lattice, lattice_sweep, matrix_chain, parse};
use super::reference::{assert_close, cost, figures, least_chain_cost, least_cost, unordered};
use crate::order::anneal::{Cooling, anneal};
use crate::order::bisect::bisect;
use crate::order::graph::Graph;
use crate::order::greedy::Greedy;
use crate::order::meter::Meter;
use crate::order::portfolio::Searcher;
use crate::order::random::Random;
use crate::order::reconfigure::reconfigure;
use crate::order::tree::Tree;
use crate::order::{Network, Objective, auto, eliminate, exact, memory, partition, summarize};

const NO_LIMIT: f64 = f64::INFINITY;

#[test]
fn few_operands_get_the_best_order() {
    for seed in 0..100 {
        let network = irregular(1 + seed as usize % 6, seed);
        assert_close(cost(&network, &auto(&network), Objective::Time), least_cost(&network, Objective::Time));
        let steps = exact::order(&Graph::new(&network, Objective::Flops)).unwrap();
        assert_close(cost(&network, &steps, Objective::Flops), least_cost(&network, Objective::Flops));
    }
}

#[test]
fn a_scale_goes_on_the_smaller_operand() {
    assert_eq!(unordered(&auto(&parse("abc,acd,ac->abd", &[10, 8, 20, 64])))[0], [0, 2]);
    assert_eq!(unordered(&auto(&parse("abc,acd,ac->abd", &[10, 64, 20, 8])))[0], [1, 2]);
}

#[test]
fn a_lone_label_is_summed_first_and_does_not_sway_the_order() {
    assert_eq!(unordered(&auto(&parse("ab,bc,cd->d", &[100_000, 50, 50, 50])))[0], [0, 1]);
}

#[test]
fn an_outer_product_is_taken_where_it_pays() {
    let steps = exact::order(&Graph::new(&parse("a,abc,b->c", &[2, 2, 1000]), Objective::Flops)).unwrap();
    assert_eq!(unordered(&steps), [[0, 2], [1, 3]]);
}

#[test]
fn degenerate_networks_are_ordered() {
    assert!(auto(&Network::default()).is_empty());
    for operands in [3, 40] {
        let scalars = Network { inputs: vec![Vec::new(); operands], ..Network::default() };
        assert_eq!(figures(&scalars, &auto(&scalars)).multiply_adds, operands as f64 - 1.0);
        let empty = matrix_chain(vec![0; operands + 1]);
        assert_eq!(figures(&empty, &auto(&empty)).multiply_adds, 0.0);
        assert_eq!(summarize(&empty, &auto(&empty)).log2_multiply_adds, f64::NEG_INFINITY);
    }
}

#[test]
fn costs_beyond_floating_point_do_not_overflow() {
    for operands in [6, 30] {
        let inputs = (0..operands).map(|operand| (4 * operand..4 * operand + 4).collect()).collect();
        let network =
            Network { inputs, output: (0..4 * operands).collect(), extents: vec![1 << 60; 4 * operands as usize] };
        let steps = auto(&network);
        figures(&network, &steps);
        assert_close(summarize(&network, &steps).log2_multiply_adds, 240.0 * f64::from(operands));
    }
}

#[test]
fn a_long_batched_chain_is_swept_with_linear_work() {
    let operands = 20_000;
    let mut network = matrix_chain(vec![4; operands + 1]);
    let batch = network.extents.len() as u32;
    network.extents.push(3);
    network.inputs.iter_mut().chain([&mut network.output]).for_each(|term| term.push(batch));
    assert_close(summarize(&network, &auto(&network)).log2_multiply_adds, (192.0 * (operands - 1) as f64).log2());

    let mut meter = Meter::default();
    Greedy::PLAIN.order(&Graph::new(&network, Objective::Time), &mut Random::new(0), &mut meter);
    assert!(meter.now() < 5000.0 * operands as f64);
}

#[test]
fn auto_is_repeatable_and_matches_a_sweep_of_a_lattice() {
    let network = lattice(7, 12);
    let steps = auto(&network);
    assert_eq!(steps, auto(&network));
    assert!(cost(&network, &steps, Objective::Time) <= cost(&network, &lattice_sweep(7), Objective::Time));
}

#[test]
fn a_round_solves_a_matrix_chain() {
    let mut random = Random::new(3);
    let network = matrix_chain((0..41).map(|_| 10 + random.below(300)).collect());
    let graph = Graph::new(&network, Objective::Flops);
    let mut searcher = Searcher { random, meter: Meter::default() };
    let (greedy, least) = (searcher.greedy(&graph), least_chain_cost(&network.extents));
    assert!(greedy.cost > least);
    assert_close(cost(&network, &searcher.round(&graph, greedy, 1e7).steps, Objective::Flops), least);
}

#[test]
fn every_method_gives_a_whole_order_and_costs_it_rightly() {
    let mut improvements = 0;
    for seed in 0..60 {
        let network = irregular(9 + seed as usize, seed);
        let objective = [Objective::Flops, Objective::Time][seed as usize % 2];
        let graph = Graph::new(&network, objective);
        let mut searcher = Searcher { random: Random::new(seed), meter: Meter::default() };
        let greedy = searcher.greedy(&graph);
        let found = searcher.round(&graph, greedy, 5e5);
        assert_close(found.cost, cost(&network, &found.steps, objective));

        let Searcher { random, meter } = &mut searcher;
        for steps in [
            Greedy::random(random).order(&graph, random, meter),
            eliminate::order(&graph, NO_LIMIT, random, meter).unwrap(),
            partition::order(&graph, NO_LIMIT, random, meter).unwrap(),
        ] {
            let mut tree = Tree::new(&graph, &steps);
            assert_close(tree.cost(), cost(&network, &steps, objective));
            anneal(&mut tree, Cooling { from: 1.0, to: 2.0 }, meter.now() + 1e5, random, meter);
            let annealed = cost(&network, &tree.steps(), objective);
            assert_close(tree.cost(), annealed);
            let improved = reconfigure(&mut tree, 6, NO_LIMIT, random, meter);
            assert_close(tree.cost(), cost(&network, &tree.steps(), objective));
            assert!(if improved { tree.cost() < annealed } else { tree.cost().round() == annealed });
            improvements += usize::from(improved);
        }
    }
    assert!(improvements > 150, "reconfiguration improved only {improvements} of 180 hot trees");
}

#[test]
fn elimination_adds_no_fill_to_a_tree() {
    let mut random = Random::new(0);
    let inputs = (1..200).map(|label| vec![random.below(label) as u32, label as u32]).collect();
    let network = Network { inputs, output: Vec::new(), extents: vec![5; 200] };
    let steps = eliminate::order(&Graph::new(&network, Objective::Flops), NO_LIMIT, &mut random, &mut Meter::default());
    assert_eq!(figures(&network, &steps.unwrap()).largest, 25.0);
}

#[test]
fn bisection_finds_the_bridge_between_two_lattices() {
    let mut network = lattice(8, 2);
    let labels = network.extents.len() as u32;
    network.inputs.extend(lattice(8, 2).inputs.iter().map(|term| term.iter().map(|label| label + labels).collect()));
    network.extents = vec![2; 2 * labels as usize + 1];
    network.inputs[0].push(2 * labels);
    network.inputs[64].push(2 * labels);
    let sides = bisect(&Graph::new(&network, Objective::Flops), 0.3, &mut Random::new(0), &mut Meter::default());
    assert_eq!(sides, [[sides[0]; 64], [!sides[0]; 64]].concat());
}

#[test]
fn the_hungrier_subtree_goes_first() {
    // The first pair leaves 100 elements. The other three pass through 1000 and leave 10.
    let network = parse("ab,bc,cd,de,e->a", &[10, 2, 10, 2, 100]);
    let steps = vec![[0, 1], [2, 3], [6, 4], [5, 7]];
    assert_eq!(figures(&network, &steps).peak, 1110.0);
    assert_eq!(figures(&network, &memory::resequence(&Graph::new(&network, Objective::Time), steps)).peak, 1010.0);
}

#[test]
fn summaries_match_the_reference() {
    for seed in 0..50 {
        let network = irregular(2 + seed as usize, seed);
        let steps =
            Greedy::PLAIN.order(&Graph::new(&network, Objective::Time), &mut Random::new(0), &mut Meter::default());
        let (summary, figures) = (summarize(&network, &steps), figures(&network, &steps));
        assert_close(summary.log2_multiply_adds.exp2(), figures.multiply_adds);
        assert_close(summary.log2_largest_intermediate.exp2(), figures.largest);
        assert_close(summary.peak_elements, figures.peak);
    }
}
