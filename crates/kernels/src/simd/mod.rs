//! Vector instructions behind a token, so that one generic body serves every instruction set.
//!
//! A kernel is an `#[inline(always)]` function over [`Simd`], entered through [`dispatch!`]:
//!
//! ```
//! use unladen_kernels::simd::{Isa, Simd, dispatch};
//!
//! #[inline(always)]
//! fn square<S: Simd>(simd: S, values: &mut [f32]) {
//!     for chunk in values.chunks_mut(S::LANES) {
//!         let x = simd.load_partial(chunk);
//!         simd.store_partial(x * x, chunk);
//!     }
//! }
//!
//! let mut values = [1.0, 2.0, 3.0];
//! dispatch!(Isa::best(), |simd| square(simd, &mut values));
//! assert_eq!(values, [1.0, 4.0, 9.0]);
//! ```
//!
//! Only code that is inlined into the dispatch is compiled for the wider instructions. Anything
//! else stays correct but calls a function for each operation. So mark every function and closure
//! that handles vectors `#[inline(always)]`, and dispatch inside a thread's task, not around it.

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;
mod isa;
mod list;
#[cfg(target_arch = "aarch64")]
mod neon;
#[cfg(not(target_feature = "simd128"))]
mod portable;
#[cfg(target_feature = "simd128")]
mod simd128;
#[cfg(test)]
mod tests;
mod traits;
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64", target_feature = "simd128"))]
pub(crate) mod wrap;

macro_rules! export_tokens {
    ($($doc:literal cfg $cfg:tt $module:ident::$token:ident $multipliers:tt;)*) => {
        $(#[cfg $cfg] pub use $module::$token;)*
    };
}
crate::instruction_sets!([export_tokens]);

pub use isa::Isa;
pub use traits::{Bits, Floats, Ints, Mask, Simd};

pub use crate::{dispatch, with_token};

/// The most lanes that any instruction set has, for sizing buffers on the stack.
pub const MAX_LANES: usize = 16;
