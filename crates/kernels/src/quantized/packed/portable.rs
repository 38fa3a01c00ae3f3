//! Packed operations in plain Rust.

use std::array::from_fn;

use bytemuck::{Pod, cast, pod_read_unaligned};
use half::bf16;

use super::Packed;
use crate::simd::{Floats, Portable, Simd};

type Vector = <Portable as Simd>::I32;

#[inline(always)]
fn open<T: Pod>(vector: Vector) -> T {
    let mut lanes = [0; 4];
    Portable.store_i32(vector, &mut lanes);
    cast(lanes)
}

#[inline(always)]
fn close<T: Pod>(elements: T) -> Vector {
    Portable.load_i32(&cast::<T, [i32; 4]>(elements))
}

#[inline(always)]
fn halves(half: impl FnMut(usize) -> i16) -> Vector {
    close::<[i16; 8]>(from_fn(half))
}

impl Packed for Portable {
    #[inline(always)]
    fn load_bytes(self, from: &[u8]) -> Vector {
        close::<[i32; 4]>(pod_read_unaligned(&from[..16]))
    }

    #[inline(always)]
    fn store_bytes(self, vector: Vector, to: &mut [u8]) {
        to[..16].copy_from_slice(&open::<[u8; 16]>(vector));
    }

    #[inline(always)]
    fn load_widened(self, from: &[u8]) -> Vector {
        let from = &from[..8];
        halves(|at| from[at].cast_signed().into())
    }

    #[inline(always)]
    fn high_half(self, vector: Vector) -> Vector {
        close([open::<[u64; 2]>(vector)[1]; 2])
    }

    #[inline(always)]
    fn load_spread(self, from: &[bf16]) -> Self::F32 {
        self.splat(f32::from_bits(u32::from(from[0].to_bits()) << 16))
    }

    #[inline(always)]
    fn add_halves(self, a: Vector, b: Vector) -> Vector {
        let (a, b): ([i16; 8], [i16; 8]) = (open(a), open(b));
        halves(|at| a[at].wrapping_add(b[at]))
    }

    #[inline(always)]
    fn sub_halves(self, a: Vector, b: Vector) -> Vector {
        let (a, b): ([i16; 8], [i16; 8]) = (open(a), open(b));
        halves(|at| a[at].wrapping_sub(b[at]))
    }

    #[inline(always)]
    fn dot_pairs(self, a: Vector, b: Vector) -> Vector {
        let (a, b): ([i16; 8], [i16; 8]) = (open(a), open(b));
        let products: [i32; 8] = from_fn(|at| i32::from(a[at]) * i32::from(b[at]));
        close::<[i32; 4]>(from_fn(|at| products[2 * at].wrapping_add(products[2 * at + 1])))
    }

    #[inline(always)]
    fn dot_bytes(self, inputs: Vector, weights: Vector) -> Vector {
        let (a, b): ([u16; 8], [i16; 8]) = (open(inputs), open(weights));
        halves(|at| {
            let low = (a[at] & 0xff).cast_signed() * (b[at] << 8 >> 8);
            low.wrapping_add((a[at] >> 8).cast_signed() * (b[at] >> 8))
        })
    }

    #[inline(always)]
    fn zip_bytes(self, a: Vector, b: Vector) -> [Vector; 2] {
        let both: [[u8; 16]; 2] = [open(a), open(b)];
        [0, 8].map(|first| close::<[u8; 16]>(from_fn(|at| both[at % 2][first + at / 2])))
    }

    #[inline(always)]
    fn zip_halves(self, a: Vector, b: Vector) -> [Vector; 2] {
        let both: [[i16; 8]; 2] = [open(a), open(b)];
        [halves(|at| both[at % 2][at / 2]), halves(|at| both[at % 2][4 + at / 2])]
    }

    #[inline(always)]
    fn order_zipped(self, zipped: [Vector; 2]) -> [Vector; 2] {
        zipped
    }

    #[inline(always)]
    fn round_saturating(self, vector: Self::F32) -> Vector {
        // Any bound will do that saturates in `narrow` and is within the reach of the rounding.
        self.splat(i16::MIN.into()).at_least(vector).round_to_int()
    }

    #[inline(always)]
    fn narrow(self, vectors: [Vector; 4], offset: Vector, floor: Vector) -> Vector {
        let lanes: [i32; 16] = cast(vectors.map(open::<[i32; 4]>));
        let (offset, floor): ([i16; 8], [i8; 16]) = (open(offset), open(floor));
        close::<[i8; 16]>(from_fn(|at| {
            let half = lanes[at].clamp(i16::MIN.into(), i16::MAX.into()) as i16;
            (half.saturating_add(offset[at % 8]).clamp(-128, 127) as i8).max(floor[at])
        }))
    }

    #[inline(always)]
    fn order_narrowed(self, bytes: Vector) -> Vector {
        bytes
    }

    #[inline(always)]
    fn split_quads(self, quads: Vector) -> [Vector; 2] {
        let quads: [[i8; 4]; 4] = open(quads);
        [halves(|at| quads[at / 2][at % 2].into()), halves(|at| quads[at / 2][2 + at % 2].into())]
    }

    #[inline(always)]
    fn split_nibbles(self, nibbles: Vector) -> [Vector; 2] {
        let lanes: [u32; 4] = open(nibbles);
        [0, 16].map(|shift| {
            let spread = lanes.map(|lane| {
                let four = (lane >> shift) & 0xffff;
                let two_and_two = (four | four << 8) & 0x00ff_00ff;
                (two_and_two | two_and_two << 4) & 0x0f0f_0f0f
            });
            close(cast::<_, [i8; 16]>(spread).map(|nibble| nibble - 8))
        })
    }
}
