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
pub(super) const PERMUTE_WITHIN_SQUARES: Pair =
    [VEX_Vpermilps_ymm_ymmm256_imm8, EVEX_Vpermilps_zmm_k1z_zmmm512b32_imm8];
pub(super) const DUPLICATE_DOUBLES: Pair = [VEX_Vmovddup_ymm_ymmm256, EVEX_Vmovddup_zmm_k1z_zmmm512];
pub(super) const TO_HALVES: Pair = [VEX_Vcvtps2ph_xmmm128_ymm_imm8, EVEX_Vcvtps2ph_ymmm256_k1z_zmm_imm8_sae];
pub(super) const TO_SINGLES: Pair = [VEX_Vcvtpd2ps_xmm_ymmm256, EVEX_Vcvtpd2ps_ymm_k1z_zmmm512b64_er];
pub(super) const TO_INTEGERS: Pair = [VEX_Vcvttps2dq_ymm_ymmm256, EVEX_Vcvttps2dq_zmm_k1z_zmmm512b32_sae];
pub(super) const DOUBLES_TO_INTEGERS: Pair = [VEX_Vcvttpd2dq_xmm_ymmm256, EVEX_Vcvttpd2dq_ymm_k1z_zmmm512b64_sae];
pub(super) const FROM_INTEGERS: Pair = [VEX_Vcvtdq2ps_ymm_ymmm256, EVEX_Vcvtdq2ps_zmm_k1z_zmmm512b32_er];
pub(super) const XOR: Pair = [VEX_Vxorps_ymm_ymm_ymmm256, EVEX_Vxorps_zmm_k1z_zmm_zmmm512b32];

fn by_size(dtype: DType, four: Pair, eight: Pair) -> Pair {
    if dtype.size() == 4 { four } else { eight }
}

/// One of the codes for 1, 2, 4 and 8 bytes.
fn by_power(dtype: DType, codes: [Code; 4]) -> Code {
    codes[dtype.size().ilog2() as usize]
}

