//! Gives each parameter its file, before any pass has run.

use std::collections::BTreeSet;
use std::path::PathBuf;

use indexmap::IndexMap;
use unladen_data_map::internal::Routes;

use super::Export;
use crate::passes::Rules;
use crate::{Constant, Error, Result};

/// A constant that comes from no parameter stays in the program if it is smaller than this.
const SMALL_LITERAL: usize = 1024;

/// Where a parameter is stored.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Place {
    /// In the program itself.
    Program,
    /// In the data file at this path.
    File(PathBuf),
}

/// The data files of one export.
pub(super) struct Placement {
    pub(super) files: Vec<PathBuf>,
    /// The file that takes what no glob matches.
    pub(super) catch_all: Option<usize>,
    /// The file for large constants that no checkpoint holds.
    literals: Option<usize>,
}

impl Placement {
    pub(super) fn new(export: &Export, routes: &Routes) -> Result<(Self, Rules)> {
        let (mut files, mut rules) = (routes.files().to_vec(), Rules::default());
        let mut parameters: IndexMap<&str, Vec<&Constant>> = IndexMap::new();
        let graphs = export.model.methods.iter().map(|method| &method.graph);
        for source in graphs.flat_map(|graph| graph.constants()).flat_map(Constant::sources) {
            let name = source.as_parameter().map_or("", |parameter| parameter.name());
            parameters.entry(name).or_default().push(source);
        }
        parameters.sort_keys();
        let mut weights = Vec::new();
        for (name, sources) in parameters {
            let Some(parameter) = sources[0].as_parameter() else { continue };
            // Methods may disagree on what a parameter is tied to.
            let tied = sources.iter().filter_map(|source| source.as_parameter());
            let names: Vec<&str> = tied.flat_map(|it| it.names()).map(String::as_str).collect();
            let file = match export.place.as_ref().and_then(|place| place(parameter)) {
                None => routes.file_for(&names),
                Some(Place::Program) => None,
                Some(Place::File(path)) => {
                    files.iter().position(|file| *file == path).or_else(|| {
                        files.push(path);
                        Some(files.len() - 1)
                    })
                }
            };
            rules.files.extend(file.map(|file| (name.to_owned(), file)));
            if export.swappable || export.named.as_ref().is_some_and(|chosen| chosen(parameter)) {
                if sources.iter().any(|source| !source.has_values_of(sources[0])) {
                    return Err(Error::AmbiguousParameter { name: name.into() });
                }
                rules.swappable.insert(name.into());
            }
            weights.push(names);
        }
        let all_names = BTreeSet::from_iter(weights.iter().flatten().copied());
        require_matches(routes, &Vec::from_iter(all_names))?;
        routes.require_unshadowed(&weights)?;
        let catch_all = routes.catch_all();
        let literals = catch_all.filter(|_| !export.swappable);
        Ok((Self { files, catch_all, literals }, rules))
    }

    /// The data file that `constant` goes to, unless it stays in the program.
    pub(super) fn file_of(&self, constant: &Constant, rules: &Rules) -> Result<Option<usize>> {
        if rules.spans_files(constant) {
            let problem = "is made from parameters that go to different files";
            return Err(Error::Constant(format!("{constant:?} {problem}")));
        }
        Ok(match constant.parameters().first() {
            Some(parameter) => rules.files.get(parameter.name()).copied(),
            None => self.literals.filter(|_| constant.byte_len() >= SMALL_LITERAL),
        })
    }
}

/// Refuses a glob that matches none of `names`.
pub(super) fn require_matches(routes: &Routes, names: &[&str]) -> Result<()> {
    let Some(route) = routes.unmatched(names).first().map(ToString::to_string) else {
        return Ok(());
    };
    Err(unmatched_glob(route, names))
}

pub(super) fn unmatched_glob(route: String, names: &[&str]) -> Error {
    // Evenly spread names show more of a model than its first few.
    let examples = names.iter().step_by(names.len().div_ceil(8).max(1));
    let examples = examples.map(|&name| name.to_owned()).collect();
    Error::UnmatchedGlob { route, examples, count: names.len() }
}
