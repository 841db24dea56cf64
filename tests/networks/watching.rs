//! Progress and cancelling.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use einjit::RunOptions;

use crate::*;

fn clique(extent: usize) -> (BackendProgram, Vec<Tensor>) {
    let inputs = vec![reals(DType::F32, &[extent], 0).broadcast_to(&[extent; 3]).unwrap(); 4];
    (einsum("abc,ade,bdf,cef->", &inputs, Semiring::Sum), inputs)
}

#[test]
fn an_endless_run_reports_progress_until_it_is_cancelled() {
    let (program, inputs) = clique(512);
    let (cancel, seen) = (Arc::new(AtomicBool::new(false)), Arc::new(Mutex::new(Vec::new())));
    let (flag, fractions) = (cancel.clone(), seen.clone());
    let options = RunOptions::default().cancel(cancel).progress(move |fraction| {
        fractions.lock().unwrap().push(fraction);
        flag.store(fraction > 0.0, Ordering::Relaxed);
    });
    let error = sliced(&program, &inputs, 1 << 20, 2).run_with(&inputs, &options).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Cancelled);
    let last = *seen.lock().unwrap().last().unwrap();
    assert!(0.0 < last && last < 0.01, "{last}");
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
