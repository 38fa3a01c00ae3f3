//! A verified ExecuTorch program (`.pte`).
//!
//! Opening checks the whole file and turns its tables into owned values, while constants and blobs
//! stay where they are. This crate knows nothing of how anything runs.
//!
//! ```
//! use unladen_program::Program;
//!
//! # std::env::set_current_dir("../../examples/digits")?;
//! assert!(Program::open("digits.pte")?.method_names().eq(["forward"]));
//!
//! let error = Program::open("digits.ptd").unwrap_err();
//! assert!(error.to_string().starts_with("digits.ptd: expected a program"));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#[doc(hidden)]
pub mod description;
mod error;
#[doc(hidden)]
pub mod model;
mod read;
#[cfg(feature = "write")]
mod write;

use std::collections::BTreeMap;

pub use error::{Fault, ProgramError};
use unladen_data_map::Entry;
use unladen_data_map::internal::Cover;
use unladen_tensor::{Bytes, Source};
#[cfg(feature = "write")]
#[doc(hidden)]
pub use write::write;

use crate::description::Description;
use crate::model::Method;

/// The methods of a `.pte` file, and the named data that it carries for its backends.
#[derive(Clone, Debug)]
pub struct Program {
    name: String,
    file: Bytes,
    cover: Cover,
    methods: Vec<Method>,
    named_data: BTreeMap<String, Bytes>,
    /// The same, each with its checksums.
    named_entries: BTreeMap<String, Entry>,
    description: Option<Description>,
}

impl Program {
    /// Opens a program, and verifies its tables and its description. No constant or blob is read.
    ///
    /// # Errors
    /// [`ProgramError::Source`] if the file cannot be read, and [`ProgramError::Refused`] if it is
    /// no sound program.
    pub fn open(source: impl Into<Source>) -> Result<Self, ProgramError> {
        let source = source.into().open()?;
        let _span = tracing::debug_span!("open", program = source.name).entered();
        read::program(&source).map_err(|fault| ProgramError::Refused { file: source.name, fault })
    }

    /// How many bytes of `file` opening it would parse.
    pub fn tables_len(file: &[u8]) -> usize {
        unladen_schema::ProgramHeader::parse(file).map_or(0, |header| header.flatbuffer_end)
    }

    /// What errors call it.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The length of the file in bytes.
    pub fn file_len(&self) -> usize {
        self.file.len()
    }

    /// The names of the methods, in the file's order.
    pub fn method_names(&self) -> impl ExactSizeIterator<Item = &str> {
        self.methods.iter().map(|method| method.name.as_str())
    }

    #[doc(hidden)]
    pub fn methods(&self) -> &[Method] {
        &self.methods
    }

    /// The entries that the program carries itself. Only backends can read them.
    pub fn named_data(&self) -> &BTreeMap<String, Bytes> {
        &self.named_data
    }

    /// One of those entries, with its checksums.
    pub fn named_entry(&self, key: &str) -> Option<Entry> {
        self.named_entries.get(key).cloned()
    }

    /// A constant or a blob of this program, with its checksums.
    pub fn entry_of(&self, bytes: &Bytes) -> Entry {
        let mut entry = Entry::new(self.name.as_str(), bytes.clone(), None);
        entry.set_checksums(self.cover.clone(), None);
        entry
    }

    /// The whole file.
    pub fn file(&self) -> &Bytes {
        &self.file
    }

    /// What it says about itself, if our exporter wrote it.
    #[doc(hidden)]
    pub fn description(&self) -> Option<&Description> {
        self.description.as_ref()
    }
}
