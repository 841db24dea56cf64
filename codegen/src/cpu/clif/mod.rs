//! Everything that Cranelift generates: loops over patches, the walk through a program's steps, and portable leaves.

pub(super) mod circular;
mod driver;
mod fmod;
pub(super) mod portable;
mod repeat;
mod scan;
pub(super) mod walker;

use std::fmt::Display;
use std::sync::OnceLock;

use cranelift_codegen::Context;
use cranelift_codegen::control::ControlPlane;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{
    self, AbiParam, GlobalValueData, InstBuilder, MemFlagsData, Signature, StackSlotData, StackSlotKind, Value,
};
use cranelift_codegen::isa::{CallConv, OwnedTargetIsa};
use cranelift_codegen::settings::{self, Configurable};
use cranelift_frontend::{FunctionBuilder, FunctionBuilderContext};
use cranelift_module::{DataId, FuncId, Module};
use einjit_ir::{Error, ErrorKind, Result};

use super::records::link;

/// The functions that walk a table.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Walker {
    Steps,
    Task,
    Patches,
    Claims,
    Loop,
    Part,
    Scan,
}

impl Walker {
    pub const ALL: [Self; 7] =
        [Self::Steps, Self::Task, Self::Patches, Self::Claims, Self::Loop, Self::Part, Self::Scan];

    pub fn build(self) -> Result<ir::Function> {
        match self {
            Self::Steps => walker::run_steps(),
            Self::Task => walker::run_task(),
            Self::Patches => driver::run_patches(),
            Self::Claims => walker::run_claims(),
            Self::Loop => repeat::run_loop(),
            Self::Part => repeat::run_part(),
            Self::Scan => scan::run_scan(),
        }
    }

    pub fn role(self) -> &'static str {
        match self {
            Self::Steps => "runs the steps",
            Self::Task => "runs one task",
            Self::Patches => "loops over patches",
            Self::Claims => "claims tasks",
            Self::Loop => "runs a loop",
            Self::Part => "calls a part of a loop",
            Self::Scan => "runs a scan",
        }
    }
}

/// Cranelift's description of this machine. On x86-64 it stops at SSE4.2: anything wider is a leaf's business.
pub fn target() -> Result<OwnedTargetIsa> {
    static TARGET: OnceLock<Result<OwnedTargetIsa>> = OnceLock::new();
    TARGET.get_or_init(|| describe_machine(false)).clone()
}

/// Like [`target`], for an object file that can go into any executable or shared library.
pub fn position_independent_target() -> Result<OwnedTargetIsa> {
    describe_machine(true)
}

fn describe_machine(is_position_independent: bool) -> Result<OwnedTargetIsa> {
    let unsupported = |cause: &dyn Display| {
        Error::new(ErrorKind::Unsupported, format!("Cranelift cannot target this machine: {cause}"))
    };
    if !cfg!(all(target_pointer_width = "64", target_endian = "little")) {
        return Err(unsupported(&"it is not 64-bit and little-endian"));
    }
    let mut machine = cranelift_native::builder().map_err(|cause| unsupported(&cause))?;
    let wider =
        |name: &&str| ["has_avx", "has_fma", "has_bmi", "has_lzcnt"].iter().any(|prefix| name.starts_with(prefix));
    for name in machine.iter().map(|setting| setting.name).filter(wider).collect::<Vec<_>>() {
        machine.set(name, "false").map_err(internal)?;
    }
    let mut flags = settings::builder();
    // The code arrives already scheduled, and free of redundancy.
    flags.set("opt_level", "none").map_err(internal)?;
    flags.set("enable_verifier", &cfg!(debug_assertions).to_string()).map_err(internal)?;
    // A large frame must touch its pages in order: Windows grows a stack by one at a time.
    flags.set("enable_probestack", "true").map_err(internal)?;
    flags.set("probestack_strategy", "inline").map_err(internal)?;
    flags.set("is_pic", &is_position_independent.to_string()).map_err(internal)?;
    machine.finish(settings::Flags::new(flags)).map_err(|cause| unsupported(&cause))
}

pub(super) fn internal(cause: impl Display) -> Error {
    Error::new(ErrorKind::Internal, format!("Cranelift refused the generated code: {cause}"))
}

/// The signature of a leaf or another routine, on machine words. On x86-64 these follow System V on every system, so
/// that Windows' ten lasting vector registers are saved once in a task, and not in each leaf.
pub(super) fn signature(target: &OwnedTargetIsa, parameters: usize) -> Signature {
    words(parameters, 0, routine_convention(target.default_call_conv()))
}

fn routine_convention(host: CallConv) -> CallConv {
    if cfg!(target_arch = "x86_64") { CallConv::SystemV } else { host }
}

/// The signature of a function that the host may call.
pub(super) fn host_signature(parameters: usize) -> Result<Signature> {
    Ok(words(parameters, 0, target()?.default_call_conv()))
}

