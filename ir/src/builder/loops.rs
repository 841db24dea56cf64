//! Making loops. A body is built in place, on stand-ins for its carries and rows, and is then cut out of the program.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::Builder;
use crate::infer::{self, Operands};
use crate::names::UniqueNames;
use crate::op::Repetition;
use crate::program::Origin;
use crate::source::Span;
use crate::types::counted;
use crate::{BackendProgram, DType, Instruction, Loop, Op, Result, Role, ScanOptions, Specialized, TensorType, Value};

/// Passes recurse once for each loop within a loop, and some go through a body several times.
pub(crate) const MAX_LOOP_DEPTH: usize = 8;

/// A loop whose body is being built.
pub(crate) struct OpenLoop {
    /// The first carries, and then the arrays that have the rows.
    operands: Vec<Value>,
    carries: usize,
    /// The position of the first stand-in.
    pub start: usize,
    span: Option<Span>,
}

impl OpenLoop {
    /// The stand-ins for the carries, and then for the rows.
    pub fn inputs(&self) -> Vec<Value> {
        (self.start..self.start + self.operands.len()).map(|index| Value(index as u32)).collect()
    }
}

impl Builder {
    /// Runs `step` on each row of the arrays `xs`, and hands carries from step to step, starting with `init`.
    ///
    /// `step` is called once, with the carries and the rows, and gives the next carries and any further results. It may
    /// read earlier values, and those that it makes mean nothing afterwards. This returns the last carries, and the
    /// further results of all steps, stacked along a new first axis.
    ///
    /// ```
    /// use einjit_ir::{Builder, DType, ScanOptions, TensorType};
    ///
    /// let mut builder = Builder::new();
    /// let x = builder.input("x", TensorType::new(DType::F32, ["n"]))?;
    /// let zero = builder.scalar(0.0, DType::F32);
    /// let (_, averages) = builder.scan(&[zero], &[x], ScanOptions::default(), |builder, carry, row| {
    ///     let sum = builder.add(carry[0], row[0])?;
    ///     let average = builder.multiply(sum, 0.5)?;
    ///     Ok((vec![average], vec![average]))
    /// })?;
    /// assert_eq!(builder.ty(averages[0]).to_string(), "f32[n]");
    /// # Ok::<(), einjit_ir::Error>(())
    /// ```
    pub fn scan(
        &mut self,
        init: &[Value],
        xs: &[Value],
        options: ScanOptions,
        step: impl FnOnce(&mut Self, &[Value], &[Value]) -> Result<(Vec<Value>, Vec<Value>)>,
    ) -> Result<(Vec<Value>, Vec<Value>)> {
        let open = self.open_scan(init, xs, &options)?;
        let inputs = open.inputs();
        let outputs = step(self, &inputs[..init.len()], &inputs[init.len()..]);
        let outputs = outputs.and_then(|(next, ys)| Ok([self.next_carries(&open, next)?, ys].concat()));
        let mut carries = self.close_loop(open, outputs, Repetition::Scan(options))?;
        let ys = carries.split_off(init.len());
        Ok((carries, ys))
    }

    /// Replaces the carries by what `step` makes of them, starting with `init`, for as long as `condition` holds of them.
    ///
    /// `condition` gives a `bool` without axes, and is called twice. Otherwise both are like the step of [`Self::scan`].
    pub fn while_loop(
        &mut self,
        init: &[Value],
        mut condition: impl FnMut(&mut Self, &[Value]) -> Result<Value>,
        step: impl FnOnce(&mut Self, &[Value]) -> Result<Vec<Value>>,
    ) -> Result<Vec<Value>> {
        self.check_values(init)?;
        let span = self.span;
        let first = condition(self, init)?;
        self.span = span;
        let open = self.open_while(init, first)?;
        let next = step(self, &open.inputs()[..init.len()]);
        let next = next.and_then(|next| self.next_carries_of(&open, init.len(), next));
        let outputs = next.and_then(|next| Ok((condition(self, &next)?, next)));
        self.close_while(open, outputs)
    }

    pub(crate) fn open_scan(&mut self, init: &[Value], xs: &[Value], options: &ScanOptions) -> Result<OpenLoop> {
        self.check_values(xs)?;
        self.located(options.length.iter().try_for_each(|length| self.check_declared(length)))?;
        let rows = Operands::new(&self.program, xs);
        self.located(infer::steps(options, rows).map_err(|error| rows.annotate(error)))?;
        self.open_loop(init, xs)
    }

