//! Scalar types, layouts, shared byte handles and checked access to tensors.
//!
//! This crate knows no file format. A [`Source`] opens as [`Bytes`], a [`Layout`] says what bytes
//! mean, and [`Args`] is the one place where a running program's byte ranges become slices.
//!
//! ```
//! use unladen_tensor::{DimOrder, TensorView};
//!
//! let pixels = [1.0_f32, 10.0, 2.0, 20.0];
//! let image = TensorView::new(&pixels, [1, 2, 1, 2])?.with_dim_order(DimOrder::CHANNELS_LAST)?;
//! assert_eq!(image.to_tensor()?.as_slice::<f32>()?, [1.0, 2.0, 10.0, 20.0]);
//! # Ok::<(), unladen_tensor::TensorError>(())
//! ```
//!
//! The feature `ndarray` adds `TryFrom` between tensors and the arrays of `ndarray` 0.17.

mod arena;
mod args;
#[cfg(feature = "ndarray")]
mod array;
mod bytes;
mod error;
mod error_kind;
mod layout;
mod limits;
mod mapping;
mod placer;
mod scalar;
mod scalar_type;
mod shape;
mod source;
#[doc(hidden)]
pub mod store;
mod tensor;

pub use args::{Access, Args, TensorList};
pub use bytes::{Bytes, Derived};
pub use error::TensorError;
pub use error_kind::ErrorKind;
pub use half::{bf16, f16};
pub use layout::Layout;
pub use limits::{Limit, LimitError, Limits};
pub use mapping::FileChanged;
#[doc(hidden)]
pub use mapping::MappedFile;
pub use scalar::Scalar;
pub use scalar_type::{Element, ScalarType};
pub use shape::{DimOrder, MAX_RANK, Shape};
pub use source::{OpenSource, Source, SourceError};
pub use tensor::{Tensor, TensorMut, TensorView};
