//! Turns sums into results, while they are still in registers.

use std::ops::Range;

use bytemuck::cast_slice_mut;

use super::band::Pixel;
use super::panel::{Panel, store_line};
use super::tile::Sums;
use super::{Operands, Output, Scales};
use crate::gemm::MatrixMut;
use crate::quantized::Encoding;
use crate::quantized::packed::{CACHE_LINE, Encoder, Packed};
use crate::simd::{Floats, Ints};

/// A task's rectangle of the output.
pub(super) struct Block<'a> {
    bytes: MatrixMut<'a, u8>,
    pub(super) pixels: Range<usize>,
    pub(super) columns: Range<usize>,
}

impl<'a> Block<'a> {
    /// Wraps `bytes`, which starts at this `pixel` and at this `byte` of it.
    pub(super) fn new(bytes: MatrixMut<'a, u8>, pixel: usize, byte: usize, size: usize) -> Self {
        let pixels = pixel..pixel + bytes.rows();
        let columns = byte / size..(byte + bytes.columns()) / size;
        Self { bytes, pixels, columns }
    }

    /// A copy on the stack, whose fields a loop can keep in registers.
    #[inline(always)]
    pub(super) fn reborrow(&mut self) -> Block<'_> {
        let bytes = self.bytes.block(0..self.bytes.rows(), 0..self.bytes.columns());
        Block { bytes, pixels: self.pixels.clone(), columns: self.columns.clone() }
    }

    /// Asks for the lines of some `columns` of the whole output. Stores wait their turn for lines
    /// that another core holds, while these requests overlap.
    #[inline(always)]
    pub(super) fn claim<S: Packed>(
        &mut self,
        simd: S,
        row: usize,
        columns: Range<usize>,
        size: usize,
    ) {
        let mut lines = self.at(row, columns.start, columns.len(), size).as_ptr_range();
        while lines.start < lines.end {
            simd.prefetch_for_write(lines.start);
            lines.start = lines.start.wrapping_add(CACHE_LINE);
        }
    }

    /// The bytes of `len` results of `size` bytes in one of the block's rows, from a `column` of
    /// the whole output on.
    #[inline(always)]
    fn at(&mut self, row: usize, column: usize, len: usize, size: usize) -> &mut [u8] {
        let start = (column - self.columns.start) * size;
        &mut self.bytes.row(row)[start..][..len * size]
    }
}

/// The row of a pixel that is computed but lies outside the output.
pub(super) const OUTSIDE: usize = usize::MAX;

#[derive(Clone, Copy)]
enum Format {
    Int8 { input_scale: f32, encoding: Encoding },
    Float { min: f32, max: f32 },
}

/// Everything that is done to a product's sums.
pub(super) struct Finish<'a> {
    format: Format,
    scales: Scales<'a>,
    /// The bits of an integer bias, or a real one.
    bias: Option<&'a [f32]>,
}

/// What `N` vectors of output channels add to their sums and multiply them by.
#[derive(Clone, Copy)]
pub(super) struct Channels<S: Packed, const N: usize = 2> {
    pub(super) bias: [S::F32; N],
    pub(super) scale: [S::F32; N],
}

impl<'a> Finish<'a> {
    /// Also returns the output's bytes.
    pub(super) fn new<'o: 'a>(operands: &Operands<'a>, output: Output<'o>) -> (Self, &'o mut [u8]) {
        let scales = operands.scales;
        match output {
            Output::Int8 { values, bias, encoding } => {
                assert!(operands.affines.len() == 1 && !matches!(scales, Scales::Groups(_)));
                let format = Format::Int8 { input_scale: operands.affines[0].scale, encoding };
                let bias = bias.map(bytemuck::cast_slice);
                (Self { format, scales, bias }, cast_slice_mut(values))
            }
            Output::Float { values, bias, bounds } => {
                let format = Format::Float { min: *bounds.start(), max: *bounds.end() };
                (Self { format, scales, bias }, cast_slice_mut(values))
            }
        }
    }

    pub(super) fn element_size(&self) -> usize {
        match self.format {
            Format::Int8 { .. } => size_of::<i8>(),
            Format::Float { .. } => size_of::<f32>(),
        }
    }

    pub(super) fn is_int8(&self) -> bool {
        matches!(self.format, Format::Int8 { .. })
    }

    /// The encoding of an output that must be int8.
    pub(super) fn encoding(&self) -> Encoding {
        let Format::Int8 { encoding, .. } = self.format else { panic!("the output is not int8") };
        encoding
    }

    /// The output channels from `first` on.
    #[inline(always)]
    pub(super) fn channels<S: Packed, const N: usize>(
        &self,
        simd: S,
        first: usize,
    ) -> Channels<S, N> {
        let bias = match self.bias {
            Some(bias) => simd.load_floats(&bias[first..]),
            None => [simd.zero(); N],
        };
        let mut scale = match self.scales {
            Scales::Tensor(scale) => [simd.splat(scale); N],
            Scales::Channels(scales) => simd.load_floats(&scales[first..]),
            Scales::Groups(_) => [simd.splat(1.0); N],
        };
        if let Format::Int8 { input_scale, encoding } = self.format {
            for scale in &mut scale {
                *scale = simd.splat(input_scale) * *scale / simd.splat(encoding.affine.scale);
            }
        }
        Channels { bias, scale }
    }

