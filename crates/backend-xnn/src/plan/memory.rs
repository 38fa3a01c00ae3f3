//! Places intermediates in one arena, so that those that are never alive together share bytes.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap};

use crate::graph::ConstantId;

/// A cache line, which is also the alignment of the arena.
const ALIGNMENT: usize = 64;
/// How many buffers are placed largest first. That packs best but takes quadratic time, and the
/// smaller ones hardly affect the total.
const LARGEST: usize = 48;
/// How many buffers are searched for a gap. While more are alive, new ones go to a second region,
/// where one only ever takes the whole place of another.
const CROWD: usize = 256;

pub(crate) struct Buffer {
    pub(crate) home: Home,
    pub(super) len: usize,
    /// The first and the last step that touch it.
    pub(super) first: usize,
    pub(super) last: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Home {
    /// Of the delegate's inputs, followed by its outputs.
    Argument(usize),
    Constant(ConstantId),
    /// At this offset.
    Arena(usize),
}

struct Placed {
    start: usize,
    end: usize,
    first: usize,
    last: usize,
}

/// Working space that is kept between plans.
#[derive(Default)]
pub(super) struct Placer {
    order: Vec<usize>,
    /// By `start`.
    placed: Vec<Placed>,
}

impl Placer {
    /// Sets the offsets of the buffers in the arena, and returns its length. Saturates.
    ///
    /// `buffers` must be in order of their first steps.
    pub(super) fn place(&mut self, buffers: &mut [Buffer]) -> usize {
        let Self { order, placed } = self;
        order.clear();
        placed.clear();
        order.extend((0..buffers.len()).filter(|&at| matches!(buffers[at].home, Home::Arena(_))));
        order.sort_unstable_by_key(|&at| (Reverse(buffers[at].len), at));
        order.get_mut(LARGEST..).unwrap_or_default().sort_unstable();

        let (mut total, mut overflow) = (0, Vec::new());
        for (rank, &at) in order.iter().enumerate() {
            let Buffer { len, first, last, .. } = buffers[at];
            if rank >= LARGEST {
                placed.retain(|other| other.last >= first);
            }
            if placed.len() >= CROWD {
                overflow.push(at);
                continue;
            }
            let len = len.next_multiple_of(ALIGNMENT);
            let mut start = 0_usize;
            for other in placed.iter().filter(|other| other.first <= last && first <= other.last) {
                if other.start >= start.saturating_add(len) {
                    break;
                }
                start = start.max(other.end);
            }
            let end = start.saturating_add(len);
            let position = placed.partition_point(|other| other.start < start);
            placed.insert(position, Placed { start, end, first, last });
            buffers[at].home = Home::Arena(start);
            total = total.max(end);
        }
        place_overflow(buffers, &overflow, total)
    }
}

/// Places the buffers at `positions` from `end` on, and returns the new end.
fn place_overflow(buffers: &mut [Buffer], positions: &[usize], mut end: usize) -> usize {
    let (mut free, mut taken) = (BTreeSet::new(), BinaryHeap::new());
    for &at in positions {
        let Buffer { len, first, last, .. } = buffers[at];
        while let Some(&Reverse((until, place))) = taken.peek()
            && until < first
        {
            taken.pop();
            free.insert(place);
        }
        let needed = len.next_multiple_of(ALIGNMENT);
        let place @ (len, start) =
            free.range((needed, 0)..).next().copied().unwrap_or((needed, end));
        free.remove(&place);
        taken.push(Reverse((last, place)));
        buffers[at].home = Home::Arena(start);
        end = end.max(start.saturating_add(len));
    }
    end
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn buffer(len: usize, first: usize, last: usize) -> Buffer {
        Buffer { home: Home::Arena(0), len, first, last }
    }

    proptest! {
        #[test]
        fn buffers_that_are_alive_together_never_overlap(
            specs in prop::collection::vec((1..1000_usize, 0..12_usize), 0..3 * LARGEST),
        ) {
            let buffers = specs.iter().zip(0..).map(|(&(len, life), at)| buffer(len, at / 2, at / 2 + life));
            let mut buffers: Vec<_> = buffers.collect();
            let total = Placer::default().place(&mut buffers);
            let range = |buffer: &Buffer| match buffer.home {
                Home::Arena(start) => start..start + buffer.len,
                other => panic!("moved to {other:?}"),
            };
            for (at, later) in buffers.iter().enumerate() {
                prop_assert!(range(later).end <= total && range(later).start % ALIGNMENT == 0);
                for earlier in buffers[..at].iter().filter(|earlier| earlier.last >= later.first) {
                    let (a, b) = (range(earlier), range(later));
                    prop_assert!(a.end <= b.start || b.end <= a.start);
                }
            }
        }
    }

    #[test]
    fn a_crowd_gets_places_of_its_own_and_leaves_them_to_the_next() {
        let crowd = |start| (start..start + 1000).map(move |at| buffer(64, at, start + 999));
        let mut buffers: Vec<_> = crowd(0).chain(crowd(1000)).collect();
        assert_eq!(Placer::default().place(&mut buffers), 64 * 1000);
        for crowd in buffers.chunks(1000) {
            let homes =
                BTreeSet::from_iter(crowd.iter().map(|buffer| format!("{:?}", buffer.home)));
            assert_eq!(homes.len(), 1000);
        }
    }

    #[test]
    fn a_chain_needs_room_for_its_largest_pair_only() {
        let lens = [128, 128, 64, 384, 128, 64].into_iter().zip(0..);
        let mut buffers: Vec<_> = lens.map(|(len, at)| buffer(len, at, at + 1)).collect();
        assert_eq!(Placer::default().place(&mut buffers), 384 + 128);
    }
}
