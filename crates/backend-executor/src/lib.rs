//! Runs an ExecuTorch program that is nested in another.
