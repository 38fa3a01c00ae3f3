//! The WebAssembly half of the npm package. Only the JavaScript in `js/` calls it.
//!
//! No address crosses the border. Bytes are copied in and out by `js-sys`, which looks at the
//! memory afresh each time, so that nothing in JavaScript is left dangling when the memory grows.

#![cfg(target_family = "wasm")]
// wasm-bindgen exports only what is `pub`.
#![allow(unreachable_pub)]

#[cfg(not(target_feature = "simd128"))]
compile_error!("RUSTFLAGS replaces .cargo/config.toml, so add -Ctarget-feature=+simd128 to it");

mod error;
mod file;
mod module;
mod reports;
mod session;
mod signature;
mod tensors;
