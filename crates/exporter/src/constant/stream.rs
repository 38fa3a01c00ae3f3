//! Evaluating a recipe a chunk at a time.
//!
//! A recipe is first flattened to one strided view and a few steps that work element by element,
//! so a chunk costs one copy however many permutes, reshapes and slices led to it.

use std::io::Write;

use unladen_tensor::{Bytes, ScalarType};

use super::view::{self, View};
use super::{Constant, Recipe, float};
use crate::{Error, Result};

/// Large enough that a transposed chunk reads whole cache lines of a very tall matrix.
const CHUNK_ELEMENTS: usize = 1 << 21;

struct Plan {
    /// Walking this in row-major order gives the constant's elements, though its shape may differ.
    shape: Vec<usize>,
    source: View,
    steps: Vec<Step>,
}

/// Multiplies by `scale`, if there is one, and rounds to `dtype`.
struct Step {
    scale: Option<View>,
    dtype: ScalarType,
}

impl Constant {
    /// Streams its bytes, holding no more than a few megabytes of them at once.
    pub fn write_to(&self, sink: &mut dyn Write) -> Result<()> {
        self.write_chunks(CHUNK_ELEMENTS, sink)
    }

    pub(super) fn write_chunks(&self, elements: usize, sink: &mut dyn Write) -> Result<()> {
        match &self.unshaped().0.recipe {
            Recipe::QuantizedValues(how) => how.write_values(sink),
            Recipe::Nibbles(source) => source.write_nibbles(sink),
            _ => self.plan()?.write(elements, sink),
        }
    }

    /// Evaluates it whole, sharing the source's bytes if they need no change.
    pub fn to_bytes(&self) -> Result<Bytes> {
        self.plan()?.collect()
    }

    pub(super) fn to_view(&self) -> Result<View> {
        let plan = self.shaped_plan()?;
        if plan.steps.is_empty() {
            return View::new(self.dtype(), self.shape(), &plan.source.strides, &plan.source.bytes);
        }
        View::dense(self.dtype(), self.shape(), &plan.collect()?)
    }

    fn plan(&self) -> Result<Plan> {
        let (dtype, shape) = (self.dtype(), self.shape());
        if self.byte_len() == 0 {
            return Plan::dense(dtype, shape, &Bytes::default());
        }
        Ok(match &self.0.recipe {
            Recipe::Stored(stored) => {
                Plan { shape: shape.to_vec(), source: stored.view.clone(), steps: Vec::new() }
            }
            Recipe::Reshape(source) => source.plan()?,
            Recipe::Permute(source, axes) => {
                let mut plan = source.shaped_plan()?;
                plan.shape = shape.to_vec();
                plan.views().for_each(|view| view.strides = view::pick(&view.strides, axes));
                plan
            }
            Recipe::Slice { source, axis, start, step } => {
                let mut plan = source.shaped_plan()?;
                plan.shape = shape.to_vec();
                for view in plan.views() {
                    view.skip(*axis, *start);
                    view.strides[*axis] *= step;
                }
                plan
            }
            Recipe::Cast(source) => {
                let mut plan = source.plan()?;
                plan.steps.push(Step { scale: None, dtype });
                plan
            }
            Recipe::NormalizedFilter { filter, norm, channels } => {
                // An axis of size 1 gets the stride 0, which broadcasts the scales along it.
                let scale =
                    View::dense(ScalarType::F32, channels, &Bytes::from_vec(norm.scales()?))?;
                let mut plan = filter.shaped_plan()?;
                plan.steps.push(Step { scale: Some(scale), dtype });
                plan
            }
            Recipe::NormalizedBias { bias, norm } => {
                Plan::dense(dtype, shape, &Bytes::from_vec(norm.shifts(bias.as_ref())?))?
            }
            Recipe::QuantizedValues(_) | Recipe::Nibbles(_) => {
                let mut bytes = reserve(self.byte_len())?;
                self.write_to(&mut bytes)?;
                Plan::dense(dtype, shape, &bytes.into())?
            }
            Recipe::QuantizedScales(how) => Plan::dense(dtype, shape, &how.scales()?)?,
            Recipe::Computed(computed) => Plan::dense(dtype, shape, &(computed.compute)()?)?,
        })
    }

