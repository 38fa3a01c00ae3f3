//! Checks that data files and overlays were made for the program and the weights that they meet.

use unladen_backend_api::{Error, ErrorKind, Result, Threads};
use unladen_data_map::NamedDataMap;
use unladen_data_map::internal::{Origin, files_of};
use unladen_program::Program;

use crate::guard::on_threads;

/// Refuses a file of `data` that was written for another model than `program`.
pub(crate) fn require_identity(program: &Program, data: &dyn NamedDataMap) -> Result<()> {
    match program.description() {
        Some(description) => Ok(description.require_own(program.name(), data)?),
        None => Ok(()),
    }
}

/// Refuses an overlay that records the weights which it updates, if those are not `base`.
pub(crate) fn require_base(
    overlay: &dyn NamedDataMap,
    base: &dyn NamedDataMap,
    threads: &Threads,
) -> Result<()> {
    for (file, origin) in files_of(overlay) {
        let departures = origin.departures_from_base(base, &on_threads(threads))?;
        let Some(example) = departures.first() else { continue };
        let found = match base.sources()[..] {
            [] => "none at all".into(),
            ref sources => sources.join(", "),
        };
        return Err(mismatch(format!(
            "the overlay {} updates other weights than {found}: {} of the {} entries of its base \
             differ or are missing, such as `{example}`; apply it to the weights that it was made \
             from, after any earlier updates",
            name_of(file),
            departures.len(),
            origin.base.len()
        )));
    }
    Ok(())
}

/// A warning for each file of `adapters` that was made for another foundation than `program` is
/// with `data`. An adapter often works on a relative of its foundation, so that is no error.
pub(crate) fn foundation_warnings(
    program: &Program,
    adapters: &dyn NamedDataMap,
    data: &dyn NamedDataMap,
) -> Result<Vec<String>> {
    let mut files = files_of(adapters);
    files.retain(|(_, origin)| origin.foundation.is_some());
    let Some(description) = program.description().filter(|_| !files.is_empty()) else {
        return Ok(Vec::new());
    };
    let Some(foundation) = description.foundation_with(data)? else { return Ok(Vec::new()) };
    files.retain(|(_, origin)| origin.foundation.as_ref() != Some(&foundation));
    let warning = |(file, _): (&dyn NamedDataMap, &Origin)| {
        let program = program.name();
        format!("the adapter {} was made for another foundation than {program}", name_of(file))
    };
    Ok(files.into_iter().map(warning).collect())
}

/// The files of `data` that have entries, and do not say that they were written for `program`.
pub(crate) fn unclaimed_files<'a>(
    program: &Program,
    data: &'a dyn NamedDataMap,
) -> Vec<&'a dyn NamedDataMap> {
    let identity = program.description().and_then(|description| description.identity());
    let mut unclaimed = Vec::new();
    for (file, origin) in files_of(data) {
        let is_claimed = identity.as_ref().is_some_and(|it| origin.identities.contains(it));
        if !is_claimed && !file.keys().is_empty() {
            unclaimed.push(file);
        }
    }
    unclaimed
}

/// The refusal of a file whose weights would silently have no effect.
pub(crate) fn unused(program: &Program, file: &dyn NamedDataMap) -> Error {
    let keys = file.keys();
    mismatch(format!(
        "{} uses nothing in {}, which has keys such as `{}`; was it made for another program? \
         Leave it out, or refit the program from it",
        program.name(),
        name_of(file),
        keys.first().unwrap_or(&"")
    ))
}

fn name_of(file: &dyn NamedDataMap) -> String {
    file.sources().join(", ")
}

fn mismatch(message: String) -> Error {
    Error::new(ErrorKind::DataMismatch, message)
}
