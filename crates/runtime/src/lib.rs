//! Prepares and runs the methods of an ExecuTorch program.
