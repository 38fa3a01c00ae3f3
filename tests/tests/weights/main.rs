//! The tools for finished files, on what ExecuTorch wrote.

#![allow(clippy::unwrap_used)]

mod check;
mod convert;
mod damage;
mod diff;
mod inspect;
mod patch;
mod refit;
mod share;
mod split;

use std::path::{Path, PathBuf};

use unladen::backend::Settings;
use unladen::weights::{DataFile, Options, Package, Route};
use unladen_tests::{Case, cases};

struct Folder(tempfile::TempDir);

impl Folder {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn file_count(&self) -> usize {
        self.0.path().read_dir().unwrap().count()
    }

    /// Splits a case into `NAME.pte` and `NAME.ptd`.
    fn split(&self, case: &Case, name: &str) -> unladen::Result<Case> {
        let [program, data] = ["pte", "ptd"].map(|end| self.path(&format!("{name}.{end}")));
        package(case).split(&program, [Route::rest(&data)], &options())?;
        Ok(case.with_files(program, [data]))
    }

    /// Merges a case into `NAME.pte`.
    fn merge(&self, case: &Case, name: &str) -> unladen::Result<Case> {
        let program = self.path(&format!("{name}.pte"));
        package(case).merge(&program, &options())?;
        Ok(case.with_files(program, [""; 0]))
    }
}

fn options() -> Options {
    Options::default()
}

fn package(case: &Case) -> Package {
    package_with(case, Settings::new(unladen::stock_registry()))
}

fn package_with(case: &Case, settings: Settings) -> Package {
    let data = case.data.iter().map(|path| DataFile::open(path).unwrap());
    Package::open(&case.program, data, settings).unwrap()
}

fn separation(name: &str) -> Case {
    Case::load(&format!("separation/{name}"))
}

fn runnable() -> impl Iterator<Item = Case> {
    cases("").into_iter().filter(|case| case.refuse.is_none())
}

fn keys(path: &Path) -> Vec<String> {
    let mut keys =
        Vec::from_iter(unladen::data::open(path).unwrap().keys().into_iter().map(String::from));
    keys.sort();
    keys
}

fn digits(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../examples/digits").join(name)
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(outcome: unladen::Result<T>, words: &[&str]) {
    let message = outcome.unwrap_err().to_string();
    assert!(words.iter().all(|word| message.contains(word)), "{message}");
}
