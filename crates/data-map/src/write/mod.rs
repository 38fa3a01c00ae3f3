//! Writing `.ptd` and safetensors files.
//!
//! ```
//! use unladen_data_map::write::write_ptd;
//! use unladen_data_map::{MemoryMap, NamedDataMap, Tensor};
//!
//! # let folder = tempfile::tempdir()?;
//! # let path = folder.path().join("head.ptd");
//! let mut map = MemoryMap::new("a new head");
//! map.insert_tensor("head.bias", Tensor::new(vec![0.5_f32, 1.5], [2])?);
//! write_ptd(&path, &map, &Default::default())?;
//!
//! assert_eq!(unladen_data_map::open(&path)?.tensor("head.bias")?, map.tensor("head.bias")?);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod error;
pub(crate) mod hashing;
mod index;
pub(crate) mod outputs;
mod ptd;
pub(crate) mod routes;
mod safetensors;

pub use error::WriteError;
pub use ptd::{Destination, PtdWriter, Segment, write_ptd};
pub use routes::Route;

pub use self::safetensors::write_safetensors;
