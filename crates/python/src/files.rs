//! Arguments that name files.

use std::path::PathBuf;

use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use unladen::Source;
use unladen::export::Route;
use unladen::llm::Adapter;

use crate::error::{Failure, Result};

/// The glob for whatever no other matches.
pub(crate) const REST: &str = "*";

/// A file's path, or its contents.
pub(crate) enum File {
    Contents(PyBackedBytes),
    Path(PathBuf),
}

impl FromPyObject<'_, '_> for File {
    type Error = PyErr;

    fn extract(value: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        value.extract().map(Self::Contents).or_else(|_| value.extract().map(Self::Path))
    }
}

impl File {
    pub(crate) fn into_source(self, is_mapped: bool) -> Source {
        match self {
            Self::Contents(bytes) => Source::memory(bytes),
            Self::Path(path) if is_mapped => Source::map(path),
            Self::Path(path) => Source::read(path),
        }
    }
}

/// One file, or any iterable of them.
#[derive(Default)]
pub(crate) struct Files(pub(crate) Vec<File>);

impl FromPyObject<'_, '_> for Files {
    type Error = PyErr;

    fn extract(value: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        match value.extract() {
            Ok(file) => Ok(Self(vec![file])),
            Err(_) => {
                value.try_iter()?.map(|item| item?.extract()).collect::<PyResult<_>>().map(Self)
            }
        }
    }
}

/// Globs, each with the file for the parameters that match it.
#[derive(FromPyObject)]
pub(crate) struct Routes(Vec<(String, PathBuf)>);

impl Routes {
    pub(crate) fn parse(&self) -> Result<Vec<Route>> {
        let mut routes = Vec::new();
        for (glob, file) in &self.0 {
            routes.push(match glob.as_str() {
                REST => Route::rest(file),
                _ => Route::matching(glob, file).map_err(Failure::usage)?,
            });
        }
        Ok(routes)
    }
}

/// PEFT's folders, each with its weight in the mix.
#[derive(FromPyObject)]
pub(crate) struct Adapters(pub(crate) Vec<(PathBuf, f32)>);

impl Adapters {
    pub(crate) fn open(&self) -> Result<Adapter> {
        let mut adapters = Vec::new();
        for (folder, weight) in &self.0 {
            adapters.push((Adapter::open(folder)?, *weight));
        }
        Ok(Adapter::mix(adapters.iter().map(|(adapter, weight)| (adapter, *weight)))?)
    }
}
