//! Finds the new value and the file of each key, and each place where a checkpoint does not fit.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use unladen_data_map::internal::{Routes, sha256};
use unladen_data_map::{Entry, MemoryMap};
use unladen_program::description::ConstantRecord;
use unladen_tensor::Layout;

use super::Refit;
use crate::export::fixed;
use crate::export::placement::require_matches;
use crate::{Constant, Error, Result};

impl Refit {
    /// A parameter's name, and those of the parameters that are tied to it.
    pub(super) fn names<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a str> {
        let tied = self.description.parameters.get(name).into_iter().flat_map(|it| &it.tied);
        std::iter::once(name).chain(tied.map(String::as_str))
    }

    pub(super) fn holds(&self, name: &str) -> bool {
        self.names(name).any(|name| self.checkpoint.contains_key(name))
    }

    pub(super) fn present(&self, key: &str) -> Option<Entry> {
        self.data.as_ref()?.get(key)
    }

    /// Every name of every parameter behind a constant.
    fn labels<'a>(&'a self, record: &'a ConstantRecord) -> Vec<&'a str> {
        sources(record).into_iter().flat_map(|name| self.names(name)).collect()
    }

    /// The file of each key that is written.
    pub(super) fn destinations(&self, routes: &Routes) -> Result<BTreeMap<&str, usize>> {
        let known = self.description.parameters.keys().flat_map(|name| self.names(name));
        require_matches(routes, &Vec::from_iter(known))?;
        let external = self.description.constants.iter().filter(|(_, it)| it.in_program.is_none());
        let (keys, labels): (Vec<_>, Vec<_>) =
            external.map(|(key, record)| (key.as_str(), self.labels(record))).unzip();
        routes.require_unshadowed(&labels)?;

        // An overlay with only some of what a parameter goes into would mix old and new values.
        let mut files = Vec::from_iter(labels.iter().map(|names| routes.file_for(names)));
        let mut homes = HashMap::new();
        loop {
            let placed = homes.len();
            for (file, names) in files.iter_mut().zip(&labels) {
                *file = file.or_else(|| names.iter().find_map(|name| homes.get(name).copied()));
                homes.extend(names.iter().filter_map(|&name| Some((name, (*file)?))));
            }
            if homes.len() == placed {
                return Ok(keys
                    .into_iter()
                    .zip(files)
                    .filter_map(|(key, to)| Some((key, to?)))
                    .collect());
            }
        }
    }

    /// What goes into each file.
    pub(super) fn gather(&self, routes: &Routes) -> Result<Vec<Vec<Item>>> {
        let destinations = self.destinations(routes)?;
        let known = self.description.parameters.keys();
        if let Some(wanted) =
            known.clone().next().filter(|_| !known.clone().any(|it| self.holds(it)))
        {
            // A wrapper's prefix, such as `module.`, is the usual cause.
            let found =
                self.checkpoint.keys().min().map_or("no tensors".into(), |it| format!("`{it}`"));
            return Err(misfit(format!(
                "no names match: the program has `{wanted}`, and it has {found}"
            )));
        }
        let mut contents: Vec<Vec<Item>> = routes.files().iter().map(|_| Vec::new()).collect();
        let mut problems = BTreeSet::new();
        for (name, records) in &self.description.fixed {
            if let Some(value) = self.checkpoint.get(name)
                && !fixed::agrees(records, value)?
            {
                problems.insert(format!(
                    "`{name}` has changed, but as state or a constant it is stored in the program; \
                     export again"
                ));
            }
        }
        for (key, record) in &self.description.constants {
            let is_new = sources(record).iter().any(|name| self.holds(name));
            let made = match (&record.in_program, destinations.get(key.as_str())) {
                (Some(hash), _) if is_new => self.check_unchanged(key, record, hash),
                (None, Some(&file)) => self.make(key, record, is_new).map(|constant| {
                    let names = self.labels(record).into_iter().map(String::from).collect();
                    // Those who share a literal that has no layout may each see another in it.
                    let layout = match record.form {
                        Some(_) => Some(constant.layout()),
                        None => self.present(key).and_then(|entry| entry.layout().copied()),
                    };
                    contents[file].push(Item { key: key.clone(), constant, layout, names, is_new });
                }),
                _ => Ok(()),
            };
            problems.extend(made.err().into_iter().flat_map(lines));
        }
        if problems.is_empty() {
            Ok(contents)
        } else {
            Err(Error::Misfit { problems: Vec::from_iter(problems) })
        }
    }

