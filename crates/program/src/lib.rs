//! A verified ExecuTorch program.
