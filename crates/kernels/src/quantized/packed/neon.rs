//! Packed operations in NEON, and its dot products and matrix products.
#![allow(unsafe_code)]

use std::arch::aarch64::*;
use std::arch::{asm, is_aarch64_feature_detected};

use half::bf16;

use super::{ByLane, Matrices, Multiplier, Packed, Vector};
use crate::simd::wrap::intrinsics;
use crate::simd::{Neon, Simd};

type Lanes = <Neon as Simd>::I32;

/// The same bits as other elements.
macro_rules! reinterpret {
    ($($open:ident, $close:ident: $type:ty, $from_lanes:ident, $to_lanes:ident;)*) => {$(
        #[inline(always)]
        fn $open(vector: Lanes) -> $type {
            // SAFETY: vectors are made only from a token, so the CPU has NEON.
            unsafe { $from_lanes(vector.into()) }
        }

        #[inline(always)]
        fn $close(simd: Neon, raw: $type) -> Lanes {
            // SAFETY: the token proves that the CPU has NEON.
            simd.ints(unsafe { $to_lanes(raw) })
        }
    )*};
}

reinterpret! {
    bytes, from_bytes: int8x16_t, vreinterpretq_s8_s32, vreinterpretq_s32_s8;
    halves, from_halves: int16x8_t, vreinterpretq_s16_s32, vreinterpretq_s32_s16;
}

impl Packed for Neon {
    const INPUT_OFFSET: u8 = 0;

    #[inline(always)]
    fn load_spread(self, from: &[bf16]) -> Self::F32 {
        self.splat(f32::from_bits(u32::from(from[0].to_bits()) << 16))
    }

    #[inline(always)]
    fn order_zipped(self, zipped: [Lanes; 2]) -> [Lanes; 2] {
        zipped
    }

    #[inline(always)]
    fn order_narrowed(self, bytes: Lanes) -> Lanes {
        bytes
    }

    intrinsics! {
        fn load_bytes(self, from: &[u8]) -> Lanes {
            from_bytes(self, vld1q_s8(from[..16].as_ptr().cast()))
        }

        fn store_bytes(self, vector: Lanes, to: &mut [u8]) {
            vst1q_s8(to[..16].as_mut_ptr().cast(), bytes(vector));
        }

        fn load_widened(self, from: &[u8]) -> Lanes {
            from_halves(self, vmovl_s8(vld1_s8(from[..8].as_ptr().cast())))
        }

        fn high_half(self, vector: Lanes) -> Lanes {
            self.ints(vextq_s32::<2>(vector.into(), vector.into()))
        }

        fn add_halves(self, a: Lanes, b: Lanes) -> Lanes {
            from_halves(self, vaddq_s16(halves(a), halves(b)))
        }

        fn sub_halves(self, a: Lanes, b: Lanes) -> Lanes {
            from_halves(self, vsubq_s16(halves(a), halves(b)))
        }

        // In this and the next, a tile takes each operand apart once for all of its products.
        fn dot_pairs(self, a: Lanes, b: Lanes) -> Lanes {
            let (a, b) = (a.into(), b.into());
            let even = vmull_s16(vmovn_s32(a), vmovn_s32(b));
            self.ints(vmlal_s16(even, vshrn_n_s32::<16>(a), vshrn_n_s32::<16>(b)))
        }

        fn dot_bytes(self, inputs: Lanes, weights: Lanes) -> Lanes {
            let (a, b) = (halves(inputs), halves(weights));
            let even = vmull_s8(vmovn_s16(a), vmovn_s16(b));
            from_halves(self, vmlal_s8(even, vshrn_n_s16::<8>(a), vshrn_n_s16::<8>(b)))
        }

        fn sum_pairs(self, pairs: Lanes) -> Lanes {
            self.ints(vpaddlq_s16(halves(pairs)))
        }

        fn zip_bytes(self, a: Lanes, b: Lanes) -> [Lanes; 2] {
            let (a, b) = (bytes(a), bytes(b));
            [from_bytes(self, vzip1q_s8(a, b)), from_bytes(self, vzip2q_s8(a, b))]
        }

        fn zip_halves(self, a: Lanes, b: Lanes) -> [Lanes; 2] {
            let (a, b) = (halves(a), halves(b));
            [from_halves(self, vzip1q_s16(a, b)), from_halves(self, vzip2q_s16(a, b))]
        }

        fn round_saturating(self, vector: Self::F32) -> Lanes {
            // The conversion saturates, but would turn NaN into zero.
            let lowest = vdupq_n_f32(i16::MIN.into());
            self.ints(vcvtnq_s32_f32(vmaxnmq_f32(vector.into(), lowest)))
        }

        fn narrow(self, vectors: [Lanes; 4], offset: Lanes, floor: Lanes) -> Lanes {
            let [a, b, c, d] = vectors;
            let low = vqaddq_s16(vqmovn_high_s32(vqmovn_s32(a.into()), b.into()), halves(offset));
            let high = vqaddq_s16(vqmovn_high_s32(vqmovn_s32(c.into()), d.into()), halves(offset));
            from_bytes(self, vmaxq_s8(vqmovn_high_s16(vqmovn_s16(low), high), bytes(floor)))
        }

        fn split_quads(self, quads: Lanes) -> [Lanes; 2] {
            let low = vreinterpretq_s32_s16(vmovl_s8(vget_low_s8(bytes(quads))));
            let high = vreinterpretq_s32_s16(vmovl_high_s8(bytes(quads)));
            [self.ints(vuzp1q_s32(low, high)), self.ints(vuzp2q_s32(low, high))]
        }

        fn mask_nibbles(self, stored: Lanes) -> [Lanes; 2] {
            let high = vshrq_n_u8::<4>(vreinterpretq_u8_s32(stored.into()));
            [stored & self.splat_bytes(0x0f), self.ints(vreinterpretq_s32_u8(high))]
        }

        fn split_nibbles(self, nibbles: Lanes) -> [Lanes; 2] {
            // Flipping its top bit turns `weight + 8` into the weight in two's complement.
            let signed = veorq_s8(bytes(nibbles), vdupq_n_s8(0x88_u8.cast_signed()));
            let (even, odd) = (vshrq_n_s8::<4>(vshlq_n_s8::<4>(signed)), vshrq_n_s8::<4>(signed));
            let low = vreinterpretq_s32_s8(vzip1q_s8(even, odd));
            let high = vreinterpretq_s32_s8(vzip2q_s8(even, odd));
            [self.ints(vuzp1q_s32(low, high)), self.ints(vuzp2q_s32(low, high))]
        }
    }
}

