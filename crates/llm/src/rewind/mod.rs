//! Taking a session back to an earlier token, where the program's state is known to allow that.
//!
//! A cache allows it if each token's keys and values go to the row of its position, and nothing
//! else is ever written. Emptying the later rows then leaves just what a fresh session would hold.
//! A recurrent state or a ring of rows has lost what it held, and so has any state that is not
//! shown to be such a cache.

mod trace;

use std::ops::Range;

use unladen_program::model::Slot;
use unladen_runtime::{Model, Session};
use unladen_tensor::Layout;

use crate::Result;
use crate::convention::{Convention, FORWARD};

/// State with one row for each position.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Cache {
    slot: Slot,
    layout: Layout,
    /// The dimension along which the positions run.
    dim: usize,
}

/// All the state of a program, if it is nothing but caches.
#[derive(Debug)]
pub(crate) struct Caches(Vec<Cache>);

impl Caches {
    pub(crate) fn of(model: &Model, convention: &Convention) -> Result<Option<Self>> {
        let prepared = model.method(FORWARD)?;
        let method = model.program().methods().iter().find(|method| method.name == FORWARD);
        let Some(method) = method.filter(|_| !prepared.hides_state()) else { return Ok(None) };
        let effects = unladen_runtime::internal::effects(
            method,
            &model.settings().registry,
            &|instruction, position| prepared.delegate_writes(instruction, position),
        );
        Ok(trace::caches(method, &effects, convention.positions).map(Self))
    }

    /// Empties the rows of these positions.
    pub(crate) fn empty(&self, session: &mut Session, positions: Range<usize>) -> Result<()> {
        for &Cache { slot, layout, dim } in &self.0 {
            let shape = layout.shape();
            let rows = shape[dim];
            let row_len = shape[dim + 1..].iter().product::<usize>() * layout.dtype().size();
            let start = positions.start.min(rows);
            let end = positions.end.min(rows);
            // The dimensions before that of the positions are the batch and perhaps the heads.
            let first_rows = (0..shape[..dim].iter().product()).map(|outer: usize| outer * rows);
            let ranges = first_rows.map(|first| (first + start) * row_len..(first + end) * row_len);
            session.reset_part(FORWARD, slot, ranges)?;
        }
        Ok(())
    }
}
