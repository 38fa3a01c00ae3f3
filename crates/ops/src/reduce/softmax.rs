//! Softmax and its logarithm.

use unladen_backend_api::Result;
use unladen_kernels::rows;

use super::Lanes;
use super::sum::pairwise;
use crate::lift;
use crate::support::{Call, Domain, refuse_dtype};
use crate::table::Row;

pub(crate) const OPERATORS: &[Row] = &[
    Row::out("aten::_softmax.out", 3, |call| softmax(call, false)).lifted(lift::softmax),
    Row::out("aten::_log_softmax.out", 3, |call| softmax(call, true)),
];

fn softmax(call: &Call<'_>, logarithm: bool) -> Result<()> {
    let lanes = Lanes::new(call, 1)?;
    let (input, width) = (lanes.rows(), lanes.width);
    let out = lanes.out(call, 3, width)?;
    match Domain::of(input.dtype)? {
        Domain::Single => call.produce(out, |target| {
            let kernel = if logarithm { rows::log_softmax } else { rows::softmax };
            kernel(call.isa, call.threads, width, call.dense(&input)?, target);
            Ok(())
        }),
        Domain::Double => call.produce(out, |target: &mut [f64]| {
            let source = call.dense::<f64>(&input)?;
            call.for_each_row(target, width, width.saturating_mul(80), |index, results| {
                let row = &source[index * width..][..width];
                let max = row.iter().copied().fold(f64::NEG_INFINITY, f64::max);
                let total = pairwise(row, &|x| (x - max).exp());
                let shift = total.ln();
                for (result, x) in results.iter_mut().zip(row) {
                    *result = if logarithm { x - max - shift } else { (x - max).exp() / total };
                }
            });
            Ok(())
        }),
        _ => refuse_dtype(input.dtype),
    }
}
