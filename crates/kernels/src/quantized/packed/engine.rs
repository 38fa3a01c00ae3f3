//! Choosing how products multiply bytes.

use super::Packed;
#[cfg(target_arch = "x86_64")]
use super::avx512::Vnni;
#[cfg(target_arch = "aarch64")]
use super::neon::DotProduct;
#[cfg(target_arch = "aarch64")]
use crate::simd::Neon;
#[cfg(target_arch = "x86_64")]
use crate::simd::{Avx2, Avx512};
use crate::simd::{Isa, Portable, Simd};

/// The integer vector of a [`Multiplier`].
pub(in crate::quantized) type Vector<M> = <<M as Multiplier>::Simd as Simd>::I32;

/// Multiplies a quad of inputs by a quad of weights in each lane, as [`Packed::dot_bytes`] reads them.
pub(in crate::quantized) trait Multiplier: Copy {
    type Simd: Packed;

    /// Whether partial sums hold any number of any products. Otherwise they hold eight quads, one
    /// of whose operands must lie in `-8..8`.
    const FULL_RANGE: bool;

    fn simd(self) -> Self::Simd;
    /// Like [`Simd::vectorize`].
    fn enter<R>(self, body: impl FnOnce() -> R) -> R;
    /// Adds to a partial sum, which starts as zero.
    fn add_quads(
        self,
        partial: Vector<Self>,
        inputs: Vector<Self>,
        weights: Vector<Self>,
    ) -> Vector<Self>;
    /// The value of a partial sum.
    fn total(self, partial: Vector<Self>) -> Vector<Self>;

    /// Adds [`Packed::dot_pairs`] to a sum.
    #[inline(always)]
    fn add_pairs(self, sum: Vector<Self>, a: Vector<Self>, b: Vector<Self>) -> Vector<Self> {
        sum + self.simd().dot_pairs(a, b)
    }
}

/// Without an instruction for quads, partial sums are pairs.
impl<S: Packed> Multiplier for S {
    type Simd = S;

    const FULL_RANGE: bool = false;

    #[inline(always)]
    fn simd(self) -> S {
        self
    }

    #[inline(always)]
    fn enter<R>(self, body: impl FnOnce() -> R) -> R {
        self.vectorize(body)
    }

    #[inline(always)]
    fn add_quads(self, partial: S::I32, inputs: S::I32, weights: S::I32) -> S::I32 {
        self.settle(self.add_halves(partial, self.dot_bytes(inputs, weights)))
    }

    #[inline(always)]
    fn total(self, partial: S::I32) -> S::I32 {
        self.sum_pairs(partial)
    }
}

/// The instructions that products use: those of an [`Isa`], and its dot products if it has any.
#[derive(Clone, Copy, Debug)]
pub struct Engine(pub(in crate::quantized) Choice);

#[derive(Clone, Copy, Debug)]
pub(in crate::quantized) enum Choice {
    Portable(Portable),
    #[cfg(target_arch = "x86_64")]
    Avx2(Avx2),
    #[cfg(target_arch = "x86_64")]
    Avx512(Avx512),
    #[cfg(target_arch = "x86_64")]
    Vnni(Vnni),
    #[cfg(target_arch = "aarch64")]
    Neon(Neon),
    #[cfg(target_arch = "aarch64")]
    DotProduct(DotProduct),
}

/// Like [`crate::dispatch`], with the [`Multiplier`] of an [`Engine`].
macro_rules! engage {
    ($engine:expr, |$multiplier:ident| $body:expr) => {{
        use $crate::quantized::packed::Choice;
        match $engine.0 {
            Choice::Portable($multiplier) => engage!(@ $multiplier, $body),
            #[cfg(target_arch = "x86_64")]
            Choice::Avx2($multiplier) => engage!(@ $multiplier, $body),
            #[cfg(target_arch = "x86_64")]
            Choice::Avx512($multiplier) => engage!(@ $multiplier, $body),
            #[cfg(target_arch = "x86_64")]
            Choice::Vnni($multiplier) => engage!(@ $multiplier, $body),
            #[cfg(target_arch = "aarch64")]
            Choice::Neon($multiplier) => engage!(@ $multiplier, $body),
            #[cfg(target_arch = "aarch64")]
            Choice::DotProduct($multiplier) => engage!(@ $multiplier, $body),
        }
    }};
    (@ $multiplier:ident, $body:expr) => {
        $crate::quantized::packed::Multiplier::enter($multiplier, #[inline(always)] || $body)
    };
}
pub(in crate::quantized) use engage;

impl Engine {
    /// The fastest engine that goes with `isa`.
    pub fn best(isa: Isa) -> Self {
        Self(match isa {
            Isa::Portable(simd) => Choice::Portable(simd),
            #[cfg(target_arch = "x86_64")]
            Isa::Avx2(simd) => Choice::Avx2(simd),
            #[cfg(target_arch = "x86_64")]
            Isa::Avx512(simd) => Vnni::detect(simd).map_or(Choice::Avx512(simd), Choice::Vnni),
            #[cfg(target_arch = "aarch64")]
            Isa::Neon(simd) => {
                DotProduct::detect(simd).map_or(Choice::Neon(simd), Choice::DotProduct)
            }
        })
    }

    /// Every engine that this CPU runs.
    #[cfg(test)]
    pub(in crate::quantized) fn available() -> Vec<Self> {
        let engines = Isa::available().map(Self::best);
        #[cfg(target_arch = "x86_64")]
        let engines = engines.chain(
            Avx512::detect()
                .filter(|&simd| Vnni::detect(simd).is_some())
                .map(|simd| Self(Choice::Avx512(simd))),
        );
        #[cfg(target_arch = "aarch64")]
        let engines = engines.chain(Neon::detect().map(|simd| Self(Choice::Neon(simd))));
        engines.collect()
    }

    /// [`Multiplier::FULL_RANGE`].
    pub(in crate::quantized) fn full_range(self) -> bool {
        self.facts().0
    }

    /// How much longer a product of halves takes than the best product of two `i8`.
    pub(in crate::quantized) fn pair_cost(self) -> f32 {
        match self.0 {
            #[cfg(target_arch = "x86_64")]
            Choice::Vnni(_) => 2.0,
            #[cfg(target_arch = "aarch64")]
            Choice::DotProduct(_) => 8.0,
            _ => 1.0,
        }
    }

    /// [`Simd::LANES`].
    pub(in crate::quantized) fn lanes(self) -> usize {
        self.facts().1
    }

    /// [`Packed::INPUT_OFFSET`].
    pub(in crate::quantized) fn input_offset(self) -> u8 {
        self.facts().2
    }

    fn facts(self) -> (bool, usize, u8) {
        fn of<M: Multiplier>(_: M) -> (bool, usize, u8) {
            (M::FULL_RANGE, M::Simd::LANES, M::Simd::INPUT_OFFSET)
        }
        match self.0 {
            Choice::Portable(multiplier) => of(multiplier),
            #[cfg(target_arch = "x86_64")]
            Choice::Avx2(multiplier) => of(multiplier),
            #[cfg(target_arch = "x86_64")]
            Choice::Avx512(multiplier) => of(multiplier),
            #[cfg(target_arch = "x86_64")]
            Choice::Vnni(multiplier) => of(multiplier),
            #[cfg(target_arch = "aarch64")]
            Choice::Neon(multiplier) => of(multiplier),
            #[cfg(target_arch = "aarch64")]
            Choice::DotProduct(multiplier) => of(multiplier),
        }
    }
}
