//! The encoding of each vector operation, as a pair: for AVX2, and for AVX-512.

use einjit_ir::{CompareOp, DType};
use iced_x86::Code::{self, *};

use crate::cpu::leaf::code::Arithmetic;

pub(super) type Pair = [Code; 2];

pub(super) const LOAD: Pair = [VEX_Vmovups_ymm_ymmm256, EVEX_Vmovups_zmm_k1z_zmmm512];
pub(super) const LOAD_32: Pair = [VEX_Vmovss_xmm_m32, EVEX_Vmovss_xmm_k1z_m32];
pub(super) const LOAD_64: Pair = [VEX_Vmovsd_xmm_m64, EVEX_Vmovsd_xmm_k1z_m64];
pub(super) const LOAD_128: Pair = [VEX_Vmovups_xmm_xmmm128, EVEX_Vmovups_xmm_k1z_xmmm128];
pub(super) const STORE: Pair = [VEX_Vmovups_ymmm256_ymm, EVEX_Vmovups_zmmm512_k1z_zmm];
pub(super) const PERMUTE: Pair = [VEX_Vpermps_ymm_ymm_ymmm256, EVEX_Vpermps_zmm_k1z_zmm_zmmm512b32];
pub(super) const XOR: Pair = [VEX_Vxorps_ymm_ymm_ymmm256, EVEX_Vxorps_zmm_k1z_zmm_zmmm512b32];

fn by_size(dtype: DType, four: Pair, eight: Pair) -> Pair {
    if dtype.size() == 4 { four } else { eight }
}

/// `None` for what bodies keep out of vector lanes.
pub(super) fn arithmetic(op: Arithmetic, dtype: DType) -> Option<Pair> {
    use Arithmetic::*;
    use DType::{F32, F64};
    Some(match (op, dtype) {
        (And, _) => [VEX_Vandps_ymm_ymm_ymmm256, EVEX_Vandps_zmm_k1z_zmm_zmmm512b32],
        (Or, _) => [VEX_Vorps_ymm_ymm_ymmm256, EVEX_Vorps_zmm_k1z_zmm_zmmm512b32],
        (Xor, _) => XOR,
        (Add, F32) => [VEX_Vaddps_ymm_ymm_ymmm256, EVEX_Vaddps_zmm_k1z_zmm_zmmm512b32_er],
        (Add, F64) => [VEX_Vaddpd_ymm_ymm_ymmm256, EVEX_Vaddpd_zmm_k1z_zmm_zmmm512b64_er],
        (Subtract, F32) => [VEX_Vsubps_ymm_ymm_ymmm256, EVEX_Vsubps_zmm_k1z_zmm_zmmm512b32_er],
        (Subtract, F64) => [VEX_Vsubpd_ymm_ymm_ymmm256, EVEX_Vsubpd_zmm_k1z_zmm_zmmm512b64_er],
        (Multiply, F32) => [VEX_Vmulps_ymm_ymm_ymmm256, EVEX_Vmulps_zmm_k1z_zmm_zmmm512b32_er],
        (Multiply, F64) => [VEX_Vmulpd_ymm_ymm_ymmm256, EVEX_Vmulpd_zmm_k1z_zmm_zmmm512b64_er],
        (Divide, F32) => [VEX_Vdivps_ymm_ymm_ymmm256, EVEX_Vdivps_zmm_k1z_zmm_zmmm512b32_er],
        (Divide, F64) => [VEX_Vdivpd_ymm_ymm_ymmm256, EVEX_Vdivpd_zmm_k1z_zmm_zmmm512b64_er],
        (Max, F32) => [VEX_Vmaxps_ymm_ymm_ymmm256, EVEX_Vmaxps_zmm_k1z_zmm_zmmm512b32_sae],
        (Max, F64) => [VEX_Vmaxpd_ymm_ymm_ymmm256, EVEX_Vmaxpd_zmm_k1z_zmm_zmmm512b64_sae],
        (Min, F32) => [VEX_Vminps_ymm_ymm_ymmm256, EVEX_Vminps_zmm_k1z_zmm_zmmm512b32_sae],
        (Min, F64) => [VEX_Vminpd_ymm_ymm_ymmm256, EVEX_Vminpd_zmm_k1z_zmm_zmmm512b64_sae],
        (Add, _) => by_size(
            dtype,
            [VEX_Vpaddd_ymm_ymm_ymmm256, EVEX_Vpaddd_zmm_k1z_zmm_zmmm512b32],
            [VEX_Vpaddq_ymm_ymm_ymmm256, EVEX_Vpaddq_zmm_k1z_zmm_zmmm512b64],
        ),
        (Subtract, _) => by_size(
            dtype,
            [VEX_Vpsubd_ymm_ymm_ymmm256, EVEX_Vpsubd_zmm_k1z_zmm_zmmm512b32],
            [VEX_Vpsubq_ymm_ymm_ymmm256, EVEX_Vpsubq_zmm_k1z_zmm_zmmm512b64],
        ),
        (Multiply, _) if dtype.size() == 4 => [VEX_Vpmulld_ymm_ymm_ymmm256, EVEX_Vpmulld_zmm_k1z_zmm_zmmm512b32],
        _ => return None,
    })
}

