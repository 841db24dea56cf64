use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::ErrorKind;

use super::networks::{irregular, lattice};
use super::reference::{assert_close, cost, least_cost};
use crate::order::{Objective, ProgressCallback, SearchOptions, search};

/// A budget that a test would never see the end of.
const A_DAY: f64 = 86_400.0;

#[test]
fn an_exact_search_does_not_wait_for_its_budget() {
    let network = irregular(6, 5);
    for objective in [Objective::Flops, Objective::Time] {
        let steps = search(&network, &SearchOptions { seconds: A_DAY, objective, ..Default::default() }).unwrap();
        assert_close(cost(&network, &steps, objective), least_cost(&network, objective));
    }
}

#[test]
fn any_budget_gives_a_whole_order_at_the_reported_cost() {
    let network = lattice(8, 3);
    for seconds in [0.0, 0.1] {
        let (sender, reports) = std::sync::mpsc::channel();
        let progress: ProgressCallback = Arc::new(move |progress| sender.send(progress).unwrap());
        let options = SearchOptions { seconds, threads: Some(3), progress: Some(progress), ..Default::default() };
        let steps = search(&network, &options).unwrap();
        let last = reports.try_iter().last().unwrap();
        assert_eq!(last.fraction, 1.0);
        assert_close(last.log2_cost.exp2(), cost(&network, &steps, Objective::Flops));
    }
}

#[test]
fn a_search_is_cancelled_from_its_callback_on_the_calling_thread() {
    let cancel = Arc::new(AtomicBool::new(false));
    let (flag, caller) = (cancel.clone(), std::thread::current().id());
    let progress: ProgressCallback = Arc::new(move |_| {
        assert_eq!(std::thread::current().id(), caller);
        flag.store(true, Ordering::Relaxed);
    });
    let options =
        SearchOptions { seconds: A_DAY, cancel: Some(cancel), progress: Some(progress), ..Default::default() };
    assert_eq!(search(&lattice(20, 2), &options).unwrap_err().kind(), ErrorKind::Cancelled);
}

#[test]
fn bad_options_are_errors() {
    let budgets = [-1.0, f64::NAN, f64::INFINITY].map(|seconds| SearchOptions { seconds, ..Default::default() });
    for options in budgets.iter().chain([&SearchOptions { threads: Some(0), ..Default::default() }]) {
        assert_eq!(search(&lattice(2, 2), options).unwrap_err().kind(), ErrorKind::Value);
    }
}
