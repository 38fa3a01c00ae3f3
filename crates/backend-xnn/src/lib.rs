//! Runs XNNPACK-format graphs with the weights read in place.
