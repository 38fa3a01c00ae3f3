//! Works on finished programs and weight files, whichever exporter wrote them.
//!
//! A [`Package`] is a program with its [`DataFile`]s, and most jobs are its methods. This crate
//! knows nothing of what is in a blob: it asks the backends of the registry that it is given, and
//! carries the blobs of all others over untouched.
//!
//! Every job streams from mapped files, and its outputs appear together or not at all. A job
//! fails with an [`Error`] if a file cannot be read or written, if a weight is missing, or if one
//! that it would copy contradicts its checksum.
//!
//! ```
//! use unladen_backend_api::Settings;
//! use unladen_weights::{DataFile, Options, Package};
//!
//! # std::env::set_current_dir("../../examples/digits")?;
//! # let folder = tempfile::tempdir()?;
//! let package = Package::open("digits.pte", [DataFile::open("digits.ptd")?], Settings::default())?;
//! let report = package.merge(&folder.path().join("whole.pte"), &Options::default())?;
//! assert!(report.files[0].bytes > 40_000);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![forbid(unsafe_code)]

mod check;
mod convert;
mod data_file;
mod diff;
mod inspect;
mod keys;
mod options;
mod output;
mod package;
mod refit;
mod relocate;
mod reorder;

pub use check::{Check, Problem, UnhashedEntry};
pub use convert::Convert;
pub use data_file::DataFile;
pub use diff::{Change, DataDiff, Difference, EntryDiff};
pub use inspect::{
    DataSummary, MethodSummary, PartitionSummary, PortSummary, ProgramSummary, Region,
    StateSummary, WeightSummary,
};
pub use options::Options;
pub use output::{Report, WrittenFile};
pub use package::Package;
pub use relocate::share;
pub use unladen_backend_api::{Error, ErrorKind, Limits, Result, Settings};
pub use unladen_data_map::write::Route;
