//! Every bound on what a file may ask for at run time.

use crate::{Error, ErrorKind, Result};

/// Bounds on what a program may ask for. The defaults are far above what real models need.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Limits {
    /// Bytes of planned memory in one instance of a method, nested programs included, and
    /// likewise of scratch memory. The default is 16 GiB.
    pub arena_bytes: usize,
    /// Bytes of derived copies of weights, such as repacked filters, for one prepared method.
    /// Past this, kernels read the weights in place. The default is 32 MiB; zero is allowed.
    pub derived_bytes: usize,
    /// How deep programs may be nested in one another. The default is 8.
    pub nesting: usize,
    /// How many nested programs one method may call, at all depths. The default is 10,000.
    pub nested_programs: usize,
    /// Instructions in one call, those of nested programs included. The default is ten million.
    pub instructions: u64,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            arena_bytes: usize::try_from(16_u64 << 30).unwrap_or(usize::MAX),
            derived_bytes: 32 << 20,
            nesting: 8,
            nested_programs: 10_000,
            instructions: 10_000_000,
        }
    }
}

impl Limits {
    /// Refuses `bytes` of memory for `purpose` if they are above [`arena_bytes`](Self::arena_bytes).
    #[doc(hidden)]
    pub fn allow_arena(&self, purpose: &str, bytes: usize) -> Result<()> {
        let limit = self.arena_bytes;
        if bytes > limit {
            let message =
                format!("{bytes} bytes of {purpose} are needed, but the limit is {limit}");
            return Err(Error::new(ErrorKind::Limit, message));
        }
        Ok(())
    }
}
