//! `einsum`: one contraction, compiled once for each layout of its operands.

use std::borrow::Cow;
use std::hash::BuildHasher;
use std::sync::Arc;

use einjit::internal::Shared;
use einjit::{BackendProgram, Builder, DType, ErrorKind, Semiring, Specialized, TensorType};
use numpy::{PyArrayDescr, PyUntypedArray};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyCapsule, PyDict, PyList, PyString, PyTuple};
use rustc_hash::FxBuildHasher;

use crate::adapters::{NamedTypes, first_adapter, parse_types};
use crate::arguments::{self, Path};
use crate::call::Call;
use crate::dlpack::{Lent, Place};
use crate::errors::{OrRaise, exception};
use crate::function::Function;
use crate::openmp::on_openmp;
use crate::operands::{Operands, dtype_of};
use crate::order::Order;

/// A [`Function`] compiles later, so its size is a guess.
const BYTES_PER_OPERAND: usize = 8_000;

/// Everything that decides an einsum's code, but for its operands.
#[derive(Default, PartialEq, Eq, Hash)]
struct Contraction<'a> {
    subscripts: Cow<'a, str>,
    /// `None` has the defaults, and makes the commonest calls the quickest to hash and compare.
    choices: Option<Arc<Choices>>,
}

#[derive(Default, PartialEq, Eq, Hash)]
struct Choices {
    semiring: Semiring,
    /// What every operand is cast to, in place of promotion.
    dtype: Option<DType>,
    order: Order,
    path: Option<Path>,
    /// How many operands follow the einsum's: none, `alpha`, then the old result, or `alpha`, `beta` and the old result.
    trailing: usize,
}

impl Contraction<'_> {
    /// The call for `operands`, from the cache that the process shares.
    #[inline(always)]
    fn cached(&self, py: Python<'_>, operands: &Operands<'_>) -> PyResult<Arc<(Contraction<'static>, Call)>> {
        Shared::get().get_or_make(
            FxBuildHasher.hash_one((self, operands.layouts())),
            |(contraction, call): &(Contraction<'static>, Call)| contraction == self && call.fits(operands),
            || self.entry(py, operands),
        )
    }

    /// With its size.
    #[cold]
    fn entry(&self, py: Python<'_>, operands: &Operands<'_>) -> PyResult<((Contraction<'static>, Call), usize)> {
        let owned = Contraction { subscripts: self.subscripts.to_string().into(), choices: self.choices.clone() };
        let types = operands.arrays().map(|(dtype, shape, _)| TensorType::new(dtype, &shape));
        let defaults = Choices::default();
        let choices = self.choices.as_deref().unwrap_or(&defaults);
        let program = choices.program(&self.subscripts, types).or_raise()?;
        let call = Call::compile(py, program, operands, &arguments::options(None, None)?, &choices.order)?;
        let bytes = call.bytes() + self.subscripts.len();
        Ok(((owned, call), bytes))
    }
}

impl Choices {
    fn new(semiring: &str, dtype: Option<DType>, order: Order, path: Option<Path>) -> PyResult<Self> {
        let choices = Self { semiring: semiring.parse().or_raise()?, dtype, order, path, trailing: 0 };
        if choices.semiring != Semiring::Sum
            && let Some(dtype) = dtype.filter(|dtype| !dtype.is_float())
        {
            let message =
                format!("the {semiring} semiring needs a real floating-point dtype, not {}", dtype.numpy_name());
            return Err(exception(ErrorKind::Type, message));
        }
        Ok(choices)
    }

    fn program(&self, subscripts: &str, types: impl Iterator<Item = TensorType>) -> einjit::Result<BackendProgram> {
        let Choices { semiring, dtype, order, path, trailing } = self;
        let mut builder = Builder::new();
        let operands = types.enumerate().map(|(position, ty)| {
            let needs_cast = dtype.filter(|&dtype| dtype != ty.dtype);
            let input = builder.input(format!("operand{position}"), ty)?;
            needs_cast.map_or(Ok(input), |dtype| builder.cast(input, dtype))
        });
        let operands = operands.collect::<einjit::Result<Vec<_>>>()?;
        let (operands, trailing) = operands.split_at(operands.len().saturating_sub(*trailing));
        let mut result = builder.einsum_with(subscripts, operands, *semiring, path.as_deref())?;
        if let [alpha, ref rest @ ..] = *trailing {
            result = builder.multiply(alpha, result)?;
            if let Some(&old) = rest.last() {
                if builder.ty(old) != builder.ty(result) {
                    let [old, result] = [old, result].map(|value| builder.shape(value).unwrap_or_default());
                    let message = format!("out has shape {:?}, but the result has shape {:?}", &old[..], &result[..]);
                    return Err(einjit::Error::new(ErrorKind::Value, message));
                }
                let scaled = if let [beta, _] = *rest { builder.multiply(beta, old)? } else { old };
                result = builder.add(result, scaled)?;
            }
        }
        if let Some(axes) = order.axes(builder.ty(result).rank()) {
            result = builder.transpose(result, &Vec::from_iter(axes.iter().map(|&axis| axis as i64)))?;
        }
        builder.finish_named(&[("result", result)])
    }
}

/// Evaluates an Einstein summation, as `numpy.einsum` does.
///
/// The first call with given subscripts, types, shapes and strides compiles native code, and later calls reuse it.
/// The result is always a new array, row-major unless `order` or `out` says otherwise, or a scalar if it has no axes.
/// PyTorch tensors and JAX arrays give their own kind, and gradients flow through.
/// NumPy computes with `object` and `longdouble` operands, and with those that override `__array_function__`.
/// `optimize` takes a path, or an optimizer of opt_einsum or cotengra; any other setting leaves the order to einjit.
/// `semiring` is "sum", "log" for the log-sum-exp of sums, or "max" for the maximum of sums.
/// With `alpha` or `beta`, the result is `alpha * einsum + beta * out`, in one pass.
#[pyfunction]
#[pyo3(
    signature = (*arguments, **keywords),
    text_signature = "(*operands, out=None, dtype=None, order='K', casting='safe', optimize=False, semiring='sum', alpha=1, beta=0)"
)]
pub fn einsum<'py>(
    arguments: &Bound<'py, PyTuple>,
    keywords: Option<&Bound<'py, PyDict>>,
) -> PyResult<Bound<'py, PyAny>> {
    static GENERAL_FORM: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    let (py, mut items) = (arguments.py(), arguments.iter());
    if keywords.is_none()
        && items.len() > 1
        && let Some(Ok(subscripts)) = items.next().map(Bound::cast_into::<PyString>)
        && let Some(result) = contract_plain(py, arguments::text(&subscripts, "the subscripts")?, items)?
    {
        return Ok(result);
    }
    match first_adapter(arguments)? {
        Some(adapter) => adapter.call_method(intern!(py, "einsum"), arguments, keywords),
        None => GENERAL_FORM.import(py, "einjit._einsum", "einsum")?.call(arguments, keywords),
    }
}

