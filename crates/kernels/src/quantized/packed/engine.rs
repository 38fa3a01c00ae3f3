//! Choosing how products multiply bytes.

use super::Packed;
#[cfg(target_arch = "x86_64")]
use super::vnni::Vnni;
use crate::simd::{Isa, Simd};

type Vector<M> = <<M as Multiplier>::Simd as Simd>::I32;

/// Multiplies a quad of unsigned bytes by a quad of signed ones in each lane.
pub(in crate::quantized) trait Multiplier: Copy {
    type Simd: Packed;

    /// Whether partial sums hold any number of any products. Otherwise they hold eight quads,
    /// whose signed bytes must lie in `-8..8`.
    const FULL_RANGE: bool;

    fn simd(self) -> Self::Simd;
    /// Like [`Simd::vectorize`].
    fn enter(self, body: impl FnOnce());
    /// Adds to a partial sum, which starts as zero.
    fn add_quads(
        self,
        partial: Vector<Self>,
        unsigned: Vector<Self>,
        signed: Vector<Self>,
    ) -> Vector<Self>;
    /// The value of a partial sum.
    fn total(self, partial: Vector<Self>) -> Vector<Self>;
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
    fn enter(self, body: impl FnOnce()) {
        self.vectorize(body);
    }

    #[inline(always)]
    fn add_quads(self, partial: S::I32, unsigned: S::I32, signed: S::I32) -> S::I32 {
        self.settle(self.add_halves(partial, self.dot_bytes(unsigned, signed)))
    }

    #[inline(always)]
    fn total(self, partial: S::I32) -> S::I32 {
        self.sum_pairs(partial)
    }
}

/// Work that is generic over the multiplier.
pub(in crate::quantized) trait WithMultiplier {
    fn run<M: Multiplier>(self, multiplier: M);
}

/// The instructions that products use: those of an [`Isa`], and VNNI on request.
#[derive(Clone, Copy, Debug)]
pub struct Engine(Choice);

#[derive(Clone, Copy, Debug)]
enum Choice {
    Plain(Isa),
    #[cfg(target_arch = "x86_64")]
    Vnni(Vnni),
}

impl From<Isa> for Engine {
    fn from(isa: Isa) -> Self {
        #[cfg(target_arch = "x86_64")]
        if let Isa::Avx512(avx512) = isa {
            return Isa::Avx2(avx512.avx2()).into();
        }
        Self(Choice::Plain(isa))
    }
}

impl Engine {
    /// The fastest engine that goes with `isa`.
    pub fn best(isa: Isa) -> Self {
        Self::with_vnni(isa).unwrap_or(isa.into())
    }

    /// `isa` with 256-bit VNNI, if it is AVX2 and this CPU has AVX-VNNI or AVX-512 VNNI.
    fn with_vnni(isa: Isa) -> Option<Self> {
        match isa {
            Isa::Portable(_) => None,
            #[cfg(target_arch = "x86_64")]
            Isa::Avx2(avx2) => Vnni::detect(avx2).map(|vnni| Self(Choice::Vnni(vnni))),
            #[cfg(target_arch = "x86_64")]
            Isa::Avx512(avx512) => Self::with_vnni(Isa::Avx2(avx512.avx2())),
        }
    }

    /// Every engine that this CPU runs, and VNNI in software.
    #[cfg(test)]
    pub(in crate::quantized) fn under_test() -> Vec<Self> {
        let mut engines = Vec::new();
        for isa in Isa::available() {
            engines.push(isa.into());
            engines.extend(Self::with_vnni(isa));
            #[cfg(target_arch = "x86_64")]
            if let Isa::Avx2(avx2) = isa {
                engines.push(Self(Choice::Vnni(Vnni::emulated(avx2))));
            }
        }
        engines
    }

    pub(in crate::quantized) fn isa(self) -> Isa {
        match self.0 {
            Choice::Plain(isa) => isa,
            #[cfg(target_arch = "x86_64")]
            Choice::Vnni(vnni) => Isa::Avx2(vnni.avx2()),
        }
    }

    /// [`Multiplier::FULL_RANGE`].
    pub(in crate::quantized) fn full_range(self) -> bool {
        !matches!(self.0, Choice::Plain(_))
    }

    /// [`Packed::HALVES`].
    pub(in crate::quantized) fn halves(self) -> usize {
        fn of<S: Packed>(_: S) -> usize {
            S::HALVES
        }
        super::dispatch!(self.isa(), |simd| of(simd))
    }

    pub(in crate::quantized) fn run(self, work: impl WithMultiplier) {
        match self.0 {
            Choice::Plain(Isa::Portable(simd)) => work.run(simd),
            #[cfg(target_arch = "x86_64")]
            Choice::Plain(Isa::Avx2(simd)) => work.run(simd),
            #[cfg(target_arch = "x86_64")]
            Choice::Plain(Isa::Avx512(simd)) => work.run(simd.avx2()),
            #[cfg(target_arch = "x86_64")]
            Choice::Vnni(vnni) => vnni.run(work),
        }
    }
}
