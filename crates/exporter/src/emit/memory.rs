//! Gives each tensor a place in one arena, which it shares with those that live at other times.
//!
//! Slots are placed from the largest to the smallest, each at the lowest address that is free for
//! its whole life. A tree over time holds the addresses that are taken, so that placing a slot
//! looks at a few merged ranges and not at every other slot.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;

/// Every slot starts on a cache line.
pub(super) const ALIGNMENT: u64 = 64;

/// Bytes that are needed for a range of instructions.
#[derive(Clone, Debug)]
pub(super) struct Slot {
    pub(super) bytes: u64,
    pub(super) life: Range<usize>,
}

/// The offset of each slot, and the size of the arena, which is `u64::MAX` if it overflows.
pub(super) fn plan(slots: &[Slot]) -> (Vec<u64>, u64) {
    let span = slots.iter().map(|slot| slot.life.end).max().unwrap_or(0).next_power_of_two();
    let mut periods = vec![Period::default(); 2 * span];
    let mut order: Vec<usize> = (0..slots.len()).filter(|&at| slots[at].bytes > 0).collect();
    order.sort_by_key(|&at| Reverse(slots[at].bytes));

    let (mut offsets, mut arena) = (vec![0; slots.len()], 0);
    let mut touched = Vec::new();
    for at in order {
        touched.clear();
        find_periods(1, 0..span, &slots[at].life, &mut touched);
        let bytes = slots[at].bytes.checked_next_multiple_of(ALIGNMENT).unwrap_or(u64::MAX);
        let mut place = 0..bytes;
        let conflict = |place: &Range<u64>| {
            let ends = touched.iter().filter_map(|&(index, is_whole)| {
                let period = &periods[index];
                if is_whole { &period.at_times } else { &period.throughout }.overlap_end(place)
            });
            ends.max()
        };
        while let Some(end) = conflict(&place) {
            place = end..end.saturating_add(bytes);
        }
        for &(index, is_whole) in &touched {
            periods[index].at_times.insert(place.clone());
            if is_whole {
                periods[index].throughout.insert(place.clone());
            }
        }
        (offsets[at], arena) = (place.start, arena.max(place.end));
    }
    (offsets, arena)
}

/// The addresses that are taken during a run of instructions, less those of enclosing periods.
#[derive(Clone, Default)]
struct Period {
    throughout: Addresses,
    at_times: Addresses,
}

/// Lists the periods that `life` overlaps, down to those that it covers whole.
fn find_periods(
    index: usize,
    period: Range<usize>,
    life: &Range<usize>,
    found: &mut Vec<(usize, bool)>,
) {
    if period.end <= life.start || life.end <= period.start {
        return;
    }
    let is_whole = life.start <= period.start && period.end <= life.end;
    found.push((index, is_whole));
    if !is_whole {
        let middle = period.start.midpoint(period.end);
        find_periods(2 * index, period.start..middle, life, found);
        find_periods(2 * index + 1, middle..period.end, life, found);
    }
}

/// Ranges that do not touch. Most periods have one at most, which takes no allocation.
#[derive(Clone, Default)]
enum Addresses {
    #[default]
    None,
    One(Range<u64>),
    /// The end of each by its start.
    Many(BTreeMap<u64, u64>),
}

impl Addresses {
    /// The end of the last range that overlaps `place`.
    fn overlap_end(&self, place: &Range<u64>) -> Option<u64> {
        let end = match self {
            Self::None => None,
            Self::One(only) => (only.start < place.end).then_some(only.end),
            Self::Many(ranges) => ranges.range(..place.end).next_back().map(|(_, &end)| end),
        };
        end.filter(|&end| end > place.start)
    }

    fn insert(&mut self, mut place: Range<u64>) {
        match self {
            Self::None => *self = Self::One(place),
            Self::One(only) if only.start <= place.end && place.start <= only.end => {
                *only = only.start.min(place.start)..only.end.max(place.end);
            }
            Self::One(only) => {
                *self = Self::Many([(only.start, only.end), (place.start, place.end)].into());
            }
            Self::Many(ranges) => {
                while let Some((&start, &end)) = ranges.range(..=place.end).next_back()
                    && end >= place.start
                {
                    if start <= place.start && place.end <= end {
                        return;
                    }
                    ranges.remove(&start);
                    place = start.min(place.start)..end.max(place.end);
                }
                ranges.insert(place.start, place.end);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn slots_that_live_together_never_overlap(
            slots in prop::collection::vec((0_u64..500, 0_usize..30, 1_usize..12), 0..40),
        ) {
            let slot = |(bytes, start, len)| Slot { bytes, life: start..start + len };
            let slots: Vec<Slot> = slots.into_iter().map(slot).collect();
            let (offsets, arena) = plan(&slots);
            for (a, first) in slots.iter().enumerate() {
                prop_assert!(offsets[a] % ALIGNMENT == 0 && offsets[a] + first.bytes <= arena);
                for (b, second) in slots[..a].iter().enumerate() {
                    let end = (offsets[a] + first.bytes).min(offsets[b] + second.bytes);
                    let share_time = first.life.start.max(second.life.start)
                        < first.life.end.min(second.life.end);
                    prop_assert!(!share_time || end <= offsets[a].max(offsets[b]));
                }
            }
        }
    }

    #[test]
    fn a_long_chain_needs_two_slots() {
        let slots: Vec<_> = (0..20_000).map(|at| Slot { bytes: 640, life: at..at + 2 }).collect();
        assert_eq!(plan(&slots).1, 1280);
    }

    #[test]
    fn slots_that_all_reach_the_end_leave_no_gaps() {
        let slots: Vec<_> = (0..20_000).map(|at| Slot { bytes: 64, life: at..20_000 }).collect();
        assert_eq!(plan(&slots).1, 64 * 20_000);
    }
}
