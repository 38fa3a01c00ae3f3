//! How memory-bound work is shared among threads.

use unladen_threads::Threads;

/// More tasks than threads let a fast core take over from a slow one.
const TASKS_PER_THREAD: usize = 4;

/// How many of `items` each task takes, when the whole is worth `worth` tasks at most.
pub(crate) fn per_task(threads: &Threads, items: usize, worth: usize) -> usize {
    let count = threads.count();
    let tasks = match count {
        1 => 1,
        _ if worth < count => worth.max(1),
        _ => (worth / count).min(TASKS_PER_THREAD) * count,
    };
    items.div_ceil(tasks).max(1)
}

/// How many rows each task takes, when one row costs as much as `row_cost` additions in memory.
pub fn rows_per_task(threads: &Threads, rows: usize, row_cost: usize) -> usize {
    /// About two microseconds of work, which repays a fork and a join.
    const TASK_COST: usize = 12 * 1024;
    per_task(threads, rows, rows.saturating_mul(row_cost) / TASK_COST)
}

/// Like [`rows_per_task`], for `passes` over the rows or pixels of an image, each `row_len` long.
///
/// Convolutions share out the rows of even a small image, and the steps between them must follow
/// suit: a cache line that another core has read can take 30 ns to write again.
pub(crate) fn image_rows_per_task(
    threads: &Threads,
    rows: usize,
    row_len: usize,
    passes: usize,
) -> usize {
    const EAGERNESS: usize = 4;
    rows_per_task(threads, rows, row_len.saturating_mul(passes).saturating_mul(EAGERNESS))
}
