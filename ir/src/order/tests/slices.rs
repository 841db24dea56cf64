use super::networks::{irregular, lattice, matrix_chain, parse};
use super::reference::{figures, without_lone_labels};
use crate::order::{Network, Steps, auto, slice};

/// The peak of one slice, and the estimated time of all of them.
fn peak_and_work(network: &Network, steps: &Steps, labels: &[u32]) -> (f64, f64) {
    let mut one_slice = network.clone();
    let slices: f64 =
        labels.iter().map(|&label| std::mem::replace(&mut one_slice.extents[label as usize], 1) as f64).product();
    let figures = figures(&one_slice, steps);
    (figures.peak, slices * (figures.multiply_adds + 10.0 * figures.accesses + 256.0 * steps.len() as f64))
}

#[test]
fn only_what_does_not_fit_is_sliced() {
    let (network, steps) = (parse("abc,acd,ade->abe", &[16, 50, 50, 50, 50]), vec![[0, 1], [3, 2]]);
    assert_eq!(slice(&network, &steps, 40_000), []);
    assert_eq!(slice(&network, &steps, 39_999), [0]);
    assert_eq!(slice(&parse("ab,bc->ac", &[9, 9, 9]), &vec![[0, 1]], 0), []);
}

#[test]
fn slices_fit_and_need_every_label() {
    let network = lattice(6, 4);
    let steps = auto(&network);
    for limit in [10_000, 1000, 100] {
        let labels = slice(&network, &steps, limit);
        assert!(peak_and_work(&network, &steps, &labels).0 <= limit as f64);
        for dropped in 0..labels.len() {
            let fewer = [&labels[..dropped], &labels[dropped + 1..]].concat();
            assert!(peak_and_work(&network, &steps, &fewer).0 > limit as f64);
        }
    }
}

#[test]
fn slices_cost_little_more_than_the_best() {
    let mut ratios = Vec::new();
    for seed in 0..100 {
        let mut network = without_lone_labels(&irregular(6, seed));
        network.extents.iter_mut().for_each(|extent| *extent *= 2);
        let steps = auto(&network);
        let limit = (figures(&network, &steps).peak as usize / 12).max(5);
        let subset = |bits: u32| (0..9).filter(|label| bits >> label & 1 == 1).collect::<Vec<u32>>();
        let all = (0..1 << 9).map(|bits| peak_and_work(&network, &steps, &subset(bits)));
        let least = all.filter(|&(peak, _)| peak <= limit as f64).map(|(_, work)| work).fold(f64::INFINITY, f64::min);
        let (peak, work) = peak_and_work(&network, &steps, &slice(&network, &steps, limit));
        assert!(peak <= limit as f64);
        ratios.push(work / least);
    }
    assert!(ratios.iter().all(|&ratio| ratio <= 1.5), "{ratios:?}");
}

#[test]
fn a_hopeless_limit_still_gives_a_countable_number_of_slices() {
    let network = matrix_chain(vec![100; 200]);
    let labels = slice(&network, &auto(&network), 0);
    assert!(!labels.is_empty() && 100usize.checked_pow(labels.len() as u32).is_some());
}
