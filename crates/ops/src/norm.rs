//! Layer, group and batch normalisation.

use unladen_backend_api::{Error, Parameters, Result};
use unladen_kernels::rows::{self, LayerNorm};
use unladen_tensor::Shape;

use crate::lift;
use crate::reduce::sum::pairwise;
use crate::support::{Call, Real, View, ViewMut, dims, ensure, refuse, with_domain};
use crate::table::Row;

/// The result, the means, and the reciprocals of the standard deviations.
const fn with_statistics(inputs: usize) -> Parameters {
    Parameters::new().read(inputs).write(3)
}

macro_rules! in_real_domain {
    ($function:ident) => {
        |call| with_domain!(real call.layout(0)?.dtype(), |T| $function::<T>(call))
    };
}

pub(crate) const OPERATORS: &[Row] = &[
    Row::new("aten::native_layer_norm.out", with_statistics(5), in_real_domain!(layer_norm))
        .lifted(lift::layer_norm),
    Row::new("aten::native_group_norm.out", with_statistics(8), in_real_domain!(group_norm)),
    Row::new(
        "aten::_native_batch_norm_legit.no_stats_out",
        with_statistics(6),
        in_real_domain!(batch_norm_of_batch),
    ),
    Row::new("aten::_native_batch_norm_legit.out", with_statistics(8), |call| {
        if call.bool(5)? {
            return Err(Error::unsupported("running statistics cannot be updated"));
        }
        with_domain!(real call.layout(0)?.dtype(), |T| batch_norm::<T>(call))
    }),
    Row::new(
        "aten::_native_batch_norm_legit_no_training.out",
        with_statistics(7),
        in_real_domain!(batch_norm),
    )
    .lifted(lift::batch_norm),
];

/// The weight and the bias that follow a normalisation.
#[derive(Clone, Copy)]
struct Affine<'a, T> {
    weight: Option<&'a [T]>,
    bias: Option<&'a [T]>,
}

impl<'a, T: Real> Affine<'a, T> {
    const NONE: Self = Self { weight: None, bias: None };

    fn new(call: &Call<'a>, first: usize, shape: &[usize]) -> Result<Self> {
        let weight = call.optional_dense(first, "the weight", shape)?;
        Ok(Self { weight, bias: call.optional_dense(first + 1, "the bias", shape)? })
    }

    fn at(&self, index: usize) -> [T; 2] {
        let weight = self.weight.map_or(T::one(), |weight| weight[index]);
        [weight, self.bias.map_or(T::zero(), |bias| bias[index])]
    }

    /// Applies entry `row % channels` to each row of `width`.
    fn apply_to_rows(&self, call: &Call<'_>, values: &mut [T], [channels, width]: [usize; 2]) {
        if self.weight.is_some() || self.bias.is_some() {
            call.for_each_row(values, width, width, |index, row| {
                let [weight, bias] = self.at(index % channels);
                row.iter_mut().for_each(|value| *value = *value * weight + bias);
            });
        }
    }
}

/// Normalises the rows of `input` into `out`, and writes their statistics, which have `shape`,
/// to the last two arguments. `finish` may change the rows before they are stored.
fn normalize<'a, T: Real>(
    call: &Call<'a>,
    (input, out): (&View<'a>, ViewMut<'_>),
    shape: &Shape,
    (affine, epsilon): (Affine<'_, T>, f64),
    finish: &dyn Fn(&mut [T]),
) -> Result<()> {
    let [means, factors] = [2, 1].map(|back| call.out(call.len() - back, shape));
    let (statistics, mut out) = ([means?, factors?], Some(out));
    call.produce_pair(statistics, |means: &mut [T], factors: &mut [T]| {
        let Some(out) = out.take().filter(|out| !out.is_empty()) else {
            means.fill(T::zero());
            factors.fill(T::nan());
            return Ok(());
        };
        call.produce(out, |target: &mut [T]| {
            normalize_rows(call, call.dense(input)?, (affine, epsilon), target, [means, factors]);
            finish(target);
            Ok(())
        })
    })
}