    /// Its last carry is the flag, which is `first` to begin with.
    pub(crate) fn open_while(&mut self, init: &[Value], first: Value) -> Result<OpenLoop> {
        if *self.checked_ty(first)? != TensorType::scalar(DType::Bool) {
            let message = format!("the condition of a loop must be one bool, but it is {}", self.ty(first));
            return self.refuse(&[], message);
        }
        self.open_loop(&[init, &[first]].concat(), &[])
    }

    /// `outputs` are the next flag and the next carries.
    pub(crate) fn close_while(
        &mut self,
        mut open: OpenLoop,
        outputs: Result<(Value, Vec<Value>)>,
    ) -> Result<Vec<Value>> {
        let (count, mut flag) = (open.carries - 1, open.carries - 1);
        let outputs = outputs.map(|(holds, mut next)| {
            // A condition that is a carry already needs no other, so a printed loop reads back as it was.
            match (0..count).find(|&carry| (open.operands[carry], next[carry]) == (open.operands[count], holds)) {
                Some(carry) => (flag, open.carries) = (carry, count),
                None => next.push(holds),
            }
            next
        });
        let mut results = self.close_loop(open, outputs, Repetition::While(flag))?;
        results.truncate(count);
        Ok(results)
    }

    /// Each of `xs` has an axis.
    pub(crate) fn open_loop(&mut self, init: &[Value], xs: &[Value]) -> Result<OpenLoop> {
        self.check_values(init)?;
        if self.open_loops == MAX_LOOP_DEPTH {
            return self.too_deep();
        }
        let (operands, start) = ([init, xs].concat(), self.program.instructions.len());
        for (position, &operand) in operands.iter().enumerate() {
            let TensorType { dtype, extents } = self.ty(operand);
            let ty = TensorType { dtype: *dtype, extents: extents[usize::from(position >= init.len())..].into() };
            self.append(Op::Input { position, role: Role::Input }, &[], ty);
        }
        self.open_loops += 1;
        Ok(OpenLoop { operands, carries: init.len(), start, span: self.span })
    }

    /// Opens a loop like `repeated`, and gives what stands for each input of its body.
    pub(crate) fn reopen(&mut self, repeated: &Loop, operands: &[Value]) -> Result<(OpenLoop, Vec<Value>)> {
        let (moving, fixed) = operands.split_at(repeated.carries + repeated.rows);
        let open = self.open_loop(&moving[..repeated.carries], &moving[repeated.carries..])?;
        let inputs = [&open.inputs()[..], fixed].concat();
        Ok((open, inputs))
    }

    /// Forgets the loop and all that was made within it.
    pub(crate) fn abandon_loop(&mut self, open: &OpenLoop) -> (Vec<Instruction>, Vec<Origin>) {
        (self.open_loops, self.span) = (self.open_loops - 1, open.span);
        (self.program.instructions.split_off(open.start), self.program.origins.split_off(open.start))
    }

    /// Adds the loop whose body gives `outputs`, and returns its results. It is closed even if they are an error.
    pub(crate) fn close_loop(
        &mut self,
        open: OpenLoop,
        outputs: Result<Vec<Value>>,
        repetition: Repetition,
    ) -> Result<Vec<Value>> {
        self.span = open.span;
        let summed = if let Repetition::Scan(options) = &repetition { options.summed } else { 0 };
        let outputs = outputs.and_then(|outputs| self.ready_to_sum(outputs, open.carries, summed));
        let (instructions, origins) = self.abandon_loop(&open);
        let (outputs, dtypes) = outputs?;
        if outputs.is_empty() {
            return Ok(outputs);
        }
        let rows = if matches!(repetition, Repetition::Scan(_)) { open.operands.len() - open.carries } else { 0 };
        let (body, operands) = self.cut_out(&open, open.carries + rows, instructions, origins, &outputs);
        let depths = body.instructions.iter().map(|each| if let Op::Loop(inner) = &each.op { inner.depth } else { 0 });
        let depth = 1 + depths.max().unwrap_or(0);
        let repeated =
            Loop { body: Arc::new(Specialized::if_known(body)?), carries: open.carries, rows, repetition, depth };
        let whole = self.push(Op::Loop(Arc::new(repeated)), &operands)?;
        dtypes.into_iter().enumerate().map(|(index, dtype)| self.convert(whole.result(index), dtype)).collect()
    }

