//! The crates as a registry would get them.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use serde_json::Value;

use crate::workspace::{Package, Workspace};
use crate::{capture, cargo, run};

const FIELDS: [&str; 6] =
    ["description", "license", "readme", "keywords", "categories", "rust_version"];
const FILES: [&str; 3] = ["README.md", "LICENSE-APACHE", "LICENSE-MIT"];
const ADDED_BY_CARGO: [&str; 4] =
    ["Cargo.toml", "Cargo.toml.orig", "Cargo.lock", ".cargo_vcs_info.json"];

/// Checks each crate's metadata and its list of files, and builds nothing.
pub(crate) fn check() -> Result<()> {
    let mut faults = Vec::new();
    for package in Workspace::published()?.packages {
        let files =
            capture(&mut cargo(&format!("package --list --allow-dirty -p {}", package.name)))?;
        faults.extend(faults_of(&package, &Vec::from_iter(files.lines())));
    }
    ensure!(faults.is_empty(), "the packages are not fit to publish:\n  {}", faults.join("\n  "));
    Ok(())
}

pub(crate) fn verify() -> Result<()> {
    write(&Workspace::published()?, true).map(drop)
}

/// Writes the `.crate` files, and gives their folder. To `verify` is to build each from its file.
pub(crate) fn write(workspace: &Workspace, verify: bool) -> Result<PathBuf> {
    let mut package = cargo("package --locked --allow-dirty");
    run(package.args(workspace.selection()).args((!verify).then_some("--no-verify")))?;
    Ok(workspace.target_directory.join("package"))
}

fn faults_of(package: &Package, files: &[&str]) -> Vec<String> {
    let is_empty = |value: &Value| value.is_null() || value.as_array().is_some_and(Vec::is_empty);
    let fields = FIELDS.into_iter().filter(|name| is_empty(package.field(name)));
    let absent = FILES.into_iter().filter(|file| !files.contains(file));
    let hides_features = !package.features.is_empty()
        && package.field("metadata")["docs"]["rs"]["all-features"] != true;
    let lacking =
        fields.chain(absent).chain(hides_features.then_some("`all-features` for docs.rs"));
    let strays = files.iter().filter(|file| {
        !file.ends_with(".rs") && !FILES.contains(file) && !ADDED_BY_CARGO.contains(file)
    });
    let name = &package.name;
    let strays = strays.map(|file| format!("{name} holds {file}, which is no source"));
    lacking.map(|what| format!("{name} lacks {what}")).chain(strays).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn what_is_missing_and_what_is_stray_are_named() {
        let package = json!({
            "name": "a", "version": "1.0.0", "features": {"x": []}, "description": "A", "license": "MIT",
            "readme": "README.md", "keywords": [], "categories": ["science"], "rust_version": "1.94",
        });
        let files = ["Cargo.toml", "README.md", "LICENSE-MIT", "src/lib.rs", "src/model.pte"];
        assert_eq!(
            faults_of(&serde_json::from_value(package).unwrap(), &files),
            [
                "a lacks keywords",
                "a lacks LICENSE-APACHE",
                "a lacks `all-features` for docs.rs",
                "a holds src/model.pte, which is no source"
            ]
        );
    }
}
