//! How many threads to use by default.
//!
//! Phones and some laptops mix fast cores with slow ones. A parallel loop ends when its last task
//! does, so a task on a slow core holds up all the others. With one thread for each fast core, the
//! system has no reason to put one there. Nothing is pinned, since it must stay free to move them.

#[cfg(target_vendor = "apple")]
mod apple;
#[cfg(any(target_os = "linux", target_os = "android"))]
mod linux;

use std::num::NonZero;

#[cfg(target_vendor = "apple")]
use apple::fast_cores;
#[cfg(any(target_os = "linux", target_os = "android"))]
use linux::fast_cores;

/// The number of fast cores that this process may use.
pub(crate) fn default_count() -> usize {
    let allowed = std::thread::available_parallelism().map_or(1, NonZero::get);
    within(fast_cores(), allowed)
}

#[cfg(not(any(target_os = "linux", target_os = "android", target_vendor = "apple")))]
fn fast_cores() -> Option<usize> {
    None
}

/// `allowed` heeds a container's quota too. Where the system names no fast core, all count.
fn within(fast: Option<usize>, allowed: usize) -> usize {
    fast.filter(|&fast| fast > 0).map_or(allowed, |fast| fast.min(allowed))
}

#[cfg(test)]
mod tests {
    use super::within;

    #[test]
    fn a_quota_limits_the_fast_cores() {
        assert_eq!(within(Some(4), 8), 4);
        assert_eq!(within(Some(4), 2), 2);
    }

    #[test]
    fn all_cores_count_where_none_is_known_to_be_fast() {
        assert_eq!(within(None, 8), 8);
        assert_eq!(within(Some(0), 8), 8);
    }
}
