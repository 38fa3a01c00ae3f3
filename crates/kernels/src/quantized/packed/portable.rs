//! Packed operations in plain Rust.

use std::array::from_fn;

use bytemuck::{Pod, cast, pod_read_unaligned};
use half::bf16;

use super::Packed;
use crate::simd::{Portable, Simd};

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
    fn store_narrowed(self, vectors: [Vector; 2], offset: Vector, to: &mut [u8]) {
        let (lanes, offset): ([i32; 8], [i16; 8]) =
            (cast(vectors.map(open::<[i32; 4]>)), open(offset));
        let bytes: [u8; 8] = from_fn(|at| (lanes[at] as i16).wrapping_add(offset[at]) as u8);
        to[..8].copy_from_slice(&bytes);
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
    fn dot_bytes(self, unsigned: Vector, signed: Vector) -> Vector {
        let (a, b): ([u16; 8], [i16; 8]) = (open(unsigned), open(signed));
        halves(|at| {
            let low = (a[at] & 0xff).cast_signed() * (b[at] << 8 >> 8);
            low.wrapping_add((a[at] >> 8).cast_signed() * (b[at] >> 8))
        })
    }

    #[inline(always)]
    fn zip_halves(self, a: Vector, b: Vector) -> [Vector; 2] {
        let both: [[i16; 8]; 2] = [open(a), open(b)];
        [halves(|at| both[at % 2][at / 2]), halves(|at| both[at % 2][4 + at / 2])]
    }

    #[inline(always)]
    fn restore_order(self, zipped: [Vector; 2]) -> [Vector; 2] {
        zipped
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
