//! Gives state of one name and type the same place in every method, so that a session can share it.

use indexmap::IndexMap;
use indexmap::map::Entry;
use unladen_tensor::Layout;

use super::memory;
use super::values::bounds;
use crate::graph::Graph;
use crate::{Error, Result};

/// The state of all the methods of a program.
#[derive(Default)]
pub(crate) struct StateArena {
    offsets: IndexMap<(String, Layout), usize>,
    byte_len: usize,
}

impl StateArena {
    /// Makes room for the state that `graph` uses and no earlier method did.
    pub(crate) fn add(&mut self, method: &str, graph: &Graph) -> Result<()> {
        for value in graph.free_values() {
            let Some((state, ty)) = graph.state(value).zip(graph.tensor(value)) else { continue };
            let layout = bounds(ty)?.0;
            if let Entry::Vacant(place) = self.offsets.entry((state.name.clone(), layout)) {
                let end = *place.insert(self.byte_len) + layout.byte_len().max(1);
                self.byte_len = end
                    .checked_next_multiple_of(memory::ALIGNMENT as usize)
                    .filter(|&len| isize::try_from(len).is_ok())
                    .ok_or_else(|| Error::ArenaTooLarge { method: method.into() })?;
            }
        }
        Ok(())
    }

    pub(super) fn offset(&self, name: &str, layout: Layout) -> Option<usize> {
        self.offsets.get(&(name.into(), layout)).copied()
    }

    pub(super) fn byte_len(&self) -> usize {
        self.byte_len
    }
}