    /// A plan whose axes are this constant's.
    fn shaped_plan(&self) -> Result<Plan> {
        let mut plan = self.plan()?;
        let from = plan.shape.clone();
        if from == self.shape() {
            return Ok(plan);
        }
        let restride = |view: &mut View| view::restride(&from, &view.strides, self.shape());
        let Some(strides) = plan.views().map(restride).collect::<Option<Vec<_>>>() else {
            // Axes that were permuted and then merged have no strides.
            return Plan::dense(self.dtype(), self.shape(), &plan.collect()?);
        };
        plan.views().zip(strides).for_each(|(view, strides)| view.strides = strides);
        plan.shape = self.shape().to_vec();
        Ok(plan)
    }
}

impl Plan {
    fn dense(dtype: ScalarType, shape: &[usize], bytes: &Bytes) -> Result<Self> {
        let source = View::dense(dtype, shape, bytes)?;
        Ok(Self { shape: shape.to_vec(), source, steps: Vec::new() })
    }

    fn views(&mut self) -> impl Iterator<Item = &mut View> {
        let scales = self.steps.iter_mut().filter_map(|step| step.scale.as_mut());
        std::iter::once(&mut self.source).chain(scales)
    }

    fn unchanged_bytes(&self) -> Option<Bytes> {
        if self.shape.contains(&0) {
            return Some(Bytes::default());
        }
        self.source.as_dense(&self.shape).filter(|_| self.steps.is_empty())
    }

    fn collect(&self) -> Result<Bytes> {
        if let Some(bytes) = self.unchanged_bytes() {
            return Ok(bytes);
        }
        let dtype = self.steps.last().map_or(self.source.dtype, |step| step.dtype);
        let mut bytes = reserve(self.shape.iter().product::<usize>() * dtype.size())?;
        self.write(CHUNK_ELEMENTS, &mut bytes)?;
        Ok(bytes.into())
    }

    fn write(&self, chunk_elements: usize, sink: &mut dyn Write) -> Result<()> {
        if let Some(bytes) = self.unchanged_bytes() {
            let mut chunks = bytes.chunks(chunk_elements * self.source.dtype.size());
            return Ok(chunks.try_for_each(|chunk| sink.write_all(chunk))?);
        }
        let (mut bytes, mut values, mut scales) = (Vec::new(), Vec::new(), Vec::new());
        for (corner, shape) in boxes(&self.shape, chunk_elements) {
            self.source.gather(&corner, &shape, &mut bytes);
            let mut dtype = self.source.dtype;
            for step in &self.steps {
                float::decode(dtype, &bytes, &mut values);
                if let Some(scale) = &step.scale {
                    scale.gather(&corner, &shape, &mut scales);
                    for (value, &scale) in values.iter_mut().zip(scales.as_chunks().0) {
                        *value *= f32::from_le_bytes(scale);
                    }
                }
                dtype = step.dtype;
                float::encode(dtype, &values, &mut bytes);
            }
            sink.write_all(&bytes)?;
        }
        Ok(())
    }
}

fn reserve(len: usize) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    bytes.try_reserve_exact(len).map_err(|_| Error::OutOfMemory { bytes: len })?;
    Ok(bytes)
}

/// Cuts a shape that is not empty into consecutive boxes of at most `limit` elements, each given
/// by its first index and its shape.
fn boxes(shape: &[usize], limit: usize) -> impl Iterator<Item = (Vec<usize>, Vec<usize>)> {
    let mut room = limit;
    let mut full = shape.to_vec();
    for size in full.iter_mut().rev() {
        let whole = *size;
        *size = whole.min(room);
        room = (room / whole).max(1);
    }
    let counts: Vec<usize> = shape.iter().zip(&full).map(|(all, &one)| all.div_ceil(one)).collect();
    (0..counts.iter().product()).map(move |mut index: usize| {
        let (mut corner, mut sizes) = (vec![0; shape.len()], full.clone());
        for axis in (0..shape.len()).rev() {
            corner[axis] = index % counts[axis] * full[axis];
            sizes[axis] = full[axis].min(shape[axis] - corner[axis]);
            index /= counts[axis];
        }
        (corner, sizes)
    })
}
