//! Recognizes a weight that is dequantized: `(integers - zero_points) * scales`.

use unladen_tensor::ScalarType;

use crate::graph::{Node, Op, Trace, Value};
use crate::{Constant, Result};

/// Where a weight has its output channels.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Channels {
    Rows,
    /// It is the transpose of a matrix that has them as rows.
    Columns,
    OfTransposedFilter {
        groups: i64,
    },
}

pub(super) struct Weight {
    /// `i8`. A matrix has its outputs first.
    pub(super) values: Constant,
    /// `[outputs, groups]`
    pub(super) scales: Constant,
    /// Likewise, unless all are zero.
    pub(super) zero_points: Option<Constant>,
    /// The zero points, if all are zero.
    pub(super) omitted: Option<Constant>,
}

impl Weight {
    pub(super) fn of(trace: &Trace<'_>, value: Value, channels: Channels) -> Option<Self> {
        let keeps_numbers = |node: &Node| trace.keeps_numbers(node);
        let mut value = trace.before(value, keeps_numbers);
        if channels == Channels::Columns {
            let transpose = trace.made_by(value, &Op::Permute)?;
            transpose.args[1].as_ints().filter(|dims| *dims == [1, 0])?;
            value = transpose.args[0].as_value()?;
        }
        let shape = trace.shape(value).filter(|shape| shape.len() > 1 && !shape.contains(&0))?;
        let value = trace.before(value, |node| keeps_numbers(node) || node.op == Op::View);

        let mut levels = value;
        // A layer may leave its scales until after the product.
        let mut scales = Constant::from_slice(&[1_f32], &[]).ok()?;
        let mut zero_points = None;
        if let Some(product) = trace.made_by(value, &Op::Mul) {
            scales = trace.constant(product.args[1].as_value()?)?;
            levels = trace.before(product.args[0].as_value()?, keeps_numbers);
        }
        if let Some(difference) = trace.made_by(levels, &Op::Sub) {
            zero_points = Some(trace.constant(difference.args[1].as_value()?)?);
            levels = difference.args[0].as_value()?;
        }
        let values = trace.constant(levels).filter(|it| it.dtype() == ScalarType::I8)?;
        if !scales.dtype().is_float() || Some(values.shape()) != trace.shape(value).as_deref() {
            return None;
        }

        let grouped =
            |parameter: &Constant| per_output(parameter, values.shape(), &shape, channels);
        let scales = grouped(&scales)?;
        let is_zero = |it: &mut Constant| it.to_bytes().is_ok_and(|it| it.iter().all(|&b| b == 0));
        let omitted = zero_points.take_if(is_zero);
        if let Some(given) = &zero_points {
            zero_points = Some(grouped(given).filter(|it| it.shape() == scales.shape())?);
        }
        Some(Self { values: values.reshape(&shape).ok()?, scales, zero_points, omitted })
    }

    /// Whether it is symmetric, with one scale for each output.
    pub(super) fn is_per_channel(&self) -> bool {
        self.zero_points.is_none() && self.scales.shape()[1] == 1
    }

    pub(super) fn channel_scales(&self) -> Result<Constant> {
        self.scales.reshape(&self.scales.shape()[..1])?.cast(ScalarType::F32)
    }

    /// The values of a matrix, two to a byte if they fit. PyTorch spends a byte on each.
    pub(super) fn narrowest(&self) -> Result<Constant> {
        let group_len = self.values.shape()[1] / self.scales.shape()[1];
        if group_len.is_multiple_of(2) && self.values.fits_in_nibbles()? {
            return self.values.nibbles();
        }
        Ok(self.values.clone())
    }
}

/// `parameter` as `[outputs, groups]`. It broadcasts over `blocked`, which is a view of `shape`.
fn per_output(
    parameter: &Constant,
    blocked: &[usize],
    shape: &[usize],
    channels: Channels,
) -> Option<Constant> {
    let outputs = match channels {
        Channels::OfTransposedFilter { groups } => shape[1].checked_mul(groups.try_into().ok()?)?,
        Channels::Rows | Channels::Columns => shape[0],
    };
    let count = parameter.layout().numel();
    if count == 1 && parameter.is_literal() {
        let bytes = parameter.to_bytes().ok()?.repeat(outputs);
        return Constant::literal(parameter.dtype(), &[outputs, 1], bytes.into()).ok();
    }
    let mut sizes = vec![1; blocked.len().checked_sub(parameter.shape().len())?];
    sizes.extend(parameter.shape());
    let fits = if matches!(channels, Channels::OfTransposedFilter { .. }) {
        blocked == shape && sizes[1] == outputs && count == outputs
    } else {
        // Each element must stand for one run of neighbouring weights.
        let varying = sizes.iter().rposition(|&size| size != 1).map_or(0, |last| last + 1);
        sizes[..varying] == blocked[..varying] && count.is_multiple_of(outputs)
    };
    fits.then(|| parameter.reshape(&[outputs, count / outputs]).ok())?
}
