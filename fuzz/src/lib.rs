//! What the fuzz targets do with an input, and how they change one.
//!
//! A target passes if it returns. Any error is a fine answer to a damaged file, while a panic, a
//! hang or a large allocation is a finding. Inputs are ordinary files, so the command line can open
//! what a fuzzer finds.

#![allow(clippy::unwrap_used, reason = "a panic is how a target reports")]

mod archive;
mod blob;
mod data;
mod lowering;
pub mod mutate;
mod patch;
mod program;

use std::error::Error;
use std::hash::{DefaultHasher, Hasher};

use fastrand::Rng;
use unladen::{ErrorKind, Limits};

pub use archive::import_and_export;
pub use data::read_data;
pub use lowering::compare_lowerings;
pub use patch::apply_patch;
pub use program::run_program;

/// Small enough that no valid input takes long.
fn limits() -> Limits {
    let mut limits = Limits::default();
    (limits.arena_bytes, limits.derived_bytes, limits.instructions) = (1 << 20, 1 << 20, 2000);
    (limits.tables, limits.repeated_bytes) = (100_000, 1 << 20);
    limits.archive_bytes = 1 << 20;
    limits
}

/// For the choices that an input leaves open. The same input always gets the same ones.
fn choices(input: &[u8]) -> Rng {
    let mut hasher = DefaultHasher::new();
    hasher.write(input);
    Rng::with_seed(hasher.finish())
}

/// One of the instruction sets that this CPU runs.
fn any_isa(rng: &mut Rng) -> &'static str {
    rng.choice(Vec::from_iter(unladen_kernels::simd::Isa::available())).unwrap().name()
}

/// The value, if there is one. An error must be printable, and not a panic that the runtime caught.
fn accept<T>(result: Result<T, impl Error + 'static>) -> Option<T> {
    let check = |error: &(dyn Error + 'static)| {
        let (kind, text) = (error.downcast_ref().map(unladen::Error::kind), error.to_string());
        assert!(kind != Some(ErrorKind::Panic) && !text.is_empty(), "{text}");
    };
    result.inspect_err(|error| check(error)).ok()
}
