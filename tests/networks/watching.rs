//! Progress and cancelling.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use einjit::RunOptions;

use crate::*;

fn clique(extent: usize) -> (BackendProgram, Vec<Tensor>) {
    let inputs = vec![reals(DType::F32, &[extent], 0).broadcast_to(&[extent; 3]).unwrap(); 4];
    (einsum("abc,ade,bdf,cef->", &inputs, Semiring::Sum), inputs)
}

/// Returns the last progress that was reported.
fn cancel_once_started(compiled: &Compiled, inputs: &[Tensor]) -> f64 {
    let (cancel, seen) = (Arc::new(AtomicBool::new(false)), Arc::new(Mutex::new(0.0)));
    let (flag, last) = (cancel.clone(), seen.clone());
    let options = RunOptions::default().cancel(cancel).progress(move |fraction| {
        *last.lock().unwrap() = fraction;
        flag.store(fraction > 0.0, Ordering::Relaxed);
    });
    assert_eq!(compiled.run_with(inputs, &options).unwrap_err().kind(), ErrorKind::Cancelled);
    *seen.lock().unwrap()
}

#[test]
fn an_endless_run_reports_progress_until_it_is_cancelled() {
    let (program, inputs) = clique(512);
    let last = cancel_once_started(&sliced(&program, &inputs, 1 << 20, 2), &inputs);
    assert!(0.0 < last && last < 0.01, "{last}");
}

#[test]
fn an_unsliced_run_reports_progress_between_its_steps() {
    let steps: String = (0..2000).map(|_| "x = einsum(\"ij,jk->ik\", x, w)\n").collect();
    let program = format!("input w: f32[1024, 1024]\nx = w\n{steps}output x").parse().unwrap();
    let inputs = [Tensor::from_vec(vec![0.0f32; 1 << 20], &[1024, 1024]).unwrap()];
    let last = cancel_once_started(&einjit::compile_with(&program, &inputs, &jit()).unwrap(), &inputs);
    assert!(0.0 < last && last < 1.0, "{last}");
}

#[test]
fn a_run_ends_at_one_and_does_not_start_once_cancelled() {
    let (program, inputs) = clique(6);
    for options in [jit(), jit().memory_limit(2000), Options::default().backend("interpreter")] {
        let (compiled, seen) = (einjit::compile_with(&program, &inputs, &options).unwrap(), Arc::new(Mutex::new(0.0)));
        let last = seen.clone();
        let watched = RunOptions::default().progress(move |fraction| *last.lock().unwrap() = fraction);
        assert_equal(&compiled.run_with(&inputs, &watched).unwrap()[0], &compiled.run(&inputs).unwrap()[0], "");
        assert_eq!(*seen.lock().unwrap(), 1.0);
        let cancelled = watched.cancel(Arc::new(AtomicBool::new(true)));
        assert_eq!(compiled.run_with(&inputs, &cancelled).unwrap_err().kind(), ErrorKind::Cancelled);
    }
}
