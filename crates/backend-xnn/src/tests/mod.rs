//! Graphs written as blobs and run through the backend's public interface.

mod blobs;
mod fusion;
pub(crate) mod harness;
mod nodes;
mod passes;
mod patterns;
mod plain;
mod quantized;
