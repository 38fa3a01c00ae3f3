//! Scalar types, layouts, shared byte handles and checked access to tensors.
