//! One einsum in one call.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use rustc_hash::FxHasher;

use crate::backend::JIT;
use crate::cache::Shared;
use crate::compile::compile_owned;
use crate::device::cpu::memory_of;
use crate::{BackendProgram, Compiled, Options, Result, Semiring, Tensor, TensorType};

/// Contracts `operands` as NumPy's `einsum` does, and returns a new row-major array.
///
/// The first call with these subscripts, types and shapes compiles, with the default [`Options`]. The process keeps
/// the code in a cache of bounded size, which [`cache_info`](crate::cache_info) describes.
///
/// ```
/// use einjit::Tensor;
///
/// let a = Tensor::from_vec(vec![1.0f32, 2.0, 3.0, 4.0], &[2, 2])?;
/// assert_eq!(einjit::einsum("ij,jk->ik", &[a.clone(), a])?.to_vec::<f32>()?, [7.0, 10.0, 15.0, 22.0]);
/// # Ok::<(), einjit::Error>(())
/// ```
pub fn einsum(subscripts: &str, operands: &[Tensor]) -> Result<Tensor> {
    crate::expression::only_result(cached(subscripts, operands)?.1.run(operands)?)
}

/// The subscripts and their code. It looks at how `operands` are laid out, and hands them to nobody.
pub(crate) fn cached(subscripts: &str, operands: &[Tensor]) -> Result<Arc<(String, Compiled)>> {
    let types = || operands.iter().map(|operand| (operand.dtype(), operand.shape()));
    let mut hasher = FxHasher::default();
    subscripts.hash(&mut hasher);
    types().for_each(|ty| ty.hash(&mut hasher));
    let fits =
        |(known, code): &(String, Compiled)| known == subscripts && code.signature.check_inputs(operands).is_ok();
    Shared::get().get_or_make(hasher.finish(), fits, || {
        let types: Vec<_> = types().map(|(dtype, shape)| TensorType::new(dtype, shape)).collect();
        let program = BackendProgram::einsum(subscripts, &types, Semiring::default(), None)?;
        let compiled = compile_owned(program, operands, &Options::default().backend(JIT))?;
        let bytes = memory_of(&compiled);
        Ok(((subscripts.to_owned(), compiled), bytes))
    })
}
