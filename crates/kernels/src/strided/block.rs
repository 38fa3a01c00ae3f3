//! Splits a copy into cache-sized blocks, shares them among threads, and moves the bytes.
#![allow(unsafe_code)]

use std::ops::Range;
use std::slice;

use unladen_threads::Threads;

use super::tile;
use super::walk::{Axis, Walk};
use crate::simd::{Isa, dispatch};

/// A block stays within the first-level cache, source and target together.
const BLOCK_BYTES: usize = 8 * 1024;
/// The least that a transposing block reads from one source row: two cache lines.
const RUN_BYTES: usize = 128;
/// Less than this is not worth handing to another thread.
const TASK_BYTES: usize = 48 * 1024;
/// The same for the channels of an image, whose pixels the threads are likely to hold already.
const JOIN_BYTES: usize = 6 * 1024;
/// The fewest pixels that convolutions share among threads.
const JOIN_ROWS: usize = 24;

/// The planes of a color image, which are too few for a tile.
const COLORS: usize = 3;

/// The first elements of both views.
#[derive(Clone, Copy)]
struct Ends {
    source: *const u8,
    target: *mut u8,
}

// SAFETY: the pointers come from slices that outlive the tasks. Tasks only read the source, and
// write different blocks of the target, which `Walk` guarantees are different bytes.
unsafe impl Sync for Ends {}

/// How each plane is cut up.
#[derive(Clone, Copy)]
struct Blocks {
    height: usize,
    width: usize,
    down: usize,
    across: usize,
}

impl Blocks {
    fn new(walk: &Walk) -> Self {
        let (rows, columns) = (walk.rows.len, walk.columns.len);
        let area = BLOCK_BYTES / walk.element_size;
        let least_height = if transposes(walk) { RUN_BYTES / walk.element_size } else { 1 };
        // Powers of two keep whole tiles in every block but the last.
        let width = columns.min(area / rows.min(least_height).next_power_of_two());
        let height = rows.min(area / width.next_power_of_two());
        Self { height, width, down: rows.div_ceil(height), across: columns.div_ceil(width) }
    }
}

fn transposes(walk: &Walk) -> bool {
    walk.rows.source == 1 && walk.columns.target == 1 && walk.columns.source > 1
}

/// Whether the copy looks like one part of a concatenation of images along their channels.
fn joins_channels(walk: &Walk) -> bool {
    let (Axis { len: pixels, source, target }, channels) = (walk.rows, walk.columns);
    channels.is_dense() && source == channels.len && target > source && pixels >= JOIN_ROWS
}

pub(super) fn run(threads: &Threads, walk: &Walk, source: &[u8], target: &mut [u8]) {
    assert!(walk.spans[0] <= source.len() && walk.spans[1] <= target.len(), "{walk:?} overruns");
    let ends = &Ends { source: source.as_ptr(), target: target.as_mut_ptr() };
    let copy_blocks = match walk.element_size {
        1 => copy_blocks::<1, 16>,
        2 => copy_blocks::<2, 8>,
        4 => copy_blocks::<4, 4>,
        8 => copy_blocks::<8, 2>,
        _ => copy_blocks::<16, 1>,
    };
    let blocks = Blocks::new(walk);
    let count = walk.planes() * blocks.down * blocks.across;
    let bytes = walk.planes() * walk.rows.len * walk.columns.len * walk.element_size;
    let least = if joins_channels(walk) { JOIN_BYTES } else { TASK_BYTES };
    let per_task = crate::split::per_task(threads, count, bytes / least);
    threads.for_each(count.div_ceil(per_task), |task, _| {
        let range = task * per_task..count.min((task + 1) * per_task);
        // SAFETY: both spans were checked above, and each block belongs to one task.
        unsafe { copy_blocks(walk, blocks, *ends, range) };
    });
}

