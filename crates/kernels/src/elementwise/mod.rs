//! Functions of one or two tensors, element by element.

pub(crate) mod split;
#[cfg(test)]
pub(crate) mod testing;
