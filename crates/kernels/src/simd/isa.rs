//! Choosing an instruction set at run time.

#[cfg(target_arch = "x86_64")]
use super::Avx2;
use super::Portable;

/// An instruction set that this CPU runs. Each variant holds the token that proves it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Isa {
    /// Plain Rust, which the compiler vectorises for the target's baseline.
    Portable(Portable),
    /// AVX2 with FMA and F16C.
    #[cfg(target_arch = "x86_64")]
    Avx2(Avx2),
}

impl Isa {
    /// The instruction set that every CPU runs.
    pub const PORTABLE: Self = Self::Portable(Portable);

    /// Every instruction set that this CPU runs, fastest first.
    pub fn available() -> impl Iterator<Item = Self> {
        [
            #[cfg(target_arch = "x86_64")]
            Avx2::detect().map(Self::Avx2),
            Some(Self::PORTABLE),
        ]
        .into_iter()
        .flatten()
    }

    /// The fastest instruction set that this CPU runs.
    pub fn best() -> Self {
        Self::available().next().unwrap_or(Self::PORTABLE)
    }

    /// The instruction set with this [`name`](Self::name), if this CPU runs it.
    pub fn by_name(name: &str) -> Option<Self> {
        Self::available().find(|isa| isa.name().eq_ignore_ascii_case(name))
    }

    /// A short lowercase name, such as `avx2`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Portable(_) => "portable",
            #[cfg(target_arch = "x86_64")]
            Self::Avx2(_) => "avx2",
        }
    }
}

impl Default for Isa {
    fn default() -> Self {
        Self::best()
    }
}

/// Evaluates `body` with `simd` bound to the [`Simd`](crate::simd::Simd) token of an [`Isa`],
/// compiled for that instruction set.
#[macro_export]
macro_rules! dispatch {
    ($isa:expr, |$simd:ident| $body:expr) => {
        match $isa {
            $crate::simd::Isa::Portable($simd) => $crate::simd::Simd::vectorize(
                $simd,
                #[inline(always)]
                || $body,
            ),
            #[cfg(target_arch = "x86_64")]
            $crate::simd::Isa::Avx2($simd) => $crate::simd::Simd::vectorize(
                $simd,
                #[inline(always)]
                || $body,
            ),
        }
    };
}