/// Copies a range of blocks of `SIZE`-byte elements, `TILE` of which fill a 128-bit register.
///
/// # Safety
/// `ends` must be valid for the walk's spans, and nothing else may touch these blocks' targets.
unsafe fn copy_blocks<const SIZE: usize, const TILE: usize>(
    walk: &Walk,
    blocks: Blocks,
    ends: Ends,
    range: Range<usize>,
) {
    for block in range {
        let (band, column) = (block / blocks.across, block % blocks.across * blocks.width);
        let (plane, row) = (band / blocks.down, band % blocks.down * blocks.height);
        let (source, target) = walk.plane_start(plane);
        let plane = Plane::<SIZE> {
            source: ends.source.cast::<[u8; SIZE]>().wrapping_add(source),
            target: ends.target.cast::<[u8; SIZE]>().wrapping_add(target),
            rows: walk.rows,
            columns: walk.columns,
        };
        let rows = row..walk.rows.len.min(row + blocks.height);
        let columns = column..walk.columns.len.min(column + blocks.width);
        // SAFETY: both ranges were cut to the plane, which lies within the spans.
        unsafe {
            if TILE > 1 && transposes(walk) {
                plane.copy_tiles::<TILE>(rows, columns);
            } else {
                plane.copy_rows(rows, columns);
            }
        }
    }
}

/// Two loops of a copy. Its methods need ranges within the axes and pointers valid for them.
struct Plane<const SIZE: usize> {
    source: *const [u8; SIZE],
    target: *mut [u8; SIZE],
    rows: Axis,
    columns: Axis,
}

impl<const SIZE: usize> Plane<SIZE> {
    #[inline(always)]
    fn at(&self, row: usize, column: usize) -> (*const [u8; SIZE], *mut [u8; SIZE]) {
        (
            self.source.wrapping_add(row * self.rows.source + column * self.columns.source),
            self.target.wrapping_add(row * self.rows.target + column * self.columns.target),
        )
    }

    unsafe fn copy_rows(&self, rows: Range<usize>, columns: Range<usize>) {
        let (len, step) = (columns.len(), self.columns);
        for row in rows {
            let (source, target) = self.at(row, columns.start);
            // SAFETY: each branch touches the `len` elements of this row only.
            unsafe {
                if step.is_dense() {
                    target.copy_from_nonoverlapping(source, len);
                } else if step.source == 0 && step.target == 1 {
                    slice::from_raw_parts_mut(target, len).fill(*source);
                } else {
                    for column in 0..len {
                        *target.add(column * step.target) = *source.add(column * step.source);
                    }
                }
            }
        }
    }

    /// As `copy_rows`, with the loops swapped: for a strip that is only a few columns wide.
    unsafe fn copy_columns(&self, rows: Range<usize>, columns: Range<usize>) {
        let swapped = Self { rows: self.columns, columns: self.rows, ..*self };
        // SAFETY: these are the same elements in another order.
        unsafe { swapped.copy_rows(columns, rows) }
    }

    /// Also needs the source to be dense along the rows, and the target along the columns.
    unsafe fn copy_tiles<const TILE: usize>(&self, rows: Range<usize>, columns: Range<usize>) {
        if (columns.len(), self.rows.target) == (COLORS, COLORS) {
            // SAFETY: the ranges cover one run of the target, and one of the source for each column.
            let (planes, pixels) = unsafe {
                let plane = |color| slice::from_raw_parts(self.at(rows.start, color).0, rows.len());
                let target = self.at(rows.start, columns.start).1;
                (
                    std::array::from_fn(|color| plane(columns.start + color)),
                    slice::from_raw_parts_mut(target.cast(), rows.len()),
                )
            };
            return interleave(planes, pixels);
        }
        let rows_end = rows.end - rows.len() % TILE;
        let columns_end = columns.end - columns.len() % TILE;
        let strides = [self.columns.source * SIZE, self.rows.target * SIZE];
        // SAFETY: the whole tiles and the two ragged edges cover exactly the given ranges.
        unsafe {
            for row in (rows.start..rows_end).step_by(TILE) {
                for column in (columns.start..columns_end).step_by(TILE) {
                    let (source, target) = self.at(row, column);
                    tile::transpose::<SIZE, TILE>(source.cast(), target.cast(), strides);
                }
            }
            self.copy_columns(rows.start..rows_end, columns_end..columns.end);
            self.copy_rows(rows_end..rows.end, columns);
        }
    }
}

/// A loop that the compiler turns into shuffles, given wide enough instructions.
fn interleave<T: Copy>([red, green, blue]: [&[T]; COLORS], pixels: &mut [[T; COLORS]]) {
    dispatch!(Isa::best(), |_simd| {
        for (((pixel, &red), &green), &blue) in pixels.iter_mut().zip(red).zip(green).zip(blue) {
            *pixel = [red, green, blue];
        }
    });
}
