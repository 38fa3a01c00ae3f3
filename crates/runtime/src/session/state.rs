//! Reading, writing, saving and restoring a session's state by name.

use std::ops::Range;

use unladen_backend_api::{Error, ErrorKind, Result};
use unladen_data_map::{MemoryMap, NamedDataMap};
use unladen_program::model::Slot;
use unladen_tensor::{Bytes, TensorMut, TensorView};

use super::Session;
use crate::state::StateTensor;

impl Session {
    /// One of the tensors that [`Method::state`](crate::Method::state) lists, as the next call of
    /// `method` will find it.
    ///
    /// # Errors
    /// Those of [`Model::method`](crate::Model::method), and [`ErrorKind::InvalidInput`] if the
    /// method has no state with this name.
    pub fn state(&mut self, method: &str, name: &str) -> Result<TensorView<'_>> {
        let tensor = self.state_mut(method, name)?;
        let layout = *tensor.layout();
        Ok(TensorView::from_bytes(layout, tensor.into_bytes())?)
    }

    /// Like [`state`](Self::state), for writing.
    pub fn state_mut(&mut self, method: &str, name: &str) -> Result<TensorMut<'_>> {
        let prepared = self.model.method(method)?;
        let Some(tensor) = prepared.state().iter().find(|tensor| tensor.name == name) else {
            let names = Vec::from_iter(prepared.state().iter().map(|tensor| &tensor.name));
            let problem = format!("it has no state {name:?}, only {names:?}");
            return Err(Error::new(ErrorKind::InvalidInput, problem).within(&prepared.plan().label));
        };
        Ok(TensorMut::from_bytes(tensor.layout, self.bytes_of(method, tensor)?)?)
    }

    /// A copy of all the state of `method` under its names, which can be written to a data file.
    ///
    /// # Errors
    /// Those of [`Model::method`](crate::Model::method), and [`ErrorKind::Unsupported`] if a
    /// delegate holds state of its own.
    pub fn save_state(&mut self, method: &str) -> Result<MemoryMap> {
        let prepared = self.model.method(method)?;
        prepared.require_visible_state()?;
        let mut saved = MemoryMap::new("the saved state");
        for tensor in prepared.state() {
            let bytes = self.bytes_of(method, tensor)?;
            let copy = Bytes::build(bytes.len(), |copy| copy.copy_from_slice(bytes))?;
            saved.insert(tensor.name.clone(), copy, Some(tensor.layout));
        }
        Ok(saved)
    }

    /// Replaces all the state of `method` with what [`save_state`](Self::save_state) gave, in this
    /// session or another. On an error nothing changes.
    ///
    /// # Errors
    /// Those of `save_state`, and those of an entry that is missing, damaged or of another layout.
    pub fn restore_state(&mut self, method: &str, saved: &dyn NamedDataMap) -> Result<()> {
        let prepared = self.model.method(method)?;
        prepared.require_visible_state()?;
        let mut contents = Vec::new();
        for tensor in prepared.state() {
            let entry = saved.require_checkable(&tensor.name)?;
            self.model.verify(&tensor.name, &entry)?;
            contents.push(entry.require_layout(&tensor.name, &tensor.layout)?);
        }
        for (tensor, bytes) in prepared.state().iter().zip(contents) {
            self.bytes_of(method, tensor)?.copy_from_slice(&bytes);
        }
        Ok(())
    }

    /// Puts some bytes of the tensor at `slot` back to what they were before the first call.
    /// `ranges` count from the start of the tensor.
    #[doc(hidden)]
    pub fn reset_part(
        &mut self,
        method: &str,
        slot: Slot,
        ranges: impl IntoIterator<Item = Range<usize>>,
    ) -> Result<()> {
        let prepared = self.model.method(method)?;
        prepared.plan().guard.require_unchanged()?;
        let initial = prepared.plan().memory.initial_value(slot);
        let tensor = self.bytes_from(method, slot)?;
        for range in ranges {
            let bytes = tensor.get_mut(range.clone()).ok_or_else(outside)?;
            match initial {
                Some(initial) => bytes.copy_from_slice(initial.get(range).ok_or_else(outside)?),
                None => bytes.fill(0),
            }
        }
        Ok(())
    }

    /// Copies some bytes of the tensor at `slot` from another session of the same program.
    /// `ranges` count from the start of the tensor.
    #[doc(hidden)]
    pub fn copy_part(
        &mut self,
        source: &mut Self,
        method: &str,
        slot: Slot,
        ranges: impl IntoIterator<Item = Range<usize>>,
    ) -> Result<()> {
        self.model.method(method)?.plan().guard.check(&self.model.common().threads)?;
        let source = source.bytes_from(method, slot)?;
        let target = self.bytes_from(method, slot)?;
        for range in ranges {
            let bytes = source.get(range.clone()).ok_or_else(outside)?;
            target.get_mut(range).ok_or_else(outside)?.copy_from_slice(bytes);
        }
        Ok(())
    }

    /// Initial values come from the files, so this verifies those as a call would.
    fn bytes_of(&mut self, method: &str, tensor: &StateTensor) -> Result<&mut [u8]> {
        self.model.method(method)?.plan().guard.check(&self.model.common().threads)?;
        let bytes = self.bytes_from(method, tensor.slot)?;
        bytes.get_mut(..tensor.layout.byte_len()).ok_or_else(outside)
    }

    fn bytes_from(&mut self, method: &str, slot: Slot) -> Result<&mut [u8]> {
        let position = self.model.position(method)?;
        let instance =
            self.shared.instance(&self.model, &mut self.instances, position, self.shares_all)?;
        let arena = instance.arenas_mut().get_mut(slot.arena).ok_or_else(outside)?;
        arena.get_mut(slot.offset..).ok_or_else(outside)
    }
}

fn outside() -> Error {
    Error::invalid_argument("the bytes are outside the state")
}
