//! Stability through a loop, whose carries need one layout at both ends of the body.
//!
//! A scale or a logarithm grows with the steps, so it is carried in `f64`. In `f32` it would lose all but a few digits of
//! each step's share.

use super::demands::{Demand, Demands, Use};
use super::form::Form;
use super::rules::Step;
use super::scaled::{Grouping, Scaled};
use super::scaled_steps::{Scaling, fibres};
use super::{Pass, logspace};
use crate::passes::rewriter::Rewriter;
use crate::{DType, Loop, Op, ReduceOp, Result, Shape, UnaryOp, Value};

/// How a carry goes from step to step. Each can hold what those before it hold.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Layout {
    Plain,
    Logarithm,
    ByEntry,
    ByFibre,
}

impl Layout {
    /// What a carry needs that is `form` at some time, and is `at_least` so far.
    fn for_form(form: &Form, demand: Demand, at_least: Self) -> Self {
        let own = match form {
            _ if demand.used < Use::Factor => return Self::Plain,
            Form { is_contracted: true, .. } => Self::ByFibre,
            Form { log: Some(_), .. } => Self::Logarithm,
            Form { by_entry: Some(_), .. } => Self::ByEntry,
            _ => Self::Plain,
        };
        match own.max(at_least) {
            Self::Logarithm if form.log.is_none() && !demand.has_logarithm => Self::ByEntry,
            layout @ (Self::Plain | Self::Logarithm | Self::ByEntry | Self::ByFibre) => layout,
        }
    }

    /// The arrays that hold `form`.
    fn pack(self, w: &mut Rewriter, form: &Form, arrays: &mut Vec<Value>) -> Result<()> {
        let (dtype, shape) = (w.dtype(form.plain), w.shape(form.plain));
        let (scaled, scales) = match self {
            Self::Plain => {
                arrays.push(form.plain);
                return Ok(());
            }
            Self::Logarithm => {
                let log = form.logarithm(w, true)?;
                arrays.push(w.cast(log, DType::F64)?);
                return Ok(());
            }
            Self::ByEntry => (form.entries(w)?, shape.clone()),
            Self::ByFibre => (form.fibres(w)?, fibres(&shape)),
        };
        // Digits that have been computed in `f64` need not fit `f32`.
        let scaled =
            if w.dtype(scaled.digits) == dtype { scaled } else { scaled.near_one(w, self == Self::ByFibre)? };
        let scale = scaled.scale_or_zero(w)?;
        let (digits, scale) = (w.cast(scaled.digits, dtype)?, w.cast(scale, DType::F64)?);
        arrays.extend([w.broadcast(digits, &shape)?, w.broadcast(scale, &scales)?]);
        Ok(())
    }

    /// Undoes [`Self::pack`], for a value `like` the one that it was given.
    fn unpack(self, w: &mut Rewriter, like: &Form, arrays: &mut impl Iterator<Item = Value>) -> Result<Form> {
        let mut next = || arrays.next().expect("each layout has its arrays");
        let mut form = match self {
            Self::Plain => Form::plain(next()),
            Self::Logarithm => {
                let log = next();
                Form { log: Some(log), ..Form::plain(w.unary(UnaryOp::Exp, log)?) }
            }
            Self::ByEntry | Self::ByFibre => {
                let (digits, is_contracted) = (next(), self == Self::ByFibre);
                let scaled = Scaled::new(digits, Some(w.unary(UnaryOp::StopGradient, next())?));
                let by_fibre = is_contracted.then_some(scaled);
                Form { by_entry: Some(scaled), by_fibre, is_contracted, ..Form::plain(scaled.plain(w)?) }
            }
        };
        (form.plain, form.sources) = (w.cast(form.plain, w.dtype(like.plain))?, like.sources.clone());
        Ok(form)
    }
}

