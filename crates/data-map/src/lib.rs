//! Named weights from `.ptd` files, safetensors files and memory.
//!
//! Everything that needs weights gets them through [`NamedDataMap`]. [`open`] maps a file as one,
//! and [`MergedMap`] and [`LayeredMap`] combine several. This crate knows nothing of programs.
//!
//! ```
//! use unladen_data_map::NamedDataMap;
//!
//! # std::env::set_current_dir("../../examples/digits")?;
//! let weights = unladen_data_map::open("digits.ptd")?;
//! for (key, entry) in weights.entries() {
//!     println!("{key}: {} bytes", entry.bytes().len());
//! }
//! let bias = weights.tensor("head.bias")?;
//! assert_eq!(bias.as_slice::<f32>()?.len(), 10);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! The feature `write` adds the module of that name.

mod checksum;
mod combined;
mod entry;
mod error;
mod key;
mod manifest;
mod map;
mod memory;
mod open;
mod origin;
mod ptd;
mod safetensors;
#[cfg(feature = "write")]
mod shards;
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
pub use unladen_tensor::{
    Bytes, DimOrder, Element, FileChanged, Layout, Limit, LimitError, Limits, ScalarType, Shape,
    Source, SourceError, Tensor, TensorError, TensorView, bf16, f16,
};

/// What unladen's other crates share. It may change in any release.
#[doc(hidden)]
pub mod internal {
    pub use crate::checksum::{Checkpoint, Checks, Cover, Parallel, Sealer, sha256, short_hash};
    pub use crate::key::Key;
    pub use crate::origin::{Origin, files_of};
    #[cfg(feature = "write")]
    pub use crate::{
        shards::{ShardIndex, Shards},
        write::hashing::Hashed,
        write::outputs::{NewFolder, Outputs, abandon_outputs},
        write::routes::Routes,
    };
}
