//! Finds the bytes of constants and of initial values, without reading them.

use std::collections::HashMap;

use unladen_backend_api::Result;
use unladen_backend_api::internal::Reads;
use unladen_data_map::{Entry, NamedDataMap};
use unladen_program::Program;
use unladen_program::model::{Data, Method};
use unladen_tensor::{Bytes, Layout};

/// The contents of each value that starts with some.
pub(super) struct Constants(Vec<Option<Box<Constant>>>);

#[derive(Clone)]
struct Constant {
    /// Aligned for its type, unless it is an initial value.
    bytes: Bytes,
    /// Where the bytes are in their file.
    entry: Entry,
}

impl Constants {
    pub(super) fn resolve(
        program: &Program,
        method: &Method,
        data: &dyn NamedDataMap,
    ) -> Result<Self> {
        let mut first_uses: HashMap<&str, (&Layout, Constant)> = HashMap::new();
        let mut contents = vec![None; method.values.len()];
        for (value, content) in method.values.iter().zip(&mut contents) {
            let Some(tensor) = value.as_tensor() else { continue };
            let layout = &tensor.layout;
            let constant = match &tensor.data {
                Data::None => continue,
                Data::Stored(stored) => {
                    let alignment = if tensor.slot.is_some() { 1 } else { layout.dtype().size() };
                    Constant { bytes: stored.aligned(alignment)?, entry: program.entry_of(stored) }
                }
                Data::External(key) => match first_uses.get(key.as_str()) {
                    // A later value under one key is a view of the first.
                    Some((first, constant)) if is_view_of(first, layout) => constant.clone(),
                    _ => {
                        let entry = data.require_checkable(key)?;
                        let constant =
                            Constant { bytes: entry.require_layout(key, layout)?, entry };
                        first_uses.insert(key, (layout, constant.clone()));
                        constant
                    }
                },
            };
            *content = Some(Box::new(constant));
        }
        Ok(Self(contents))
    }

    pub(super) fn get(&self, value: usize) -> Option<&Bytes> {
        Some(&self.0[value].as_ref()?.bytes)
    }

    pub(super) fn entry(&self, value: usize) -> Option<&Entry> {
        Some(&self.0[value].as_ref()?.entry)
    }

    /// Notes each constant among what the method reads. Of those that are only looked up, only the
    /// file is noted.
    pub(super) fn note(&self, method: &Method, is_looked_up: &[bool], reads: &Reads) {
        for (position, value) in method.values.iter().enumerate() {
            let (Some(tensor), Some(entry)) = (value.as_tensor(), self.entry(position)) else {
                continue;
            };
            let key = match &tensor.data {
                Data::External(key) => Some(key),
                Data::Stored(_) | Data::None => tensor.name.as_ref(),
            };
            if is_looked_up[position] {
                reads.add_file(entry.bytes());
            } else {
                reads.add(key.map(String::as_str), entry);
            }
        }
    }
}

fn is_view_of(first: &Layout, later: &Layout) -> bool {
    first.dtype() == later.dtype() && first.numel() == later.numel()
}