impl<'a> Pass<'a> {
    /// The results of the loop `value`. `demands` are those within its body.
    pub(super) fn repeat(
        &mut self,
        value: Value,
        repeated: &'a Loop,
        operands: &[Form],
        demands: &Demands,
    ) -> Result<Vec<Form>> {
        let (carries, moving, steps) = (repeated.carries, repeated.carries + repeated.rows, self.w.old.shape(value)[0]);
        let (mut init, mut rows) = (operands[..carries].to_vec(), operands[carries..moving].to_vec());
        if steps == 0 && repeated.flag().is_none() {
            let whole = self.w.copy(value, &operands.iter().map(|form| form.plain).collect::<Vec<_>>())?;
            return Ok(init
                .into_iter()
                .chain((carries..repeated.results()).map(|at| Form::plain(whole.result(at))))
                .collect());
        }
        let culprits: Vec<&Form> = operands.iter().collect();
        init.iter_mut()
            .zip(&demands.carries)
            .filter(|pair| !pair.1.is_non_negative)
            .for_each(|(form, _)| form.blame(&culprits));
        let mut xs = Vec::new();
        for row in &mut rows {
            // The rows would cut across its one fibre.
            row.by_fibre.take_if(|_| self.w.shape(row.plain).len() == 1);
            xs.extend(with_all_axes(&mut self.w, row, Some(steps))?);
        }
        self.w.promotes = true;

        let mut layouts = vec![Layout::Plain; carries];
        let widen = |layouts: &mut Vec<Layout>, forms: &[Form]| {
            let wanted =
                (0..carries).map(|at| Layout::for_form(&forms[at], demands.carries[at], layouts[at])).collect();
            std::mem::replace(layouts, wanted) != *layouts
        };
        let (scope, mut outputs, flag) = loop {
            widen(&mut layouts, &init);
            let (mut first, mut flag) = (Vec::new(), None);
            for (carry, (layout, form)) in layouts.iter().zip(&init).enumerate() {
                flag = flag.or((repeated.flag() == Some(carry)).then_some(first.len()));
                layout.pack(&mut self.w, form, &mut first)?;
            }
            let scope = self.w.open(&first, &xs)?;
            let mut stand_ins = scope.inputs().into_iter();
            let mut inputs = self.unpack_carries(&layouts, &init, &mut stand_ins)?;
            inputs.extend(rows.iter().map(|row| row.made_of(&mut stand_ins)).chain(operands[moving..].iter().cloned()));
            let outer = std::mem::replace(&mut self.w.old, &repeated.body);
            let outputs = self.outputs(Some(&inputs), demands)?;
            self.w.old = outer;
            if !widen(&mut layouts, &outputs) {
                break (scope, outputs, flag);
            }
            self.w.abandon(scope);
        };

        let mut arrays = Vec::new();
        layouts.iter().zip(&outputs).try_for_each(|(layout, next)| layout.pack(&mut self.w, next, &mut arrays))?;
        for y in &mut outputs[carries..] {
            // Stacked, its entries would make one fibre.
            y.by_fibre.take_if(|_| self.w.shape(y.plain).is_empty());
            arrays.extend(with_all_axes(&mut self.w, y, None)?);
        }
        let mut arrays = self.w.close(scope, arrays, self.w.repetition(value, flag, 0))?.into_iter();
        let mut results = self.unpack_carries(&layouts, &init, &mut arrays)?;
        for (index, y) in outputs.iter().enumerate().skip(carries) {
            let stacked = y.made_of(&mut arrays);
            results.push(if repeated.stacked().contains(&index) { stacked } else { self.total(stacked)? });
        }
        Ok(results)
    }

    fn unpack_carries(
        &mut self,
        layouts: &[Layout],
        like: &[Form],
        arrays: &mut impl Iterator<Item = Value>,
    ) -> Result<Vec<Form>> {
        layouts.iter().zip(like).map(|(layout, like)| layout.unpack(&mut self.w, like, arrays)).collect()
    }

    /// The sum of the rows of `stacked`.
    fn total(&mut self, stacked: Form) -> Result<Form> {
        let (w, step) = (&mut self.w, Step::Total(&[0]));
        let op = Op::Reduce { op: ReduceOp::Sum, axes: [0][..].into(), keepdims: false };
        let mut form = Form { sources: stacked.sources.clone(), ..Form::plain(w.push(op.clone(), &[stacked.plain])?) };
        if let Some(log) = stacked.log {
            form.log = Some(logspace::carry(w, &op, step, &[log])?);
        } else if let Some(scaled) = stacked.by_entry {
            form.by_entry =
                Some(Scaling(self.mode).carry(w, &op, step, &[scaled], &w.shape(form.plain), Grouping::Entries)?);
        }
        Ok(form)
    }
}

/// The arrays of `form`, each with as many axes as its value has, and if `rows` is given, with so many of those.
fn with_all_axes(w: &mut Rewriter, form: &Form, rows: Option<usize>) -> Result<Vec<Value>> {
    let rank = w.shape(form.plain).len();
    let widened = |array: Value| {
        let own = w.shape(array);
        let mut shape: Shape = std::iter::repeat_n(1, rank - own.len()).chain(own).collect();
        rows.into_iter().for_each(|rows| shape[0] = rows);
        w.broadcast(array, &shape)
    };
    form.clone().arrays().map(|array| *array).collect::<Vec<_>>().into_iter().map(widened).collect()
}
