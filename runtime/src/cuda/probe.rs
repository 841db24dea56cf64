//! Tries a GPU's tensor cores on products with known results, since no test without one can vouch for them.

use std::sync::Arc;

use einjit_codegen::cuda::Artifact;
use einjit_ir::{Result, Specialized};

use super::{Gpu, GpuExecutable, GpuStream, GpuTensor, Settings, layout_of};
use crate::Tensor;

const SIDE: usize = 32;

/// Each half type, and each way that each factor can lie in its tile.
const PROGRAM: &str = "input x: f32[32, 32]\ninput y: f32[32, 32]
    output cast(einsum('ik,kj->ij', cast(x, f16), cast(y, f16)), f32), \
           cast(einsum('ki,jk->ij', cast(x, bf16), cast(y, bf16)), f32)";

/// The answer is kept.
pub(super) fn tensor_cores_work(gpu: &'static Gpu, settings: &Settings) -> Result<bool> {
    if let Some(&known) = gpu.tensor_cores_work.get() {
        return Ok(known);
    }
    // Such small whole numbers have exact sums in both types.
    let x = |i: usize, j: usize| ((i * i + 3 * j + i * j / 3) % 5) as f32 - 2.0;
    let y = |i: usize, j: usize| ((5 * i + j * j + i * j / 2) % 7) as f32 - 3.0;
    let matrix = |entry: &dyn Fn(usize, usize) -> f32| -> Vec<f32> {
        (0..SIDE * SIDE).map(|position| entry(position / SIDE, position % SIDE)).collect()
    };
    let expected = [
        matrix(&|i, j| (0..SIDE).map(|k| x(i, k) * y(k, j)).sum()),
        matrix(&|i, j| (0..SIDE).map(|k| x(k, i) * y(j, k)).sum()),
    ];

    let stream = GpuStream::new(gpu.ordinal())?;
    let upload = |elements| GpuTensor::upload(&Tensor::from_vec(elements, &[SIDE, SIDE])?, &stream);
    let inputs = [upload(matrix(&x))?, upload(matrix(&y))?];
    let (program, layouts) = (Specialized::of(PROGRAM.parse()?)?, inputs.iter().map(layout_of).collect::<Vec<_>>());
    let artifact = Artifact::new(&program, &layouts, None, true)?;
    let results = GpuExecutable::load(gpu, Arc::new(program), layouts, artifact, settings)?.run(&inputs, &stream)?;
    let results = results.iter().map(|result| result.download()?.to_vec::<f32>()).collect::<Result<Vec<_>>>()?;
    Ok(*gpu.tensor_cores_work.get_or_init(|| results == expected))
}
