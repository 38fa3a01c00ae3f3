//! Converts runs of elements between a tensor and the type that an operator computes in.

use bytemuck::{cast_slice, cast_slice_mut};
use half::{bf16, f16};
use unladen_kernels::elementwise::{narrow, widen};
use unladen_kernels::simd::Isa;
use unladen_tensor::{MAX_RANK, ScalarType};
use unladen_threads::Threads;

use super::number::with_element;
use super::{Element, View};

/// Reads any range of a view's elements, in logical order.
pub(super) struct Reader<'a> {
    isa: Isa,
    dtype: ScalarType,
    bytes: &'a [u8],
    /// The size and stride of each loop, innermost first, with neighbours merged where they can be.
    loops: [(usize, usize); MAX_RANK],
    depth: usize,
}

impl<'a> Reader<'a> {
    /// The view is not empty, and its dtype has a domain.
    pub(super) fn new(isa: Isa, view: &View<'a>) -> Self {
        let (mut loops, mut depth) = ([(1, 1); MAX_RANK], 0);
        for (&size, &stride) in view.shape().iter().zip(view.strides().iter()).rev() {
            match loops[..depth].last_mut() {
                _ if size == 1 => {}
                Some(inner) if inner.0 * inner.1 == stride => inner.0 *= size,
                _ => {
                    loops[depth] = (size, stride);
                    depth += 1;
                }
            }
        }
        Self { isa, dtype: view.dtype, bytes: view.bytes(), loops, depth: depth.max(1) }
    }

    /// Whether the elements lie side by side, as `T`.
    pub(super) fn is_direct<T: Element>(&self) -> bool {
        self.dtype == T::TYPE && self.depth == 1 && self.loops[0].1 == 1
    }

    /// How many elements follow each other at an even distance.
    pub(super) fn row_len(&self) -> usize {
        self.loops[0].0
    }

    /// `len` elements that lie side by side from `offset` on, and are of type `T`.
    pub(super) fn borrow<T: Element>(&self, offset: usize, len: usize) -> &'a [T] {
        cast_slice(&self.bytes[offset * size_of::<T>()..][..len * size_of::<T>()])
    }

    /// The `len` elements from `start` on: where they lie, or else converted into `buffer`.
    /// `filled` remembers the offset and the length of a run that the buffer still holds.
    pub(super) fn borrow_or_read<'b, T: Element>(
        &'b self,
        start: usize,
        len: usize,
        buffer: &'b mut [T],
        filled: &mut Option<(usize, usize)>,
    ) -> &'b [T] {
        let (mut position, mut rest, mut offset) = ([0; MAX_RANK], start, 0);
        for (position, &(size, stride)) in position.iter_mut().zip(&self.loops[..self.depth]) {
            (*position, rest) = if rest < size { (rest, 0) } else { (rest % size, rest / size) };
            offset += *position * stride;
        }
        let (width, stride) = self.loops[0];
        let run = (position[0] + len <= width).then_some((offset, len));
        if run.is_some() && stride == 1 && self.dtype == T::TYPE {
            return self.borrow(offset, len);
        }
        if std::mem::replace(filled, run) != run || run.is_none() {
            self.read(&mut position, offset, &mut buffer[..len]);
        }
        &buffer[..len]
    }

    /// Fills `target` with the elements from `position` on, which lies at `offset`.
    fn read<T: Element>(&self, position: &mut [usize], mut offset: usize, mut target: &mut [T]) {
        let loops = &self.loops[..self.depth];
        let (width, stride) = loops[0];
        while !target.is_empty() {
            let run;
            (run, target) = target.split_at_mut(target.len().min(width - position[0]));
            self.load(offset, stride, run);
            offset -= std::mem::take(&mut position[0]) * stride;
            for (position, &(size, stride)) in position.iter_mut().zip(loops).skip(1) {
                *position += 1;
                offset += stride;
                if *position < size {
                    break;
                }
                offset -= std::mem::take(position) * stride;
            }
        }
    }

    fn load<T: Element>(&self, offset: usize, stride: usize, target: &mut [T]) {
        let size = self.dtype.size();
        let bytes = &self.bytes[offset * size..][..((target.len() - 1) * stride + 1) * size];
        let serial = Threads::serial();
        match (self.dtype, T::TYPE, stride) {
            (ScalarType::F16, ScalarType::F32, 1) => {
                widen::<f16>(self.isa, &serial, cast_slice(bytes), cast_slice_mut(target));
            }
            (ScalarType::BF16, ScalarType::F32, 1) => {
                widen::<bf16>(self.isa, &serial, cast_slice(bytes), cast_slice_mut(target));
            }
            _ => with_element!(self.dtype, |S| {
                let source: &[S] = cast_slice(bytes);
                match stride {
                    0 => target.fill(source[0].cast()),
                    1 => convert(source, target),
                    _ => (0..).zip(target).for_each(|(i, to)| *to = source[i * stride].cast()),
                }
            }),
        }
    }
}

/// Writes `values` to as many elements of `dtype`, which has a domain.
pub(super) fn store<T: Element>(isa: Isa, values: &[T], dtype: ScalarType, target: &mut [u8]) {
    let serial = Threads::serial();
    match (T::TYPE, dtype) {
        (ScalarType::F32, ScalarType::F16) => {
            narrow::<f16>(isa, &serial, cast_slice(values), cast_slice_mut(target));
        }
        (ScalarType::F32, ScalarType::BF16) => {
            narrow::<bf16>(isa, &serial, cast_slice(values), cast_slice_mut(target));
        }
        _ => with_element!(dtype, |S| convert::<T, S>(values, cast_slice_mut(target))),
    }
}

fn convert<S: Element, T: Element>(source: &[S], target: &mut [T]) {
    target.iter_mut().zip(source).for_each(|(to, from)| *to = from.cast());
}
