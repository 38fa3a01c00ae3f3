//! Keeps damaged bytes, and files that change under their mappings, from giving a result.

use std::sync::atomic::{AtomicU64, Ordering};

use unladen_backend_api::{Result, Threads};
use unladen_data_map::internal::Checks;

/// Looks at everything that one method reads, before and after each call.
#[derive(Debug, Default)]
pub(crate) struct Guard {
    checks: Checks,
    /// One more than the files' revision when their checksums were last verified, or 0.
    verified: AtomicU64,
}

impl Guard {
    pub(crate) fn new(checks: Checks) -> Self {
        Self { checks, verified: AtomicU64::new(0) }
    }

    /// Fails if a file has changed. Reading one that has been cut would kill the process.
    pub(crate) fn require_unchanged(&self) -> Result<()> {
        self.checks.require_unchanged()?;
        Ok(())
    }

    /// Fails if a file has changed or is damaged. Only the first call reads the weights.
    pub(crate) fn check(&self, threads: &Threads) -> Result<()> {
        let mark = self.checks.require_unchanged()? + 1;
        if self.verified.load(Ordering::Relaxed) != mark {
            let _span = tracing::debug_span!("verify").entered();
            self.checks.verify(&on_threads(threads))?;
            self.verified.store(mark, Ordering::Relaxed);
        }
        Ok(())
    }
}

/// `threads`, in the form in which `data-map` takes them.
pub(crate) fn on_threads(threads: &Threads) -> impl Fn(usize, &(dyn Fn(usize) + Sync)) {
    |count, task| threads.for_each(count, |number, ()| task(number))
}