/// `a = b * c + a`
pub(super) fn multiply_add_to(dtype: DType) -> Pair {
    by_size(
        dtype,
        [VEX_Vfmadd231ps_ymm_ymm_ymmm256, EVEX_Vfmadd231ps_zmm_k1z_zmm_zmmm512b32_er],
        [VEX_Vfmadd231pd_ymm_ymm_ymmm256, EVEX_Vfmadd231pd_zmm_k1z_zmm_zmmm512b64_er],
    )
}

/// `a = a * b + c`
pub(super) fn multiply_then_add(dtype: DType) -> Pair {
    by_size(
        dtype,
        [VEX_Vfmadd213ps_ymm_ymm_ymmm256, EVEX_Vfmadd213ps_zmm_k1z_zmm_zmmm512b32_er],
        [VEX_Vfmadd213pd_ymm_ymm_ymmm256, EVEX_Vfmadd213pd_zmm_k1z_zmm_zmmm512b64_er],
    )
}

pub(super) fn sqrt(dtype: DType) -> Pair {
    by_size(
        dtype,
        [VEX_Vsqrtps_ymm_ymmm256, EVEX_Vsqrtps_zmm_k1z_zmmm512b32_er],
        [VEX_Vsqrtpd_ymm_ymmm256, EVEX_Vsqrtpd_zmm_k1z_zmmm512b64_er],
    )
}

pub(super) fn shift_left(dtype: DType) -> Pair {
    by_size(
        dtype,
        [VEX_Vpslld_ymm_ymm_imm8, EVEX_Vpslld_zmm_k1z_zmmm512b32_imm8],
        [VEX_Vpsllq_ymm_ymm_imm8, EVEX_Vpsllq_zmm_k1z_zmmm512b64_imm8],
    )
}

pub(super) fn shift_right(dtype: DType) -> Pair {
    by_size(
        dtype,
        [VEX_Vpsrld_ymm_ymm_imm8, EVEX_Vpsrld_zmm_k1z_zmmm512b32_imm8],
        [VEX_Vpsrlq_ymm_ymm_imm8, EVEX_Vpsrlq_zmm_k1z_zmmm512b64_imm8],
    )
}

/// Into a vector for AVX2, and into a mask register for AVX-512.
pub(super) fn compare(dtype: DType) -> Pair {
    by_size(
        dtype,
        [VEX_Vcmpps_ymm_ymm_ymmm256_imm8, EVEX_Vcmpps_kr_k1_zmm_zmmm512b32_imm8_sae],
        [VEX_Vcmppd_ymm_ymm_ymmm256_imm8, EVEX_Vcmppd_kr_k1_zmm_zmmm512b64_imm8_sae],
    )
}

/// Quiet predicates, of which only "not equal" holds for NaN.
pub(super) fn predicate(op: CompareOp) -> Option<u32> {
    Some(match op {
        CompareOp::Equal => 0x00,
        CompareOp::NotEqual => 0x04,
        CompareOp::Less => 0x11,
        CompareOp::LessEqual => 0x12,
        CompareOp::GreaterEqual => 0x1d,
        CompareOp::Greater => 0x1e,
        _ => return None,
    })
}

pub(super) fn blend(dtype: DType) -> Code {
    if dtype.size() == 4 { EVEX_Vblendmps_zmm_k1z_zmm_zmmm512b32 } else { EVEX_Vblendmpd_zmm_k1z_zmm_zmmm512b64 }
}

pub(super) fn fix_up(dtype: DType) -> Code {
    if dtype.size() == 4 {
        EVEX_Vfixupimmps_zmm_k1z_zmm_zmmm512b32_imm8_sae
    } else {
        EVEX_Vfixupimmpd_zmm_k1z_zmm_zmmm512b64_imm8_sae
    }
}

pub(super) fn mask_to_vector(dtype: DType) -> Code {
    if dtype.size() == 4 { EVEX_Vpmovm2d_zmm_kr } else { EVEX_Vpmovm2q_zmm_kr }
}

pub(super) fn broadcast(bytes: usize) -> Pair {
    match bytes {
        4 => [VEX_Vbroadcastss_ymm_m32, EVEX_Vbroadcastss_zmm_k1z_xmmm32],
        8 => [VEX_Vbroadcastsd_ymm_m64, EVEX_Vbroadcastsd_zmm_k1z_xmmm64],
        16 => [VEX_Vbroadcastf128_ymm_m128, EVEX_Vbroadcastf32x4_zmm_k1z_m128],
        _ => [LOAD[0], EVEX_Vbroadcastf32x8_zmm_k1z_m256],
    }
}

/// The even or the odd 64-bit groups of two vectors, in turn.
pub(super) fn interleave_doubles(odd: bool) -> Pair {
    match odd {
        false => [VEX_Vunpcklpd_ymm_ymm_ymmm256, EVEX_Vunpcklpd_zmm_k1z_zmm_zmmm512b64],
        true => [VEX_Vunpckhpd_ymm_ymm_ymmm256, EVEX_Vunpckhpd_zmm_k1z_zmm_zmmm512b64],
    }
}

/// Each even or each odd 32-bit word, twice.
pub(super) fn duplicate_words(odd: bool) -> Pair {
    match odd {
        false => [VEX_Vmovsldup_ymm_ymmm256, EVEX_Vmovsldup_zmm_k1z_zmmm512],
        true => [VEX_Vmovshdup_ymm_ymmm256, EVEX_Vmovshdup_zmm_k1z_zmmm512],
    }
}
