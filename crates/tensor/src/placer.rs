//! Places buffers in one arena, so that those that are never alive together share bytes.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap};

use crate::arena::Arena;

/// How many buffers are placed largest first. That packs best but takes quadratic time, and the
/// smaller ones hardly affect the total.
const LARGEST: usize = 48;
/// How many buffers are searched for a gap. While more are alive, new ones go to a second region,
/// where one only ever takes the whole place of another.
const CROWD: usize = 256;

/// Bytes that are needed from one step to another, both included.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct Lifetime {
    pub len: usize,
    pub first: usize,
    pub last: usize,
}

#[derive(Debug)]
struct Placed {
    start: usize,
    end: usize,
    first: usize,
    last: usize,
}

/// Keeps its working space, so that placing as many buffers again allocates nothing.
#[derive(Debug, Default)]
pub struct Placer {
    buffers: Vec<Lifetime>,
    offsets: Vec<usize>,
    order: Vec<usize>,
    /// By `start`.
    placed: Vec<Placed>,
}

impl Placer {
    /// Finds an offset for each buffer, and returns the length of the arena. Saturates.
    pub fn place(&mut self, buffers: impl IntoIterator<Item = Lifetime>) -> usize {
        self.buffers.clear();
        self.buffers.extend(buffers);
        self.offsets.clear();
        self.offsets.resize(self.buffers.len(), 0);
        self.placed.clear();
        self.choose_order();

        let mut total = 0;
        let mut overflow = Vec::new();
        for rank in 0..self.order.len() {
            let buffer = self.order[rank];
            if rank >= LARGEST {
                let first = self.buffers[buffer].first;
                self.placed.retain(|other| other.last >= first);
            }
            if self.placed.len() < CROWD {
                total = total.max(self.place_in_lowest_gap(buffer));
            } else {
                overflow.push(buffer);
            }
        }
        self.place_overflow(&overflow, total)
    }

    /// The offsets that [`place`](Self::place) found, in the order of its buffers.
    pub fn offsets(&self) -> &[usize] {
        &self.offsets
    }

    /// The largest first, and then the rest by their first steps.
    fn choose_order(&mut self) {
        let Self { buffers, order, .. } = self;
        order.clear();
        order.extend(0..buffers.len());
        order.sort_unstable_by_key(|&at| (Reverse(buffers[at].len), at));
        if let Some(rest) = order.get_mut(LARGEST..) {
            rest.sort_unstable_by_key(|&at| (buffers[at].first, at));
        }
    }

    /// Returns where the buffer ends.
    fn place_in_lowest_gap(&mut self, buffer: usize) -> usize {
        let Lifetime { len, first, last } = self.buffers[buffer];
        let len = aligned(len);
        let mut start = 0_usize;
        for other in self.placed.iter().filter(|other| other.first <= last && first <= other.last) {
            if other.start >= start.saturating_add(len) {
                break;
            }
            start = start.max(other.end);
        }
        let end = start.saturating_add(len);
        let position = self.placed.partition_point(|other| other.start < start);
        self.placed.insert(position, Placed { start, end, first, last });
        self.offsets[buffer] = start;
        end
    }

    /// Places `buffers` from `end` on, and returns the new end.
    fn place_overflow(&mut self, buffers: &[usize], mut end: usize) -> usize {
        // A place is a length and a start.
        let mut free = BTreeSet::new();
        let mut taken = BinaryHeap::new();
        for &buffer in buffers {
            let Lifetime { len, first, last } = self.buffers[buffer];
            while let Some(&Reverse((until, place))) = taken.peek()
                && until < first
            {
                taken.pop();
                free.insert(place);
            }
            let needed = aligned(len);
            let place = free.range((needed, 0)..).next().copied().unwrap_or((needed, end));
            free.remove(&place);
            taken.push(Reverse((last, place)));
            let (len, start) = place;
            self.offsets[buffer] = start;
            end = end.max(start.saturating_add(len));
        }
        end
    }
}

fn aligned(len: usize) -> usize {
    len.checked_next_multiple_of(Arena::ALIGN).unwrap_or(usize::MAX)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn buffers_that_are_alive_together_never_overlap(
            specs in prop::collection::vec((1..1000_usize, 0..70_usize, 0..12_usize), 0..3 * LARGEST),
        ) {
            let lifetime = |&(len, first, life)| Lifetime { len, first, last: first + life };
            let buffers: Vec<_> = specs.iter().map(lifetime).collect();
            let mut placer = Placer::default();
            let total = placer.place(buffers.iter().copied());
            let placed: Vec<_> = buffers.iter().zip(placer.offsets()).collect();
            for (at, &(one, &start)) in placed.iter().enumerate() {
                prop_assert!(start + one.len <= total && start % Arena::ALIGN == 0);
                for &(other, &offset) in &placed[..at] {
                    let meet = one.first <= other.last && other.first <= one.last;
                    prop_assert!(!meet || start + one.len <= offset || offset + other.len <= start);
                }
            }
        }
    }

    #[test]
    fn a_crowd_gets_places_of_its_own_and_leaves_them_to_the_next() {
        let crowd = |start| {
            (start..start + 1000).map(move |first| Lifetime { len: 64, first, last: start + 999 })
        };
        let mut placer = Placer::default();
        assert_eq!(placer.place(crowd(0).chain(crowd(1000))), 64 * 1000);
        for offsets in placer.offsets().chunks(1000) {
            assert_eq!(BTreeSet::from_iter(offsets).len(), 1000);
        }
    }

    #[test]
    fn a_chain_needs_room_for_its_largest_pair_only() {
        let lens = [128, 128, 64, 384, 128, 64].into_iter().zip(0..);
        let buffers = lens.map(|(len, first)| Lifetime { len, first, last: first + 1 });
        assert_eq!(Placer::default().place(buffers), 384 + 128);
    }
}