/// `None` for what bodies keep out of vector lanes.
pub(super) fn arithmetic(op: Arithmetic, dtype: DType) -> Option<Pair> {
    use Arithmetic::*;
    use DType::{F32, F64, I8, I16, I32, I64, U8, U16, U32, U64};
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
        (Add, I8 | U8) => [VEX_Vpaddb_ymm_ymm_ymmm256, EVEX_Vpaddb_zmm_k1z_zmm_zmmm512],
        (Add, I16 | U16) => [VEX_Vpaddw_ymm_ymm_ymmm256, EVEX_Vpaddw_zmm_k1z_zmm_zmmm512],
        (Subtract, I8 | U8) => [VEX_Vpsubb_ymm_ymm_ymmm256, EVEX_Vpsubb_zmm_k1z_zmm_zmmm512],
        (Subtract, I16 | U16) => [VEX_Vpsubw_ymm_ymm_ymmm256, EVEX_Vpsubw_zmm_k1z_zmm_zmmm512],
        (Multiply, I16 | U16) => [VEX_Vpmullw_ymm_ymm_ymmm256, EVEX_Vpmullw_zmm_k1z_zmm_zmmm512],
        (Max, I8) => [VEX_Vpmaxsb_ymm_ymm_ymmm256, EVEX_Vpmaxsb_zmm_k1z_zmm_zmmm512],
        (Max, U8) => [VEX_Vpmaxub_ymm_ymm_ymmm256, EVEX_Vpmaxub_zmm_k1z_zmm_zmmm512],
        (Max, I16) => [VEX_Vpmaxsw_ymm_ymm_ymmm256, EVEX_Vpmaxsw_zmm_k1z_zmm_zmmm512],
        (Max, U16) => [VEX_Vpmaxuw_ymm_ymm_ymmm256, EVEX_Vpmaxuw_zmm_k1z_zmm_zmmm512],
        (Min, I8) => [VEX_Vpminsb_ymm_ymm_ymmm256, EVEX_Vpminsb_zmm_k1z_zmm_zmmm512],
        (Min, U8) => [VEX_Vpminub_ymm_ymm_ymmm256, EVEX_Vpminub_zmm_k1z_zmm_zmmm512],
        (Min, I16) => [VEX_Vpminsw_ymm_ymm_ymmm256, EVEX_Vpminsw_zmm_k1z_zmm_zmmm512],
        (Min, U16) => [VEX_Vpminuw_ymm_ymm_ymmm256, EVEX_Vpminuw_zmm_k1z_zmm_zmmm512],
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
        (Multiply, _) => by_size(
            dtype,
            [VEX_Vpmulld_ymm_ymm_ymmm256, EVEX_Vpmulld_zmm_k1z_zmm_zmmm512b32],
            [INVALID, EVEX_Vpmullq_zmm_k1z_zmm_zmmm512b64],
        ),
        (MultiplyLowWords, _) => [VEX_Vpmuludq_ymm_ymm_ymmm256, INVALID],
        (Max, I32) => [VEX_Vpmaxsd_ymm_ymm_ymmm256, EVEX_Vpmaxsd_zmm_k1z_zmm_zmmm512b32],
        (Max, U32) => [VEX_Vpmaxud_ymm_ymm_ymmm256, EVEX_Vpmaxud_zmm_k1z_zmm_zmmm512b32],
        (Max, I64) => [INVALID, EVEX_Vpmaxsq_zmm_k1z_zmm_zmmm512b64],
        (Max, U64) => [INVALID, EVEX_Vpmaxuq_zmm_k1z_zmm_zmmm512b64],
        (Min, I32) => [VEX_Vpminsd_ymm_ymm_ymmm256, EVEX_Vpminsd_zmm_k1z_zmm_zmmm512b32],
        (Min, U32) => [VEX_Vpminud_ymm_ymm_ymmm256, EVEX_Vpminud_zmm_k1z_zmm_zmmm512b32],
        (Min, I64) => [INVALID, EVEX_Vpminsq_zmm_k1z_zmm_zmmm512b64],
        (Min, U64) => [INVALID, EVEX_Vpminuq_zmm_k1z_zmm_zmmm512b64],
        (ShiftLeft, U32) => [VEX_Vpsllvd_ymm_ymm_ymmm256, EVEX_Vpsllvd_zmm_k1z_zmm_zmmm512b32],
        (ShiftLeft, U64) => [VEX_Vpsllvq_ymm_ymm_ymmm256, EVEX_Vpsllvq_zmm_k1z_zmm_zmmm512b64],
        (ShiftRight, U32) => [VEX_Vpsrlvd_ymm_ymm_ymmm256, EVEX_Vpsrlvd_zmm_k1z_zmm_zmmm512b32],
        (ShiftRight, U64) => [VEX_Vpsrlvq_ymm_ymm_ymmm256, EVEX_Vpsrlvq_zmm_k1z_zmm_zmmm512b64],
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
    match dtype {
        DType::F32 => [VEX_Vcmpps_ymm_ymm_ymmm256_imm8, EVEX_Vcmpps_kr_k1_zmm_zmmm512b32_imm8_sae],
        DType::F64 => [VEX_Vcmppd_ymm_ymm_ymmm256_imm8, EVEX_Vcmppd_kr_k1_zmm_zmmm512b64_imm8_sae],
        DType::I8 => [INVALID, EVEX_Vpcmpb_kr_k1_zmm_zmmm512_imm8],
        DType::U8 => [INVALID, EVEX_Vpcmpub_kr_k1_zmm_zmmm512_imm8],
        DType::I16 => [INVALID, EVEX_Vpcmpw_kr_k1_zmm_zmmm512_imm8],
        DType::U16 => [INVALID, EVEX_Vpcmpuw_kr_k1_zmm_zmmm512_imm8],
        DType::I32 => [INVALID, EVEX_Vpcmpd_kr_k1_zmm_zmmm512b32_imm8],
        DType::U32 => [INVALID, EVEX_Vpcmpud_kr_k1_zmm_zmmm512b32_imm8],
        DType::I64 => [INVALID, EVEX_Vpcmpq_kr_k1_zmm_zmmm512b64_imm8],
        _ => [INVALID, EVEX_Vpcmpuq_kr_k1_zmm_zmmm512b64_imm8],
    }
}

/// AVX2's own, which take no predicate.
pub(super) fn compare_integers(op: CompareOp, dtype: DType) -> Code {
    by_power(
        dtype,
        match op {
            CompareOp::Equal => [
                VEX_Vpcmpeqb_ymm_ymm_ymmm256,
                VEX_Vpcmpeqw_ymm_ymm_ymmm256,
                VEX_Vpcmpeqd_ymm_ymm_ymmm256,
                VEX_Vpcmpeqq_ymm_ymm_ymmm256,
            ],
            CompareOp::Greater if dtype.is_signed() => [
                VEX_Vpcmpgtb_ymm_ymm_ymmm256,
                VEX_Vpcmpgtw_ymm_ymm_ymmm256,
                VEX_Vpcmpgtd_ymm_ymm_ymmm256,
                VEX_Vpcmpgtq_ymm_ymm_ymmm256,
            ],
            _ => [INVALID; 4],
        },
    )
}

