//! Checks that a refit's inputs belong to its program, and says what its outputs belong to.

use std::collections::{BTreeMap, BTreeSet};

use unladen_data_map::internal::{Key, Origin, files_of};
use unladen_data_map::{MemoryMap, NamedDataMap};
use unladen_threads::Threads;

use super::Refit;
use super::gather::Item;
use crate::pt2::Spelling;
use crate::{Error, Result};

impl Refit {
    /// Refuses a source or present data of another model than the program's.
    pub(super) fn require_same_model(&self) -> Result<()> {
        let mut problems = Vec::new();
        if let Some(graph) = &self.graph {
            problems.extend(self.graph_difference(graph));
        }
        if let Some(config) = &self.config {
            problems.extend(config_differences(&self.description.computation.config, config));
        }
        if !problems.is_empty() {
            problems.push("only weights can be refitted, so export this model anew".into());
            return Err(Error::Misfit { problems });
        }
        match &self.data {
            Some(data) => Ok(self.description.require_own(&self.program, &**data)?),
            None => Ok(()),
        }
    }

    /// Where `graph` departs from the nearest of the program's graphs, unless it is one of them.
    fn graph_difference(&self, graph: &Spelling) -> Option<String> {
        let known = &self.description.computation.graphs;
        let record = graph.record();
        if known.iter().any(|it| it.sha256 == record.sha256) {
            return None;
        }
        let common = known.iter().map(|it| it.common_steps(&record)).max()?;
        Some(match graph.step(common) {
            Some(step) => format!("its graph differs from the program's at step {common}: {step}"),
            None => format!("its graph has {common} steps, and the program's goes on"),
        })
    }

    /// What each of the files with these contents says of itself.
    pub(super) fn origins(&self, contents: &[Vec<Item>]) -> Result<Vec<Origin>> {
        let nothing = MemoryMap::default();
        let data: &dyn NamedDataMap = self.data.as_deref().unwrap_or(&nothing);
        let mut identities = BTreeSet::from_iter(self.description.identity());
        for (_, origin) in files_of(data) {
            identities.extend(origin.identities.iter().cloned());
        }
        let external = self.description.constants.values().filter(|it| it.in_program.is_none());
        let mut base = BTreeMap::new();
        if contents.iter().flatten().count() < external.count() {
            let threads = Threads::default();
            let parallel = |count: usize, task: &(dyn Fn(usize) + Sync)| {
                threads.for_each(count, |number, ()| task(number));
            };
            let replaced = contents.iter().flatten().map(|item| item.key.as_str()).collect();
            base = Origin::base_of(data, &replaced, &parallel)?;
        }

        let mut origins = Vec::new();
        for (position, items) in contents.iter().enumerate() {
            let mut origin = Origin { identities: identities.clone(), ..Origin::default() };
            origin.base.clone_from(&base);
            // The other files of this refit may be applied before this one, or after it.
            let siblings = contents.iter().enumerate().filter(|&(other, _)| other != position);
            for item in siblings.flat_map(|(_, items)| items) {
                origin.base.remove(&item.key);
            }
            if items.iter().all(|item| Key(&item.key).is_adapter_slot()) {
                origin.foundation = self.description.foundation_with(data)?;
            }
            origins.push(origin);
        }
        Ok(origins)
    }
}

fn config_differences(
    own: &BTreeMap<String, String>,
    given: &BTreeMap<String, String>,
) -> Vec<String> {
    if own.is_empty() {
        return Vec::new();
    }
    let mut differences = Vec::new();
    for name in BTreeSet::from_iter(own.keys().chain(given.keys())) {
        let [old, new] = [own, given].map(|it| it.get(name).map_or("not in use", String::as_str));
        if old != new {
            differences.push(format!("`{name}` is {new} in its config, but {old} in the program"));
        }
    }
    differences
}
