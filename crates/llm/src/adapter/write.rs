//! Saves an adapter as data files.

use std::collections::BTreeMap;
use std::fs::File;

use unladen_data_map::internal::{Key, Origin, Outputs, Routes, files_of};
use unladen_data_map::write::{PtdWriter, Route, WriteError};
use unladen_data_map::{Entry, MemoryMap, NamedDataMap};
use unladen_runtime::Model;

use super::{Adapter, COPY_SUFFIX, mismatch};
use crate::export::source_files;
use crate::{Error, Result};

impl Adapter {
    /// Writes the adapter as `.ptd` files that fill the slots of `model`, which needs its weights
    /// only for DoRA. They hold the adapter's own tokenizer and chat settings too, if it has any.
    pub fn write(&self, model: &Model, routes: impl IntoIterator<Item = Route>) -> Result<()> {
        let (overlay, routes) = (self.to_overlay(model)?, Routes::new(routes)?);
        let labels = BTreeMap::from_iter(overlay.keys().into_iter().map(|it| (it, labels_of(it))));
        let names_of = |key: &str| Vec::from_iter(labels[key].iter().map(String::as_str));
        if let Some(route) =
            routes.unmatched(&Vec::from_iter(labels.values().flatten().map(String::as_str))).first()
        {
            let file = route.file().display();
            return Err(Error::InvalidArgument(format!(
                "the glob for {file} matches no slot; try '*lora*'"
            )));
        }
        routes.require_unshadowed(&Vec::from_iter(overlay.keys().into_iter().map(names_of)))?;
        let mut origin = Origin::default();
        if let Some(description) = model.program().description() {
            origin.foundation = description.foundation_with(model.data())?;
        }
        let sources =
            model.data().sources().into_iter().chain([model.program().name()]).map(Into::into);
        let mut outputs = Outputs::new(sources.chain(self.folders().flat_map(source_files)));
        for (index, path) in routes.files().iter().enumerate() {
            if unladen_data_map::open(path).is_ok_and(|old| has_foundation_weights(&*old)) {
                return Err(Error::InvalidArgument(format!(
                    "{} holds other weights than an adapter's, which would be lost; name a new file",
                    path.display()
                )));
            }
            let mut entries = overlay.entries();
            // What is not a weight has no layout, and goes into the first file.
            entries.retain(|(key, entry)| {
                entry.layout().map_or(Some(0), |_| routes.file_for(&names_of(key))) == Some(index)
            });
            let file = outputs.create(path)?;
            write_entries(file, entries, &origin).map_err(|error| error.naming(path))?;
        }
        Ok(outputs.commit()?)
    }

    fn to_overlay(&self, model: &Model) -> Result<MemoryMap> {
        let overlay = self.overlay_for(model)?;
        for (key, entry) in overlay.entries() {
            if entry.layout().is_some_and(|layout| layout.dtype().has_nan(entry.bytes())) {
                return Err(mismatch(&self.name(), key, "holds NaN; did the training diverge?"));
            }
        }
        Ok(overlay)
    }
}

/// The names by which a route can take `key`. All of an adapter goes with `*lora*`.
fn labels_of(key: &str) -> Vec<String> {
    let mut labels = vec![key.to_owned()];
    if !Key(key).is_adapter_slot() && !Key(key).is_reserved() {
        labels.push(format!("{key}{COPY_SUFFIX}"));
    }
    labels
}

/// Whether `data` is more than an adapter. One that replaces parameters names its foundation.
fn has_foundation_weights(data: &dyn NamedDataMap) -> bool {
    let names_foundation = files_of(data).iter().any(|(_, origin)| origin.foundation.is_some());
    let is_weight = |key: &&str| !Key(key).is_adapter_slot() && !Key(key).is_reserved();
    !names_foundation && data.keys().iter().any(is_weight)
}

fn write_entries(
    file: File,
    entries: Vec<(&str, Entry)>,
    origin: &Origin,
) -> Result<(), WriteError> {
    let bounds = entries.iter().map(|(key, entry)| (key.len(), entry.layout().copied()));
    let mut writer = PtdWriter::new(file, bounds)?;
    for (key, entry) in entries {
        let segment = writer.append_bytes(entry.bytes())?;
        writer.insert(key, &segment, entry.layout().copied(), [key])?;
    }
    writer.set_origin(origin.clone());
    writer.finish(BTreeMap::new()).map(drop)
}
