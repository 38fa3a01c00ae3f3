//! Repeated calls do not allocate. This is the file's only test, since the count is the process's.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicUsize, Ordering};

use unladen_tests::{Case, assert_each};

static ALLOCATIONS: AtomicUsize = AtomicUsize::new(0);

struct Counting;

#[allow(unsafe_code)]
// SAFETY: every call goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.fetch_add(1, Ordering::Relaxed);
        // SAFETY: the caller keeps the contract, which is the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: as above.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// How often `calls` repeats of a case's first call allocate, after two that may.
fn allocations(case: &Case, threads: usize, calls: usize) -> unladen::Result<usize> {
    let (mut session, inputs) =
        (case.builder().threads(threads).open()?.session(), case.first_inputs());
    let mut repeat =
        |calls| (0..calls).try_for_each(|_| session.run(&case.runs[0].method, &inputs).map(drop));
    repeat(2)?;
    let before = ALLOCATIONS.load(Ordering::Relaxed);
    repeat(calls)?;
    Ok(ALLOCATIONS.load(Ordering::Relaxed) - before)
}

#[test]
fn repeated_calls_in_a_session_do_not_allocate() {
    let require = |case: &Case, threads, calls, most| match allocations(case, threads, calls)? {
        count if count <= most => Ok(()),
        count => Err(format!("{calls} calls on {threads} threads allocated {count} times").into()),
    };
    let mixed = ["separation/xnnpack_portable_xnnpack", "separation/two_backends", "xnn/conv"];
    assert_each(mixed.map(Case::load), |case| {
        require(case, 1, 1000, 0)?;
        require(case, 2, 1000, 99)
    });
    let groups = ["flow", "nets", "quant", "separation", "xnn"].into_iter();
    let all = groups.flat_map(unladen_tests::cases).filter(|case| case.refuse.is_none());
    assert_each(all, |case| require(case, 1, 1, 0));
}
