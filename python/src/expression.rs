//! Contraction expressions. One in Python has shapes but no types, so it makes one in Rust for each set of those.

use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::ops::Range;
use std::sync::Arc;

use einjit::internal::{Cache, compiled_with_constants};
use einjit::{
    BackendProgram, Builder, Constant, DType, ErrorKind, Expression, ExpressionOperand, ExpressionOptions, PathOptions,
    PathStrategy, RunOptions, Specialized, Subscripts, Tensor, TensorType,
};
use einjit_runtime::interpreter::cast;
use numpy::{PyArrayDescr, PyUntypedArray};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyDict, PyIterator, PySlice, PyString, PyTuple};
use rustc_hash::FxBuildHasher;

use crate::adapters::{NamedTypes, Types, first_adapter, parse_types};
use crate::allocate::ResultType;
use crate::arguments::{self, Path};
use crate::call::{self, Call};
use crate::errors::{OrRaise, exception};
use crate::function::Function;
use crate::operands::{Operands, dtype_of};
use crate::order::Order;
use crate::progress::{Progress, Relay, report};

/// An expression has fixed shapes, so only types and strides vary.
const LAYOUTS: usize = 16;
/// Each set of types has its own packed constants.
const TYPES: usize = 8;

/// A contraction of operands with fixed shapes, made by `contract_expression`. Call it with those that are not
/// constant. `out` is a NumPy array to fill. `progress` is a function that gets the share that is done, or True for a bar on a terminal.
#[pyclass(frozen, weakref, module = "einjit")]
pub struct ContractExpression {
    pub subscripts: String,
    pub shapes: Vec<Vec<usize>>,
    pub constants: BTreeMap<usize, Tensor>,
    /// Every constant by position, in place of `constants`, if only NumPy can compute with one of them.
    #[pyo3(get, name = "_held")]
    held: Option<Py<PyDict>>,
    /// The order over all operands, as a list of lists. `optimize` takes it back.
    #[pyo3(get)]
    path: Path,
    pub options: ExpressionOptions,
    typed: Cache<Typed>,
    calls: Cache<(Order, Call)>,
    promoted: Cache<(Promotion, Py<Function>)>,
}

/// The types of variable operands, and a type that a framework promotes them to where NumPy would not.
type Promotion = (Vec<DType>, DType);

/// The expression for variable operands of certain types, and a result in a certain order.
struct Typed {
    dtypes: Vec<DType>,
    order: Order,
    expression: Expression,
    function: PyOnceLock<Py<Function>>,
}

