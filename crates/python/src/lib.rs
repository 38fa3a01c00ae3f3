//! The native part of the Python package, whose other part is in `python/unladen`.
//!
//! It converts arguments, results and errors, and has no logic of its own. `docs/python.md` is the
//! package's manual.

mod call;
mod detached;
mod dlpack;
mod dtype;
mod error;
mod exclusive;
mod export;
mod files;
mod input;
mod llm;
mod module;
mod refit;
mod session;
mod signature;
mod tensor;
mod weights;

#[pyo3::pymodule]
mod _native {
    use std::ffi::OsString;

    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::export::{export_archives, export_checkpoint};
    #[pymodule_export]
    use crate::llm::{Generation, LanguageModel, TextSession};
    #[pymodule_export]
    use crate::module::{Method, Module};
    #[pymodule_export]
    use crate::refit::{refit, save_arrays};
    #[pymodule_export]
    use crate::session::Session;
    #[pymodule_export]
    use crate::signature::{Port, Signature};
    #[pymodule_export]
    use crate::tensor::Tensor;
    #[pymodule_export]
    use crate::weights::{apply_patch, check, write_overlay, write_patch};

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    /// Runs the `unladen` command, which takes over the process.
    #[pyfunction]
    fn main(py: Python<'_>, arguments: Vec<OsString>) -> u8 {
        py.detach(|| unladen::cli::main(&arguments))
    }
}
