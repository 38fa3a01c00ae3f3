//! When a new data file may take the place of one that was read.

use std::collections::HashMap;
use std::path::Path;

use super::inventory::Inventory;
use crate::DataFile;
use crate::output::Item;

/// `path`, if it is a data file of the `models` that `items` can replace. Each model comes with the
/// path of its new program.
///
/// Either `items` have all that the file has, or every program that reads it is replaced too, and
/// the new files have all of its weights between them.
pub(super) fn superseded<'p>(
    path: &'p Path,
    items: &[Item],
    models: &[(&Inventory<'_>, &Path)],
) -> Option<&'p Path> {
    let readers = Vec::from_iter(models.iter().filter_map(|&(inventory, program)| {
        let package = inventory.package;
        let file = package.files.iter().find(|file| is_same_file(file.path.as_deref(), path))?;
        Some((inventory, file, is_same_file(package.path.as_deref(), program)))
    }));
    let &(_, file, _) = readers.first()?;
    let is_obsolete = readers.iter().all(|&(_, _, is_replaced)| is_replaced)
        && readers.iter().any(|(inventory, file, _)| inventory.unused_keys(file).is_empty());
    (is_obsolete || has_all_of(items, file)).then_some(path)
}

fn is_same_file(input: Option<&Path>, output: &Path) -> bool {
    let input = input.and_then(|input| input.canonicalize().ok());
    input.is_some() && input == output.canonicalize().ok()
}

fn has_all_of(items: &[Item], file: &DataFile) -> bool {
    let items = HashMap::<_, _>::from_iter(items.iter().map(|item| (item.key.as_str(), item)));
    let has = |key, bytes: &_| items.get(key).is_some_and(|item| item.contents.bytes() == bytes);
    file.map.entries().iter().all(|(key, entry)| has(*key, entry.bytes()))
}