/// `contract_expression` with its shapes and path checked, and its constants copied. Each comes with the name of its
/// type, since `bf16` travels as `f32`.
#[pyfunction]
#[allow(clippy::too_many_arguments)]
pub fn expression(
    subscripts: &Bound<'_, PyString>,
    shapes: Vec<Vec<usize>>,
    constants: BTreeMap<usize, (Bound<'_, PyAny>, String)>,
    held: Option<Py<PyDict>>,
    semiring: &str,
    path: Option<Path>,
    memory_limit: Option<i128>,
    threads: Option<i128>,
) -> PyResult<ContractExpression> {
    let (py, subscripts) = (subscripts.py(), arguments::text(subscripts, "the subscripts")?.to_owned());
    let mut options = ExpressionOptions::default();
    options.semiring = semiring.parse().or_raise()?;
    options.compile = arguments::options(threads, memory_limit)?;
    // The types come with the first call, but subscripts, shapes and path can be refused now.
    let types: Vec<_> = shapes.iter().map(|shape| TensorType::new(DType::F32, shape)).collect();
    BackendProgram::einsum(&subscripts, &types, options.semiring, path.as_deref()).or_raise()?;

    let mut ordering = PathOptions::default();
    ordering.strategy = path.map_or(PathStrategy::Auto, PathStrategy::Given);
    ordering.constants = constants.keys().copied().collect();
    let (path, _) = py.detach(|| einjit::contract_path(&subscripts, &shapes, &ordering)).or_raise()?;
    options.strategy = PathStrategy::Given(path.clone());
    let mut arrays = Operands::default();
    arrays.read(constants.values().map(|(array, _)| array.clone()))?;
    let constants = constants.iter().zip(arrays.tensors()?).map(|((&at, (_, name)), tensor)| {
        let dtype: DType = name.parse()?;
        Ok((at, if dtype == tensor.dtype() { tensor } else { cast(&tensor, dtype)? }))
    });
    let constants = constants.collect::<einjit::Result<_>>().or_raise()?;
    let (typed, calls, promoted) = (Cache::new(TYPES), Cache::new(LAYOUTS), Cache::new(TYPES));
    Ok(ContractExpression { subscripts, shapes, constants, held, path, options, typed, calls, promoted })
}

#[pymethods]
impl ContractExpression {
    #[pyo3(signature = (*arrays, out = None, progress = None))]
    fn __call__<'py>(
        this: &Bound<'py, Self>,
        arrays: &Bound<'py, PyTuple>,
        out: Option<&Bound<'py, PyAny>>,
        progress: Option<&Bound<'py, PyAny>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        static GENERAL_FORM: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
        let (py, expression, mut operands) = (arrays.py(), this.get(), Operands::default());
        if expression.held.is_none()
            && let Ok(array) = out.map(Bound::cast::<PyUntypedArray>).transpose()
            && operands.read_plain(arrays)
        {
            let call = expression.call_for(py, &operands, array.map(Order::of).unwrap_or_default())?;
            let run = || call.1.run_as_einsum(py, &operands, Progress::new(progress, "running")?.as_ref());
            let Some(out) = array else { return run() };
            if progress.is_none() && call.1.try_run_into(&operands, out)? {
                return Ok(out.clone().into_any());
            }
            let package = py.import("einjit._einsum")?;
            package.call_method1(intern!(py, "_check_out"), (out,))?;
            return package.call_method1(intern!(py, "_fill"), (out, run()?));
        }
        match first_adapter(arrays)? {
            Some(_) if out.is_some() => {
                Err(exception(ErrorKind::Type, "an expression takes `out` only with NumPy arrays"))
            }
            Some(adapter) => adapter.call_method1(intern!(py, "contract"), (this, arrays, progress)),
            None => GENERAL_FORM.import(py, "einjit._einsum", "call_expression")?.call1((this, arrays, out, progress)),
        }
    }

    /// The slices that keep row-major operands of this type to the memory limit. Each maps labels to `[start, stop]`.
    fn slices(&self, dtype: &Bound<'_, PyAny>) -> PyResult<Slices> {
        self.for_dtype(dtype).map(Slices)
    }

    /// Contracts one of `slices` alone. Returns an index into the whole result, and what this slice adds there.
    #[pyo3(signature = (slice, *arrays, progress = None))]
    fn run_slice<'py>(
        &self,
        slice: &Bound<'py, PyAny>,
        arrays: &Bound<'py, PyTuple>,
        progress: Option<&Bound<'py, PyAny>>,
    ) -> PyResult<(Bound<'py, PyTuple>, Bound<'py, PyAny>)> {
        let (py, mut operands) = (arrays.py(), Operands::default());
        let ranges: BTreeMap<char, [usize; 2]> = slice
            .extract()
            .map_err(|_| exception(ErrorKind::Type, "a slice must be a dict from labels to [start, stop]"))?;
        let ranges: Vec<_> = ranges.into_iter().map(|(label, [start, stop])| (label, start..stop)).collect();
        operands.read(arrays)?;
        let (inputs, progress) = (operands.tensors()?, Progress::new(progress, "running")?);
        let (typed, relay) =
            (self.for_types(py, self.dtypes_of(&operands.types())?, Order::RowMajor)?, Relay::default());
        let sender = relay.clone();
        let options = RunOptions::default().cancel(relay.cancel.clone()).progress(move |fraction| sender.set(fraction));
        let run = || typed.expression.run_slice(&ranges, &inputs, &options);
        let (region, part) = relay.watch(py, progress.as_ref(), run)?.or_raise()?;
        report(py, progress.as_ref(), 1.0)?;
        let index = |range: Range<usize>| py.get_type::<PySlice>().call1((range.start, range.end));
        let region = region.into_iter().map(index).collect::<PyResult<Vec<_>>>()?;
        Ok((PyTuple::new(py, region)?, ResultType::copy_of(py, &part)?.into_any()))
    }

    /// Shows one stage of compiling a call with row-major operands of this type, as `einjit.explain` does.
    #[pyo3(signature = (dtype, emit = "plan"))]
    fn explain<'py>(
        &self,
        dtype: &Bound<'py, PyAny>,
        #[pyo3(from_py_with = arguments::emit)] emit: &str,
    ) -> PyResult<Bound<'py, PyAny>> {
        let typed = self.for_dtype(dtype)?;
        crate::explain::show(dtype.py(), emit, |stage| typed.expression.explain(stage))
    }

    /// NumPy's names for the types of the constants.
    fn _constant_dtypes(&self) -> Vec<&str> {
        self.constants.values().map(|constant| constant.dtype().numpy_name()).collect()
    }

    /// The subscripts, the shapes of all operands, and the semiring.
    fn _contraction(&self) -> (&str, Vec<Vec<usize>>, &str) {
        (&self.subscripts, self.shapes.clone(), self.options.semiring.name())
    }

    /// What an adapter runs for operands of these types. `dtype` is the type to compute in, in place of promotion.
    #[pyo3(signature = (types, dtype = None))]
    fn _function(&self, py: Python<'_>, types: NamedTypes, dtype: Option<&str>) -> PyResult<Py<Function>> {
        let dtypes = self.dtypes_of(&parse_types(types)?)?;
        let usual = DType::promote_all(dtypes.iter().copied().chain(self.constants.values().map(Tensor::dtype)));
        if let Some(dtype) = dtype.map(str::parse).transpose().or_raise()?.filter(|&dtype| dtype != usual) {
            let key = (dtypes, dtype);
            let make = || -> PyResult<_> {
                let program = self.program(&key.0, Some(dtype)).or_raise()?;
                Ok((key.clone(), Py::new(py, Function::new(program, &self.options.compile, None))?))
            };
            let entry = self.promoted.get_or_make(FxBuildHasher.hash_one(&key), |entry| entry.0 == key, make)?;
            return Ok(entry.1.clone_ref(py));
        }
        let typed = self.for_types(py, dtypes, Order::RowMajor)?;
        let make = || {
            let (program, (compiled, constants)) =
                (self.program(&typed.dtypes, None), compiled_with_constants(&typed.expression));
            let code = (compiled.clone(), constants.to_vec());
            Py::new(py, Function::new(program.or_raise()?, &self.options.compile, Some(code)))
        };
        Ok(typed.function.get_or_try_init(py, make)?.clone_ref(py))
    }

    fn __repr__(&self) -> String {
        format!("<einjit.ContractExpression {:?}>", self.subscripts)
    }
}

