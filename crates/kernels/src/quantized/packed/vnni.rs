//! AVX2 and `vpdpbusd`, in either of that instruction's two encodings.
#![allow(unsafe_code)]

use std::arch::x86_64::{__m256i, _mm256_dpbusd_avx_epi32, _mm256_dpbusd_epi32};

use super::{Multiplier, WithMultiplier};
use crate::simd::{Avx2, Simd};

type Vector = <Avx2 as Simd>::I32;

/// Proof that this CPU runs one form of the instruction.
#[derive(Clone, Copy, Debug)]
pub(super) struct Vnni(Avx2, Form);

#[derive(Clone, Copy, Debug)]
enum Form {
    Vex,
    Evex,
    #[cfg(test)]
    Emulated,
}

impl Vnni {
    pub(super) fn detect(avx2: Avx2) -> Option<Self> {
        if is_x86_feature_detected!("avx512vnni") && is_x86_feature_detected!("avx512vl") {
            return Some(Self(avx2, Form::Evex));
        }
        is_x86_feature_detected!("avxvnni").then_some(Self(avx2, Form::Vex))
    }

    #[cfg(test)]
    pub(super) fn emulated(avx2: Avx2) -> Self {
        Self(avx2, Form::Emulated)
    }

    pub(super) fn avx2(self) -> Avx2 {
        self.0
    }

    pub(super) fn run(self, work: impl WithMultiplier) {
        match self.1 {
            Form::Vex => work.run(Vex(self.0)),
            Form::Evex => work.run(Evex(self.0)),
            #[cfg(test)]
            Form::Emulated => work.run(Emulated(self.0)),
        }
    }
}

macro_rules! multiplier {
    ($name:ident, $features:literal, $instruction:ident) => {
        #[derive(Clone, Copy)]
        struct $name(Avx2);

        impl Multiplier for $name {
            type Simd = Avx2;

            const FULL_RANGE: bool = true;

            #[inline(always)]
            fn simd(self) -> Avx2 {
                self.0
            }

            #[inline(always)]
            fn enter(self, body: impl FnOnce()) {
                #[target_feature(enable = $features)]
                fn call(body: impl FnOnce()) {
                    body();
                }
                // SAFETY: only `Vnni::run` makes this type, when the CPU has these features.
                unsafe { call(body) }
            }

            #[inline(always)]
            fn add_quads(self, partial: Vector, unsigned: Vector, signed: Vector) -> Vector {
                let [partial, unsigned, signed]: [__m256i; 3] =
                    [partial.into(), unsigned.into(), signed.into()];
                // SAFETY: as above.
                self.0.ints(unsafe { $instruction(partial, unsigned, signed) })
            }

            #[inline(always)]
            fn total(self, partial: Vector) -> Vector {
                partial
            }
        }
    };
}

multiplier!(Vex, "avx2,fma,f16c,avxvnni", _mm256_dpbusd_avx_epi32);
multiplier!(Evex, "avx2,fma,f16c,avx512vnni,avx512vl", _mm256_dpbusd_epi32);
#[cfg(test)]
multiplier!(Emulated, "avx2,fma,f16c", emulate);

/// The instruction's definition, so that everything around it is tested on any AVX2 machine.
#[cfg(test)]
#[target_feature(enable = "avx2")]
fn emulate(sums: __m256i, unsigned: __m256i, signed: __m256i) -> __m256i {
    let mut sums: [i32; 8] = bytemuck::cast(sums);
    let (unsigned, signed): ([u8; 32], [i8; 32]) =
        (bytemuck::cast(unsigned), bytemuck::cast(signed));
    for at in 0..32 {
        sums[at / 4] = sums[at / 4].wrapping_add(i32::from(unsigned[at]) * i32::from(signed[at]));
    }
    bytemuck::cast(sums)
}
