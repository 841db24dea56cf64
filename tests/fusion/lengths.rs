//! Programs whose lengths share plans and leaves: each length must still get its own result.

use einjit::{BackendProgram, Isa, Options, Tensor, compile_with};

use crate::{draw_inputs, numbers};

/// Both ends of some size classes, and their primes. Pairs are also equal, or a multiple of each other.
const LENGTHS: [(usize, usize); 12] = [
    (9, 14),
    (14, 9),
    (11, 11),
    (13, 11),
    (12, 24),
    (28, 15),
    (23, 46),
    (29, 67),
    (47, 3),
    (66, 33),
    (67, 10),
    (101, 20),
];

const STEPS: &[&str] = &[
    "y = softmax(x, axis=1) + softmax(x * 2, axis=0)",
    "y = matmul(einsum('ij,kj->ik', x, x), x)",
    "y = einsum('ii->i', einsum('ij,kj->ik', x, x))",
    "y = einsum('i,ij,j->', v, exp(x), sum(x, axis=0))",
    "y = var(x, axis=0) + mean(x) + max(x * x, axis=0)",
    "y = pow(x, 12) / 12 + 24",
    "y = slice(x, 1, None, 0) - slice(x, 0, -1, 0)",
    "y = flip(slice(x, 0, 12, 0), 1) + 1",
    "y = sum(concat([x, x * x], axis=1), axis=0)",
    "y = flip(stack([x, -x, x], axis=1), 1)",
    "y = select(reshape(cube, (n, 6, 2, m)), 1, 4) * reshape(x, (n, 1, m))",
    "y = sum(reshape(cube, (m, 12, n)), axis=1)",
    "y = take(cube, at, axis=1) * reshape(x, (n, 1, 1, m))",
    "y = take(reshape(transpose(cube, (0, 2, 1, 3)), (n, 12, m)), at, axis=1)",
    "y = scatter_add(cube, at, slice(cube, 0, 1, 1) * 2, axis=1)",
    "z = cast(x, 'c128')\ny = abs(einsum('ij,kj->ki', z, z * z))",
    "y = logsumexp(einsum('ij,iabj->iab', x, cube), axis=0)",
    "y = mean(tanh(einsum('ij,i->ij', x, v)))\noutput y\ntransform value_and_grad(x, v)",
];

/// The same elements as `tensor`: row-major, column-major, or with a gap after each row.
fn laid_out(tensor: &Tensor, layout: usize) -> Tensor {
    let (shape, last) = (tensor.shape(), tensor.shape().len() - 1);
    let reversed: Vec<usize> = (0..=last).rev().collect();
    match layout {
        1 => tensor.transpose(&reversed).unwrap().to_row_major().unwrap().transpose(&reversed).unwrap(),
        2 => {
            let (bytes, size) = (tensor.to_bytes().unwrap(), tensor.dtype().size());
            let padded: Vec<u8> =
                bytes.chunks(shape[last] * size).flat_map(|row| [row, &row[..size]].concat()).collect();
            let wider = [&shape[..last], &[shape[last] + 1]].concat();
            Tensor::from_bytes(tensor.dtype(), &padded, &wider).unwrap().slice(last, 0..shape[last]).unwrap()
        }
        _ => tensor.clone(),
    }
}

#[test]
fn each_member_of_a_family_gets_its_own_result() {
    for (number, step) in STEPS.iter().enumerate() {
        for (round, (n, m)) in LENGTHS.into_iter().enumerate() {
            let sized = step.replace("(n,", &format!("({n},")).replace("(m,", &format!("({m},"));
            let sized = sized.replace(" n)", &format!(" {n})")).replace(" m)", &format!(" {m})"));
            let ending = if step.contains("output") { "" } else { "output y" };
            let inputs =
                format!("input x: f64[{n}, {m}]\ninput v: f64[{n}]\ninput cube: f64[{n}, 3, 4, {m}]\ninput at: i64[5]");
            let source = format!("{inputs}\n{sized}\n{ending}");
            let program: BackendProgram = source.parse().unwrap_or_else(|error| panic!("{error}"));
            // Neighbours in the list have one class and one layout, so the second fills in the plan of the first.
            let layout = (number + round / 2) % 3;
            let inputs: Vec<Tensor> = draw_inputs(&program).iter().map(|input| laid_out(input, layout)).collect();
            let run = |options: Options| {
                numbers(&compile_with(&program, &inputs, &options.fallback(false)).unwrap().run(&inputs).unwrap())
            };
            let expected = run(Options::default().backend("interpreter")).concat();
            for isa in Isa::available() {
                let got = run(Options::default().isa(isa)).concat();
                let is_near = |(got, wanted): (&f64, &f64)| (got - wanted).abs() <= 1e-11 * wanted.abs().max(1e2);
                assert!(got.len() == expected.len() && got.iter().zip(&expected).all(is_near), "{isa}:\n{source}");
            }
        }
    }
}