impl ContractExpression {
    fn variable_shapes(&self) -> impl Iterator<Item = &Vec<usize>> {
        (0..self.shapes.len()).filter(|at| !self.constants.contains_key(at)).map(|at| &self.shapes[at])
    }

    /// The whole contraction for variable operands of these types, with nothing folded or packed.
    fn program(&self, dtypes: &[DType], computed_in: Option<DType>) -> einjit::Result<Specialized> {
        let (mut builder, mut operands) = (Builder::new(), Vec::new());
        for (position, (&dtype, shape)) in dtypes.iter().zip(self.variable_shapes()).enumerate() {
            operands.push(builder.input(format!("operand{position}"), TensorType::new(dtype, shape))?);
        }
        for (&position, tensor) in &self.constants {
            let constant = Constant::new(tensor.dtype(), tensor.shape(), tensor.to_bytes()?)?;
            operands.insert(position, builder.constant(constant));
        }
        if let Some(dtype) = computed_in {
            for operand in &mut operands {
                if builder.ty(*operand).dtype != dtype {
                    *operand = builder.cast(*operand, dtype)?;
                }
            }
        }
        let result = builder.einsum_with(&self.subscripts, &operands, self.options.semiring, Some(&self.path))?;
        Specialized::of(builder.finish_named(&[("result", result)])?)
    }

    fn check_compilable(&self) -> PyResult<()> {
        let message = "a constant of this expression leaves it to NumPy, so it can only be called, with NumPy's arrays";
        self.held.as_ref().map_or(Ok(()), |_| Err(exception(ErrorKind::Type, message)))
    }

    /// The element types of `inputs`, whose shapes must fit.
    fn dtypes_of(&self, inputs: &Types) -> PyResult<Vec<DType>> {
        self.check_compilable()?;
        let expected = self.variable_shapes().count();
        let mut pairs = inputs.iter().map(|input| &input.1).zip(self.variable_shapes()).enumerate();
        let message = if inputs.len() != expected {
            format!("wrong number of operands: expected {expected}, got {}", inputs.len())
        } else if let Some((position, (given, wanted))) = pairs.find(|(_, (given, wanted))| given != wanted) {
            format!("operand {position} has shape {given:?}, but the expression was made for {wanted:?}")
        } else {
            return Ok(inputs.iter().map(|input| input.0).collect());
        };
        Err(exception(ErrorKind::Value, message))
    }

