//! Reads stored rows so that each lane of a vector is one channel.

use crate::quantized::packed::{CACHE_LINE, Packed};
use crate::simd::{Floats, Ints};

/// The words of each channel that are transposed at once.
pub(super) const LINE_WORDS: usize = CACHE_LINE / 4;

/// Weights or scales, with a row for each channel.
#[derive(Clone, Copy)]
pub(super) struct Stored<'a> {
    pub(super) bytes: &'a [u8],
    pub(super) row_len: usize,
}

impl Stored<'_> {
    /// Loads a line's words, from `word` on, of `W` vectors of channels. What lies past the end of a
    /// row is the next row, or zeros.
    #[inline(always)]
    pub(super) fn transpose<S: Packed, const W: usize>(
        self,
        simd: S,
        channel: usize,
        word: usize,
        to: &mut [[S::I32; LINE_WORDS]; W],
    ) {
        // The next line of the row or, after its last, the first of the next strip's.
        let next = match 4 * word + CACHE_LINE < self.row_len {
            true => 2 * CACHE_LINE - 1,
            false => S::HALVES * self.row_len - 4 * word + CACHE_LINE - 1,
        };
        for (vector, words) in to.iter_mut().enumerate() {
            for (part, words) in words.chunks_exact_mut(S::LANES).enumerate() {
                let corner =
                    (channel + vector * S::LANES) * self.row_len + 4 * word + part * S::BYTES;
                let rest = self.bytes.get(corner..).unwrap_or_default();
                let mut square = simd.square();
                if let Some(whole) = rest.get(..(S::LANES - 1) * self.row_len + S::BYTES) {
                    for (row, to) in square.as_mut().iter_mut().enumerate() {
                        let from = &whole[row * self.row_len..];
                        *to = simd.load_bytes(from).bits_to_float();
                        if part == 0 {
                            simd.prefetch_nearest(from.as_ptr().wrapping_add(next));
                        }
                    }
                } else {
                    square = self.last_square(simd, rest);
                }
                for (to, words) in words.iter_mut().zip(simd.transpose(square).as_ref()) {
                    *to = words.to_bits();
                }
            }
        }
    }

    #[cold]
    fn last_square<S: Packed>(self, simd: S, rest: &[u8]) -> S::Square {
        simd.vectorize(
            #[inline(always)]
            || {
                let mut square = simd.square();
                for (to, row) in square.as_mut().iter_mut().zip(0..) {
                    let row = rest.get(row * self.row_len..).unwrap_or_default();
                    *to = simd.load_bytes_partial(row).bits_to_float();
                }
                square
            },
        )
    }
}
