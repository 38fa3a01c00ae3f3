//! Extrema, the largest few, and searches in sorted values. NaN beats every number.

use std::cmp::Ordering::{self, Greater, Less};

use unladen_backend_api::{Parameters, Result};

use super::{Lanes, Reduction};
use crate::support::{Call, Int, Number, Ordered, ensure, promote, with_domain};
use crate::table::Row;

const WITH_INDICES: Parameters = Parameters::new().read(3).write(2);

pub(crate) const OPERATORS: &[Row] = &[
    Row::out("aten::max.unary_out", 1, |call| extreme(call, Reduction::whole(call)?, Greater)),
    Row::out("aten::min.unary_out", 1, |call| extreme(call, Reduction::whole(call)?, Less)),
    Row::out("aten::amax.out", 3, |call| extreme(call, Reduction::over_dims(call, 2)?, Greater)),
    Row::out("aten::amin.out", 3, |call| extreme(call, Reduction::over_dims(call, 2)?, Less)),
    Row::out("aten::argmax.out", 3, |call| position_of_extreme(call, Greater)),
    Row::out("aten::argmin.out", 3, |call| position_of_extreme(call, Less)),
    Row::new("aten::max.dim_max", WITH_INDICES, |call| extreme_with_position(call, Greater)),
    Row::new("aten::min.dim_min", WITH_INDICES, |call| extreme_with_position(call, Less)),
    Row::new("aten::cummin.out", Parameters::new().read(2).write(2), cumulative_minimum),
    Row::new("aten::topk.values", Parameters::new().read(5).write(2), top_k),
    Row::out("aten::bucketize.Tensor_out", 4, bucketize),
    Row::out("aten::bucketize.Scalar_out", 4, bucketize),
];

fn require_candidates(reduction: &Reduction<'_>) -> Result<()> {
    ensure!(reduction.width > 0, "the extreme of no elements is undefined");
    Ok(())
}

/// The greatest or least of a row that is not empty.
fn best<T: Ordered>(row: &[T], wanted: Ordering) -> T {
    match wanted {
        Greater => fold_in_lanes(row, T::maximum_of),
        _ => fold_in_lanes(row, T::minimum_of),
    }
}

/// Keeps several candidates, which lets the compiler vectorise the loop.
fn fold_in_lanes<T: Copy>(row: &[T], choose: impl Fn(T, T) -> T) -> T {
    let (groups, rest) = row.as_chunks::<16>();
    let lanes = groups.iter().copied().reduce(|a, b| std::array::from_fn(|i| choose(a[i], b[i])));
    lanes.iter().flatten().chain(rest).fold(row[0], |a, &b| choose(a, b))
}

/// The position of the first element that is the best.
fn best_position<T: Ordered>(row: &[T], wanted: Ordering) -> usize {
    let best = best(row, wanted);
    row.iter().position(|&value| value == best || value.is_unordered()).unwrap_or(0)
}

fn extreme<'a>(call: &Call<'a>, reduction: Reduction<'a>, wanted: Ordering) -> Result<()> {
    require_candidates(&reduction)?;
    with_domain!(ordered reduction.rows.dtype, |T| reduction.fold(call, |row: &[T]| best(row, wanted)))
}

fn position_of_extreme(call: &Call<'_>, wanted: Ordering) -> Result<()> {
    let reduction = Reduction::over_dim(call)?;
    require_candidates(&reduction)?;
    with_domain!(ordered reduction.rows.dtype, |T| {
        reduction.fold(call, |row: &[T]| best_position(row, wanted) as i64)
    })
}

fn extreme_with_position(call: &Call<'_>, wanted: Ordering) -> Result<()> {
    let reduction = Reduction::over_dim(call)?;
    require_candidates(&reduction)?;
    let Reduction { rows, width, shape } = reduction;
    let outs = [call.out(3, &shape)?, call.out(4, &shape)?];
    with_domain!(ordered rows.dtype, |T| call.produce_pair(outs, |values, positions| {
        let source = call.dense::<T>(&rows)?;
        call.for_each_row_pair((values, positions), [1; 2], width, |index, value, position| {
            let row = &source[index * width..][..width];
            let best = best_position(row, wanted);
            (value[0], position[0]) = (row[best], best as i64);
        });
        Ok(())
    }))
}

