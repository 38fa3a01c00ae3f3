//! Flatbuffer bindings and file headers for ExecuTorch's formats.
