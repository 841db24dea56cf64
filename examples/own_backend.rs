//! A third-party backend: `ndarray`'s arrays under the twelve required functions, registered and checked.
//!
//! `cargo run --example own_backend --features ndarray`

use std::collections::BTreeMap;
use std::ops::{Add, Div, Mul, Sub};

use einjit::ndarray::{to_array, to_tensor};
use einjit::{
    BackendArray, BackendFunctions, CheckOptions, DType, Error, ErrorKind, Result, Stability, Subscripts, Tensor,
};
use ndarray::{ArrayD, Axis, IxDyn};

/// Elements are `f64`, which indices are held in too.
#[derive(Clone, Debug)]
struct Array(DType, ArrayD<f64>);

impl BackendArray for Array {
    fn shape(&self) -> &[usize] {
        self.1.shape()
    }

    fn dtype(&self) -> DType {
        self.0
    }

    fn from_tensor(tensor: &Tensor) -> Result<Self> {
        match tensor.dtype() {
            DType::F64 => Ok(Self(DType::F64, to_array(tensor)?)),
            DType::I64 => Ok(Self(DType::I64, to_array(tensor)?.mapv(|index: i64| index as f64))),
            other => Err(Error::new(ErrorKind::Unsupported, format!("this backend has no {other} arrays"))),
        }
    }

    fn to_tensor(&self) -> Result<Tensor> {
        if self.0 == DType::I64 { to_tensor(&self.1.mapv(|index| index as i64)) } else { to_tensor(&self.1) }
    }
}

macro_rules! operators {
    ($($operator:ident $method:ident),*) => {$(
        impl $operator for Array {
            type Output = Result<Self>;

            fn $method(self, other: Self) -> Result<Self> {
                Ok(Self(self.0, (&self.1).$method(&other.1)))
            }
        }
    )*};
}

operators!(Add add, Sub sub, Mul mul, Div div);

struct Functions;

/// Unlike `f64::max`, it passes on a NaN.
fn larger(x: f64, y: f64) -> f64 {
    if x > y || x.is_nan() { x } else { y }
}

fn reduce(x: &Array, axes: &[usize], keepdims: bool, start: f64, combine: fn(f64, f64) -> f64) -> Result<Array> {
    let along = |array: ArrayD<f64>, &axis: &usize| {
        let folded = array.fold_axis(Axis(axis), start, |&total, &element| combine(total, element));
        if keepdims { folded.insert_axis(Axis(axis)) } else { folded }
    };
    Ok(Array(x.0, axes.iter().rfold(x.1.clone(), along)))
}

fn bad_shape(cause: impl ToString) -> Error {
    Error::new(ErrorKind::Value, cause.to_string())
}

impl BackendFunctions for Functions {
    type Array = Array;

    fn exp(&self, x: &Array) -> Result<Array> {
        Ok(Array(x.0, x.1.exp()))
    }

    fn log(&self, x: &Array) -> Result<Array> {
        Ok(Array(x.0, x.1.ln()))
    }

    fn sum(&self, x: &Array, axes: &[usize], keepdims: bool) -> Result<Array> {
        reduce(x, axes, keepdims, 0.0, f64::add)
    }

    fn max(&self, x: &Array, axes: &[usize], keepdims: bool) -> Result<Array> {
        reduce(x, axes, keepdims, f64::NEG_INFINITY, larger)
    }

    fn min(&self, x: &Array, axes: &[usize], keepdims: bool) -> Result<Array> {
        reduce(x, axes, keepdims, f64::INFINITY, |x, y| -larger(-x, -y))
    }

    fn maximum(&self, x: &Array, y: &Array) -> Result<Array> {
        // The operators are where `ndarray` broadcasts both sides.
        let mut result = &x.1 + &y.1;
        result.assign(&x.1);
        result.zip_mut_with(&y.1, |x, &y| *x = larger(*x, y));
        Ok(Array(x.0, result))
    }

    fn reshape(&self, x: &Array, shape: &[usize]) -> Result<Array> {
        Ok(Array(x.0, x.1.to_shape(shape).map_err(bad_shape)?.into_owned()))
    }

    fn broadcast_to(&self, x: &Array, shape: &[usize]) -> Result<Array> {
        Ok(Array(x.0, x.1.broadcast(shape).ok_or_else(|| bad_shape("cannot broadcast"))?.to_owned()))
    }

    fn stack(&self, parts: &[Array], axis: usize) -> Result<Array> {
        let views: Vec<_> = parts.iter().map(|part| part.1.view()).collect();
        Ok(Array(parts[0].0, ndarray::stack(Axis(axis), &views).map_err(bad_shape)?))
    }

    fn concat(&self, parts: &[Array], axis: usize) -> Result<Array> {
        let views: Vec<_> = parts.iter().map(|part| part.1.view()).collect();
        Ok(Array(parts[0].0, ndarray::concatenate(Axis(axis), &views).map_err(bad_shape)?))
    }

    fn take(&self, x: &Array, indices: &Array, axis: usize) -> Result<Array> {
        let extent = x.shape()[axis];
        let position = |&index: &f64| match if index < 0.0 { index + extent as f64 } else { index } {
            position if (0.0..extent as f64).contains(&position) => Ok(position as usize),
            _ => Err(Error::index_out_of_range(index as i128, extent)),
        };
        let taken = x.1.select(Axis(axis), &indices.1.iter().map(position).collect::<Result<Vec<_>>>()?);
        self.reshape(&Array(x.0, taken), &[&x.shape()[..axis], indices.shape(), &x.shape()[axis + 1..]].concat())
    }

    /// Visits every combination of the labels' values.
    fn einsum(&self, subscripts: &Subscripts, operands: &[Array], _path: Option<&[Vec<usize>]>) -> Result<Array> {
        let mut extents = BTreeMap::new();
        for (&label, &extent) in subscripts.inputs.iter().flatten().zip(operands.iter().flat_map(Array::shape)) {
            extents
                .entry(label)
                .and_modify(|known| *known = if extent == 1 { *known } else { extent })
                .or_insert(extent);
        }
        let shape: Vec<_> = subscripts.output.iter().map(|label| extents[label]).collect();
        let mut result = ArrayD::zeros(&shape[..]);
        for point in ndarray::indices(extents.values().copied().collect::<Vec<_>>()) {
            // An axis of extent 1 stretches to its label's.
            let index = |term: &[char], shape: &[usize]| {
                let along = |(label, extent): (&char, &usize)| point[extents.range(..label).count()] % extent;
                IxDyn(&term.iter().zip(shape).map(along).collect::<Vec<_>>())
            };
            let factors = subscripts.inputs.iter().zip(operands).map(|(term, x)| x.1[index(term, x.shape())]);
            result[index(&subscripts.output, &shape)] += factors.product::<f64>();
        }
        Ok(Array(operands[0].0, result))
    }
}

fn main() -> Result<()> {
    einjit::register_backend("ndarray", Functions, None, Some(|_| true))?;

    let options = CheckOptions::default().dtypes(&[DType::F64]).modes(&[Stability::Unstable]).tolerances(1e-12, 1e-12);
    let summary = einjit::check_backend("ndarray", &options)?;
    println!("{} cases match the interpreter; {} need optional functions", summary.passed, summary.unsupported.len());

    // The array type is enough to choose the backend.
    let program = "input x: f64[n]\ny = sum(x * x)\noutput y".parse()?;
    let inputs = [Array(DType::F64, ndarray::array![3.0, 4.0].into_dyn())];
    assert_eq!(einjit::compile(&program, &inputs)?(&inputs)?[0].1.sum(), 25.0);
    Ok(())
}
