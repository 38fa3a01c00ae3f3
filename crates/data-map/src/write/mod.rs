//! Writing data files, and putting several files in place together.
//!
//! ```
//! use std::io::Cursor;
//! use unladen_data_map::write::PtdWriter;
//! use unladen_data_map::{NamedDataMap, PtdMap};
//! use unladen_tensor::Source;
//!
//! let mut writer = PtdWriter::new(Cursor::new(Vec::new()), [(64, None)])?;
//! let segment = writer.append_bytes(b"weights")?;
//! writer.insert(segment.sha256(), &segment, None, ["fc.weight"])?;
//! let file = writer.finish(Default::default())?.into_inner();
//!
//! let map = PtdMap::open(Source::memory(file))?;
//! assert_eq!(map.require(segment.sha256())?.bytes()[..], *b"weights");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod error;
mod hashing;
mod index;
mod outputs;
mod ptd;
mod routes;
mod safetensors;

pub use error::WriteError;
pub use hashing::{Hashed, sha256};
pub use outputs::Outputs;
pub use ptd::{Destination, PtdWriter, Segment};
pub use routes::{Route, Routes};

pub use self::safetensors::write_safetensors;
