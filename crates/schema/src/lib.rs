//! The wire formats: flatbuffer bindings, the three file headers, and telling kinds of file apart.
//!
//! This crate knows nothing else of the workspace, and nothing of what the fields mean. It is
//! internal and promises no stable interface. The bindings come from `schema/*.fbs` through
//! `cargo xtask codegen`.
//!
//! ```
//! use unladen_schema::{FileKind, ProgramHeader, program};
//!
//! let mut builder = flatbuffers::FlatBufferBuilder::new();
//! let root = program::Program::create(&mut builder, &Default::default());
//! program::finish_program_buffer(&mut builder, root);
//! let file = ProgramHeader::splice(builder.finished_data(), 0);
//!
//! assert_eq!(FileKind::of(&file), FileKind::Program);
//! let header = ProgramHeader::parse(&file)?;
//! let root = unladen_schema::verify::<program::Program>(&file[..header.flatbuffer_end], 100)?;
//! assert_eq!(root.version(), 0);
//! # Ok::<(), unladen_schema::FormatError>(())
//! ```

mod error;
mod file_kind;
mod header;
mod verify;

pub use error::FormatError;
pub use file_kind::FileKind;
pub use header::{DataHeader, ProgramHeader, SEAL_RECORD, SEGMENT_ALIGNMENT, XnnHeader};
pub use verify::verify;

/// The only version of `.pte` and `.ptd` files so far.
pub const FORMAT_VERSION: u32 = 0;

macro_rules! bindings {
    ($(#[$doc:meta])* $name:ident, $file:literal) => {
        $(#[$doc])*
        #[allow(missing_docs, unsafe_code, unsafe_op_in_unsafe_fn, unused_imports)]
        #[allow(mismatched_lifetime_syntaxes, clippy::all, clippy::restriction)]
        pub mod $name {
            include!($file);
        }
    };
}

bindings!(
    /// Bindings for programs (`.pte`).
    program,
    "generated/program_generated.rs"
);
bindings!(
    /// Bindings for data files (`.ptd`).
    data,
    "generated/data_generated.rs"
);
bindings!(
    /// Bindings for the data files of ExecuTorch 0.6.
    legacy_data,
    "generated/legacy_data_generated.rs"
);
bindings!(
    /// Bindings for XNNPACK graphs.
    xnn,
    "generated/xnn_generated.rs"
);
