//! The distinct weights of a package, each with a key that it could have in a data file.

use std::collections::{BTreeMap, HashMap};

use unladen_backend_api::Result;
use unladen_data_map::internal::{Hashed, Key, Origin};
use unladen_program::description::Description;
use unladen_tensor::Bytes;

use super::description;
use super::rewrite::Home;
use crate::keys;
use crate::output::Item;
use crate::package::Found;
use crate::package::layouts::KeyLayouts;
use crate::package::uses::{Reader, Use};
use crate::{DataFile, Options, Package};

pub(super) struct Weight {
    pub(super) item: Item,
    /// Whether it comes from a data file.
    pub(super) was_external: bool,
    /// Whether it is a single number of the program, and so not worth moving.
    pub(super) stays: bool,
    /// Whether an opaque blob may need it under its present key.
    pub(super) is_pinned: bool,
}

pub(super) struct Inventory<'a> {
    pub(super) package: &'a Package,
    pub(super) weights: Vec<Weight>,
    /// For each of the package's uses, its weight, unless it is left as it is.
    pub(super) of_use: Vec<Option<usize>>,
    /// The program's named data that is no weight.
    pub(super) kept: BTreeMap<String, Bytes>,
    by_key: HashMap<String, usize>,
}

impl<'a> Inventory<'a> {
    pub(super) fn new(package: &'a Package, options: &Options) -> Result<Self> {
        let _span = tracing::debug_span!("inventory", program = package.name()).entered();
        let resolved = package.resolve()?;
        let pinned = pinned_entries(package);
        let used = package.uses.iter().zip(&resolved).map(|(used, (found, _))| (used.key(), found));
        let found =
            Vec::from_iter(used.chain(pinned.iter().map(|(&key, found)| (Some(key), found))));
        let mut hashed = options.hash(found.iter().map(|(_, found)| found.entry.bytes()));
        if !options.unchecked {
            for ((key, found), contents) in found.iter().zip(&hashed) {
                found.entry.verify_hashed(*key, contents.sha256())?;
            }
            package.verify_blobs()?;
        }
        let pinned_hashed = hashed.split_off(resolved.len());

        let used = package.used_keys();
        let mut kept = package.tree.program.named_data().clone();
        // A data file may replace what an export attached to its program, such as a tokenizer.
        let attached = package.model.data().entries().into_iter();
        let attached = attached.filter(|(key, _)| Key(key).is_reserved());
        kept.extend(attached.map(|(key, entry)| (key.to_owned(), entry.bytes().clone())));
        kept.retain(|key, _| !used.contains(key.as_str()) && !pinned.contains_key(key.as_str()));
        if !options.unchecked {
            for key in kept.keys() {
                package.model.attachment(key)?;
            }
        }
        let mut all =
            Self { package, weights: Vec::new(), of_use: Vec::new(), kept, by_key: HashMap::new() };

        // What has a key goes first, and so keeps it.
        let layouts = KeyLayouts::new(package);
        let mut add_named = |key: &str, found: &Found<'_>, contents: &Hashed, stays: bool| {
            let (layout, names) = (layouts.choose(key, &found.entry), found.names(key));
            let item = Item { key: key.into(), contents: contents.clone(), layout, names };
            let was_external = found.file.is_some();
            let weight =
                Weight { item, was_external, stays: stays && !was_external, is_pinned: false };
            all.add(weight, false)
        };
        let mut of_use = Vec::new();
        for ((used, (found, _)), contents) in package.uses.iter().zip(&resolved).zip(&hashed) {
            let add = |key| add_named(key, found, contents, used.is_scalar());
            of_use.push(used.key().map(add));
        }
        let pinned = pinned.iter().zip(&pinned_hashed);
        let pinned = pinned.map(|((key, found), contents)| add_named(key, found, contents, false));
        for weight in Vec::from_iter(pinned) {
            all.weights[weight].is_pinned = true;
        }
        for ((used, contents), weight) in package.uses.iter().zip(hashed).zip(&mut of_use) {
            if weight.is_none() && used.reader != Reader::InitialValue && !used.is_scalar() {
                *weight = Some(all.add_inline(used, contents));
            }
        }
        Ok(Self { of_use, ..all })
    }

    fn add_inline(&mut self, used: &Use, contents: Hashed) -> usize {
        let layout = used.layout.filter(|_| used.reader != Reader::Backend);
        let key = used
            .name
            .clone()
            .or_else(|| Key::all_of_hash(contents.sha256(), layout.as_ref()).next());
        let key = key.unwrap_or_default();
        let names = Key(&key).parameter().into_iter().map(String::from).collect();
        let item = Item { key, contents, layout, names };
        self.add(Weight { item, was_external: false, stays: false, is_pinned: false }, used.is_view)
    }

    /// Lists `weight` under its key, or under its hash if that key means something else already.
    fn add(&mut self, mut weight: Weight, is_view: bool) -> usize {
        let item = &mut weight.item;
        let mut others = Key::all_of_hash(item.contents.sha256(), item.layout.as_ref());
        loop {
            match self.by_key.get(&item.key).map(|&index| (index, &self.weights[index].item)) {
                Some((index, known)) if known.is_same_as(item) => return index,
                Some((index, known))
                    if is_view && known.contents.sha256() == item.contents.sha256() =>
                {
                    return index;
                }
                None if !self.kept.contains_key(&item.key) => break,
                _ => item.key = others.next().unwrap_or_default(),
            }
        }
        self.by_key.insert(item.key.clone(), self.weights.len());
        self.weights.push(weight);
        self.weights.len() - 1
    }

    /// The keys of `file` that no weight stands for.
    pub(super) fn unused_keys<'f>(&self, file: &'f DataFile) -> Vec<&'f str> {
        let is_carried = |key: &str| self.by_key.contains_key(key) || Key(key).is_reserved();
        file.map.keys().into_iter().filter(|key| !is_carried(key)).collect()
    }

    /// What was not looked into, and what is left behind.
    pub(super) fn notes(&self) -> Vec<String> {
        let program = self.package.name();
        let mut opaque = self.package.tree.opaque_backends();
        opaque.sort_unstable();
        opaque.dedup();
        let opaque = opaque.into_iter().map(|id| {
            let id = keys::quoted(id);
            format!("the blobs of {id} in {program} cannot be opened; they and all keys were kept")
        });
        let unused = self.package.files.iter().filter_map(|file| {
            let unused = Some(self.unused_keys(file)).filter(|unused| !unused.is_empty())?;
            Some(format!(
                "left out {} of {}, which {program} does not use",
                keys::sample(&unused),
                file.name
            ))
        });
        opaque.chain(unused).collect()
    }

    /// What the data files that are written for `description`, the new program's, belong to.
    pub(super) fn origin(&self, description: Option<&Description>) -> Origin {
        let mut identities = self.package.identities();
        identities.extend(description.and_then(Description::identity));
        Origin { identities, ..Origin::default() }
    }

    /// What the program says of itself once its weights are in `homes`.
    pub(super) fn description(&self, homes: &[Home]) -> Option<Description> {
        let old = self.package.tree.program.description()?;
        Some(description::update(old, &self.weights, homes))
    }

    /// The metadata of all data files. Where they disagree, the first to be searched wins.
    pub(super) fn metadata(&self) -> BTreeMap<String, String> {
        self.package.files.iter().rev().flat_map(|file| file.own_metadata()).collect()
    }
}

/// Every entry that an opaque blob could ask for, if the program has such a blob.
fn pinned_entries(package: &Package) -> BTreeMap<&str, Found<'_>> {
    if package.tree.opaque_backends().is_empty() {
        return BTreeMap::new();
    }
    let own = package.tree.program.named_data().keys().filter_map(|key| {
        Some((key.as_str(), Found { file: None, entry: package.tree.program.named_entry(key)? }))
    });
    let external = package.files.iter().flat_map(|file| file.map.keys());
    let all = own.chain(external.filter_map(|key| Some((key, package.find_in_files(key)?))));
    all.filter(|(key, _)| !Key(key).is_reserved()).collect()
}
