//! Transposes a square of elements in 128-bit registers.
//!
//! SSE2 is part of the x86-64 baseline, so nothing is detected. Wider registers
//! would gain little, since the copy waits for memory.
#![allow(unsafe_code)]

use arch::{Register, interleave};

/// Transposes `TILE` rows of `TILE` elements. `strides` holds the bytes between rows, in the
/// source and in the target.
///
/// # Safety
/// Sixteen bytes must be readable at each source row and writable at each target row.
#[inline(always)]
pub(super) unsafe fn transpose<const SIZE: usize, const TILE: usize>(
    source: *const u8,
    target: *mut u8,
    strides: [usize; 2],
) {
    let mut rows: [Register; TILE] = std::array::from_fn(|row| {
        // SAFETY: the caller vouches for each source row.
        unsafe { source.add(row * strides[0]).cast::<Register>().read_unaligned() }
    });
    // A perfect shuffle rotates the bits of each element's index by one place, so as many
    // shuffles as a row index has bits swap row and column.
    for _ in 0..TILE.ilog2() {
        let before = rows;
        for row in 0..TILE / 2 {
            [rows[2 * row], rows[2 * row + 1]] =
                interleave::<SIZE>(before[row], before[row + TILE / 2]);
        }
    }
    for (row, register) in rows.into_iter().enumerate() {
        // SAFETY: the caller vouches for each target row.
        unsafe { target.add(row * strides[1]).cast::<Register>().write_unaligned(register) };
    }
}

#[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
mod arch {
    use std::arch::x86_64::*;

    pub(super) type Register = __m128i;

    #[inline(always)]
    pub(super) fn interleave<const SIZE: usize>(a: Register, b: Register) -> [Register; 2] {
        // SAFETY: this module is compiled only with SSE2.
        unsafe {
            match SIZE {
                1 => [_mm_unpacklo_epi8(a, b), _mm_unpackhi_epi8(a, b)],
                2 => [_mm_unpacklo_epi16(a, b), _mm_unpackhi_epi16(a, b)],
                4 => [_mm_unpacklo_epi32(a, b), _mm_unpackhi_epi32(a, b)],
                _ => [_mm_unpacklo_epi64(a, b), _mm_unpackhi_epi64(a, b)],
            }
        }
    }
}

#[cfg(target_feature = "simd128")]
mod arch {
    use std::arch::wasm32::*;

    pub(super) type Register = v128;

    #[inline(always)]
    pub(super) fn interleave<const SIZE: usize>(a: Register, b: Register) -> [Register; 2] {
        match SIZE {
            1 => [
                i8x16_shuffle::<0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23>(a, b),
                i8x16_shuffle::<8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31>(a, b),
            ],
            2 => [
                i16x8_shuffle::<0, 8, 1, 9, 2, 10, 3, 11>(a, b),
                i16x8_shuffle::<4, 12, 5, 13, 6, 14, 7, 15>(a, b),
            ],
            4 => [i32x4_shuffle::<0, 4, 1, 5>(a, b), i32x4_shuffle::<2, 6, 3, 7>(a, b)],
            _ => [i64x2_shuffle::<0, 2>(a, b), i64x2_shuffle::<1, 3>(a, b)],
        }
    }
}

/// A fixed byte shuffle, left to the compiler.
#[cfg(not(any(all(target_arch = "x86_64", target_feature = "sse2"), target_feature = "simd128")))]
mod arch {
    pub(super) type Register = [u8; 16];

    #[inline(always)]
    pub(super) fn interleave<const SIZE: usize>(a: Register, b: Register) -> [Register; 2] {
        [0, 8].map(|half| {
            std::array::from_fn(|byte| {
                let element = byte / SIZE;
                [a, b][element % 2][half + element / 2 * SIZE + byte % SIZE]
            })
        })
    }
}
