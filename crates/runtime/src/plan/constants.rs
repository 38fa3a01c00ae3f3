//! Finds the bytes of constants and of initial values, without reading them.

use std::collections::HashMap;

use unladen_backend_api::Result;
use unladen_data_map::NamedDataMap;
use unladen_program::model::{Data, Method};
use unladen_tensor::{Bytes, Layout};

/// The contents of each value that starts with some. Those of constants are aligned for their types.
pub(super) struct Constants(Vec<Option<Bytes>>);

impl Constants {
    pub(super) fn resolve(method: &Method, data: &dyn NamedDataMap) -> Result<Self> {
        let mut first_uses: HashMap<&str, (&Layout, Bytes)> = HashMap::new();
        let mut contents = vec![None; method.values.len()];
        for (value, content) in method.values.iter().zip(&mut contents) {
            let Some(tensor) = value.as_tensor() else { continue };
            let layout = &tensor.layout;
            *content = match &tensor.data {
                Data::None => None,
                Data::Stored(bytes) if tensor.slot.is_some() => Some(bytes.clone()),
                Data::Stored(bytes) => Some(bytes.aligned(layout.dtype().size())?),
                Data::External(key) => Some(match first_uses.get(key.as_str()) {
                    // A later value under one key is a view of the first.
                    Some((first, bytes)) if is_view_of(first, layout) => bytes.clone(),
                    _ => {
                        let bytes = data.require(key)?.require_layout(key, layout)?;
                        first_uses.insert(key, (layout, bytes.clone()));
                        bytes
                    }
                }),
            };
        }
        Ok(Self(contents))
    }

    pub(super) fn get(&self, value: usize) -> Option<&Bytes> {
        self.0[value].as_ref()
    }
}

fn is_view_of(first: &Layout, later: &Layout) -> bool {
    first.dtype() == later.dtype() && first.numel() == later.numel()
}
