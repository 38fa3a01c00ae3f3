//! Choosing an instruction set at run time.

use std::sync::LazyLock;

#[cfg(target_arch = "aarch64")]
use super::Neon;
#[cfg(target_arch = "x86_64")]
use super::{Avx2, Avx512};
use super::{Portable, Simd, with_token};

/// An instruction set that this CPU runs. Each variant holds the token that proves it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Isa {
    /// Plain Rust, which the compiler vectorises for the target's baseline.
    Portable(Portable),
    /// AVX2 with FMA and F16C.
    #[cfg(target_arch = "x86_64")]
    Avx2(Avx2),
    /// AVX-512 F, BW, DQ and VL.
    #[cfg(target_arch = "x86_64")]
    Avx512(Avx512),
    /// NEON.
    #[cfg(target_arch = "aarch64")]
    Neon(Neon),
}

impl Isa {
    /// The instruction set that every CPU runs.
    pub const PORTABLE: Self = Self::Portable(Portable);

    /// Every instruction set that this CPU runs, fastest first.
    pub fn available() -> impl Iterator<Item = Self> {
        [
            #[cfg(target_arch = "x86_64")]
            Avx512::detect().map(Self::Avx512),
            #[cfg(target_arch = "x86_64")]
            Avx2::detect().map(Self::Avx2),
            #[cfg(target_arch = "aarch64")]
            Neon::detect().map(Self::Neon),
            Some(Self::PORTABLE),
        ]
        .into_iter()
        .flatten()
    }

    /// The fastest instruction set that this CPU runs, unless the environment variable
    /// `UNLADEN_ISA` [names](Self::name) another that it runs. Any other name is warned of.
    pub fn best() -> Self {
        static BEST: LazyLock<Isa> = LazyLock::new(|| {
            let fastest = Isa::available().next().unwrap_or(Isa::PORTABLE);
            let Some(name) = std::env::var_os("UNLADEN_ISA").filter(|name| !name.is_empty()) else {
                return fastest;
            };
            name.to_str().and_then(Isa::by_name).unwrap_or_else(|| {
                let known = Vec::from_iter(Isa::available().map(Isa::name)).join(", ");
                tracing::warn!("UNLADEN_ISA={name:?} is ignored: this CPU runs {known}");
                fastest
            })
        });
        *BEST
    }

    /// Hints that `values` will soon be read from the start.
    #[inline]
    pub fn prefetch<T>(self, values: &[T]) {
        const CACHE_LINE: usize = 64;
        /// More would fill the queue of cache misses, and the CPU follows on by itself.
        const MOST_LINES: usize = 12;
        for line in 0..size_of_val(values).div_ceil(CACHE_LINE).min(MOST_LINES) {
            let address = values.as_ptr().wrapping_byte_add(line * CACHE_LINE);
            with_token!(self, |simd| simd.prefetch(address));
        }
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
            #[cfg(target_arch = "x86_64")]
            Self::Avx512(_) => "avx512",
            #[cfg(target_arch = "aarch64")]
            Self::Neon(_) => "neon",
        }
    }

    /// Elements in a vector.
    #[inline]
    pub fn lanes(self) -> usize {
        self.shape()[0]
    }

    /// Vector registers.
    #[inline]
    pub fn registers(self) -> usize {
        self.shape()[1]
    }

    #[inline]
    fn shape(self) -> [usize; 2] {
        fn of<S: Simd>(_: S) -> [usize; 2] {
            [S::LANES, S::REGISTERS]
        }
        with_token!(self, |simd| of(simd))
    }
}

impl Default for Isa {
    fn default() -> Self {
        Self::best()
    }
}

/// Evaluates `body` with `simd` bound to the [`Simd`](crate::simd::Simd) token of an [`Isa`].
///
/// This is for code that only chooses among kernels, each of which calls `vectorize` itself.
#[macro_export]
macro_rules! with_token {
    ($isa:expr, |$simd:ident| $body:expr) => {
        match $isa {
            $crate::simd::Isa::Portable($simd) => $body,
            #[cfg(target_arch = "x86_64")]
            $crate::simd::Isa::Avx2($simd) => $body,
            #[cfg(target_arch = "x86_64")]
            $crate::simd::Isa::Avx512($simd) => $body,
            #[cfg(target_arch = "aarch64")]
            $crate::simd::Isa::Neon($simd) => $body,
        }
    };
}

/// Like [`with_token!`], with `body` compiled for that instruction set.
#[macro_export]
macro_rules! dispatch {
    ($isa:expr, |$simd:ident| $body:expr) => {
        $crate::with_token!($isa, |$simd| $crate::simd::Simd::vectorize(
            $simd,
            #[inline(always)]
            || $body,
        ))
    };
}