/// The same with a status out.
pub(super) fn status_signature(parameters: usize) -> Result<Signature> {
    Ok(words(parameters, 1, target()?.default_call_conv()))
}

fn words(parameters: usize, results: usize, call_conv: CallConv) -> Signature {
    let [params, returns] = [parameters, results].map(|words| vec![AbiParam::new(I64); words]);
    Signature { params, returns, call_conv }
}

/// The text of a function, for `explain`.
#[derive(Clone, Default)]
pub(super) struct Listing {
    pub clif: String,
    pub assembly: String,
}

/// Compiles a function that refers to nothing outside itself.
pub(super) fn compile(function: ir::Function, listing: Option<&mut Listing>) -> Result<Vec<u8>> {
    let clif = listing.as_ref().map(|_| function.display().to_string());
    let mut context = Context::for_function(function);
    context.set_disasm(listing.is_some());
    let compiled = context
        .compile(&*target()?, &mut ControlPlane::default())
        .map_err(|error| internal(format!("{:?}", error.inner)))?;
    if !compiled.buffer.relocs().is_empty() {
        return Err(Error::new(ErrorKind::Unsupported, "this processor lacks an instruction that the code needs"));
    }
    if let Some(listing) = listing {
        *listing = Listing { clif: clif.unwrap_or_default(), assembly: compiled.vcode.clone().unwrap_or_default() };
    }
    Ok(compiled.code_buffer().to_vec())
}

/// Whether a 32-bit displacement reaches every symbol. A JIT maps its pages one by one, and in a large process they
/// can land gigabytes apart.
fn keeps_symbols_close(module: &dyn Module) -> bool {
    module.isa().flags().is_pic()
}

/// A function under construction, with the idioms of structured code on 64-bit words.
pub(super) struct Writer<'a> {
    pub b: FunctionBuilder<'a>,
}

/// Builds a function from `body`, which gets its parameters and returns its results.
pub(super) fn function(
    signature: Signature,
    body: impl FnOnce(&mut Writer, &[Value]) -> Vec<Value>,
) -> Result<ir::Function> {
    let (mut function, mut context) =
        (ir::Function::with_name_signature(Default::default(), signature), FunctionBuilderContext::new());
    let mut writer = Writer { b: FunctionBuilder::new(&mut function, &mut context) };
    let entry = writer.b.create_block();
    writer.b.append_block_params_for_function_params(entry);
    writer.b.switch_to_block(entry);
    let parameters = writer.b.block_params(entry).to_vec();
    let results = body(&mut writer, &parameters);
    writer.b.ins().return_(&results);
    writer.b.seal_all_blocks();
    writer.b.finalize(target()?.frontend_config());
    Ok(function)
}

