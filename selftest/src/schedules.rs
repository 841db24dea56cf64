//! Programs that between them reach each way of scheduling a kernel, which random ones do only now and then.

/// Each one's name and text, for [`Case::around`](super::Case::around).
pub const PROGRAMS: &[(&str, &str)] = &[
    (
        "products with ragged and with whole tiles",
        "input a: f32[70, 37]\ninput b: f32[37, 45]\ninput c: f32[64, 32]\ninput d: f32[96, 32]
         y = einsum('ik,kj->ij', a, b)\nz = einsum('ik,jk->ji', c, d)\noutput y, z",
    ),
    (
        "a product in the largest tiles",
        "input a: f32[32, 250, 8]\ninput b: f32[8, 500]\ny = einsum('bik,kj->bij', a, b)\noutput y",
    ),
    (
        "a product of doubles",
        "input a: f64[3, 130, 22]\ninput b: f64[3, 22, 66]\ny = einsum('bik,bkj->bij', a, b)\noutput y",
    ),
    ("a skinny product", "input a: f32[5, 40]\ninput b: f32[40, 1000]\ny = einsum('ik,kj->ij', a, b)\noutput y"),
    ("a deep product", "input a: f32[16, 9001]\ninput b: f32[9001, 20]\ny = einsum('ik,kj->ij', a, b)\noutput y"),
    (
        "tiny batched products",
        "input a: f32[700, 3, 3]\ninput b: f32[700, 3, 3]\ny = einsum('bik,bkj->bij', a, b)\noutput y",
    ),
    (
        "a product of high rank",
        "input a: f32[2, 3, 4, 2, 3, 4]\ninput b: f32[4, 2, 5, 3, 2]\ny = einsum('abcdef,cghed->hagbf', a, b)\noutput y",
    ),
    (
        "a product with a fused producer and consumer",
        "input x: f32[50, 24]\ninput w: f32[24, 36]\ninput b: f32[36]
         y = tanh(einsum('ik,kj->ij', exp(x / 100), w) / 100 + b)\noutput y",
    ),
    (
        "products of other types",
        "input a: f16[24, 20]\ninput b: i8[24, 20]\ninput c: c64[24, 20]\ninput d: i64[24, 20]
         p = einsum('ik,jk->ij', a, a)\nq = einsum('ik,jk->ij', b, b)\nr = einsum('ik,jk->ij', c, c)
         s = einsum('ik,jk->ij', d, d)\noutput p, q, r, s",
    ),
    (
        "products of half types in both layouts",
        "input a: f16[40, 72]\ninput b: f16[72, 24]\ninput c: bf16[37, 45]\ninput d: bf16[19, 37]
         y = einsum('ik,kj->ij', a, b)\nz = einsum('ki,jk->ij', c, d)\noutput y, z",
    ),
    (
        "products whose arrays want different axes innermost",
        "input a: f32[16, 3, 5, 12]\ninput b: f32[5, 9]\ninput c: f32[18, 10, 12]\ninput d: f32[16, 12, 10]
         y = einsum('abke,kc->ecba', a, b)\nz = einsum('ikl,jlk->ij', c, d)\noutput y, z",
    ),
    (
        "rows in blocks, of which the last is short",
        "input x: f32[211, 96]\ninput w: f32[96, 4]\ncentred = x - mean(x, axis=1, keepdims=True)
         y = softmax(einsum('ik,kj->ij', centred, w) / 1000, axis=1)\noutput y, centred",
    ),
    (
        "products in the max and log semirings",
        "input a: f32[40, 21]\ninput b: f32[21, 33]\ny = einsum('ik,kj->ij', a - 4, b, semiring='max')
         z = einsum('ik,kj->ij', a * 60, b * 60, semiring='log')\noutput y, z",
    ),
    (
        "round shapes, whose extents are written into a GPU's code",
        "input a: f32[7, 8, 32]\ninput b: f32[32, 64]\ninput c: f32[7, 3, 64]\ninput d: f32[64, 7, 8]
         y = einsum('aik,kj->aij', a, b)\nz = softmax(c, axis=2)\noutput y, z, transpose(d, (1, 2, 0))",
    ),
    (
        "a product of gathered rows",
        "input table: f32[30, 16]\ninput indices: i64[50]\ninput w: f32[16, 24]
         y = einsum('ik,kj->ij', take(table, indices, axis=0), w)\noutput y",
    ),
    (
        "reductions along rows",
        "input a: f32[50, 12]\ninput b: f32[9, 300]\ninput c: f64[3, 2049]
         p = sum(a, axis=1)\nq = softmax(b, axis=1)\nr = min(c, axis=1)\noutput p, q, r",
    ),
    ("reductions along columns", "input a: f32[1001, 128]\np = sum(a, axis=0)\nq = logsumexp(a, axis=0)\noutput p, q"),
    ("a sum over several blocks", "input a: f32[300007]\np = sum(a)\nq = max(a)\noutput p, q"),
    (
        "transposes",
        "input a: f32[70, 45]\ninput b: f64[45, 70]\ninput c: u8[2, 3, 5, 4, 3, 7]
         y = transpose(a, (1, 0)) + b\nz = transpose(c, (5, 4, 3, 2, 1, 0))\noutput y, z",
    ),
    (
        "a scatter with repeated indices",
        "input x: f32[20, 6]\ninput indices: i64[15, 9]\ninput v: f32[15, 9, 6]\ny = scatter_add(x, indices, v, axis=0)\noutput y",
    ),
    (
        "a scatter into partial results",
        "input x: f32[5, 4]\ninput indices: i64[2, 4500]\ninput v: f32[2, 4500, 4]\ny = scatter_add(x, indices, v, axis=0)\noutput y",
    ),
    (
        "a scan of small steps, with totals over more than one run of chunks",
        "input table: f32[5, 4]\ninput indices: i64[4171]\ninput w: f32[4, 4]\ninput start: f32[4]
         def step(state, index):
             state = einsum('i,ij->j', state, w, semiring='max') - max(state) + take(table, index, axis=0)
             return state, (argmax(state), state)
         last, (best, total) = scan(step, start, indices, summed=1)\noutput last, best, total",
    ),
    (
        "a scan of large steps, whose batch is cut into blocks",
        "input x: f32[11, 301, 24]\ninput w: f32[24, 24]\ninput start: f32[301, 24]
         def step(h, row):
             h = tanh(einsum('bi,ij->bj', h, w) / 100 + row)
             return h, (sum(h, axis=1), einsum('bi,bj->ij', h, row))
         last, (sums, total) = scan(step, start, x, reverse=True, summed=1)\noutput last, sums, total",
    ),
    (
        "a scan within a while loop",
        "input x: f64[19, 5]\ndef goes_on(carry):\ncount, y = carry\nreturn count < 3
         def step(carry):\ncount, y = carry\nreturn count + 1, cumsum(y, axis=0) / 2
         count, y = while_loop(goes_on, step, (0, x))\noutput count, y",
    ),
];
