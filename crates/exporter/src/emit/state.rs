//! Gives state of one name the same place in every method, so that a session can share it.

use std::collections::HashMap;

use unladen_tensor::{Bytes, Layout};

use super::values::bounds;
use super::{free_values, memory};
use crate::graph::Graph;
use crate::{Constant, Error, Result};

pub(super) struct Place {
    pub(super) layout: Layout,
    pub(super) offset: usize,
    /// Left out if it is all zeros, as an arena is at first.
    pub(super) initial: Option<Bytes>,
}

/// The state of all the methods of a program.
#[derive(Default)]
pub(crate) struct StateArena {
    places: HashMap<String, Place>,
    byte_len: usize,
}

impl StateArena {
    /// Makes room for the state that `graph` uses and no earlier method did.
    pub(crate) fn add(&mut self, method: &str, graph: &Graph) -> Result<()> {
        for value in free_values(graph) {
            let (Some(state), Some(ty)) = (graph.state(value), graph.tensor(value)) else {
                continue;
            };
            let initial = state.initial.as_ref().map(Constant::to_bytes).transpose()?;
            let initial = initial.filter(|bytes| bytes.iter().any(|&byte| byte != 0));
            if let Some(place) = self.places.get(&state.name) {
                if place.initial != initial {
                    return Err(Error::StateConflict { name: state.name.clone() });
                }
                continue;
            }
            let (layout, offset) = (bounds(ty)?.0, self.byte_len);
            let end = offset + layout.byte_len().max(1);
            self.byte_len = end
                .checked_next_multiple_of(memory::ALIGNMENT as usize)
                .filter(|&len| isize::try_from(len).is_ok())
                .ok_or_else(|| Error::ArenaTooLarge { method: method.into() })?;
            self.places.insert(state.name.clone(), Place { layout, offset, initial });
        }
        Ok(())
    }

    pub(super) fn place(&self, name: &str) -> &Place {
        &self.places[name]
    }

    pub(crate) fn byte_len(&self) -> usize {
        self.byte_len
    }
}
