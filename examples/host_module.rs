//! A compiler for a tiny language, which lowers each einsum into its own Cranelift module and calls it from its own
//! generated loop. It owns all memory and all threads.
//!
//! `cargo run --example host_module`

use std::collections::HashMap;
use std::ffi::c_void;

use cranelift_codegen::ir::types::{I32, I64};
use cranelift_codegen::ir::{AbiParam, InstBuilder, StackSlotData, StackSlotKind};
use cranelift_frontend::{FunctionBuilder, FunctionBuilderContext};
use cranelift_jit::{JITBuilder, JITModule};
use cranelift_module::{FuncId, Linkage, Module, default_libcall_names};
use einjit::embed::{LowerOptions, Lowered, ParallelFor, Task, lower};
use einjit::{BackendProgram, DType, ReferenceFunctions, Semiring, Specialized, Tensor, TensorType};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// Every variable is a square matrix. The compiled function runs the statements a given number of times.
const SOURCE: &str = "
    y = ij,jk->ik a x
    x = ij,kj->ik y a
";
const SIDE: usize = 128;
const WORKERS: usize = 2;

#[derive(Clone, Copy)]
#[repr(align(64))]
struct CacheLine(#[expect(dead_code)] [u8; 64]);

/// `(matrices, scratch, parallel_for, times) -> status`
type Main = unsafe extern "C" fn(*mut f32, *mut CacheLine, ParallelFor, usize) -> i32;

/// Variables are numbered as they first appear.
struct Statement {
    target: usize,
    operands: Vec<usize>,
    einsum: BackendProgram,
}

fn parse(source: &str) -> Result<(Vec<Statement>, usize)> {
    let (mut statements, mut variables) = (Vec::new(), HashMap::new());
    let mut number = |name| {
        let next = variables.len();
        *variables.entry(name).or_insert(next)
    };
    for line in source.trim().lines() {
        let [target, "=", subscripts, ref operands @ ..] = line.split_whitespace().collect::<Vec<_>>()[..] else {
            return Err(format!("not a statement: {line}").into());
        };
        if operands.contains(&target) {
            return Err(format!("an output must not overlap an input: {line}").into());
        }
        let types = vec![TensorType::new(DType::F32, [SIDE, SIDE]); operands.len()];
        let einsum = BackendProgram::einsum(subscripts, &types, Semiring::default(), None)?;
        statements.push(Statement {
            target: number(target),
            operands: operands.iter().map(|&name| number(name)).collect(),
            einsum,
        });
    }
    Ok((statements, variables.len()))
}

/// Returns the [`Main`] function and the scratch memory that it needs.
fn compile(module: &mut JITModule, statements: &[Statement]) -> Result<(FuncId, usize)> {
    let mut einsums = Vec::new();
    for (line, statement) in statements.iter().enumerate() {
        let (program, options) = (Specialized::of(statement.einsum.clone())?, LowerOptions::default().workers(WORKERS));
        einsums.push(lower(module, &format!("einsum{line}"), Linkage::Local, &program, &options)?);
    }

    let (mut context, mut reusable) = (module.make_context(), FunctionBuilderContext::new());
    context.func.signature.params = vec![AbiParam::new(I64); 4];
    context.func.signature.returns = vec![AbiParam::new(I32)];
    let mut b = FunctionBuilder::new(&mut context.func, &mut reusable);
    let [entry, head, body, exit] = [(); 4].map(|()| b.create_block());
    b.append_block_params_for_function_params(entry);
    let (left, outcome) = (b.append_block_param(head, I64), b.append_block_param(exit, I32));
    b.switch_to_block(entry);
    let &[matrices, scratch, parallel_for, times] = b.block_params(entry) else { unreachable!() };
    let (success, no_host) = (b.ins().iconst(I32, 0), b.ins().iconst(I64, 0));
    b.ins().jump(head, &[times.into()]);
    b.switch_to_block(head);
    b.ins().brif(left, body, &[], exit, &[success.into()]);

    b.switch_to_block(body);
    for (statement, einsum) in statements.iter().zip(&einsums) {
        let [inputs, outputs] = [&statement.operands[..], &[statement.target]].map(|variables| {
            let slot = StackSlotData::new(StackSlotKind::ExplicitSlot, 8 * variables.len() as u32, 3);
            let slot = b.create_sized_stack_slot(slot);
            for (position, &variable) in variables.iter().enumerate() {
                let address = b.ins().iadd_imm_s(matrices, (variable * SIDE * SIDE * size_of::<f32>()) as i64);
                b.ins().stack_store(I64, address, slot, 8 * position as i32);
            }
            b.ins().stack_addr(I64, slot, 0)
        });
        let callee = module.declare_func_in_func(einsum.function(), b.func);
        let call = b.ins().call(callee, &[inputs, outputs, scratch, parallel_for, no_host]);
        let (status, next) = (b.inst_results(call)[0], b.create_block());
        b.ins().brif(status, exit, &[status.into()], next, &[]);
        b.switch_to_block(next);
    }
    let left = b.ins().iadd_imm_s(left, -1);
    b.ins().jump(head, &[left.into()]);
    b.switch_to_block(exit);
    b.ins().return_(&[outcome]);
    b.seal_all_blocks();
    b.finalize(module.target_config());

    let main = module.declare_function("main", Linkage::Export, &context.func.signature)?;
    module.define_function(main, &mut context)?;
    module.finalize_definitions()?;
    // The einsums run one after another, so they share their scratch memory.
    Ok((main, einsums.iter().map(Lowered::scratch_bytes).max().unwrap_or(0)))
}

/// A real host would keep its threads in a pool.
unsafe extern "C" fn parallel_for(_host: *mut c_void, task: Task, context: *mut c_void, count: usize) {
    let context = context.expose_provenance();
    std::thread::scope(|scope| {
        for worker in 0..WORKERS {
            // SAFETY: each index runs once, and each worker is one thread.
            let run = move |index| unsafe { task(std::ptr::with_exposed_provenance_mut(context), index, worker) };
            scope.spawn(move || (worker..count).step_by(WORKERS).for_each(run));
        }
    });
}

fn interpret(statements: &[Statement], matrices: &[f32], times: usize) -> Result<Vec<f32>> {
    let mut matrices: Vec<_> = matrices.chunks(SIDE * SIDE).map(<[f32]>::to_vec).collect();
    for statement in std::iter::repeat_n(statements, times).flatten() {
        let tensor = |&variable: &usize| Tensor::from_vec(matrices[variable].clone(), &[SIDE, SIDE]);
        let operands = statement.operands.iter().map(tensor).collect::<einjit::Result<Vec<_>>>()?;
        matrices[statement.target] =
            einjit::run_program(&ReferenceFunctions, &statement.einsum, &operands)?[0].to_vec()?;
    }
    Ok(matrices.concat())
}

fn main() -> Result<()> {
    let ((statements, variables), times) = (parse(SOURCE)?, 3);
    let mut module = JITModule::new(JITBuilder::new(default_libcall_names())?);
    let (main, scratch_bytes) = compile(&mut module, &statements)?;

    let mut matrices: Vec<f32> = (0..variables * SIDE * SIDE).map(|i| (i % 61) as f32 / (30 * SIDE) as f32).collect();
    let expected = interpret(&statements, &matrices, times)?;
    let mut scratch = vec![CacheLine([0; 64]); scratch_bytes / size_of::<CacheLine>()];
    // SAFETY: `compile` gave it this signature, and both blocks of memory are large enough.
    let status = unsafe {
        let main: Main = std::mem::transmute(module.get_finalized_function(main));
        main(matrices.as_mut_ptr(), scratch.as_mut_ptr(), parallel_for, times)
    };
    assert_eq!(status, 0);
    assert!(matrices.iter().zip(&expected).all(|(got, wanted)| (got - wanted).abs() <= 1e-5 * wanted));
    println!("{} einsums ran in {scratch_bytes} bytes of scratch, and match the interpreter", times * statements.len());
    Ok(())
}
