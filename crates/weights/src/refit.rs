//! Giving a shipped program the weights of a newer export of the same model.

use std::collections::HashMap;

use indexmap::IndexMap;
use unladen_backend_api::{ConstantPlace, Error, ErrorKind, Result};
use unladen_data_map::internal::{Key, Origin, Routes};
use unladen_data_map::write::Route;
use unladen_tensor::Bytes;

use crate::diff::structural_differences;
use crate::keys::quoted;
use crate::output::{Item, Output, require_matches, write_error};
use crate::package::Found;
use crate::package::layouts::KeyLayouts;
use crate::package::uses::Use;
use crate::{Options, Package, Report};

/// How many differences an error shows.
const SHOWN: usize = 8;

/// What the newer export has where the shipped program reads a key.
struct Replacement<'a> {
    old: &'a Use,
    new: &'a Use,
    found: &'a Found<'a>,
    bytes: &'a Bytes,
}

impl Package {
    /// Writes the weights of `newer` under this program's keys, matched by their place in the graph.
    ///
    /// Each goes to the first of `routes` that takes it. Those that none takes are not written, so a
    /// glob alone gives an overlay. If anything but weights differs, the error says where.
    pub fn refit(
        &self,
        newer: &Self,
        routes: impl IntoIterator<Item = Route>,
        options: &Options,
    ) -> Result<Report> {
        let routes = Routes::new(routes).map_err(write_error)?;
        let structural = structural_differences(self, newer);
        self.require_none(newer, &Vec::from_iter(structural.iter().map(ToString::to_string)))?;
        let resolved = newer.resolve()?;
        if !options.unchecked {
            self.verify_blobs()?;
            newer.verify_blobs()?;
        }
        let replacements = self.match_up(newer, &resolved)?;

        let layouts = KeyLayouts::new(self);
        let hashed = options.hash(replacements.values().map(|it| it.found.entry.bytes()));
        let mut items = Vec::new();
        for ((&key, Replacement { old, new, found, bytes }), contents) in
            replacements.iter().zip(hashed)
        {
            if !options.unchecked {
                found.entry.verify_hashed(new.key(), contents.sha256())?;
            }
            if new.layout.is_some_and(|layout| layout.dtype().has_nan(bytes)) {
                let problem = format!("{} holds NaN; did the training diverge?", new.site);
                return Err(Error::new(ErrorKind::DataMismatch, problem).within(newer.name()));
            }
            // A data file overrides the program's own entry, which need not be repeated.
            if old.held.as_ref().is_some_and(|held| held.bytes().starts_with(bytes)) {
                continue;
            }
            let mut names = Vec::from_iter(Key(key).parameter().map(String::from));
            names.extend(new.key().into_iter().flat_map(|key| found.names(key)));
            items.push(Item {
                key: key.into(),
                contents,
                layout: layouts.choose(key, &found.entry),
                names,
            });
        }
        items.extend(self.opaque_items(newer, options)?);
        require_matches(&routes, &items)?;

        let mut output = Output::new(self.paths().chain(newer.paths()), newer.len(), options);
        if items
            .iter()
            .any(|it| Key(&it.key).hash().is_some_and(|hash| hash != it.contents.sha256()))
        {
            let note = "keys that are hashes now name other bytes; on ExecuTorch's own runtime, turn \
                        XNNPACK's weight cache off, which takes equal keys for equal bytes";
            output.report.notes.push(note.into());
        }
        let mut origin = Origin { identities: newer.identities(), ..Origin::default() };
        origin.identities.extend(self.tree.program.description().and_then(|it| it.identity()));
        for (position, path) in routes.files().iter().enumerate() {
            let routed =
                items.iter().filter(|item| routes.file_for(item.labels()) == Some(position));
            let metadata = newer.files.iter().flat_map(|file| file.own_metadata()).collect();
            output.ptd(path, &[], &Vec::from_iter(routed.cloned()), metadata, origin.clone())?;
        }
        output.commit()
    }

    /// A replacement for each of this program's keys.
    fn match_up<'a>(
        &'a self,
        newer: &'a Self,
        resolved: &'a [(Found<'a>, Bytes)],
    ) -> Result<IndexMap<&'a str, Replacement<'a>>> {
        let by_site = newer.uses.iter().zip(resolved).map(|pair| (pair.0.site.as_str(), pair));
        let by_site = HashMap::<_, _>::from_iter(by_site);
        let (mut replacements, mut faults) = (IndexMap::new(), Vec::new());
        for old in &self.uses {
            let site = old.site.as_str();
            match (&old.place, by_site.get(site)) {
                (_, None) => faults.push(format!("{site}: the constant is gone")),
                (ConstantPlace::Inline(held), Some((_, (_, bytes)))) if held == bytes => {}
                (ConstantPlace::Inline(_), _) => {
                    faults
                        .push(format!("{site}: a constant that is inside the program has changed"));
                }
                (ConstantPlace::Named(key), Some((new, (found, bytes)))) => {
                    let replacement = Replacement { old, new, found, bytes };
                    let first = replacements.entry(key.as_str()).or_insert(replacement);
                    if !first.bytes.starts_with(bytes) {
                        faults.push(format!(
                            "{site}: it was equal to {} and no longer is, but both read {}",
                            first.old.site,
                            quoted(key)
                        ));
                    }
                }
            }
        }
        self.require_none(newer, &faults).map(|()| replacements)
    }

    /// The entries of `newer` that an opaque blob may need. Such blobs are equal in both programs,
    /// and so ask for the same keys.
    fn opaque_items(&self, newer: &Self, options: &Options) -> Result<Vec<Item>> {
        if self.tree.opaque_backends().is_empty() {
            return Ok(Vec::new());
        }
        let known = &self.used_keys() | &newer.used_keys();
        let keys = newer.model.data().keys().into_iter().filter(|key| !known.contains(key));
        let found = Vec::from_iter(keys.filter_map(|key| Some((key, newer.find_in_files(key)?))));
        let hashed = options.hash(found.iter().map(|(_, found)| found.entry.bytes()));
        let items = found.iter().zip(hashed).map(|((key, found), contents)| {
            if !options.unchecked {
                found.entry.verify_hashed(Some(key), contents.sha256())?;
            }
            let (layout, names) = (found.entry.layout().copied(), found.names(key));
            Ok(Item { key: (*key).into(), contents, layout, names })
        });
        items.collect()
    }

    fn require_none(&self, newer: &Self, faults: &[String]) -> Result<()> {
        if faults.is_empty() {
            return Ok(());
        }
        let (old, new) = (self.name(), newer.name());
        let mut message = format!(
            "{new} differs from {old} in more than weights, so the new program has to ship too:"
        );
        message.extend(faults.iter().take(SHOWN).map(|fault| format!("\n  {fault}")));
        if faults.len() > SHOWN {
            message += &format!("\n  and {} more", faults.len() - SHOWN);
        }
        Err(Error::new(ErrorKind::DataMismatch, message))
    }
}
