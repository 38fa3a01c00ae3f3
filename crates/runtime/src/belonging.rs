//! Checks that data files and overlays were made for the program and the weights that they meet.

use unladen_backend_api::{Error, ErrorKind, Requirements, Result, Threads};
use unladen_data_map::NamedDataMap;
use unladen_data_map::internal::{Key, Origin, files_of};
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
    program: &Program,
    overlay: &dyn NamedDataMap,
    base: &dyn NamedDataMap,
    threads: &Threads,
) -> Result<()> {
    let kept = program.description().into_iter().flat_map(|it| it.computation.kept.keys());
    let in_program = Vec::from_iter(kept.map(String::as_str));
    for (file, origin) in files_of(overlay) {
        let departures = origin.departures_from_base(base, &in_program, &on_threads(threads))?;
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

/// Whether `file` takes effect, going by some `read` keys alone. This spares most loads a look at
/// the other methods.
pub(crate) fn is_plainly_used(program: &Program, file: &dyn NamedDataMap, read: &[String]) -> bool {
    !is_adapter(file) && read.iter().any(|key| file.get(key).is_some() && has_effect(program, key))
}

/// Refuses a file whose weights would silently have no effect on `program`, whose methods ask for
/// `required`.
pub(crate) fn require_use(
    program: &Program,
    file: &dyn NamedDataMap,
    required: &Requirements,
) -> Result<()> {
    let own = program.named_data();
    let external = required.keys.keys().filter(|&key| !own.contains_key(key));
    let fingerprint = Origin::bystander(external);
    if file.origin().is_some_and(|origin| origin.bystanders.contains(&fingerprint)) {
        return Ok(());
    }
    let is_read = |key: &&str| required.keys.contains_key(*key) || own.contains_key(*key);
    let (used, unused): (Vec<_>, Vec<_>) = file.keys().into_iter().partition(is_read);
    let Some(example) = unused.first() else { return Ok(()) };
    let (program_name, file_name) = (program.name(), name_of(file));
    if !used.iter().any(|key| has_effect(program, key)) {
        return Err(mismatch(format!(
            "{program_name} uses nothing in {file_name}, which has keys such as `{example}`; was it \
             made for another program? Leave it out, or refit the program from it"
        )));
    }
    if is_adapter(file) {
        return Err(mismatch(format!(
            "{program_name} has no slot for {} of the entries of the adapter {file_name}, such as \
             `{example}`; export it with slots in the layers that the adapter was trained for",
            unused.len()
        )));
    }
    Ok(())
}

/// A hash that the program holds itself can only be replaced by the same bytes.
fn has_effect(program: &Program, key: &str) -> bool {
    Key(key).hash().is_none() || !program.named_data().contains_key(key)
}

fn is_adapter(file: &dyn NamedDataMap) -> bool {
    file.keys().into_iter().all(|key| Key(key).is_adapter_slot())
}

fn name_of(file: &dyn NamedDataMap) -> String {
    file.sources().join(", ")
}

fn mismatch(message: String) -> Error {
    Error::new(ErrorKind::DataMismatch, message)
}
