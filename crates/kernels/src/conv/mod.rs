//! Two-dimensional convolutions that read their filters in place.
//!
//! ```
//! use unladen_kernels::conv::{Conv, Geometry, Kind, Operands};
//! use unladen_kernels::simd::Isa;
//! use unladen_threads::Threads;
//!
//! let geometry = Geometry { input: [1, 3], output: [1, 2], kernel: [1, 2], ..Geometry::default() };
//! let (conv, threads) = (Conv::new(geometry, Kind::Nhwc), Threads::serial());
//! let mut scratch = vec![0.0; conv.scratch_len(threads.count())];
//! let mut output = [0.0; 2];
//! let operands = Operands::new(&[1.0, 4.0, 9.0], &[-1.0, 1.0]);
//! conv.run(Isa::best(), &threads, operands, &mut output, &mut scratch);
//! assert_eq!(output, [3.0, 5.0]);
//! ```
//!
//! No method needs a rearranged copy of the filter, or builds a large matrix of patches.

mod bands;
mod bottleneck;
mod depthwise;
mod geometry;
mod narrow_groups;
mod patches;
mod planar;
mod prepacked;
#[cfg(test)]
mod tests;
mod transposed;
mod winograd;

pub use bottleneck::Bottleneck;
pub use geometry::Geometry;
pub use prepacked::prepack;
use unladen_threads::Threads;
use winograd::Winograd;

use crate::gemm::{Bias, Epilogue};
use crate::simd::Isa;

/// The operation and its layouts, for `G` groups of `I` input and `O` output channels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Channels last, with a `[G * O, KH, KW, I]` filter.
    Nhwc,
    /// Channels last, with a `[G * O, I, KH, KW]` filter. Only Winograd's method reads that in
    /// place: see [`Conv::copies_filter`].
    NhwcPlanarFilter,
    /// Channels last and `I` = 1, with a `[KH, KW, G * O]` filter.
    NhwcDepthwise,
    /// Transposed and channels last, with a `[G * O, KH, KW, I]` filter.
    NhwcTransposed,
    /// Channels first, with a `[G * O, I, KH, KW]` filter.
    Nchw,
    /// Transposed and channels first, with a `[G * I, O, KH, KW]` filter.
    NchwTransposed,
}

/// What a convolution reads. The output is `clamp(convolution + bias + residual, min, max)`.
#[derive(Clone, Copy, Debug)]
pub struct Operands<'a> {
    /// The images.
    pub input: &'a [f32],
    /// The filter, laid out as [`Kind`] says.
    pub filter: &'a [f32],
    /// What [`prepack`] made of the filter, if the caller keeps that.
    pub prepacked: Option<&'a [f32]>,
    /// One value for each output channel.
    pub bias: Option<&'a [f32]>,
    /// One value for each element of the output.
    pub residual: Option<&'a [f32]>,
    /// The lower bound.
    pub min: f32,
    /// The upper bound.
    pub max: f32,
}

impl<'a> Operands<'a> {
    /// Operands with no bias, residual or bounds.
    pub fn new(input: &'a [f32], filter: &'a [f32]) -> Self {
        let (min, max) = (f32::NEG_INFINITY, f32::INFINITY);
        Self { input, filter, prepacked: None, bias: None, residual: None, min, max }
    }

    /// The filter and the bias from an output channel on, whose weights start `stride` apart.
    fn skip_channels(self, first: usize, stride: usize) -> Self {
        let bias = self.bias.map(|bias| &bias[first..]);
        let prepacked = self.prepacked.map(|filter| &filter[first * stride..]);
        Self { filter: &self.filter[first * stride..], prepacked, bias, ..self }
    }

    /// The epilogue of an output matrix along which `per_channel` runs the channels.
    fn epilogue(&self, per_channel: fn(&'a [f32]) -> Bias<'a>) -> Epilogue<'a> {
        let Self { residual, min, max, .. } = *self;
        let bias = self.bias.map_or(Bias::None, per_channel);
        Epilogue { bias, residual, min, max, ..Epilogue::default() }
    }
}

/// The plan of one convolution. Making one is cheap and allocates nothing.
#[derive(Clone, Copy, Debug)]
pub struct Conv {
    geometry: Geometry,
    method: Method,
}

#[derive(Clone, Copy, Debug)]
enum Method {
    /// The output is empty.
    Nothing,
    Patches,
    FewPatches,
    Winograd(Winograd, winograd::Order),
    /// Patches, after the filter has been made channels last.
    Rearranged,
    Depthwise,
    Transposed,
    PlanarPatches,
    PlanarWinograd(Winograd),
    PlanarDepthwise,
    PlanarTransposed,
}

