//! Taking a session back to an earlier token, where the program's state is known to allow that.
//!
//! A cache allows it if each token's keys and values go to the row of its position, and nothing
//! else is ever written. Emptying the later rows then leaves just what a fresh session would hold.
//! A recurrent state or a ring of rows has lost what it held, and so has any state that is not
//! shown to be such a cache.

mod trace;

use std::collections::HashSet;
use std::ops::Range;

use unladen_program::model::Slot;
use unladen_runtime::internal::STATE_ARENA;
use unladen_runtime::{Model, Session};
use unladen_tensor::Layout;

use crate::reader::Reader;
use crate::{Error, Result};

/// State with one row for each position.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Cache {
    slot: Slot,
    layout: Layout,
    /// The dimension along which the positions run.
    dim: usize,
}

/// What a method keeps between calls.
#[derive(Debug)]
pub(crate) struct State {
    method: String,
    /// The part of it that is shown to be caches.
    caches: Vec<Cache>,
    has_only_caches: bool,
    /// The most rows of a tensor that is written by index, which may be a ring.
    pub(crate) indexed_rows: Option<usize>,
    /// The slot and the bytes of each tensor, if all lie where another method could reach them.
    shareable: Option<HashSet<(Slot, usize)>>,
}

impl State {
    pub(crate) fn of(model: &Model, reader: &Reader) -> Result<Self> {
        let prepared = model.method(&reader.method)?;
        let program = model.program();
        let method = program.methods().iter().find(|method| method.name == reader.method);
        let method = method.ok_or_else(|| Error::NotALanguageModel("it has no method".into()))?;
        let effects = unladen_runtime::internal::effects(
            method,
            &model.settings().registry,
            &|instruction, position| prepared.delegate_writes(instruction, position),
        );
        let findings = trace::follow(method, &effects, reader);

        let written = effects.iter().flat_map(|effect| &effect.state);
        let place = |&value: &usize| {
            let tensor = method.values[value].as_tensor()?;
            let slot = tensor.slot.filter(|slot| slot.arena == STATE_ARENA)?;
            Some((slot, tensor.layout.byte_len()))
        };
        // ExecuTorch's programs do not say whether they were planned for sharing.
        let record = program.description().and_then(|it| it.methods.get(&reader.method));
        let may_share = record.is_none_or(|record| record.shares_state) && !prepared.hides_state();
        Ok(Self {
            indexed_rows: findings.indexed_rows,
            method: reader.method.clone(),
            caches: findings.caches,
            has_only_caches: !findings.has_other_state && !prepared.hides_state(),
            shareable: written.map(place).collect::<Option<_>>().filter(|_| may_share),
        })
    }

    /// Whether two methods keep just the same tensors, in a session that lets them.
    pub(crate) fn is_shared_with(&self, other: &Self) -> bool {
        self.shareable.is_some() && self.shareable == other.shareable
    }

    /// Allows for another method that writes the same tensors.
    pub(crate) fn join(&mut self, other: &Self) {
        let is_alike = other.caches.iter().all(|cache| self.caches.contains(cache));
        self.has_only_caches &= other.has_only_caches && is_alike;
    }

    /// How many positions the caches have room for.
    pub(crate) fn rows(&self) -> Option<usize> {
        self.caches.iter().map(|cache| cache.layout.shape()[cache.dim]).min()
    }

    /// Whether [`empty`](Self::empty) takes it back to an earlier token.
    pub(crate) fn can_rewind(&self) -> bool {
        self.has_only_caches
    }

    /// Empties the rows of these positions.
    pub(crate) fn empty(&self, session: &mut Session, positions: Range<usize>) -> Result<()> {
        for cache in &self.caches {
            session.reset_part(&self.method, cache.slot, cache.bytes_of(positions.clone()))?;
        }
        Ok(())
    }

    /// Copies the rows of these positions from one session to another.
    pub(crate) fn copy(
        &self,
        source: &mut Session,
        target: &mut Session,
        positions: Range<usize>,
    ) -> Result<()> {
        for cache in &self.caches {
            target.copy_part(
                source,
                &self.method,
                cache.slot,
                cache.bytes_of(positions.clone()),
            )?;
        }
        Ok(())
    }
}

impl Cache {
    /// Where the rows of these positions lie.
    fn bytes_of(&self, positions: Range<usize>) -> impl Iterator<Item = Range<usize>> {
        let shape = self.layout.shape();
        let rows = shape[self.dim];
        let row_len = shape[self.dim + 1..].iter().product::<usize>() * self.layout.dtype().size();
        let start = positions.start.min(rows);
        let end = positions.end.min(rows);
        // The dimensions before that of the positions are the batch and perhaps the heads.
        let outers = shape[..self.dim].iter().product();
        let first_rows = (0..outers).map(move |outer: usize| outer * rows);
        first_rows.map(move |first| (first + start) * row_len..(first + end) * row_len)
    }
}
