//! The order in which a tensor's dimensions lie in memory.
//!
//! An order lists logical dimensions from the outermost to the innermost, so that of an NHWC image
//! is `[0, 2, 3, 1]`. Permuting and reshaping only change a [`Layout`]; elements move when a node
//! needs them in another order. That is how transposes cancel.

use unladen_exporter::graph::Size;

/// The order that convolution, pooling and resizing need.
pub(super) const CHANNELS_LAST: [usize; 4] = [0, 2, 3, 1];

pub(super) fn row_major(rank: usize) -> Vec<usize> {
    (0..rank).collect()
}

/// Entry `i` of the result is entry `order[i]` of `items`.
pub(super) fn pick<T: Clone>(items: &[T], order: &[usize]) -> Vec<T> {
    order.iter().map(|&dim| items[dim].clone()).collect()
}

/// Where each dimension comes in `order`.
pub(super) fn positions(order: &[usize]) -> Vec<usize> {
    let mut positions = vec![0; order.len()];
    order.iter().enumerate().for_each(|(position, &dim)| positions[dim] = position);
    positions
}

/// XNNPACK infers one size of a reshape, and needs the others fixed.
pub(super) fn can_reshape_to(sizes: &[Size]) -> bool {
    sizes.iter().filter(|size| size.fixed().is_none()).count() <= 1
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Layout {
    /// In logical order.
    pub(super) sizes: Vec<Size>,
    pub(super) order: Vec<usize>,
}

impl Layout {
    pub(super) fn row_major(sizes: Vec<Size>) -> Self {
        Self { order: row_major(sizes.len()), sizes }
    }

    pub(super) fn stored_sizes(&self) -> Vec<Size> {
        pick(&self.sizes, &self.order)
    }

    /// Whether the elements already lie in `order`. Dimensions of size 1 have no say.
    pub(super) fn lies_in(&self, order: &[usize]) -> bool {
        let is_long = |dim: &&usize| self.sizes[**dim] != 1;
        self.order.iter().filter(is_long).eq(order.iter().filter(is_long))
    }

    /// The present order with `dim` moved innermost.
    pub(super) fn ending_with(&self, dim: usize) -> Vec<usize> {
        self.order.iter().copied().filter(|&other| other != dim).chain([dim]).collect()
    }

    /// The same elements, where dimension `i` is the old dimension `dims[i]`.
    pub(super) fn permuted(&self, dims: &[usize]) -> Self {
        Self { sizes: pick(&self.sizes, dims), order: pick(&positions(dims), &self.order) }
    }

    /// The same elements with leading dimensions of size 1, as broadcasting adds them.
    pub(super) fn extended(&self, rank: usize) -> Self {
        let added = rank - self.sizes.len();
        Self {
            sizes: std::iter::repeat_n(1.into(), added).chain(self.sizes.clone()).collect(),
            order: (0..added).chain(self.order.iter().map(|dim| dim + added)).collect(),
        }
    }

    /// The order that the elements must lie in to be viewed with `sizes`, and the view's layout.
    ///
    /// Dimensions that merge must be neighbours. All others stay where they are, so an image keeps
    /// its channels last while its pixels are flattened or its channels split.
    pub(super) fn viewed(&self, sizes: &[Size]) -> (Vec<usize>, Self) {
        let position = positions(&self.order);
        let mut groups = matching_groups(&self.sizes, sizes);
        groups.sort_by_key(|[from, _]| from.iter().map(|&dim| position[dim]).max());
        let order = |side: usize, rank| {
            with_unit_dims(groups.iter().flat_map(|group| group[side].clone()).collect(), rank)
        };
        (order(0, self.sizes.len()), Self { sizes: sizes.to_vec(), order: order(1, sizes.len()) })
    }
}

/// Pairs up the shortest runs of dimensions that hold equally many elements, less those of size 1.
fn matching_groups(from: &[Size], to: &[Size]) -> Vec<[Vec<usize>; 2]> {
    let sizes = [from, to];
    let mut rest = sizes.map(|sizes| (0..sizes.len()).filter(|&dim| sizes[dim] != 1).peekable());
    let (mut groups, mut group) = (Vec::new(), [Vec::new(), Vec::new()]);
    let mut counts = [Size::from(1), Size::from(1)];
    loop {
        let behind = usize::from(counts[1].upper() < counts[0].upper());
        let side = if rest[behind].peek().is_some() { behind } else { 1 - behind };
        let Some(dim) = rest[side].next() else { break };
        group[side].push(dim);
        counts[side] = &counts[side] * &sizes[side][dim];
        if counts[0] == counts[1] {
            groups.push(std::mem::take(&mut group));
            counts = [1.into(), 1.into()];
        }
    }
    // The two sides of what is left are equal too, although their expressions do not show it.
    groups.push(group);
    groups
}

/// Completes an order, putting each missing dimension just inside its logical predecessor.
fn with_unit_dims(mut order: Vec<usize>, rank: usize) -> Vec<usize> {
    for dim in 0..rank {
        if !order.contains(&dim) {
            let predecessor = order.iter().position(|&other| other + 1 == dim);
            order.insert(predecessor.map_or(0, |position| position + 1), dim);
        }
    }
    order
}

#[cfg(test)]
mod tests {
    use unladen_exporter::sizes;

    use super::*;

    fn image() -> Layout {
        Layout { sizes: sizes![2, 6, 4, 5], order: CHANNELS_LAST.into() }
    }

    #[test]
    fn flattened_pixels_transpose_to_tokens_for_free() {
        let (needed, flat) = image().viewed(&[2, 6, 20].map(Size::from));
        assert!(image().lies_in(&needed));
        assert_eq!(flat.permuted(&[0, 2, 1]), Layout::row_major(sizes![2, 20, 6]));
    }

    #[test]
    fn a_channel_shuffle_moves_only_channels() {
        let (needed, split) = image().viewed(&[2, 2, 3, 4, 5].map(Size::from));
        assert!(image().lies_in(&needed));
        let (needed, joined) =
            split.permuted(&[0, 2, 1, 3, 4]).viewed(&[2, 6, 4, 5].map(Size::from));
        assert_eq!((needed, joined), (vec![0, 3, 4, 1, 2], image()));
    }

    #[test]
    fn merging_channels_with_pixels_needs_row_major_order() {
        let (needed, flat) = image().viewed(&[2, 120].map(Size::from));
        assert_eq!((needed, flat.order), (row_major(4), row_major(2)));
    }
}
