//! What a `.ptd` can say of an entry and safetensors cannot, kept in the latter's metadata so that
//! converting back restores it.

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;
use serde_json::json;
use unladen_backend_api::{Error, Result};
use unladen_data_map::SafetensorsMap;

use super::Converted;
use crate::DataFile;

const DIM_ORDERS: &str = "unladen.dim_orders";
const NAMES: &str = "unladen.names";

/// Each by key.
pub(super) struct Notes {
    pub(super) dim_orders: BTreeMap<String, Vec<u8>>,
    pub(super) names: BTreeMap<String, Vec<String>>,
}

impl Notes {
    pub(super) fn read(file: &DataFile) -> Result<Self> {
        Ok(Self { dim_orders: parse(file, DIM_ORDERS)?, names: parse(file, NAMES)? })
    }
}

fn parse<T: DeserializeOwned + Default>(file: &DataFile, key: &str) -> Result<T> {
    let Some(json) = file.metadata.get(key) else { return Ok(T::default()) };
    serde_json::from_str(json)
        .map_err(|error| Error::malformed(format!("{key} is invalid: {error}")).within(&file.name))
}

/// The metadata for a safetensors file that holds `entries`.
pub(super) fn write(entries: &[Converted<'_>]) -> impl Iterator<Item = (String, String)> {
    let (mut untyped, mut dim_orders, mut names) = (Vec::new(), BTreeMap::new(), BTreeMap::new());
    for entry in entries {
        match entry.layout {
            None => untyped.push(entry.key),
            Some(layout) if layout.dim_order().is_identity() => {}
            Some(layout) => drop(dim_orders.insert(entry.key, layout.dim_order().to_vec())),
        }
        if !entry.names.is_empty() {
            names.insert(entry.key, &entry.names);
        }
    }
    let notes = [
        (!untyped.is_empty()).then(|| (SafetensorsMap::UNTYPED_KEY, json!(untyped))),
        (!dim_orders.is_empty()).then(|| (DIM_ORDERS, json!(dim_orders))),
        (!names.is_empty()).then(|| (NAMES, json!(names))),
    ];
    notes.into_iter().flatten().map(|(key, note)| (key.into(), note.to_string()))
}
