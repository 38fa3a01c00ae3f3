//! How work is cut into tasks and blocks.

use std::ops::Range;

use unladen_threads::Threads;

/// Multiply-adds in the smallest task that repays its fork: a few microseconds.
const MIN_TASK_WORK: usize = 1 << 18;

/// Enough that a slow or late thread leaves the others something to take.
const TASKS_PER_THREAD: usize = 6;

/// The cost of a product in multiply-adds. Moving an element of the right operand or of the output
/// costs as much as several.
pub(crate) fn work([rows, columns]: [usize; 2], depth: usize) -> usize {
    (rows + 6).saturating_mul(columns).saturating_mul(depth + 6)
}

/// How many tasks to make of `work` multiply-adds: one, or a multiple of the threads if it can be.
pub(crate) fn task_count(threads: &Threads, work: usize) -> usize {
    let (threads, worthwhile) = (threads.count(), work / MIN_TASK_WORK);
    if threads == 1 || worthwhile < threads {
        worthwhile.clamp(1, threads)
    } else {
        (worthwhile / threads).min(TASKS_PER_THREAD) * threads
    }
}

/// `0..len` in consecutive ranges of `size`, the last maybe shorter.
pub(crate) fn ranges(len: usize, size: usize) -> impl Iterator<Item = Range<usize>> {
    (0..len).step_by(size).map(move |start| start..len.min(start + size))
}

/// `0..len` in as few ranges of at most `most` as can be, whose lengths differ by one at most.
pub(crate) fn even_ranges(len: usize, most: usize) -> impl Iterator<Item = Range<usize>> {
    let count = len.div_ceil(most);
    let (size, longer) = (len / count.max(1), len % count.max(1));
    let start = move |index: usize| index * size + index.min(longer);
    (0..count).map(move |index| start(index)..start(index + 1))
}

/// The multiple of `unit` that cuts `len` most evenly into pieces of at most `most`, itself a
/// multiple of `unit`.
pub(crate) fn even_size(len: usize, most: usize, unit: usize) -> usize {
    len.div_ceil(len.div_ceil(most).max(1)).max(1).next_multiple_of(unit)
}
