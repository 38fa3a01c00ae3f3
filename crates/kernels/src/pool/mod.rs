//! The pool kernels.
