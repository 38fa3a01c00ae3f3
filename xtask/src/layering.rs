//! Checks the crates' dependency rules, which `docs/architecture.md` explains.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::{capture, cargo};

/// Each crate, and the workspace crates that it may name. A `?` asks for an optional dependency.
/// A crate may only list crates above it.
const LAYERS: &[(&str, &str)] = &[
    ("schema", ""),
    ("tensor", ""),
    ("threads", ""),
    ("data-map", "schema tensor"),
    ("patch", "schema data-map"),
    ("program", "schema tensor data-map"),
    ("backend-api", "tensor threads data-map"),
    ("runtime", "tensor threads data-map program backend-api"),
    ("kernels", "threads"),
    ("engine", "tensor threads backend-api kernels"),
    ("ops", "tensor threads backend-api kernels engine"),
    ("exporter", "schema tensor threads data-map program backend-api kernels ops"),
    ("backend-xnn", "schema tensor threads data-map backend-api kernels engine exporter?"),
    ("backend-executor", "tensor threads data-map program backend-api runtime exporter?"),
    ("weights", "schema tensor data-map patch program backend-api runtime"),
    ("llm", "schema tensor data-map program backend-api runtime exporter?"),
    ("serve", "tensor llm"),
    (
        "unladen",
        "tensor threads data-map program backend-api runtime ops backend-xnn backend-executor \
         schema? patch? exporter? weights? llm? serve?",
    ),
];

/// What a build that only runs programs must not contain. `cc` stands for any C code.
const NOT_FOR_RUNNING: &[&str] = &["unladen-exporter", "clap", "tokenizers", "ureq", "cc"];
/// What only the features `serve` and `constrain` may bring in.
const ONLY_FOR_SERVING: &[&str] = &["unladen-serve", "tokio", "hyper", "llguidance"];

pub(crate) fn check() -> Result<()> {
    let metadata = capture(&mut cargo("metadata --format-version 1 --no-deps"))?;
    let metadata: Value = serde_json::from_str(&metadata)?;
    let packages = metadata["packages"].as_array().context("cargo listed no packages")?;
    let mut faults: Vec<String> = packages.iter().flat_map(faults_of).collect();

    for name in built_with("", NOT_FOR_RUNNING)? {
        faults.push(format!("a build that only runs programs includes {name}"));
    }
    for name in built_with("download,export,llm,ndarray,patch,weights", ONLY_FOR_SERVING)? {
        faults.push(format!("a build with no server includes {name}"));
    }

    for name in built_by("-p unladen-web --target wasm32-unknown-unknown", NOT_FOR_RUNNING)? {
        faults.push(format!("the npm package includes {name}"));
    }

    ensure!(faults.is_empty(), "dependency rules are broken:\n  {}", faults.join("\n  "));
    Ok(())
}

/// Those of the `packages` that `unladen` builds with just these features.
fn built_with<'a>(features: &str, packages: &[&'a str]) -> Result<Vec<&'a str>> {
    built_by(&format!("-p unladen --no-default-features --features={features}"), packages)
}

/// Those of the `packages` that Cargo builds for this `selection`.
fn built_by<'a>(selection: &str, packages: &[&'a str]) -> Result<Vec<&'a str>> {
    let tree = capture(&mut cargo(&format!("tree {selection} --edges no-dev --prefix none")))?;
    let used: BTreeSet<&str> = tree.lines().filter_map(|line| line.split(' ').next()).collect();
    Ok(packages.iter().copied().filter(|name| used.contains(name)).collect())
}

/// A workspace package's folder under `crates/`.
fn folder(package: &Value) -> Option<&str> {
    let name = package["name"].as_str()?;
    name.strip_prefix("unladen-").or((name == "unladen").then_some(name))
}

fn faults_of(package: &Value) -> Vec<String> {
    let unpublished = package["publish"].as_array().is_some_and(Vec::is_empty);
    let Some(name) = folder(package).filter(|_| !unpublished) else { return Vec::new() };
    let Some((_, allowed)) = LAYERS.iter().find(|(layer, _)| *layer == name) else {
        return vec![format!("{name} has no row in xtask/src/layering.rs")];
    };
    let dependencies = package["dependencies"].as_array().into_iter().flatten();
    dependencies
        .filter(|dependency| dependency["kind"] != "dev")
        .filter_map(|dependency| {
            let target = folder(dependency)?;
            match allowed.split(' ').find(|rule| rule.trim_end_matches('?') == target) {
                None => Some(format!("{name} must not depend on {target}")),
                Some(rule) if rule.ends_with('?') && dependency["optional"] != true => {
                    Some(format!("{name} may depend on {target} only behind a feature"))
                }
                Some(_) => None,
            }
        })
        .collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn faults(name: &str, dependency: Value) -> Vec<String> {
        faults_of(&json!({ "name": name, "dependencies": [dependency] }))
    }

    #[test]
    fn rules_point_up_the_table() {
        for (row, (name, allowed)) in LAYERS.iter().enumerate() {
            for rule in allowed.split_whitespace() {
                let above = LAYERS[..row].iter().any(|(up, _)| *up == rule.trim_end_matches('?'));
                assert!(above, "{name} lists {rule}");
            }
        }
    }

    #[test]
    fn a_forbidden_dependency_is_named() {
        assert_eq!(
            faults("unladen-runtime", json!({ "name": "unladen-ops" })),
            ["runtime must not depend on ops"]
        );
        assert!(faults("unladen-runtime", json!({ "name": "unladen-program" })).is_empty());
        assert!(faults("unladen-runtime", json!({ "name": "thiserror" })).is_empty());
    }

    #[test]
    fn a_backend_takes_the_exporter_only_behind_a_feature() {
        let exporter = |optional| json!({ "name": "unladen-exporter", "optional": optional });
        assert!(faults("unladen-backend-xnn", exporter(true)).is_empty());
        assert_eq!(faults("unladen-backend-xnn", exporter(false)).len(), 1);
    }

    #[test]
    fn a_new_crate_needs_a_row() {
        assert_eq!(faults("unladen-novel", json!({ "name": "serde" })).len(), 1);
    }
}