impl Writer<'_> {
    pub fn word(&mut self, value: i64) -> Value {
        self.b.ins().iconst(I64, value)
    }

    /// Word `index` of the array at `base`.
    pub fn get(&mut self, base: Value, index: usize) -> Value {
        self.b.ins().load(I64, MemFlagsData::trusted(), base, 8 * index as i32)
    }

    pub fn put(&mut self, base: Value, index: usize, value: Value) {
        self.b.ins().store(MemFlagsData::trusted(), value, base, 8 * index as i32);
    }

    pub fn plus(&mut self, x: Value, constant: i64) -> Value {
        if constant == 0 { x } else { self.b.ins().iadd_imm_s(x, constant) }
    }

    /// `base + index * scale`
    pub fn step(&mut self, base: Value, index: Value, scale: i64) -> Value {
        if scale == 0 {
            return base;
        }
        let offset = match scale {
            1 => index,
            2 | 4 | 8 => self.b.ins().ishl_imm_u(index, i64::from(scale.ilog2())),
            _ => self.b.ins().imul_imm_s(index, scale),
        };
        self.b.ins().iadd(base, offset)
    }

    /// `base` plus word `index` of `record`.
    pub fn follow(&mut self, base: Value, record: Value, index: usize) -> Value {
        let offset = self.get(record, index);
        self.b.ins().iadd(base, offset)
    }

    pub fn multiply_add(&mut self, x: Value, y: Value, z: Value) -> Value {
        let product = self.b.ins().imul(x, y);
        self.b.ins().iadd(product, z)
    }

    /// The quotient and the remainder. Dividing is slow, and mostly `x` is the smaller or `y` is 1.
    pub fn divide(&mut self, x: Value, y: Value) -> (Value, Value) {
        let (quotient, zero) = (self.b.declare_var(I64), self.word(0));
        let (is_smaller, is_one) =
            (self.b.ins().icmp(IntCC::UnsignedLessThan, x, y), self.b.ins().icmp_imm_u(IntCC::Equal, y, 1));
        let (known, is_known) = (self.b.ins().select(is_smaller, zero, x), self.b.ins().bor(is_smaller, is_one));
        self.b.def_var(quotient, known);
        let is_unknown = self.b.ins().icmp_imm_u(IntCC::Equal, is_known, 0);
        let after = self.begin_if(is_unknown);
        let computed = self.b.ins().udiv(x, y);
        self.b.def_var(quotient, computed);
        self.go_on(after);
        let quotient = self.b.use_var(quotient);
        let whole = self.b.ins().imul(quotient, y);
        (quotient, self.b.ins().isub(x, whole))
    }

    /// The address of an array of `words` on the stack.
    pub fn array(&mut self, words: usize) -> Value {
        let slot = self.b.create_sized_stack_slot(StackSlotData::new(StackSlotKind::ExplicitSlot, 8 * words as u32, 3));
        self.b.ins().stack_addr(I64, slot, 0)
    }

    /// Calls a function of this one's own convention.
    pub fn call(&mut self, callee: Value, arguments: &[Value]) {
        self.call_as(self.b.func.signature.call_conv, callee, arguments, 0);
    }

    pub fn call_for_word(&mut self, callee: Value, arguments: &[Value]) -> Value {
        self.call_as(self.b.func.signature.call_conv, callee, arguments, 1)[0]
    }

    pub fn call_routine(&mut self, callee: Value, arguments: &[Value]) {
        self.call_as(routine_convention(self.b.func.signature.call_conv), callee, arguments, 0);
    }

    /// Calls each function of the chain that starts at `first`, with its own link as a last argument.
    pub fn call_chain(&mut self, first: Value, [arguments, task, staging]: [Value; 3]) {
        let (current, head, after) = (self.b.declare_var(I64), self.b.create_block(), self.b.create_block());
        self.b.def_var(current, first);
        self.go_on(head);
        let record = self.b.use_var(current);
        let function = self.get(record, link::FUNCTION);
        self.call_routine(function, &[arguments, task, staging, record]);
        let bytes = self.get(record, link::NEXT);
        let next = self.b.ins().iadd(record, bytes);
        self.b.def_var(current, next);
        self.b.ins().brif(bytes, head, &[], after, &[]);
        self.b.switch_to_block(after);
    }

    fn call_as(&mut self, convention: CallConv, callee: Value, arguments: &[Value], results: usize) -> &[Value] {
        let signature = self.b.import_signature(words(arguments.len(), results, convention));
        let call = self.b.ins().call_indirect(signature, callee, arguments);
        self.b.inst_results(call)
    }

    pub fn data_address(&mut self, module: &dyn Module, data: DataId) -> Value {
        let symbol = module.declare_data_in_func(data, self.b.func);
        if let GlobalValueData::Symbol { colocated, .. } = &mut self.b.func.global_values[symbol] {
            *colocated = keeps_symbols_close(module);
        }
        self.b.ins().symbol_value(I64, symbol)
    }

    pub fn function_address(&mut self, module: &mut dyn Module, function: FuncId) -> Value {
        let reference = module.declare_func_in_func(function, self.b.func);
        self.b.func.dfg.ext_funcs[reference].colocated = keeps_symbols_close(module);
        self.b.ins().func_addr(I64, reference)
    }

    /// Starts code that runs only if `condition` is not zero. It ends with [`Self::go_on`] to the block returned.
    pub fn begin_if(&mut self, condition: Value) -> ir::Block {
        let (inside, after) = (self.b.create_block(), self.b.create_block());
        self.b.ins().brif(condition, inside, &[], after, &[]);
        self.b.switch_to_block(inside);
        after
    }

    pub fn go_on(&mut self, block: ir::Block) {
        self.b.ins().jump(block, &[]);
        self.b.switch_to_block(block);
    }

    /// Returns `results` if `condition` is not zero.
    pub fn return_if(&mut self, condition: Value, results: &[Value]) {
        let after = self.begin_if(condition);
        self.b.ins().return_(results);
        self.b.switch_to_block(after);
    }

    /// Runs `body` on `start` and then on each value that it returns, while that is below `end`.
    pub fn walk(&mut self, start: Value, end: Value, body: impl FnOnce(&mut Self, Value) -> Value) {
        let (position, head) = (self.b.declare_var(I64), self.b.create_block());
        self.b.def_var(position, start);
        self.go_on(head);
        let current = self.b.use_var(position);
        let is_inside = self.b.ins().icmp(IntCC::UnsignedLessThan, current, end);
        let after = self.begin_if(is_inside);
        let next = body(self, current);
        self.b.def_var(position, next);
        self.b.ins().jump(head, &[]);
        self.b.switch_to_block(after);
    }

    pub fn count(&mut self, start: Value, end: Value, body: impl FnOnce(&mut Self, Value)) {
        self.walk(start, end, |writer, index| {
            body(writer, index);
            writer.plus(index, 1)
        });
    }
}