    /// Follows a new loop with its results.
    pub(super) fn append_results(&mut self, whole: Value, repeated: &Loop) -> Result<()> {
        let mut append = |op: Op| {
            let ty = self.located(infer::result_type(&op, Operands::new(&self.program, &[whole])))?;
            self.append(op, &[whole], ty);
            Ok(())
        };
        let outcome = (0..repeated.results()).try_for_each(|index| append(Op::LoopResult { index }));
        let outcome = outcome.and_then(|()| if repeated.depth > MAX_LOOP_DEPTH { self.too_deep() } else { Ok(()) });
        if outcome.is_err() {
            self.program.instructions.truncate(whole.index());
            self.program.origins.truncate(whole.index());
        }
        outcome
    }

    fn too_deep<T>(&self) -> Result<T> {
        self.refuse(&[], format!("loops nest more than {MAX_LOOP_DEPTH} deep"))
    }

    fn next_carries(&mut self, open: &OpenLoop, next: Vec<Value>) -> Result<Vec<Value>> {
        self.next_carries_of(open, open.carries, next)
    }

    /// Checks that a step has made `count` carries like the first ones.
    pub(crate) fn next_carries_of(&mut self, open: &OpenLoop, count: usize, next: Vec<Value>) -> Result<Vec<Value>> {
        self.span = open.span;
        self.check_values(&next)?;
        if next.len() != count {
            return self.refuse(
                &[],
                format!("the step takes {} as its carry, but gives {}", counted(count, "array"), next.len()),
            );
        }
        let first = Operands::new(&self.program, &open.operands);
        self.located((0..count).try_for_each(|position| infer::check_carry(first, position, self.ty(next[position]))))?;
        Ok(next)
    }

    /// Widens the half types among the last `summed` outputs. Also gives the types that all the results should have.
    fn ready_to_sum(
        &mut self,
        mut outputs: Vec<Value>,
        carries: usize,
        summed: usize,
    ) -> Result<(Vec<Value>, Vec<DType>)> {
        self.check_values(&outputs)?;
        let (dtypes, further) =
            (outputs.iter().map(|&output| self.ty(output).dtype).collect(), outputs.len() - carries);
        if summed > further {
            return self.refuse(
                &[],
                format!("`summed` is {summed}, but the step gives {} beside its carry", counted(further, "array")),
            );
        }
        for output in outputs.iter_mut().rev().take(summed) {
            *output = self.convert(*output, self.ty(*output).dtype.working())?;
        }
        Ok((outputs, dtypes))
    }

    /// The body that these instructions were, and the loop's operands. It keeps so many `stand_ins`.
    fn cut_out(
        &self,
        open: &OpenLoop,
        stand_ins: usize,
        mut instructions: Vec<Instruction>,
        mut origins: Vec<Origin>,
        outputs: &[Value],
    ) -> (BackendProgram, Vec<Value>) {
        let (mut operands, mut captured) = (open.operands[..stand_ins].to_vec(), FxHashMap::default());
        let reads = instructions.iter().flat_map(|instruction| &instruction.operands).chain(outputs);
        for &value in reads.filter(|value| value.index() < open.start) {
            captured.entry(value).or_insert_with(|| {
                operands.push(value);
                operands.len() - 1
            });
        }
        let renumbered = |value: Value| {
            Value(match value.index().checked_sub(open.start) {
                None => captured[&value],
                Some(own) if own < stand_ins => own,
                Some(own) => own - open.operands.len() + operands.len(),
            } as u32)
        };
        instructions.iter_mut().flat_map(|each| &mut each.operands).for_each(|operand| *operand = renumbered(*operand));
        let input = |position: usize| Instruction {
            op: Op::Input { position, role: Role::Input },
            operands: Default::default(),
            ty: self.ty(operands[position]).clone(),
        };
        instructions.splice(stand_ins..open.operands.len(), (stand_ins..operands.len()).map(input));
        let outer_origins = operands[stand_ins..].iter().map(|operand| self.program.origins[operand.index()].clone());
        origins.splice(stand_ins..open.operands.len(), outer_origins);

        let mut names = UniqueNames::default();
        for (position, origin) in origins[..operands.len()].iter_mut().enumerate() {
            let usual = if position < open.carries {
                "carry"
            } else if position < stand_ins {
                "row"
            } else {
                "fixed"
            };
            origin.name = Some(names.claim(origin.name.as_deref().unwrap_or(usual)));
        }
        let body = BackendProgram {
            instructions,
            origins,
            inputs: (0..operands.len() as u32).map(Value).collect(),
            outputs: outputs.iter().map(|&output| renumbered(output)).collect(),
            output_names: (0..outputs.len())
                .map(|at| names.claim(if at < open.carries { "next" } else { "y" }))
                .collect(),
            source: self.program.source.clone(),
            transforms: Vec::new(),
            unprotected: Vec::new(),
        };
        (body, operands)
    }
}
