//! What one instruction computes, as a graph with its weights.

use unladen_backend_api::Result;
use unladen_kernels::strided::{self, Strided};
use unladen_tensor::{Bytes, Derived};
use unladen_threads::Threads;

use crate::graph::{Dims, Graph};

/// A graph whose inputs and outputs are an instruction's operands, in their memory order.
#[derive(Debug, Default)]
pub struct Fragment {
    /// Its own list of constants is not read.
    pub graph: Graph,
    /// What each [`ConstantId`](crate::graph::ConstantId) stands for.
    pub weights: Vec<Weights>,
}

/// The contents of a constant.
#[derive(Debug)]
pub enum Weights {
    /// Bytes that are read in place, and are aligned for what they hold.
    Mapped(Bytes),
    /// A number from the instruction itself. Only these may be read before the first call.
    Literal(f32),
    /// A transposed copy of `f32` weights, which the first call builds.
    Transposed {
        /// Holds the source too.
        copy: Box<Derived>,
        /// The shape of the source.
        dims: Box<Dims>,
        /// Dimension `i` of the copy is dimension `permutation[i]` of the source.
        permutation: Box<Dims>,
    },
}

impl Weights {
    pub(crate) fn mapped(&self) -> Option<&Bytes> {
        match self {
            Self::Mapped(bytes) => Some(bytes),
            Self::Literal(_) | Self::Transposed { .. } => None,
        }
    }

    /// Makes the copy, if these are one that does not exist yet.
    pub(crate) fn build(&self) -> Result<&[u8]> {
        match self {
            Self::Mapped(bytes) => Ok(bytes),
            Self::Literal(number) => Ok(bytemuck::bytes_of(number)),
            Self::Transposed { copy, dims, permutation } => {
                let build = |from: &[u8], to: &mut [u8]| transpose(dims, permutation, from, to);
                Ok(copy.get_or_build(build)?)
            }
        }
    }

    /// Planning has [built](Self::build) them, so they are there.
    #[inline]
    pub(crate) fn bytes(&self) -> &[u8] {
        self.build().unwrap_or_default()
    }
}

fn transpose(dims: &Dims, permutation: &Dims, from: &[u8], to: &mut [u8]) {
    let shape = dims.permuted(permutation);
    let source = Strided { data: from, strides: &dims.dense_strides().permuted(permutation) };
    let target = Strided { data: to, strides: &shape.dense_strides() };
    strided::copy(&Threads::serial(), size_of::<f32>(), &shape, source, target);
}
