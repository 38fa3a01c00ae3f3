//! The pages lead to one another, and their Rust is compiled.

use std::fs;
use std::path::{Path, PathBuf};

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

fn pages_in(folder: &Path) -> Vec<PathBuf> {
    let paths = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    let pages = paths.flat_map(|path| if path.is_dir() { pages_in(&path) } else { vec![path] });
    pages.filter(|path| path.extension().is_some_and(|end| end == "md")).collect()
}

fn all_pages() -> impl Iterator<Item = PathBuf> {
    let folders = ["docs", "examples", "tests"].map(|folder| pages_in(&root().join(folder)));
    folders.into_iter().flatten().chain([root().join("README.md")])
}

/// A page without its blocks of code.
fn prose(page: &Path) -> String {
    fs::read_to_string(page).unwrap().split("```").step_by(2).collect()
}

/// Each relative link's file and anchor.
fn links(page: &Path) -> Vec<(PathBuf, String)> {
    let text: String = prose(page).split('`').step_by(2).collect();
    let targets = text.split("](").skip(1).filter_map(|rest| rest.split(')').next());
    let relative = targets.filter(|target| !target.contains("://"));
    let resolve = |target: &str| match target.split_once('#').unwrap_or((target, "")) {
        ("", anchor) => (page.to_owned(), anchor.to_owned()),
        (file, anchor) => (page.parent().unwrap().join(file), anchor.to_owned()),
    };
    relative.map(resolve).collect()
}

/// The anchors that GitHub gives a page's headings.
fn anchors(page: &Path) -> Vec<String> {
    let anchor = |line: &str| {
        let words = line.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        words.chars().filter(|&c| c.is_alphanumeric() || c == '-' || c == '_').collect()
    };
    prose(page).lines().filter(|line| line.starts_with('#')).map(anchor).collect()
}

#[test]
fn every_relative_link_resolves() {
    for page in all_pages() {
        for (file, anchor) in links(&page) {
            let found = file.exists() && (anchor.is_empty() || anchors(&file).contains(&anchor));
            assert!(found, "{} links to {}#{anchor}", page.display(), file.display());
        }
    }
}

#[test]
fn the_readme_links_to_every_page() {
    let linked = links(&root().join("README.md"));
    for page in pages_in(&root().join("docs")) {
        assert!(linked.iter().any(|link| link.0 == page), "{} is not linked", page.display());
    }
}

#[test]
fn every_page_with_rust_is_a_doctest() {
    let compiled = include_str!("../../src/pages.rs");
    for page in all_pages() {
        let is_rust = |line: &str| line.starts_with("```rust") && !line.contains("ignore");
        if fs::read_to_string(&page).unwrap().lines().any(is_rust) {
            let name = page.strip_prefix(root()).unwrap().to_str().unwrap().replace('\\', "/");
            assert!(compiled.contains(&name), "add {name} to tests/src/pages.rs");
        }
    }
}