/// Those of floats are quiet, and only "not equal" holds for NaN. Integers take their lowest bits.
pub(super) fn predicate(op: CompareOp, dtype: DType) -> Option<u32> {
    let bits = match op {
        CompareOp::Equal => 0x00,
        CompareOp::NotEqual => 0x04,
        CompareOp::Less => 0x11,
        CompareOp::LessEqual => 0x12,
        CompareOp::GreaterEqual => 0x1d,
        CompareOp::Greater => 0x1e,
        _ => return None,
    };
    Some(if dtype.is_float() { bits } else { bits & 7 })
}

/// From `stored` elements side by side to lanes of `size` bytes that hold a `dtype`.
pub(super) fn widen(stored: DType, dtype: DType, size: usize) -> Pair {
    match (stored.size(), size, stored.is_signed()) {
        _ if (stored, dtype) == (DType::F16, DType::F32) => {
            [VEX_Vcvtph2ps_ymm_xmmm128, EVEX_Vcvtph2ps_zmm_k1z_ymmm256_sae]
        }
        _ if dtype == DType::F64 => [VEX_Vcvtps2pd_ymm_xmmm128, EVEX_Vcvtps2pd_zmm_k1z_ymmm256b32_sae],
        (1, 4, false) => [VEX_Vpmovzxbd_ymm_xmmm64, EVEX_Vpmovzxbd_zmm_k1z_xmmm128],
        (1, 4, true) => [VEX_Vpmovsxbd_ymm_xmmm64, EVEX_Vpmovsxbd_zmm_k1z_xmmm128],
        (2, 4, false) => [VEX_Vpmovzxwd_ymm_xmmm128, EVEX_Vpmovzxwd_zmm_k1z_ymmm256],
        (2, 4, true) => [VEX_Vpmovsxwd_ymm_xmmm128, EVEX_Vpmovsxwd_zmm_k1z_ymmm256],
        (1, _, false) => [VEX_Vpmovzxbq_ymm_xmmm32, EVEX_Vpmovzxbq_zmm_k1z_xmmm64],
        (1, _, true) => [VEX_Vpmovsxbq_ymm_xmmm32, EVEX_Vpmovsxbq_zmm_k1z_xmmm64],
        (2, _, false) => [VEX_Vpmovzxwq_ymm_xmmm64, EVEX_Vpmovzxwq_zmm_k1z_xmmm128],
        (2, _, true) => [VEX_Vpmovsxwq_ymm_xmmm64, EVEX_Vpmovsxwq_zmm_k1z_xmmm128],
        (_, _, false) => [VEX_Vpmovzxdq_ymm_xmmm128, EVEX_Vpmovzxdq_zmm_k1z_ymmm256],
        (_, _, true) => [VEX_Vpmovsxdq_ymm_xmmm128, EVEX_Vpmovsxdq_zmm_k1z_ymmm256],
    }
}

/// The lowest `bytes` of each lane of `size`, side by side. AVX-512.
pub(super) fn truncate(size: usize, bytes: usize) -> Code {
    match (size, bytes) {
        (4, 1) => EVEX_Vpmovdb_xmmm128_k1z_zmm,
        (4, _) => EVEX_Vpmovdw_ymmm256_k1z_zmm,
        (_, 1) => EVEX_Vpmovqb_xmmm64_k1z_zmm,
        (_, 2) => EVEX_Vpmovqw_xmmm128_k1z_zmm,
        _ => EVEX_Vpmovqd_ymmm256_k1z_zmm,
    }
}

pub(super) fn blend(dtype: DType) -> Code {
    by_power(
        dtype,
        [
            EVEX_Vpblendmb_zmm_k1z_zmm_zmmm512,
            EVEX_Vpblendmw_zmm_k1z_zmm_zmmm512,
            EVEX_Vblendmps_zmm_k1z_zmm_zmmm512b32,
            EVEX_Vblendmpd_zmm_k1z_zmm_zmmm512b64,
        ],
    )
}

pub(super) fn fix_up(dtype: DType) -> Code {
    if dtype.size() == 4 {
        EVEX_Vfixupimmps_zmm_k1z_zmm_zmmm512b32_imm8_sae
    } else {
        EVEX_Vfixupimmpd_zmm_k1z_zmm_zmmm512b64_imm8_sae
    }
}

pub(super) fn mask_to_vector(dtype: DType) -> Code {
    by_power(dtype, [EVEX_Vpmovm2b_zmm_kr, EVEX_Vpmovm2w_zmm_kr, EVEX_Vpmovm2d_zmm_kr, EVEX_Vpmovm2q_zmm_kr])
}

pub(super) fn broadcast(bytes: usize) -> Pair {
    match bytes {
        1 => [VEX_Vpbroadcastb_ymm_xmmm8, EVEX_Vpbroadcastb_zmm_k1z_xmmm8],
        2 => [VEX_Vpbroadcastw_ymm_xmmm16, EVEX_Vpbroadcastw_zmm_k1z_xmmm16],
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
