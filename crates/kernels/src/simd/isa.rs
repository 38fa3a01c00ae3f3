//! Choosing an instruction set at run time.

use std::sync::LazyLock;

use super::{Simd, with_token};

macro_rules! define_isa {
    ($($doc:literal cfg $cfg:tt $module:ident::$token:ident $multipliers:tt;)*) => {
        /// An instruction set that this CPU runs. Each variant holds the token that proves it.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum Isa {
            $(#[doc = $doc] #[cfg $cfg] $token(super::$token),)*
        }

        impl Isa {
            /// Every instruction set that this CPU runs, fastest first.
            pub fn available() -> impl Iterator<Item = Self> {
                [$(#[cfg $cfg] super::$token::detect().map(Self::$token),)*].into_iter().flatten().rev()
            }

            /// A short lowercase name, such as `avx2`.
            pub fn name(self) -> &'static str {
                match self {
                    $(#[cfg $cfg] Self::$token(_) => stringify!($module),)*
                }
            }
        }
    };
}
crate::instruction_sets!([define_isa]);

impl Isa {
    /// The instruction set that every CPU runs.
    #[cfg(not(target_feature = "simd128"))]
    pub const PORTABLE: Self = Self::Portable(super::Portable);
    /// The instruction set that every engine runs, if it loads this build at all.
    #[cfg(target_feature = "simd128")]
    pub const PORTABLE: Self = Self::Simd128(super::Simd128);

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
    (@ $isa:expr, $simd:ident, $body:expr;
        $($doc:literal cfg $cfg:tt $module:ident::$token:ident $multipliers:tt;)*
    ) => {
        match $isa {
            $(#[cfg $cfg] $crate::simd::Isa::$token($simd) => $body,)*
        }
    };
    ($isa:expr, |$simd:ident| $body:expr) => {
        $crate::instruction_sets!([$crate::with_token] @ $isa, $simd, $body;)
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
