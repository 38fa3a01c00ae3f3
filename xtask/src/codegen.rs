//! Generates the committed flatbuffer bindings from `schema/`.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::{capture, root};

/// Generated code works only with the `flatbuffers` crate of the same version.
const FLATC_VERSION: &str = "25.12.19";
const BINDINGS: &str = "crates/schema/src/generated";

/// File contents by file name.
type Files = BTreeMap<OsString, String>;

pub(crate) fn write() -> Result<()> {
    let fresh = generate()?;
    let folder = root().join(BINDINGS);
    fs::create_dir_all(&folder)?;
    for stale in read_folder(&folder)?.keys().filter(|name| !fresh.contains_key(*name)) {
        fs::remove_file(folder.join(stale))?;
    }
    for (name, text) in &fresh {
        fs::write(folder.join(name), text)?;
    }
    Ok(())
}

pub(crate) fn check() -> Result<()> {
    let drifted = differing(&generate()?, &read_folder(&root().join(BINDINGS))?);
    ensure!(
        drifted.is_empty(),
        "{BINDINGS} does not match schema/ in {}; run `cargo xtask codegen`",
        drifted.join(", ")
    );
    Ok(())
}

fn generate() -> Result<Files> {
    let flatc = find_flatc()?;
    let schemas = root().join("schema");
    let output = tempfile::tempdir()?;
    let names = read_folder(&schemas)?.into_keys();
    let names = names.filter(|name| Path::new(name).extension().is_some_and(|end| end == "fbs"));
    let mut command = Command::new(flatc);
    command.args(["--rust", "--warnings-as-errors", "-o"]).arg(output.path());
    capture(command.args(names.map(|name| schemas.join(name))))?;
    read_folder(output.path())
}

fn find_flatc() -> Result<PathBuf> {
    let flatc = PathBuf::from(std::env::var_os("FLATC").unwrap_or_else(|| "flatc".into()));
    capture(Command::new(&flatc).arg("--version"))
        .and_then(|printed| require_pinned_version(&printed))
        .with_context(|| {
            format!(
                "flatc {FLATC_VERSION} is needed. Install it with `micromamba create -p DIR -c \
                 conda-forge flatbuffers={FLATC_VERSION}` and set FLATC=DIR/bin/flatc"
            )
        })?;
    Ok(flatc)
}

fn require_pinned_version(printed: &str) -> Result<()> {
    ensure!(printed.split_whitespace().last() == Some(FLATC_VERSION), "found {}", printed.trim());
    Ok(())
}

fn read_folder(folder: &Path) -> Result<Files> {
    let entries = fs::read_dir(folder).with_context(|| format!("reading {}", folder.display()))?;
    entries
        .map(|entry| {
            let entry = entry?;
            // Git may have checked the file out with Windows line ends.
            Ok((entry.file_name(), fs::read_to_string(entry.path())?.replace("\r\n", "\n")))
        })
        .collect()
}

/// The names of files that only one side has, or that differ.
fn differing(fresh: &Files, committed: &Files) -> Vec<String> {
    let changed = fresh.keys().filter(|name| fresh.get(*name) != committed.get(*name));
    let stale = committed.keys().filter(|name| !fresh.contains_key(*name));
    changed.chain(stale).map(|name| name.to_string_lossy().into_owned()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_pinned_flatc_is_accepted() {
        assert!(require_pinned_version(&format!("flatc version {FLATC_VERSION}\n")).is_ok());
        let error = require_pinned_version("flatc version 2.0.8\n").unwrap_err();
        assert_eq!(error.to_string(), "found flatc version 2.0.8");
    }

    #[test]
    fn the_pin_matches_the_flatbuffers_crate() {
        let manifest = fs::read_to_string(root().join("Cargo.toml")).unwrap();
        assert!(manifest.contains(&format!("flatbuffers = \"={FLATC_VERSION}\"")));
    }

    #[test]
    fn changed_missing_and_stale_files_are_drift() {
        let files = |list: &[(&str, &str)]| -> Files {
            list.iter().map(|&(name, text)| (name.into(), text.into())).collect()
        };
        let fresh = files(&[("changed", "new"), ("equal", "text"), ("missing", "")]);
        let committed = files(&[("changed", "old"), ("equal", "text"), ("stale", "")]);
        assert_eq!(differing(&fresh, &committed), ["changed", "missing", "stale"]);
    }
}
