//! Distances between all pairs of vectors.

use unladen_backend_api::Result;

use crate::support::{Call, Ordered, Real, View, dims, ensure, refuse, with_domain};
use crate::table::Row;

pub(crate) const OPERATORS: &[Row] = &[
    Row::out("aten::_cdist_forward.out", 4, between_sets),
    Row::out("aten::_pdist_forward.out", 2, within_set),
];

fn order(call: &Call<'_>, position: usize) -> Result<f64> {
    let p = call.double(position)?;
    ensure!(p >= 0.0, "p is {p}, but should be at least 0");
    Ok(p)
}

/// The `p`-norm of the difference.
fn distance<T: Real>(a: &[T], b: &[T], p: f64) -> T {
    let gaps = a.iter().zip(b).map(|(&a, &b)| (a - b).abs().cast::<f64>());
    T::from_f64(match p {
        0.0 => gaps.map(|gap| gap.ceil().minimum_of(1.0)).sum(),
        1.0 => gaps.sum(),
        2.0 => gaps.map(|gap| gap * gap).sum::<f64>().sqrt(),
        f64::INFINITY => gaps.fold(0.0, Ordered::maximum_of),
        _ => gaps.map(|gap| gap.powf(p)).sum::<f64>().powf(p.recip()),
    })
}

/// The batch sizes, the number of vectors and their length.
fn set<'v>(view: &'v View<'_>) -> Result<(&'v [usize], [usize; 2])> {
    match view.shape().split_last_chunk() {
        Some((batch, &sizes)) => Ok((batch, sizes)),
        None => refuse!("{view} is not a set of vectors"),
    }
}

fn between_sets(call: &Call<'_>) -> Result<()> {
    let (a, b, p) = (call.input(0)?, call.input(1)?, order(call, 2)?);
    let ((a_batch, [rows, len]), (b_batch, [columns, b_len])) = (set(&a)?, set(&b)?);
    ensure!(len == b_len, "the vectors of {a} and {b} differ in length");
    let batch = dims::broadcast([a_batch, b_batch])?;
    let out = call.result(&dims::concat(&[&batch, &[rows, columns]])?)?;
    let a = a.expanded(&dims::concat(&[&batch, &[rows, len]])?)?;
    let b = b.expanded(&dims::concat(&[&batch, &[columns, len]])?)?;
    with_domain!(real a.dtype, |T| call.produce(out, |target: &mut [T]| {
        let (a, b) = (call.dense::<T>(&a)?, call.dense::<T>(&b)?);
        call.for_each_row(target, columns, 4 * columns * len, |row, results| {
            for (result, column) in results.iter_mut().zip(row / rows * columns..) {
                *result = distance(&a[row * len..][..len], &b[column * len..], p);
            }
        });
        Ok(())
    }))
}

fn within_set(call: &Call<'_>) -> Result<()> {
    let (input, p) = (call.input(0)?, order(call, 1)?);
    let [count, len] = input.sizes("the input")?;
    let out = call.result(&[count.saturating_mul(count.saturating_sub(1)) / 2])?;
    with_domain!(real input.dtype, |T| call.produce(out, |target: &mut [T]| {
        let vectors = call.dense::<T>(&input)?;
        let pairs = (0..count).flat_map(|a| (a + 1..count).map(move |b| (a, b)));
        for (result, (a, b)) in target.iter_mut().zip(pairs) {
            *result = distance(&vectors[a * len..][..len], &vectors[b * len..], p);
        }
        Ok(())
    }))
}