/// Proof that this CPU runs `sdot`.
#[derive(Clone, Copy, Debug)]
pub(in crate::quantized) struct DotProduct(Neon);

impl DotProduct {
    pub(super) fn detect(simd: Neon) -> Option<Self> {
        is_aarch64_feature_detected!("dotprod").then_some(Self(simd))
    }
}

/// The instruction's intrinsic is not stable.
#[inline]
#[target_feature(enable = "neon,dotprod")]
fn sdot(mut sums: int32x4_t, a: int32x4_t, b: int32x4_t) -> int32x4_t {
    // SAFETY: it touches these registers only, and the function requires the feature.
    unsafe {
        asm!(
            "sdot {:v}.4s, {:v}.16b, {:v}.16b",
            inout(vreg) sums,
            in(vreg) a,
            in(vreg) b,
            options(pure, nomem, nostack, preserves_flags),
        );
    }
    sums
}

/// Like [`sdot`], with the quad in one lane of `b` for every lane of `a`.
#[inline]
#[target_feature(enable = "neon,dotprod")]
fn sdot_lane<const LANE: usize>(mut sums: int32x4_t, a: int32x4_t, b: int32x4_t) -> int32x4_t {
    // SAFETY: it touches these registers only, and the function requires the feature.
    unsafe {
        asm!(
            "sdot {:v}.4s, {:v}.16b, {:v}.4b[{}]",
            inout(vreg) sums,
            in(vreg) a,
            in(vreg) b,
            const LANE,
            options(pure, nomem, nostack, preserves_flags),
        );
    }
    sums
}

impl ByLane<Neon> for DotProduct {
    intrinsics! {
        fn add(self, sums: Lanes, weights: Lanes, inputs: Lanes, lane: usize) -> Lanes {
            self.0.ints(match lane {
                0 => sdot_lane::<0>(sums.into(), weights.into(), inputs.into()),
                1 => sdot_lane::<1>(sums.into(), weights.into(), inputs.into()),
                2 => sdot_lane::<2>(sums.into(), weights.into(), inputs.into()),
                _ => sdot_lane::<3>(sums.into(), weights.into(), inputs.into()),
            })
        }
    }
}

impl Multiplier for DotProduct {
    type Simd = Neon;

