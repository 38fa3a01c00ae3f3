//! Products, distances and transforms of vectors and matrices.

pub(crate) mod distance;
pub(crate) mod fourier;
pub(crate) mod product;