/// `None` unless generated code can read all of `arrays` as they are.
#[inline(always)]
pub fn contract_plain<'py>(
    py: Python<'py>,
    subscripts: &str,
    arrays: impl IntoIterator<Item = Bound<'py, PyAny>>,
) -> PyResult<Option<Bound<'py, PyAny>>> {
    let contraction = Contraction { subscripts: subscripts.into(), choices: None };
    let mut operands = Operands::default();
    if !operands.read_plain(arrays) {
        return Ok(None);
    }
    contraction.cached(py, &operands)?.1.run_as_einsum(py, &operands, None).map(Some)
}

/// `einsum` with its keywords checked. Returns `out` if it could write there, and otherwise a new result.
#[pyfunction]
pub fn contract<'py>(
    subscripts: &Bound<'py, PyString>,
    arrays: &Bound<'py, PyList>,
    semiring: &str,
    dtype: Option<&Bound<'py, PyArrayDescr>>,
    column_major: bool,
    path: Option<Path>,
    out: Option<Bound<'py, PyUntypedArray>>,
) -> PyResult<Bound<'py, PyAny>> {
    let py = arrays.py();
    let unsupported = |dtype| exception(ErrorKind::Type, format!("einjit cannot compute in {dtype}"));
    let dtype = dtype.map(|dtype| dtype_of(dtype).ok_or_else(|| unsupported(dtype))).transpose()?;
    let order = if column_major { Order::ColumnMajor } else { out.as_ref().map(Order::of).unwrap_or_default() };
    let choices = Choices::new(semiring, dtype, order, path)?;
    let contraction = Contraction {
        subscripts: arguments::text(subscripts, "the subscripts")?.into(),
        choices: (choices != Choices::default()).then(|| Arc::new(choices)),
    };
    let mut operands = Operands::default();
    operands.read(arrays)?;
    let (_, call) = &*contraction.cached(py, &operands)?;
    match out {
        Some(out) if call.try_run_into(&operands, &out)? => Ok(out.into_any()),
        _ => call.run_as_einsum(py, &operands, None),
    }
}