    const FULL_RANGE: bool = true;
    const PAIR_COST: f32 = 8.0;

    #[inline(always)]
    fn simd(self) -> Neon {
        self.0
    }

    #[inline(always)]
    fn enter<R>(self, body: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "neon,dotprod")]
        #[inline(never)]
        fn enabled<R>(body: impl FnOnce() -> R) -> R {
            body()
        }
        // SAFETY: `self` exists only if `detect` found the feature.
        unsafe { enabled(body) }
    }

    intrinsics! {
        fn add_quads(self, partial: Lanes, inputs: Lanes, weights: Lanes) -> Lanes {
            self.0.ints(sdot(partial.into(), inputs.into(), weights.into()))
        }
    }

    #[inline(always)]
    fn total(self, partial: Vector<Self>) -> Vector<Self> {
        partial
    }

    #[inline(always)]
    fn by_lane(self) -> Option<impl ByLane<Neon>> {
        Some(self)
    }
}

/// Proof that this CPU runs `smmla`, and `sdot` too.
#[derive(Clone, Copy, Debug)]
pub(in crate::quantized) struct MatrixProduct(DotProduct);

impl MatrixProduct {
    pub(super) fn detect(simd: Neon) -> Option<Self> {
        DotProduct::detect(simd).filter(|_| is_aarch64_feature_detected!("i8mm")).map(Self)
    }
}

/// The instruction's intrinsic is not stable.
#[inline]
#[target_feature(enable = "neon,i8mm")]
fn smmla(mut sums: int32x4_t, a: int32x4_t, b: int32x4_t) -> int32x4_t {
    // SAFETY: it touches these registers only, and the function requires the feature.
    unsafe {
        asm!(
            "smmla {:v}.4s, {:v}.16b, {:v}.16b",
            inout(vreg) sums,
            in(vreg) a,
            in(vreg) b,
            options(pure, nomem, nostack, preserves_flags),
        );
    }
    sums
}

impl Matrices<Neon> for MatrixProduct {
    intrinsics! {
        fn add(self, sums: Lanes, weights: Lanes, inputs: Lanes) -> Lanes {
            self.simd().ints(smmla(sums.into(), weights.into(), inputs.into()))
        }

        fn zip(self, a: Lanes, b: Lanes) -> [Lanes; 2] {
            let low = vzip1q_s32(a.into(), b.into());
            let high = vzip2q_s32(a.into(), b.into());
            [self.simd().ints(low), self.simd().ints(high)]
        }

        fn unzip(self, low: Lanes, high: Lanes) -> [Lanes; 2] {
            let a = vuzp1q_s32(low.into(), high.into());
            let b = vuzp2q_s32(low.into(), high.into());
            [self.simd().ints(a), self.simd().ints(b)]
        }

        fn spread(self, rows: [i32; 2]) -> Lanes {
            self.simd().ints(vreinterpretq_s32_s64(vdupq_n_s64(bytemuck::cast(rows))))
        }

        fn pair_rows(self, a: Lanes, b: Lanes) -> [Lanes; 2] {
            let a = vreinterpretq_s64_s32(a.into());
            let b = vreinterpretq_s64_s32(b.into());
            let front = vreinterpretq_s32_s64(vzip1q_s64(a, b));
            let back = vreinterpretq_s32_s64(vzip2q_s64(a, b));
            [self.simd().ints(front), self.simd().ints(back)]
        }
    }
}

impl Multiplier for MatrixProduct {
    type Simd = Neon;

    const FULL_RANGE: bool = true;
    const PAIR_COST: f32 = 2.0 * DotProduct::PAIR_COST;

    #[inline(always)]
    fn simd(self) -> Neon {
        self.0.simd()
    }

    #[inline(always)]
    fn enter<R>(self, body: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "neon,dotprod,i8mm")]
        #[inline(never)]
        fn enabled<R>(body: impl FnOnce() -> R) -> R {
            body()
        }
        // SAFETY: `self` exists only if `detect` found the features.
        unsafe { enabled(body) }
    }

    #[inline(always)]
    fn add_quads(self, partial: Lanes, inputs: Lanes, weights: Lanes) -> Lanes {
        self.0.add_quads(partial, inputs, weights)
    }

    #[inline(always)]
    fn total(self, partial: Lanes) -> Lanes {
        partial
    }

    #[inline(always)]
    fn matrices(self) -> Option<impl Matrices<Neon>> {
        Some(self)
    }
}
