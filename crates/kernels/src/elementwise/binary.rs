//! Functions of two elements, with broadcasting.

use super::Clamp;
use crate::simd::{Floats, Isa, Simd, dispatch};

/// A correctly rounded function of two `f32`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Binary {
    /// `a + b`.
    Add,
    /// `a - b`.
    Subtract,
    /// `a * b`.
    Multiply,
    /// `a / b`.
    Divide,
    /// The smaller, or NaN if either is.
    Minimum,
    /// The larger, or NaN if either is.
    Maximum,
    /// `a` where it is positive, else `a * b`.
    Prelu,
    /// 1 where `a == b`, else 0.
    Equal,
    /// 1 where `a != b`, else 0.
    NotEqual,
    /// 1 where `a < b`, else 0.
    Less,
    /// 1 where `a <= b`, else 0.
    LessEqual,
    /// `a` where `b` is not zero, else `-0`, which changes no sum.
    KeepWhere,
    /// `a` where `b` is zero, else `-0`.
    KeepUnless,
}

impl Binary {
    /// A name for errors and profiles.
    pub fn name(self) -> &'static str {
        match self {
            Self::Add => "Add",
            Self::Subtract => "Subtract",
            Self::Multiply => "Multiply",
            Self::Divide => "Divide",
            Self::Minimum => "Minimum",
            Self::Maximum => "Maximum",
            Self::Prelu => "Prelu",
            Self::Equal => "Equal",
            Self::NotEqual => "NotEqual",
            Self::Less => "Less",
            Self::LessEqual => "LessEqual",
            Self::KeepWhere => "KeepWhere",
            Self::KeepUnless => "KeepUnless",
        }
    }
}

/// A row-major tensor that broadcasts to the result as in NumPy.
#[derive(Clone, Copy, Debug)]
pub struct Operand<'a, T = f32> {
    /// The elements.
    pub data: &'a [T],
    /// The sizes, aligned with the result's last ones; each is 1 or equal to the result's.
    pub shape: &'a [usize],
}

/// Reads an operand in the order of the result's elements.
///
/// The innermost dimensions form rows, along which the operand is either dense or constant. The
/// next ones form planes, in which it does the opposite. Only a new plane costs divisions.
pub(crate) struct Cursor<'a, T = f32> {
    operand: Operand<'a, T>,
    shape: &'a [usize],
    constant_rows: bool,
    row_len: usize,
    plane_len: usize,
    /// The position in the result, and how far the row and the plane go from there.
    index: usize,
    row_left: usize,
    plane_left: usize,
    /// The position in the operand.
    offset: usize,
}

impl<'a, T: Copy> Cursor<'a, T> {
    /// Starts at element `index` of a result that has `shape` and `len` elements.
    pub(crate) fn new(
        operand: Operand<'a, T>,
        shape: &'a [usize],
        len: usize,
        index: usize,
    ) -> Self {
        let dense = operand.data.len() == len;
        let mut cursor = Self {
            operand,
            shape,
            constant_rows: !dense,
            row_len: len,
            plane_len: len,
            index,
            row_left: len - index,
            plane_left: len - index,
            offset: if dense { index } else { 0 },
        };
        if !dense && operand.data.len() != 1 {
            let mut axes = axes(operand, shape).filter(|&(len, _)| len != 1).peekable();
            cursor.constant_rows = axes.peek().is_some_and(|&(_, repeats)| repeats);
            let mut run = |repeats| -> usize {
                std::iter::from_fn(|| axes.next_if(|axis| axis.1 == repeats)).map(|a| a.0).product()
            };
            cursor.row_len = run(cursor.constant_rows);
            cursor.plane_len = cursor.row_len * run(!cursor.constant_rows);
            cursor.seek();
        }
        cursor
    }

    fn seek(&mut self) {
        self.row_left = self.row_len - self.index % self.row_len;
        self.plane_left = self.plane_len - self.index % self.plane_len;
        let (mut rest, mut stride) = (self.index, 1);
        self.offset = 0;
        for (len, repeats) in axes(self.operand, self.shape) {
            if !repeats {
                self.offset += rest % len * stride;
                stride *= len;
            }
            rest /= len;
        }
    }

    /// Moves past `len` elements of the current row, and returns them: one, if the row is constant.
    #[inline(always)]
    fn take(&mut self, len: usize) -> &'a [T] {
        let step = if self.constant_rows { 0 } else { len };
        let taken = &self.operand.data[self.offset..self.offset + step.max(1)];
        self.offset += step;
        self.index += len;
        self.row_left -= len;
        self.plane_left -= len;
        if self.row_left == 0 {
            self.row_left = self.row_len;
            self.offset =
                if self.constant_rows { self.offset + 1 } else { self.offset - self.row_len };
        }
        taken
    }

    /// How many elements the next `take` may ask for.
    #[inline(always)]
    fn available(&mut self) -> usize {
        if self.plane_left == 0 {
            self.seek();
        }
        self.row_left
    }

    /// The next `target.len()` elements if they lie side by side; otherwise copies them there.
    pub(crate) fn dense_or_copy(mut self, mut target: &mut [T]) -> Option<&'a [T]> {
        if !self.constant_rows && self.available() >= target.len() {
            return Some(self.take(target.len()));
        }
        while !target.is_empty() {
            let row;
            (row, target) = target.split_at_mut(self.available().min(target.len()));
            match self.take(row.len()) {
                &[value] => row.fill(value),
                values => row.copy_from_slice(values),
            }
        }
        None
    }
}

