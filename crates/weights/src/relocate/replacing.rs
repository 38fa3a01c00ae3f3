//! When a new data file may take the place of one that was read.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use super::inventory::Inventory;
use crate::DataFile;
use crate::output::Item;

/// The models that read each data file, by its canonical path.
pub(super) struct Readers<'a>(HashMap<PathBuf, Vec<Reader<'a>>>);

struct Reader<'a> {
    inventory: &'a Inventory<'a>,
    file: &'a DataFile,
    /// Whether the model's new program takes the place of its old one.
    is_replaced: bool,
}

impl<'a> Readers<'a> {
    /// Each of the `models` comes with the path of its new program.
    pub(super) fn new(models: &[(&'a Inventory<'a>, &Path)]) -> Self {
        let mut readers = HashMap::<_, Vec<_>>::new();
        for &(inventory, new_program) in models {
            let old_program = canonical(inventory.package.path.as_deref());
            let is_replaced = old_program.is_some() && old_program == canonical(Some(new_program));
            for file in &inventory.package.files {
                if let Some(path) = canonical(file.path.as_deref()) {
                    readers.entry(path).or_default().push(Reader { inventory, file, is_replaced });
                }
            }
        }
        Self(readers)
    }

    /// `path`, if it is a data file of the models that `items` can replace.
    ///
    /// Either `items` have all that the file has, or every program that reads it is replaced too,
    /// and the new files have all of its weights between them.
    pub(super) fn superseded<'p>(&self, path: &'p Path, items: &[Item]) -> Option<&'p Path> {
        let readers = self.0.get(&canonical(Some(path))?)?;
        let is_obsolete = readers.iter().all(|reader| reader.is_replaced)
            && readers.iter().any(|reader| reader.inventory.unused_keys(reader.file).is_empty());
        (is_obsolete || has_all_of(items, readers.first()?.file)).then_some(path)
    }
}

fn canonical(path: Option<&Path>) -> Option<PathBuf> {
    path?.canonicalize().ok()
}

fn has_all_of(items: &[Item], file: &DataFile) -> bool {
    let items = HashMap::<_, _>::from_iter(items.iter().map(|item| (item.key.as_str(), item)));
    let has = |key, bytes: &_| items.get(key).is_some_and(|item| item.contents.bytes() == bytes);
    file.map.entries().iter().all(|(key, entry)| has(*key, entry.bytes()))
}
