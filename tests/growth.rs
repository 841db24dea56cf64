//! Compiling grows no faster than the program. The bytes that it allocates stand in for its time.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use einjit::{BackendProgram, DType, Options, Tensor, compile_with};

thread_local! {
    static ALLOCATED: Cell<usize> = const { Cell::new(0) };
}

struct Counting;

// SAFETY: it passes every request on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATED.set(ALLOCATED.get() + layout.size());
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, data: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(data, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

fn ones(dtype: DType, shape: &[usize]) -> Tensor {
    let one = if dtype == DType::I64 { Tensor::scalar(1_i64) } else { Tensor::scalar(1_f32) };
    one.broadcast_to(shape).unwrap().to_row_major().unwrap()
}

/// The bytes that compiling allocates, and the scratch memory of a run.
fn costs(program: &BackendProgram, inputs: &[Tensor]) -> [usize; 2] {
    let before = ALLOCATED.get();
    let compiled = compile_with(program, inputs, &Options::default().fallback(false).threads(1)).unwrap();
    [ALLOCATED.get() - before, compiled.report().peak_bytes]
}

/// `h{steps}` is the last state.
fn unrolled(steps: usize, output: &str) -> BackendProgram {
    let step = |k| format!("h{} = tanh(h{k} * select(x, axis=0, index={k}))\n", k + 1);
    let body: String = (0..steps).map(step).collect();
    format!("input x: f32[n, 8]\nh0 = select(x, axis=0, index=0)\n{body}output {output}").parse().unwrap()
}

fn assert_linear(program: impl Fn(usize) -> BackendProgram) {
    let [_, short, long] = [500, 500, 8_000].map(|steps| costs(&program(steps), &[ones(DType::F32, &[steps, 8])])[0]);
    assert!(long < 20 * short, "{short} bytes, and {long} for 16 times the steps");
}

#[test]
fn a_stack_of_a_loops_states_compiles_in_linear_time() {
    assert_linear(|steps| {
        let states = Vec::from_iter((1..=steps).map(|k| format!("h{k}")));
        unrolled(steps, &format!("stack([{}], axis=0)", states.join(", ")))
    });
}

#[test]
fn the_gradient_of_an_unrolled_loop_compiles_in_linear_time() {
    assert_linear(|steps| unrolled(steps, &format!("sum(h{steps})")).value_and_grad(&["x"]).unwrap());
}

#[test]
fn a_stepped_slice_costs_nothing_per_element_to_compile() {
    let program: BackendProgram =
        "input x: f32[n]\noutput sum(sin(slice(x, None, None, axis=0, step=-3)))".parse().unwrap();
    let gradient = program.value_and_grad(&["x"]).unwrap();
    let [short, long] = [3_000_000, 30_000_000].map(|length| costs(&gradient, &[ones(DType::F32, &[length])])[0]);
    assert!(long < short + 27_000_000, "{short} bytes, and {long} for 27 million more elements");
    // On Arm, Cranelift alone takes more than this for the leaves.
    assert!(cfg!(target_arch = "aarch64") || short.max(long) < 30_000_000, "{short} and {long} bytes");
}

#[test]
fn a_stabilized_scatter_takes_linear_memory() {
    let text = "input e: f32[n]\ninput i: i64[n]\np = exp(e)\noutput log(scatter_add(p, i, p * p, axis=0))";
    let (program, inputs) =
        (text.parse::<BackendProgram>().unwrap(), [DType::F32, DType::I64].map(|dtype| ones(dtype, &[10_000])));
    for mode in ["scaled_max", "logspace_max"] {
        let [_, scratch] = costs(&program.stabilize(mode.parse().unwrap()), &inputs);
        assert!(scratch < 100 * 10_000, "{mode}: {scratch}");
    }
}
