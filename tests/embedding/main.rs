//! einjit inside other Rust programs: in a host's Cranelift module, in one call, and on `ndarray`'s arrays.

#[cfg(feature = "ndarray")]
mod arrays;
mod host_module;

use einjit::{ErrorKind, Result, Tensor};

#[track_caller]
fn fails<T: std::fmt::Debug>(result: Result<T>, kind: ErrorKind, words: &str) {
    let error = result.unwrap_err();
    assert!(error.kind() == kind && error.to_string().contains(words), "{error:?}");
}

#[test]
fn cached_einsums_keep_subscripts_types_shapes_and_strides_apart() {
    let square = Tensor::from_vec(vec![1, 2, 3, 4], &[2, 2]).unwrap();
    let einsum = |subscripts, operand: &Tensor| einjit::einsum(subscripts, std::slice::from_ref(operand));
    for _ in 0..2 {
        assert_eq!(einsum("ij->i", &square).unwrap().to_vec::<i32>().unwrap(), [3, 7]);
        assert_eq!(einsum("ij->j", &square).unwrap().to_vec::<i32>().unwrap(), [4, 6]);
        assert_eq!(einsum("ij->i", &square.transpose(&[1, 0]).unwrap()).unwrap().to_vec::<i32>().unwrap(), [4, 6]);
        assert_eq!(einsum("ij->i", &square.reshape(&[1, 4]).unwrap()).unwrap().to_vec::<i32>().unwrap(), [10]);
        let halves = Tensor::from_vec(vec![0.5; 4], &[2, 2]).unwrap();
        assert_eq!(einsum("ij->i", &halves).unwrap().to_vec::<f64>().unwrap(), [1.0, 1.0]);
    }
    fails(einsum("ij->k", &square), ErrorKind::Value, "`k`");
}