impl Conv {
    /// Chooses a method by the sizes alone, so that results do not depend on the thread count.
    pub fn new(geometry: Geometry, kind: Kind) -> Self {
        let geometry = geometry.with_long_rows();
        let winograd = || Winograd::plan(&geometry);
        let method = match kind {
            _ if geometry.output_is_empty() => Method::Nothing,
            Kind::Nhwc => match winograd() {
                Some(plan) => Method::Winograd(plan, winograd::Order::Ohwi),
                None if patches::are_few(&geometry) => Method::FewPatches,
                None => Method::Patches,
            },
            Kind::NhwcPlanarFilter => match winograd() {
                Some(plan) => Method::Winograd(plan, winograd::Order::Oihw),
                None => Method::Rearranged,
            },
            Kind::NhwcDepthwise => Method::Depthwise,
            Kind::NhwcTransposed => Method::Transposed,
            Kind::Nchw if planar::is_depthwise(&geometry) => Method::PlanarDepthwise,
            Kind::Nchw => winograd().map_or(Method::PlanarPatches, Method::PlanarWinograd),
            Kind::NchwTransposed => Method::PlanarTransposed,
        };
        Self { geometry, method }
    }

    /// Floats of scratch that [`run`](Self::run) needs on this many threads. Saturates.
    pub fn scratch_len(&self, threads: usize) -> usize {
        let geometry = &self.geometry;
        match &self.method {
            Method::Nothing | Method::Patches | Method::Depthwise | Method::PlanarPatches => 0,
            Method::FewPatches => patches::few_len(geometry),
            Method::Winograd(plan, _) => plan.scratch_len(threads),
            Method::Rearranged => {
                geometry.depth().saturating_mul(geometry.groups * geometry.group_outputs)
            }
            Method::PlanarWinograd(plan) => {
                planar::images_len(geometry).saturating_add(plan.scratch_len(threads))
            }
            Method::PlanarDepthwise => planar::depthwise_len(geometry).saturating_mul(threads),
            Method::Transposed => transposed::nhwc_len(geometry).saturating_mul(threads),
            Method::PlanarTransposed => transposed::nchw_len(geometry).saturating_mul(threads),
        }
    }

    /// Whether each call rearranges the filter.
    pub fn copies_filter(&self) -> bool {
        matches!(self.method, Method::Rearranged)
    }

    /// The floats that [`prepack`] makes of the filter, if that pays. The result serves inputs of
    /// any size.
    pub fn prepacked_len(&self) -> Option<usize> {
        let suits = matches!(self.method, Method::Patches | Method::FewPatches);
        prepacked::len(&self.geometry).filter(|_| suits && prepacked::pays(&self.geometry))
    }

    /// Writes every element of `output`. What `scratch` holds does not matter.
    ///
    /// # Panics
    /// If a slice is shorter than the geometry needs.
    pub fn run(
        &self,
        isa: Isa,
        threads: &Threads,
        operands: Operands<'_>,
        output: &mut [f32],
        scratch: &mut [f32],
    ) {
        let call = &Call { isa, threads, geometry: &self.geometry, operands };
        let scratch = &mut scratch[..self.scratch_len(threads.count())];
        if let Some(filter) = operands.prepacked.filter(|_| self.prepacked_len().is_some()) {
            return prepacked::run(call, filter, output);
        }
        match &self.method {
            Method::Nothing => {}
            Method::Patches if narrow_groups::suits(isa, &self.geometry) => {
                narrow_groups::run(call, output)
            }
            Method::Patches => patches::run(call, output),
            Method::FewPatches => patches::run_few(call, output, scratch),
            Method::Winograd(plan, order) => plan.run(call, *order, output, scratch),
            Method::Rearranged => {
                to_channels_last(&self.geometry, operands.filter, scratch);
                patches::run(
                    &Call { operands: Operands { filter: scratch, ..operands }, ..*call },
                    output,
                );
            }
            Method::Depthwise => depthwise::run(call, output),
            Method::Transposed => transposed::nhwc(call, output, scratch),
            Method::PlanarWinograd(plan) if operands.residual.is_none() => {
                planar::winograd(call, plan, output, scratch);
            }
            Method::PlanarDepthwise if operands.residual.is_none() => {
                planar::depthwise(call, output, scratch);
            }
            Method::PlanarPatches | Method::PlanarWinograd(_) | Method::PlanarDepthwise => {
                planar::patches(call, output);
            }
            Method::PlanarTransposed => transposed::nchw(call, output, scratch),
        }
    }
}

fn to_channels_last(geometry: &Geometry, filter: &[f32], target: &mut [f32]) {
    let inputs = geometry.group_inputs;
    let taps = geometry.kernel[0] * geometry.kernel[1];
    for (index, weight) in target.iter_mut().enumerate() {
        let output = index / (taps * inputs);
        let tap = index / inputs % taps;
        *weight = filter[(output * inputs + index % inputs) * taps + tap];
    }
}

/// What every method is given.
#[derive(Clone, Copy)]
struct Call<'a> {
    isa: Isa,
    threads: &'a Threads,
    geometry: &'a Geometry,
    operands: Operands<'a>,
}