/// `alpha * einsum + beta * out` in the type of `alpha`. The last `trailing` of `arrays` are `alpha`, then `beta` unless it
/// is 0 or 1, and then `out` unless `beta` is 0. Returns `out` if it could write there, and otherwise a new result.
#[pyfunction]
pub fn update<'py>(
    subscripts: &str,
    arrays: &Bound<'py, PyList>,
    trailing: usize,
    dtype: &Bound<'py, PyArrayDescr>,
    path: Option<Path>,
    out: Option<Bound<'py, PyUntypedArray>>,
) -> PyResult<Bound<'py, PyAny>> {
    let order = out.as_ref().map(Order::of).unwrap_or_default();
    let choices = Choices { dtype: dtype_of(dtype), order, path, trailing, ..Choices::default() };
    let (contraction, mut operands) =
        (Contraction { subscripts: subscripts.into(), choices: Some(Arc::new(choices)) }, Operands::default());
    operands.read(arrays)?;
    let (_, call) = &*contraction.cached(arrays.py(), &operands)?;
    match out {
        Some(out) if call.try_run_into(&operands, &out)? => Ok(out.into_any()),
        _ => call.run_as_einsum(arrays.py(), &operands, None),
    }
}

/// The function that an adapter runs for `einsum`, with operands of these types.
#[pyfunction]
pub fn einsum_function(
    subscripts: &Bound<'_, PyString>,
    types: NamedTypes,
    semiring: &str,
    dtype: Option<&str>,
    path: Option<Path>,
) -> PyResult<Function> {
    let choices = Choices::new(semiring, dtype.map(str::parse).transpose().or_raise()?, Order::RowMajor, path)?;
    let types = parse_types(types)?.into_iter().map(|(dtype, shape)| TensorType::new(dtype, &shape));
    let program = choices.program(arguments::text(subscripts, "the subscripts")?, types).and_then(Specialized::of);
    Ok(Function::new(program.or_raise()?, &arguments::options(None, None)?, None))
}

/// A plain einsum of DLPack capsules of the host's memory, as `Function.run` would do it.
#[pyfunction]
pub fn contract_lent<'py>(
    subscripts: &Bound<'py, PyString>,
    capsules: &Bound<'py, PyList>,
    openmp: bool,
) -> PyResult<Bound<'py, PyCapsule>> {
    type Entry = (Box<str>, Vec<TensorType>, Function);
    let (subscripts, (arrays, place)) = (arguments::text(subscripts, "the subscripts")?, Lent::read_all(capsules)?);
    if place != Place::HOST {
        return Err(exception(ErrorKind::Value, format!("the operands are on {place}")));
    }
    let types = || arrays.iter().map(|array| TensorType::new(array.dtype, &array.shape));
    let hash = arrays.iter().fold(FxBuildHasher.hash_one(subscripts), |hash, array| {
        FxBuildHasher.hash_one((hash, array.dtype, &array.shape))
    });
    let make = || {
        let program = Choices::default().program(subscripts, types()).or_raise()?;
        let entry: Entry =
            (subscripts.into(), types().collect(), Function::of(program, &arguments::options(None, None)?)?);
        Ok::<_, PyErr>((entry, BYTES_PER_OPERAND * arrays.len()))
    };
    let fits = |known: &Entry| *known.0 == *subscripts && known.1.iter().cloned().eq(types());
    let entry = Shared::get().get_or_make(hash, fits, make)?;
    Ok(on_openmp(openmp, || entry.2.run_on_host(capsules.py(), arrays, None))?.remove(0))
}

/// `einsum_function` of these arguments, which are hashable, from the cache that the process shares.
#[pyfunction]
#[pyo3(signature = (*arguments))]
pub fn cached_einsum_function(arguments: &Bound<'_, PyTuple>) -> PyResult<Py<PyAny>> {
    let py = arguments.py();
    let make = || {
        let function = wrap_pyfunction!(einsum_function, py)?.call1(arguments)?.unbind();
        Ok::<_, PyErr>(((arguments.clone().unbind(), function), BYTES_PER_OPERAND * arguments.get_item(1)?.len()?))
    };
    let fits = |(known, _): &(Py<PyTuple>, Py<PyAny>)| arguments.eq(known).unwrap_or(false);
    Ok(Shared::get().get_or_make(arguments.hash()? as u64, fits, make)?.1.clone_ref(py))
}
