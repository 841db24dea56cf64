//! What differs from one machine to the next: the number of cores, the registers and the calling convention.

use einjit::{BackendFunctions, BackendProgram, DType, Isa, Options, ReferenceFunctions, Stage, Tensor};

fn options(threads: usize) -> Options {
    Options::default().fallback(false).threads(threads)
}

fn declared(program: &BackendProgram) -> Vec<(DType, Vec<usize>)> {
    let types = program.inputs().iter().map(|&input| &program.instruction(input).ty);
    types.map(|ty| (ty.dtype, ty.shape().unwrap().to_vec())).collect()
}

fn explained(source: &str, options: &Options, stage: Stage) -> String {
    let program: BackendProgram = source.parse().unwrap();
    let types = declared(&program);
    let types: Vec<_> = types.iter().map(|(dtype, shape)| (*dtype, &shape[..])).collect();
    einjit::explain(&program, &types, options, stage).unwrap()
}

/// The bits of its results, on seeded inputs.
fn bits(source: &str, options: &Options) -> Vec<Vec<u32>> {
    let (program, mut random): (BackendProgram, _) = (source.parse().unwrap(), fastrand::Rng::with_seed(1));
    let draw = |(dtype, shape): (DType, Vec<usize>)| {
        let elements = (0..shape.iter().product()).map(|_| random.f32() - 0.5).collect();
        ReferenceFunctions.cast(&Tensor::from_vec(elements, &shape).unwrap(), dtype).unwrap()
    };
    let inputs: Vec<Tensor> = declared(&program).into_iter().map(draw).collect();
    let results = einjit::compile_with(&program, &inputs, options).unwrap().run(&inputs).unwrap();
    results.iter().map(|result| result.to_vec().unwrap().into_iter().map(f32::to_bits).collect()).collect()
}

fn einsum(subscripts: &str, x: &[usize], y: &[usize]) -> String {
    format!("input x: f32{x:?}\ninput y: f32{y:?}\noutput z = einsum(\"{subscripts}\", x, y)")
}

/// The number before the first `words` in a plan.
fn count(plan: &str, words: &str) -> usize {
    plan[..plan.find(words).unwrap()].rsplit(' ').next().unwrap().parse().unwrap()
}

#[test]
fn many_threads_get_shorter_patches_and_the_same_bits() {
    let (mut random, mut shortened) = (fastrand::Rng::with_seed(2), 0);
    let kinds = ["ak,kb->ab", "ak,bk->ab", "kal,blk->ba", "akcl,lbk->cab", "lcka,ckbl->abc", "kabl,lk->ba"];
    // The last round's products are brief.
    for (subscripts, scale) in [1.0, 1.0, 0.1].into_iter().flat_map(|scale| kinds.map(|kind| (kind, scale))) {
        let (operands, result) = subscripts.split_once("->").unwrap();
        let labels = result.len() + if operands.contains('l') { 2 } else { 1 };
        let points: f64 = scale * if operands.ends_with("lk") { 4e6 } else { 4e7 };
        let extents = [(); 26].map(|()| (points.powf(1.0 / labels as f64) * (0.75 + 0.6 * random.f64())) as usize);
        let shape = |labels: &str| labels.bytes().map(|label| extents[usize::from(label - b'a')]).collect::<Vec<_>>();
        let (x, y) = operands.split_once(',').unwrap();
        let source = einsum(subscripts, &shape(x), &shape(y));
        for isa in Isa::available() {
            let [few, some, many] = [1, 7, 100].map(|threads| options(threads).isa(isa));
            let expected = bits(&source, &few);
            assert!(bits(&source, &some) == expected && bits(&source, &many) == expected, "{isa}: {source}");
            let [few, many] = [few, many].map(|options| explained(&source, &options, Stage::Plan));
            let patches = |plan: &str| plan.split("patches of").nth(1).unwrap().split(']').next().unwrap().to_owned();
            shortened += usize::from(patches(&few) != patches(&many));
        }
    }
    assert!(shortened >= kinds.len() * Isa::available().len(), "only {shortened} had other patches");
}

#[test]
fn long_work_has_a_task_for_each_of_128_threads() {
    for source in [einsum("ik,kj->ij", &[2048; 2], &[2048; 2]), einsum("ki,kj->ij", &[1 << 22, 32], &[1 << 22, 32])] {
        let plan = explained(&source, &options(128), Stage::Plan);
        assert!(count(&plan, " tasks") >= 120, "{plan}");
    }
}

#[test]
fn independent_products_share_a_step_on_many_threads() {
    let source = "input a: f32[200, 200]\ninput b: f32[190, 190]\ninput c: f32[180, 180]
        x = einsum('ik,kj->ji', a, a)\ny = einsum('ik,kj->ji', b, b)\nz = einsum('ik,kj->ji', c, c)\noutput x, y, z";
    let steps = [2, 32].map(|threads| count(&explained(source, &options(threads), Stage::Plan), " step"));
    assert_eq!(steps, [3, 1]);
    assert!(bits(source, &options(2)) == bits(source, &options(32)));
}

#[test]
#[cfg(target_arch = "aarch64")]
fn arm_products_fill_the_registers_and_multiply_by_lanes() {
    let code = explained(&einsum("ik,kj->ij", &[1024; 2], &[1024; 2]), &options(1), Stage::Asm);
    let multiply_adds = |block: &&str| block.matches("fmla").count();
    let inner = code.split("block").max_by_key(multiply_adds).unwrap();
    assert!(2 * multiply_adds(&inner) >= 5 * inner.matches("ldr").count() && !inner.contains("dup"), "{inner}");
}

#[test]
#[cfg(target_arch = "aarch64")]
fn arm_has_functions_and_conversions_in_lanes() {
    for expression in ["sin(x)", "tanh(exp(x))", "cast(x, 'f16')", "exp(cast(x, 'bf16'))", "cast(x, 'i32')"] {
        let plan = explained(&format!("input x: f32[4096]\noutput y = {expression}"), &options(1), Stage::Plan);
        assert!(count(&plan, " lanes") > 1, "{plan}");
    }
}

#[test]
#[cfg(all(target_arch = "x86_64", windows))]
fn the_registers_that_windows_keeps_survive_a_run() {
    extern "C" fn run() {
        for isa in Isa::available() {
            bits(&einsum("ik,kj->ij", &[96; 2], &[96; 2]), &options(1).isa(isa));
        }
    }
    let (mut vectors, mut words) = ([6.0, 7.0, 8.0, 9.0, 10.0, 11.0, 12.0, 13.0, 14.0, 15.0_f64], [1_u64, 2]);
    let expected = (vectors, words);
    // SAFETY: it calls a function as Windows says, with the room that this asks for above the return address.
    unsafe {
        std::arch::asm!(
            "sub rsp, 32", "call {run}", "add rsp, 32", run = sym run, clobber_abi("C"),
            inout("xmm6") vectors[0], inout("xmm7") vectors[1], inout("xmm8") vectors[2], inout("xmm9") vectors[3],
            inout("xmm10") vectors[4], inout("xmm11") vectors[5], inout("xmm12") vectors[6], inout("xmm13") vectors[7],
            inout("xmm14") vectors[8], inout("xmm15") vectors[9], inout("rsi") words[0], inout("rdi") words[1],
        );
    }
    assert_eq!((vectors, words), expected);
}