    #[inline(always)]
    pub(super) fn writer<S: Packed>(&self, simd: S) -> Writer<'_, S> {
        let encoder = match self.format {
            Format::Int8 { encoding, .. } => Some(Encoder::new(simd, encoding)),
            Format::Float { .. } => None,
        };
        Writer { simd, finish: self, encoder }
    }

    /// Stores the results of one pixel, for as many of two vectors of channels as fit. The sums
    /// are integers, or the bits of floats where groups have scales.
    #[inline(always)]
    pub(super) fn store<S: Packed>(
        &self,
        simd: S,
        sums: [S::I32; 2],
        input_scale: f32,
        channels: &Channels<S>,
        to: &mut [u8],
    ) {
        match self.format {
            Format::Int8 { encoding, .. } => {
                let [low, high] = channels.steps(sums);
                simd.store_half(Encoder::new(simd, encoding).encode([low, high, low, high]), to);
            }
            Format::Float { min, max } => {
                let reals = self.reals(simd, sums, input_scale, channels, [min, max]);
                simd.store_floats(reals, cast_slice_mut(to));
            }
        }
    }

    #[inline(always)]
    fn reals<S: Packed>(
        &self,
        simd: S,
        sums: [S::I32; 2],
        input_scale: f32,
        channels: &Channels<S>,
        [min, max]: [f32; 2],
    ) -> [S::F32; 2] {
        let mut results = channels.bias;
        for (half, result) in results.iter_mut().enumerate() {
            let sum = match self.scales {
                Scales::Groups(_) => sums[half].bits_to_float(),
                _ => sums[half].to_float(),
            };
            let real = (sum * simd.splat(input_scale)).mul_add(channels.scale[half], *result);
            *result = real.clamp(simd.splat(min), simd.splat(max));
        }
        results
    }

    /// Takes what a pixel's zero adds off its sums.
    #[inline(always)]
    fn centered<S: Packed>(
        &self,
        simd: S,
        mut sums: [S::I32; 2],
        pixel: &Pixel,
        panel: Panel<'_>,
    ) -> [S::I32; 2] {
        for (sum, weights) in sums.iter_mut().zip(panel.weight_sums(simd)) {
            *sum = match self.scales {
                Scales::Groups(_) => {
                    let zero = simd.splat(-pixel.zero as f32);
                    weights.bits_to_float().mul_add(zero, sum.bits_to_float()).to_bits()
                }
                _ => *sum - weights * simd.splat_i32(pixel.zero),
            };
        }
        sums
    }
}

impl<S: Packed> Channels<S> {
    /// Int8 results before rounding.
    #[inline(always)]
    fn steps(&self, [low, high]: [S::I32; 2]) -> [S::F32; 2] {
        let (low, high) = (low + self.bias[0].to_bits(), high + self.bias[1].to_bits());
        [low.to_float() * self.scale[0], high.to_float() * self.scale[1]]
    }
}

/// Stores the results of tiles.
#[derive(Clone, Copy)]
pub(super) struct Writer<'a, S: Packed> {
    simd: S,
    finish: &'a Finish<'a>,
    encoder: Option<Encoder<S>>,
}

impl<S: Packed> Writer<'_, S> {
    /// `R` is even.
    #[inline(always)]
    pub(super) fn store_tile<const R: usize>(
        &self,
        sums: Sums<S, R>,
        pixels: &[Pixel; R],
        panel: Panel<'_>,
        block: &mut Block<'_>,
        columns: Range<usize>,
    ) {
        let simd = self.simd;
        if let Format::Float { min, max } = self.finish.format
            && R == 4
            && columns.len() == S::HALVES
        {
            let channels = panel.channels(simd);
            for (sums, pixel) in sums.into_iter().zip(pixels) {
                if pixel.row < block.bytes.rows() {
                    let sums = self.finish.centered(simd, sums, pixel, panel);
                    let reals = self.finish.reals(simd, sums, pixel.scale, &channels, [min, max]);
                    let to = block.at(pixel.row, columns.start, S::HALVES, size_of::<f32>());
                    store_line(simd, [reals[0].to_bits(), reals[1].to_bits()], to);
                }
            }
            return;
        }
        // Static convolutions can have sums so short that this is half of their work.
        let Some(encoder) = self.encoder.filter(|_| S::MASKS_STORES || columns.len() == S::HALVES)
        else {
            let spilled = sums;
            return store_any(
                simd,
                self.finish,
                &spilled,
                pixels,
                panel,
                block.reborrow(),
                columns,
            );
        };
        let channels = panel.channels(simd);
        let len = if S::MASKS_STORES { columns.len() } else { S::HALVES };
        for first in (0..R / 2).map(|pair| 2 * pair) {
            let ([a, b], [c, d]) = (channels.steps(sums[first]), channels.steps(sums[first + 1]));
            let bytes = encoder.encode([a, b, c, d]);
            for (pixel, half) in
                [(&pixels[first], bytes), (&pixels[first + 1], simd.high_half(bytes))]
            {
                if pixel.row < block.bytes.rows() {
                    simd.store_half(half, block.at(pixel.row, columns.start, len, size_of::<i8>()));
                }
            }
        }
    }
}

/// Out of line, so that the calls it makes do not cost a tile its registers.
#[inline(never)]
fn store_any<S: Packed>(
    simd: S,
    finish: &Finish<'_>,
    sums: &[[S::I32; 2]],
    pixels: &[Pixel],
    panel: Panel<'_>,
    mut block: Block<'_>,
    columns: Range<usize>,
) {
    simd.vectorize(
        #[inline(always)]
        || {
            let channels = panel.channels(simd);
            for (&sums, pixel) in sums.iter().zip(pixels).filter(|(_, pixel)| pixel.row != OUTSIDE)
            {
                let centered = finish.centered(simd, sums, pixel, panel);
                let to = block.at(pixel.row, columns.start, columns.len(), finish.element_size());
                finish.store(simd, centered, pixel.scale, &channels, to);
            }
        },
    );
}