/// Of equal values, the last is the one whose position is given.
fn cumulative_minimum(call: &Call<'_>) -> Result<()> {
    let lanes = Lanes::new(call, 1)?;
    let (rows, width) = (lanes.rows(), lanes.width);
    let outs = [lanes.out(call, 2, width)?, lanes.out(call, 3, width)?];
    with_domain!(ordered rows.dtype, |T| call.produce_pair(outs, |values, positions| {
        let source = call.dense::<T>(&rows)?;
        call.for_each_row_pair((values, positions), [width; 2], 4 * width, |index, values, positions| {
            let (row, mut least) = (&source[index * width..][..width], 0);
            for (at, value) in row.iter().enumerate() {
                if value.is_unordered() || *value <= row[least] {
                    least = at;
                }
                (values[at], positions[at]) = (row[least], least as i64);
            }
        });
        Ok(())
    }))
}

/// The results are always sorted, and equal values keep their order.
fn top_k(call: &Call<'_>) -> Result<()> {
    let (lanes, k, largest) = (Lanes::new(call, 2)?, call.count(1, "k", 0)?, call.bool(3)?);
    let (rows, width) = (lanes.rows(), lanes.width);
    ensure!(k <= width, "k is {k}, but dimension {} of {} has {width}", lanes.dim, lanes.input);
    // A tensor of rank zero gives its element even when none is asked for.
    let k = if rows.rank() == 0 { 1 } else { k };
    let outs = [lanes.out(call, 5, k)?, lanes.out(call, 6, k)?];
    with_domain!(ordered rows.dtype, |T| call.produce_pair(outs, |values: &mut [T], positions| {
        let source = call.dense::<T>(&rows)?;
        call.for_each_row_with(positions, [k, width], 16 * width, |index, positions, order| {
            rank_first(&source[index * width..][..width], largest, k, order);
            positions.iter_mut().zip(order).for_each(|(to, from)| *to = *from as i64);
        })?;
        for (at, (value, &position)) in values.iter_mut().zip(&*positions).enumerate() {
            *value = source[at / k * width + position as usize];
        }
        Ok(())
    }))
}

/// Puts the positions of the best `k` elements of `row` at the start of `order`.
fn rank_first<T: Ordered>(row: &[T], largest: bool, k: usize, order: &mut [usize]) {
    let compare: &dyn Fn(usize, usize) -> Ordering = &|a, b| {
        let (x, y) = if largest { (row[b], row[a]) } else { (row[a], row[b]) };
        x.partial_cmp(&y).unwrap_or(x.is_unordered().cmp(&y.is_unordered())).then(a.cmp(&b))
    };
    sort_first(order, k, compare);
}

/// Takes its comparison by reference, so that the sorting code is compiled once.
fn sort_first(order: &mut [usize], k: usize, compare: &dyn Fn(usize, usize) -> Ordering) {
    order.iter_mut().enumerate().for_each(|(index, entry)| *entry = index);
    order.select_nth_unstable_by(k - 1, |&a, &b| compare(a, b));
    order[..k].sort_unstable_by(|&a, &b| compare(a, b));
}

fn bucketize(call: &Call<'_>) -> Result<()> {
    let (values, boundaries, right) = (call.operand(0)?, call.input(1)?, call.bool(3)?);
    boundaries.sizes::<1>("the boundaries")?;
    let dtype = promote::common([&values, &boundaries]);
    let (inputs, out) = ([call.rounded(&values, dtype)?], call.result(values.shape())?);
    with_domain!(ordered dtype, |T| {
        let boundaries = call.dense::<T>(&call.rounded(&boundaries, dtype)?)?;
        call.map(&inputs, out, |[value]: [T; 1]| {
            let is_past = |edge: &T| if right { *edge > value } else { *edge >= value };
            Int::from_count(boundaries.partition_point(|edge| !is_past(edge)))
        })
    })
}
