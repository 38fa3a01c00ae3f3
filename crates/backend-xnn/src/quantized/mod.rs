//! The kernels of quantized nodes.

use unladen_backend_api::{Error, Result};

use crate::graph::Node;
use crate::kernel::{Kernel, Prepare};

/// The kernel of a node that computes on a quantized value.
pub(crate) fn prepare(_: &Node, _: &Prepare<'_>) -> Result<Box<dyn Kernel>> {
    Err(Error::unsupported("quantized values are not supported"))
}
