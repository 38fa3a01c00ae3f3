//! What the tests of the memory-bound kernels share.

use std::sync::LazyLock;

use unladen_threads::Threads;

/// One thread, and a count that divides nothing evenly.
pub(crate) fn pools() -> &'static [Threads] {
    static POOLS: LazyLock<[Threads; 2]> = LazyLock::new(|| [Threads::serial(), Threads::new(3)]);
    &*POOLS
}