    #[inline]
    fn call_for(&self, py: Python<'_>, operands: &Operands<'_>, order: Order) -> PyResult<Arc<(Order, Call)>> {
        let prepare = || {
            let typed = self.for_types(py, self.dtypes_of(&operands.types())?, order.clone())?;
            let (compiled, constants) = compiled_with_constants(&typed.expression);
            Ok((order.clone(), Call::with_constants(py, (compiled, constants), operands, &order)?))
        };
        let hash = FxBuildHasher.hash_one((&order, operands.layouts()));
        self.calls.get_or_make(hash, |(own, call)| *own == order && call.fits(operands), prepare)
    }

    /// The subscripts whose row-major result is this expression's in `order`.
    fn subscripts_for(&self, order: &Order) -> einjit::Result<String> {
        let mut subscripts = Subscripts::parse(&self.subscripts, &Vec::from_iter(self.shapes.iter().map(Vec::len)))?;
        let Some(axes) = order.axes(subscripts.output.len()) else { return Ok(self.subscripts.clone()) };
        subscripts.output = axes.iter().map(|&axis| subscripts.output[axis]).collect();
        Ok(subscripts.to_string())
    }

    fn for_dtype(&self, dtype: &Bound<'_, PyAny>) -> PyResult<Arc<Typed>> {
        self.check_compilable()?;
        // The `numpy` crate panics on None.
        let descriptor = (!dtype.is_none()).then(|| PyArrayDescr::new(dtype.py(), dtype).ok()).flatten();
        let known = descriptor.and_then(|descriptor| dtype_of(&descriptor));
        let known =
            known.ok_or_else(|| exception(ErrorKind::Type, format!("einjit cannot compute in the dtype {dtype}")))?;
        self.for_types(dtype.py(), self.variable_shapes().map(|_| known).collect(), Order::RowMajor)
    }

    fn for_types(&self, py: Python<'_>, dtypes: Vec<DType>, order: Order) -> PyResult<Arc<Typed>> {
        let make = || {
            let variables = dtypes.iter().zip(self.variable_shapes());
            let mut variables = variables.map(|(&dtype, shape)| ExpressionOperand::Variable(dtype, shape.clone()));
            let operand =
                |at| self.constants.get(&at).cloned().map(ExpressionOperand::Constant).or_else(|| variables.next());
            let operands: Vec<_> = (0..self.shapes.len()).filter_map(operand).collect();
            let subscripts = self.subscripts_for(&order).or_raise()?;
            let expression = py.detach(|| einjit::contract_expression(&subscripts, &operands, &self.options));
            let expression = expression.or_raise()?;
            call::warn_of_fallback(py, compiled_with_constants(&expression).0)?;
            Ok(Typed { dtypes: dtypes.clone(), order: order.clone(), expression, function: PyOnceLock::new() })
        };
        let fits = |typed: &Typed| typed.dtypes == dtypes && typed.order == order;
        self.typed.get_or_make(FxBuildHasher.hash_one((&dtypes, &order)), fits, make)
    }
}

/// The slices of an expression, as a sequence that makes each when it is asked for.
#[pyclass(frozen, sequence, module = "einjit._native")]
pub struct Slices(Arc<Typed>);

#[pymethods]
impl Slices {
    fn __len__(&self) -> usize {
        self.0.expression.report().slices
    }

    fn __getitem__<'py>(&self, py: Python<'py>, index: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyDict>> {
        let index: i128 = index.extract().map_err(|_| arguments::wrong_type(index, "a slice's index", "an integer"))?;
        let from_start = if index < 0 { index + self.__len__() as i128 } else { index };
        let missing = |_| {
            exception(ErrorKind::Index, format!("there is no slice {index}: the expression has {}", self.__len__()))
        };
        let ranges = PyDict::new(py);
        for (label, range) in self.0.expression.slice(from_start.try_into().map_err(missing)?).or_raise()? {
            ranges.set_item(label, [range.start, range.end])?;
        }
        Ok(ranges)
    }

    fn __iter__<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyIterator>> {
        let builtins = this.py().import("builtins")?;
        let indices = builtins.call_method1("range", (this.get().__len__(),))?;
        builtins.call_method1("map", (this.getattr("__getitem__")?, indices))?.try_iter()
    }
}