/// The result's sizes from the innermost out, each with whether the operand repeats along it.
fn axes<'a, T>(
    operand: Operand<'a, T>,
    shape: &'a [usize],
) -> impl Iterator<Item = (usize, bool)> + 'a {
    let own = operand.shape.iter().rev().chain(std::iter::repeat(&1));
    shape.iter().rev().zip(own).map(|(&len, &own)| (len, own == 1))
}

/// Applies `function` to two sides, where `None` stands for the target's own elements.
pub(super) fn apply(
    isa: Isa,
    function: Binary,
    clamp: Clamp,
    mut sides: [Option<Cursor<'_>>; 2],
    target: &mut [f32],
) {
    macro_rules! each {
        (|$simd:ident, $a:ident, $b:ident| $result:expr) => {
            dispatch!(isa, |$simd| {
                zip(
                    $simd,
                    &mut sides,
                    clamp,
                    target,
                    #[inline(always)]
                    |$a, $b| $result,
                )
            })
        };
    }
    match function {
        Binary::Add => each!(|simd, a, b| a + b),
        Binary::Subtract => each!(|simd, a, b| a - b),
        Binary::Multiply => each!(|simd, a, b| a * b),
        Binary::Divide => each!(|simd, a, b| a / b),
        Binary::Minimum => each!(|simd, a, b| a.min(b)),
        Binary::Maximum => each!(|simd, a, b| a.max(b)),
        Binary::Prelu => each!(|simd, a, b| a.select(a.gt(simd.zero()), a * b)),
        Binary::Equal => each!(|simd, a, b| simd.splat(1.0).select(a.eq(b), simd.zero())),
        Binary::NotEqual => each!(|simd, a, b| simd.zero().select(a.eq(b), simd.splat(1.0))),
        Binary::Less => each!(|simd, a, b| simd.splat(1.0).select(a.lt(b), simd.zero())),
        Binary::LessEqual => each!(|simd, a, b| simd.splat(1.0).select(a.le(b), simd.zero())),
        Binary::KeepWhere => each!(|simd, a, b| simd.splat(-0.0).select(b.eq(simd.zero()), a)),
        Binary::KeepUnless => each!(|simd, a, b| a.select(b.eq(simd.zero()), simd.splat(-0.0))),
    }
}

#[inline(always)]
fn zip<S: Simd>(
    simd: S,
    [left, right]: &mut [Option<Cursor<'_>>; 2],
    clamp: Clamp,
    mut target: &mut [f32],
    function: impl Fn(S::F32, S::F32) -> S::F32,
) {
    let (min, max) = (simd.splat(clamp.min), simd.splat(clamp.max));
    while !target.is_empty() {
        let mut len = target.len();
        for cursor in [&mut *left, &mut *right].into_iter().flatten() {
            len = len.min(cursor.available());
        }
        let row;
        (row, target) = target.split_at_mut(len);
        let (left, right) = (Row::next(simd, left, len), Row::next(simd, right, len));
        let mut at = 0;
        let mut chunks = row.chunks_exact_mut(S::LANES);
        for chunk in &mut chunks {
            let result = function(left.load(simd, at, chunk), right.load(simd, at, chunk));
            simd.store(result.clamp(min, max), chunk);
            at += S::LANES;
        }
        let rest = chunks.into_remainder();
        if !rest.is_empty() {
            let result = function(left.load(simd, at, rest), right.load(simd, at, rest));
            simd.store_partial(result.clamp(min, max), rest);
        }
    }
}

/// One side of a row. The loop is bound by memory, so telling these apart in it costs little.
enum Row<'a, S: Simd> {
    Dense(&'a [f32]),
    Constant(S::F32),
    Target,
}

impl<'a, S: Simd> Row<'a, S> {
    #[inline(always)]
    fn next(simd: S, side: &mut Option<Cursor<'a>>, len: usize) -> Self {
        match side {
            Some(cursor) if cursor.constant_rows => Self::Constant(simd.splat(cursor.take(len)[0])),
            Some(cursor) => Self::Dense(cursor.take(len)),
            None => Self::Target,
        }
    }

    /// The elements that go with `chunk`, which starts at `at` in the target's row.
    #[inline(always)]
    fn load(&self, simd: S, at: usize, chunk: &[f32]) -> S::F32 {
        match *self {
            Self::Dense(values) => simd.load_partial(&values[at..at + chunk.len()]),
            Self::Constant(value) => value,
            Self::Target => simd.load_partial(chunk),
        }
    }
}
