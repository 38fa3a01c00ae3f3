//! Storing once what several models have in common.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};

use unladen_backend_api::{Error, ErrorKind, Result};
use unladen_data_map::internal::{Key, NewFolder, Origin};

use super::inventory::{Inventory, Weight};
use super::replacing::Readers;
use super::rewrite::Home;
use crate::output::{Item, Output};
use crate::{Options, Package, Report};

/// Writes the weights that two or more `models` have to `common`, and for each model `NAME.pte`
/// and `NAME.ptd` to `folder`, which is made if need be.
///
/// Weights are compared by their bytes. One keeps its key, unless it is shared and another model
/// has other bytes under that key.
pub fn share(
    models: &[(&str, &Package)],
    common: impl AsRef<Path>,
    folder: impl AsRef<Path>,
    options: &Options,
) -> Result<Report> {
    let common = common.as_ref();
    let folder = folder.as_ref();
    require_file_names(models)?;
    let inventories = models.iter().map(|(_, package)| Inventory::new(package, options));
    let inventories = inventories.collect::<Result<Vec<_>>>()?;

    let _folder = NewFolder::create(folder).map_err(|cause| {
        Error::new(ErrorKind::Io, format!("cannot make the folder {}: {cause}", folder.display()))
    })?;
    write(models, &inventories, common, folder, options)
}

fn write(
    models: &[(&str, &Package)],
    inventories: &[Inventory<'_>],
    common: &Path,
    folder: &Path,
    options: &Options,
) -> Result<Report> {
    let mut plan = Plan::new(inventories);
    let placed = Vec::from_iter(inventories.iter().map(|inventory| plan.place(inventory)));

    let inputs = models.iter().flat_map(|(_, package)| package.paths());
    let mut output = Output::new(inputs, input_len(models), options);
    let programs =
        Vec::from_iter(models.iter().map(|(name, _)| folder.join(format!("{name}.pte"))));
    let rewritten = Vec::from_iter(inventories.iter().zip(programs.iter().map(PathBuf::as_path)));
    let readers = Readers::new(&rewritten);
    let mut origins = Vec::new();
    let mut of_all = Origin::default();
    let common_keys = HashSet::<_>::from_iter(plan.common.iter().map(|item| &item.key));
    for (inventory, (homes, _)) in inventories.iter().zip(&placed) {
        let description = inventory.description(homes);
        let origin = inventory.origin(description.as_ref());
        let keys = Vec::from_iter(homes.iter().filter_map(Home::key));
        if !keys.iter().any(|&key| common_keys.contains(key)) {
            of_all.bystanders.insert(Origin::bystander(keys));
        }
        of_all.identities.extend(origin.identities.iter().cloned());
        origins.push(origin);
    }
    let old = readers.superseded(common, &plan.common);
    output.ptd(common, old.as_slice(), &plan.common, BTreeMap::new(), of_all)?;
    for (position, origin) in origins.into_iter().enumerate() {
        let (name, _) = models[position];
        let (_, private) = &placed[position];
        let path = folder.join(format!("{name}.ptd"));
        let old = readers.superseded(&path, private);
        output.ptd(&path, old.as_slice(), private, inventories[position].metadata(), origin)?;
    }
    for ((inventory, program), (homes, _)) in rewritten.iter().zip(&placed) {
        inventory.write_program(homes, program, &mut output)?;
        output.report.notes.extend(inventory.notes());
    }
    output.commit()
}

fn require_file_names(models: &[(&str, &Package)]) -> Result<()> {
    let mut seen = HashSet::new();
    for &(name, _) in models {
        let problem = if name.is_empty() || name.contains(std::path::is_separator) {
            "cannot be part of a file's name"
        } else if !seen.insert(name) {
            "is given to two models"
        } else {
            continue;
        };
        return Err(Error::new(ErrorKind::InvalidInput, format!("the name {name:?} {problem}")));
    }
    Ok(())
}

/// A file that several models name counts once.
fn input_len(models: &[(&str, &Package)]) -> u64 {
    let files = models.iter().flat_map(|(_, package)| {
        let program = (package.name(), package.tree.program.file_len() as u64);
        package.files.iter().map(|file| (file.name.as_str(), file.len)).chain([program])
    });
    HashSet::<_>::from_iter(files).into_iter().map(|(_, len)| len).sum()
}

struct Plan<'a> {
    /// How many models have the bytes with each hash.
    holders: HashMap<&'a str, usize>,
    /// What each key means to all models that have it, or `None` if they disagree. Every model gets
    /// the common file, so no such key may go there.
    meanings: HashMap<String, Option<&'a Item>>,
    common: Vec<Item>,
}

impl<'a> Plan<'a> {
    fn new(inventories: &'a [Inventory<'_>]) -> Self {
        let mut plan =
            Self { holders: HashMap::new(), meanings: HashMap::new(), common: Vec::new() };
        for inventory in inventories {
            let movable = inventory.weights.iter().filter(|weight| !weight.stays);
            for hash in HashSet::<_>::from_iter(movable.map(|weight| weight.item.contents.sha256()))
            {
                *plan.holders.entry(hash).or_default() += 1;
            }
            for Weight { item, .. } in &inventory.weights {
                let meaning = plan.meanings.entry(item.key.clone()).or_insert(Some(item));
                *meaning = meaning.filter(|known| known.is_same_as(item));
            }
            plan.meanings.extend(inventory.kept.keys().map(|key| (key.clone(), None)));
        }
        plan
    }

    /// A home for each of a model's weights, and the contents of its private file.
    fn place(&mut self, inventory: &'a Inventory<'_>) -> (Vec<Home>, Vec<Item>) {
        let mut private = Vec::new();
        let homes = inventory.weights.iter().map(|weight| {
            if weight.stays {
                return Home::in_program(weight);
            }
            let (file, key) = match self.common_key(weight) {
                Some(key) => (&mut self.common, key),
                None => (&mut private, weight.item.key.clone()),
            };
            file.push(Item { key: key.clone(), ..weight.item.clone() });
            Home::External(key)
        });
        (homes.collect(), private)
    }

    /// The key that `weight` has in the common file, if it goes there.
    fn common_key(&mut self, Weight { item, is_pinned, .. }: &'a Weight) -> Option<String> {
        self.holders.get(item.contents.sha256()).filter(|&&holders| holders > 1)?;
        let others = Key::all_of_hash(item.contents.sha256(), item.layout.as_ref());
        let mut candidates =
            [item.key.clone()].into_iter().chain(others.take_while(|_| !is_pinned));
        candidates.find(|key| {
            let meaning = self.meanings.entry(key.clone()).or_insert(Some(item));
            meaning.is_some_and(|known| known.is_same_as(item))
        })
    }
}
