//! Named weights from `.ptd` files, safetensors files and memory.
//!
//! Everything that needs weights gets them through [`NamedDataMap`]. [`open`] maps a file as one,
//! and [`MergedMap`] and [`LayeredMap`] combine several. This crate knows nothing of programs.
//!
//! ```
//! use unladen_data_map::{MemoryMap, NamedDataMap};
//! use unladen_tensor::{Bytes, Layout, ScalarType};
//!
//! let layout = Layout::new(ScalarType::F32, [2])?;
//! let mut map = MemoryMap::new("my weights");
//! map.insert("fc.bias", Bytes::from_vec(vec![0.5_f32, 1.5]), Some(layout));
//!
//! let bytes = map.require("fc.bias")?.require_layout("fc.bias", &layout)?;
//! assert_eq!(bytes[..4], 0.5_f32.to_le_bytes());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod combined;
mod entry;
mod error;
mod manifest;
mod map;
mod memory;
mod open;
mod ptd;
mod safetensors;
#[cfg(feature = "write")]
pub mod write;

pub use self::safetensors::SafetensorsMap;
pub use combined::{LayeredMap, MergedMap};
pub use entry::Entry;
pub use error::DataError;
pub use manifest::{Manifest, ManifestEntry};
pub use map::NamedDataMap;
pub use memory::MemoryMap;
pub use open::open;
pub use ptd::PtdMap;
