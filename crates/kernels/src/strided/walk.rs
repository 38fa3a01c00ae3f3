//! Reduces a strided copy to the fewest loops, and picks the two that a block covers.

use std::cmp::Reverse;

/// The most dimensions that a view may have.
pub const MAX_RANK: usize = 16;

const WIDEST_ELEMENT: usize = 16;

/// One loop of a copy, with its strides in elements.
#[derive(Clone, Copy, Debug)]
pub(super) struct Axis {
    pub(super) len: usize,
    pub(super) source: usize,
    pub(super) target: usize,
}

impl Axis {
    const UNIT: Self = Self { len: 1, source: 0, target: 0 };

    pub(super) fn is_dense(self) -> bool {
        self.source == 1 && self.target == 1
    }
}

/// A non-empty copy in which no two elements have the same target.
#[derive(Debug)]
pub(super) struct Walk {
    pub(super) element_size: usize,
    /// The loop with the smallest target stride.
    pub(super) columns: Axis,
    /// The loop along which the source is dense, if `columns` is not; otherwise the next one out.
    pub(super) rows: Axis,
    outer: [Axis; MAX_RANK],
    outer_rank: usize,
    /// Bytes from the first element to the end of the last, in the source and in the target.
    pub(super) spans: [usize; 2],
}

impl Walk {
    /// Returns `None` if there is nothing to copy.
    pub(super) fn new(
        mut element_size: usize,
        shape: &[usize],
        source_strides: &[usize],
        target_strides: &[usize],
    ) -> Option<Self> {
        assert!(element_size.is_power_of_two() && element_size <= WIDEST_ELEMENT);
        assert!(shape.len() == source_strides.len() && shape.len() == target_strides.len());
        if shape.contains(&0) {
            return None;
        }
        let mut axes = [Axis::UNIT; MAX_RANK];
        let mut rank = 0;
        for ((&len, &source), &target) in shape.iter().zip(source_strides).zip(target_strides) {
            if len > 1 {
                axes[rank] = Axis { len, source, target };
                rank += 1;
            }
        }
        axes[..rank].sort_unstable_by_key(|axis| Reverse(axis.target));
        let spans = spans(&axes[..rank]).map(|span| span.saturating_mul(element_size));
        rank = coalesce(&mut axes[..rank]);

        if let Some((&run, rest)) = axes[..rank].split_last_mut().map(|(run, rest)| (&*run, rest))
            && fits_one_element(run, element_size, rest)
        {
            for axis in rest {
                (axis.source, axis.target) = (axis.source / run.len, axis.target / run.len);
            }
            element_size *= run.len;
            rank -= 1;
        }

        let columns = pop(&axes, &mut rank);
        if columns.source > 1
            && let Some(dense) = axes[..rank].iter().position(|axis| axis.source == 1)
        {
            axes[dense..rank].rotate_left(1);
        }
        let rows = pop(&axes, &mut rank);
        Some(Self { element_size, columns, rows, outer: axes, outer_rank: rank, spans })
    }

    /// How many planes of `rows` by `columns` there are.
    pub(super) fn planes(&self) -> usize {
        self.outer[..self.outer_rank].iter().map(|axis| axis.len).product()
    }

    /// Where a plane starts in the source and in the target, in elements.
    pub(super) fn plane_start(&self, mut plane: usize) -> (usize, usize) {
        let (mut source, mut target) = (0, 0);
        for axis in self.outer[..self.outer_rank].iter().rev() {
            let index = plane % axis.len;
            plane /= axis.len;
            source += index * axis.source;
            target += index * axis.target;
        }
        (source, target)
    }
}

fn pop(axes: &[Axis], rank: &mut usize) -> Axis {
    let last = axes[..*rank].last().copied().unwrap_or(Axis::UNIT);
    *rank = rank.saturating_sub(1);
    last
}

/// The elements that each view covers. Saturates, so that no slice is long enough on overflow.
fn spans(axes: &[Axis]) -> [usize; 2] {
    let (mut source, mut target) = (1_usize, 1_usize);
    for axis in axes.iter().rev() {
        assert!(axis.target >= target, "the target of a strided copy overlaps itself");
        source = source.saturating_add(axis.source.saturating_mul(axis.len - 1));
        target = target.saturating_add(axis.target.saturating_mul(axis.len - 1));
    }
    [source, target]
}

/// Merges neighbouring loops that step evenly in both views, and returns how many remain.
fn coalesce(axes: &mut [Axis]) -> usize {
    let mut rank = 0;
    for index in 0..axes.len() {
        let axis = axes[index];
        match axes[..rank].last_mut() {
            Some(outer)
                if Some(outer.source) == axis.source.checked_mul(axis.len)
                    && Some(outer.target) == axis.target.checked_mul(axis.len) =>
            {
                *outer = Axis { len: outer.len * axis.len, ..axis };
            }
            _ => {
                axes[rank] = axis;
                rank += 1;
            }
        }
    }
    rank
}

/// Whether a short innermost run can move as one wider element.
fn fits_one_element(run: Axis, element_size: usize, rest: &[Axis]) -> bool {
    run.is_dense()
        && run.len.is_power_of_two()
        && run.len <= WIDEST_ELEMENT / element_size
        && rest.iter().all(|axis| (axis.source | axis.target).is_multiple_of(run.len))
}