fn normalize_rows<T: Real>(
    call: &Call<'_>,
    source: &[T],
    (affine, epsilon): (Affine<'_, T>, f64),
    target: &mut [T],
    [means, factors]: [&mut [T]; 2],
) {
    let width = source.len() / means.len();
    if let Some(source) = T::as_f32(source) {
        let (scale, bias) = (affine.weight.and_then(T::as_f32), affine.bias.and_then(T::as_f32));
        let norm = LayerNorm { width, scale, bias, epsilon: epsilon as f32 };
        let [target, means, factors] = [target, means, factors].map(bytemuck::cast_slice_mut);
        return rows::layer_norm(call.isa, call.threads, norm, source, target, [means, factors]);
    }
    let (row, count) = (|index: usize| &source[index * width..][..width], T::from_count(width));
    call.for_each_row_pair((means, factors), [1; 2], 4 * width, |index, mean, factor| {
        let centre = pairwise(row(index), &|x| x) / count;
        let variance = pairwise(row(index), &|x| (x - centre) * (x - centre)) / count;
        (mean[0], factor[0]) = (centre, (variance + T::from_f64(epsilon)).sqrt().recip());
    });
    call.for_each_row(target, width, 2 * width, |index, results| {
        for (at, (result, &x)) in results.iter_mut().zip(row(index)).enumerate() {
            let [weight, bias] = affine.at(at);
            *result = (x - means[index]) * factors[index] * weight + bias;
        }
    });
}

fn layer_norm<T: Real>(call: &Call<'_>) -> Result<()> {
    let (input, inner) = (call.input(0)?, call.sizes(1)?);
    ensure!(input.shape().ends_with(&inner), "{input} does not end in the sizes {inner}");
    let mut shape = *input.shape();
    shape[input.rank() - inner.len()..].fill(1);
    let parameters = (Affine::<T>::new(call, 2, &inner)?, call.double(4)?);
    normalize(call, (&input, call.out(5, input.shape())?), &shape, parameters, &|_| {})
}

/// The batch size, the channels, and the elements in one channel of one item.
fn planes(input: &View<'_>) -> Result<[usize; 3]> {
    match &**input.shape() {
        [batch, channels, rest @ ..] => Ok([*batch, *channels, dims::product(rest)]),
        _ => refuse!("{input} has no channels"),
    }
}

fn group_norm<T: Real>(call: &Call<'_>) -> Result<()> {
    let (input, groups) = (call.input(0)?, call.count(6, "the number of groups", 1)?);
    let [batch, channels, area] = planes(&input)?;
    ensure!(channels % groups == 0, "the channels of {input} do not make {groups} groups");
    let affine = Affine::<T>::new(call, 1, &[channels])?;
    let (tensors, shape) = ((&input, call.out(8, input.shape())?), [batch, groups].into());
    normalize(call, tensors, &shape, (Affine::NONE, call.double(7)?), &|values| {
        affine.apply_to_rows(call, values, [channels, area]);
    })
}

/// Takes the statistics from the input itself.
fn batch_norm_of_batch<T: Real>(call: &Call<'_>) -> Result<()> {
    let input = call.input(0)?;
    let [batch, channels, area] = planes(&input)?;
    let affine = Affine::<T>::new(call, 1, &[channels])?;
    let tensors = (&input.transposed(0, 1), call.out(6, input.shape())?.transposed(0, 1));
    normalize(call, tensors, &[channels].into(), (Affine::NONE, call.double(5)?), &|values| {
        affine.apply_to_rows(call, values, [channels, batch * area]);
    })
}

/// Takes the statistics that it is given, and leaves its last two outputs as they are: empty.
fn batch_norm<T: Real>(call: &Call<'_>) -> Result<()> {
    let (input, epsilon) = (call.input(0)?, T::from_f64(call.double(call.len() - 4)?));
    let [_, channels, area] = planes(&input)?;
    let affine = Affine::<T>::new(call, 1, &[channels])?;
    let statistic = |position, what| {
        let values = call.input(position)?;
        values.require_shape(what, &[channels])?;
        call.dense::<T>(&values)
    };
    let (means, variances) = (statistic(3, "the mean")?, statistic(4, "the variance")?);
    let scales = &*call.tabulate(channels, |channel| {
        affine.at(channel)[0] * (variances[channel] + epsilon).sqrt().recip()
    })?;
    let shifts = &*call
        .tabulate(channels, |channel| affine.at(channel)[1] - means[channel] * scales[channel])?;
    let out = call.out(call.len() - 3, input.shape())?;
    if area == 1 || !out.is_dense() {
        let (last, shape) = (input.rank() - 1, [channels].into());
        let [scales, shifts] = [scales, shifts].map(|values| View::of_slice(values, &shape));
        let (inputs, out) = ([input.transposed(1, last), scales, shifts], out.transposed(1, last));
        return call.map(&inputs, out, |[x, scale, shift]: [T; 3]| x * scale + shift);
    }
    call.produce(out, |target: &mut [T]| {
        let source = call.dense::<T>(&input)?;
        call.for_each_row(target, area, area, |plane, results| {
            let (scale, shift) = (scales[plane % channels], shifts[plane % channels]);
            let pairs = results.iter_mut().zip(&source[plane * area..]);
            pairs.for_each(|(result, &x)| *result = x * scale + shift);
        });
        Ok(())
    })
}
