//! Every task runs exactly once, whoever calls and whatever the pool is doing.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Barrier};
use std::time::Duration;

use rayon::prelude::*;
use unladen_threads::{Chunks, Threads};

fn pool(threads: usize) -> Arc<rayon::ThreadPool> {
    Arc::new(rayon::ThreadPoolBuilder::new().num_threads(threads).build().expect("a pool"))
}

fn kinds() -> [Threads; 5] {
    [Threads::serial(), Threads::new(0), Threads::new(2), Threads::new(19), pool(3).into()]
}

fn check_loop(threads: &Threads, len: usize, chunk_len: usize) {
    let mut values = vec![0; len];
    threads.for_each(Chunks::new(&mut values, chunk_len), |index, chunk| {
        chunk.iter_mut().zip(index * chunk_len..).for_each(|(value, at)| *value += at + 1);
    });
    assert!(values.into_iter().eq(1..=len), "{threads:?}, {len} in chunks of {chunk_len}");
}

#[test]
fn each_part_is_visited_once() {
    for threads in kinds() {
        for len in 0..70 {
            (1..5).for_each(|chunk_len| check_loop(&threads, len, chunk_len));
        }
    }
}

#[test]
fn tuples_advance_together_and_scratch_is_private() {
    for threads in kinds() {
        let (mut pairs, mut singles) = ([0; 200], [0; 100]);
        let mut scratch = vec![0; 3 * threads.count() + threads.count() / 2];
        let parts = (Chunks::new(&mut pairs, 2), Chunks::new(&mut singles, 1));
        threads.for_each_with(parts, &mut scratch, |index, (pair, single), scratch| {
            scratch.fill(index);
            std::thread::yield_now();
            pair.fill(scratch[0]);
            single[0] = scratch.iter().sum();
        });
        assert!((0..100).all(|n| pairs[2 * n + 1] == n && singles[n] == 3 * n));
    }
}

#[test]
fn each_thread_keeps_its_state_through_a_loop() {
    for threads in kinds() {
        let mut totals = vec![0; threads.count()];
        let init = |share: &'_ mut [usize]| -> usize { std::mem::replace(&mut share[0], 1) };
        let mut taken = [0; 50];
        threads.for_each_init(Chunks::new(&mut taken, 1), &mut totals, init, |_, slot, count| {
            *count += 1;
            slot[0] = *count;
        });
        let firsts = taken.iter().filter(|&&count| count == 1).count();
        assert!(!taken.contains(&0) && (1..=totals.iter().sum()).contains(&firsts));
    }
}

#[test]
fn helpers_take_part_again_after_resting() {
    for threads in [Threads::new(2), pool(2).into()] {
        for _ in 0..3 {
            std::thread::sleep(Duration::from_millis(20));
            let (both, mut names) = (Barrier::new(2), [None; 2]);
            threads.for_each(Chunks::new(&mut names, 1), |_, name| {
                both.wait();
                name[0] = Some(std::thread::current().id());
            });
            assert_ne!(names[0], names[1]);
        }
    }
}

#[test]
fn callers_may_nest_and_may_fill_the_pool_they_supply() {
    let pool = pool(2);
    let threads = Threads::from_pool(Arc::clone(&pool));
    pool.install(|| {
        (0..200).into_par_iter().for_each(|len| {
            threads.for_each(3, |_, ()| check_loop(&threads, len, 7));
        });
    });
}

#[test]
fn a_panic_reaches_the_caller_and_spares_the_threads() {
    let threads = Threads::new(2);
    for culprit in 0..2 {
        let both = Barrier::new(2);
        let task = |index, ()| {
            both.wait();
            assert_ne!(index, culprit);
        };
        assert!(catch_unwind(AssertUnwindSafe(|| threads.for_each(2, task))).is_err());
        std::thread::sleep(Duration::from_millis(5));
        check_loop(&threads, 100, 3);
    }
}