    /// The entries that the checkpoint goes into, as an overlay in memory that is called `name`.
    #[doc(hidden)]
    pub fn into_overlay(self, name: &str) -> Result<MemoryMap> {
        let mut overlay = MemoryMap::new(name);
        for (key, record) in &self.description.constants {
            if !sources(record).iter().any(|name| self.holds(name)) {
                continue;
            }
            if let Some(hash) = &record.in_program {
                self.check_unchanged(key, record, hash)?;
                continue;
            }
            let constant = self.make(key, record, true)?;
            overlay.insert(key, constant.to_bytes()?, Some(constant.layout()));
        }
        Ok(overlay)
    }

    fn make(&self, key: &str, record: &ConstantRecord, is_new: bool) -> Result<Constant> {
        let layout = record.layout.parse()?;
        if !is_new && let Some(entry) = self.present(key) {
            return Constant::literal(
                layout.dtype(),
                layout.shape(),
                entry.require_layout(key, &layout)?,
            );
        }
        let Some(form) = &record.form else {
            return Err(misfit(format!(
                "no checkpoint holds `{key}`; give the present data file too"
            )));
        };
        let failures = form.parameters().into_iter().filter_map(|name| self.parameter(name).err());
        let problems: Vec<String> = failures.flat_map(lines).collect();
        if !problems.is_empty() {
            return Err(Error::Misfit { problems });
        }
        let constant = Constant::from_form(form, &|name| self.parameter(name))?;
        if constant.layout() != layout {
            return Err(misfit(format!(
                "`{key}` comes out as {}, not {layout}",
                constant.layout()
            )));
        }
        Ok(constant)
    }

    fn check_unchanged(&self, key: &str, record: &ConstantRecord, hash: &str) -> Result<()> {
        if sha256(&self.make(key, record, true)?.to_bytes()?) == hash {
            return Ok(());
        }
        Err(misfit(format!(
            "`{key}` has changed, but is stored in the program; export it to a data file"
        )))
    }

    /// The new value of a parameter, in the type that it had at export.
    fn parameter(&self, name: &str) -> Result<Constant> {
        let record = self.description.parameters.get(name);
        let layout = record
            .ok_or_else(|| misfit(format!("the program does not describe `{name}`")))?
            .layout
            .parse()?;
        let mut found =
            self.names(name).filter_map(|name| Some((name, self.checkpoint.get(name)?)));
        let Some((name, constant)) = found.next() else {
            let hint = match self.data {
                Some(_) => ", and the data does not hold it unchanged; add it to the checkpoint",
                None => "",
            };
            let missing = || misfit(format!("`{name}` ({layout}) is missing{hint}"));
            let entry = self.present(name).ok_or_else(missing)?;
            return Constant::literal(
                layout.dtype(),
                layout.shape(),
                entry.require_layout(name, &layout)?,
            );
        };
        if let Some((other, _)) = found.find(|(_, other)| !other.has_values_of(constant)) {
            return Err(misfit(format!(
                "`{name}` and `{other}` differ, but are tied in the program"
            )));
        }
        let cast = constant.cast(layout.dtype()).ok().filter(|cast| cast.layout() == layout);
        cast.ok_or_else(|| {
            misfit(format!("`{name}` is {}, but the program needs {layout}", constant.layout()))
        })
    }
}

/// The parameters that a constant is made from.
pub(super) fn sources(record: &ConstantRecord) -> Vec<&str> {
    record.form.as_ref().map_or_else(Vec::new, |form| form.parameters())
}

fn misfit(problem: String) -> Error {
    Error::Misfit { problems: vec![problem] }
}

fn lines(error: Error) -> Vec<String> {
    match error {
        Error::Misfit { problems } => problems,
        other => vec![other.to_string()],
    }
}

pub(super) struct Item {
    pub(super) key: String,
    pub(super) constant: Constant,
    pub(super) layout: Option<Layout>,
    pub(super) names: Vec<String>,
    /// Whether it is made from the checkpoint, and not copied from the present data.
    pub(super) is_new: bool,
}
