//! Helpers on pool threads, and the mailboxes through which callers lend them work.
//!
//! A caller posts its job in every empty mailbox, runs the job itself, takes back the posts that
//! nobody picked up, and waits for the rest. A helper that is late, asleep or never scheduled
//! therefore costs speed only, and nothing here depends on a wake-up arriving.

#![allow(unsafe_code)]

use std::any::Any;
use std::panic::{self, AssertUnwindSafe};
use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use rayon::{ThreadPool, ThreadPoolBuilder};

/// How long a helper watches an empty mailbox: longer than the serial stretches of a model call.
const WATCH: Duration = Duration::from_micros(500);

/// How often a waiting thread polls before it starts to offer its core to others: some 20 µs, which
/// outlasts the small steps between two products.
const SPINS: u32 = 1024;

/// The low bit of a mailbox's pointer, set while the helper runs that job.
const TAKEN: usize = 1;

struct Job<'a> {
    work: &'a (dyn Fn(usize) + Sync),
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Presence {
    /// No pool thread serves the mailbox.
    #[default]
    Away,
    Here,
    Dismissed,
}

#[derive(Default)]
#[repr(align(128))]
struct Mailbox {
    job: AtomicPtr<()>,
    /// Whether the helper is watching, or has been told to.
    roused: AtomicBool,
    presence: Mutex<Presence>,
    bell: Condvar,
}

enum Pool {
    /// Built on first use; `None` if the system refuses the threads.
    Own(OnceLock<Option<ThreadPool>>),
    Supplied(Arc<ThreadPool>),
}

pub(crate) struct Crew {
    mailboxes: Box<[Arc<Mailbox>]>,
    pool: Pool,
    /// The id of the process in which helpers were first roused, or 0.
    process: AtomicU32,
}

impl Crew {
    pub(crate) fn with_own_pool(helpers: usize) -> Self {
        Self::new(helpers, Pool::Own(OnceLock::new()))
    }

    pub(crate) fn in_pool(helpers: usize, pool: Arc<ThreadPool>) -> Self {
        Self::new(helpers, Pool::Supplied(pool))
    }

    fn new(helpers: usize, pool: Pool) -> Self {
        let mailboxes = (0..helpers).map(|_| Arc::default()).collect();
        Self { mailboxes, pool, process: AtomicU32::new(0) }
    }

    /// Whether the helpers were left behind by a fork, perhaps with a lock held that none here will
    /// release.
    fn is_orphaned(&self) -> bool {
        let here = std::process::id();
        self.process.compare_exchange(0, here, Relaxed, Relaxed).is_err_and(|first| first != here)
    }

    pub(crate) fn helpers(&self) -> usize {
        self.mailboxes.len()
    }

    /// Calls `work(0)` here, and `work(n)` on helper `n` for up to `wanted` helpers that are free.
    pub(crate) fn share(&self, wanted: usize, work: &(dyn Fn(usize) + Sync)) {
        let job = Job { work, panic: Mutex::new(None) };
        let mut posts = Posts { job: ptr::from_ref(&job).cast_mut().cast(), mailboxes: &[] };
        let mut posted = 0;
        for (index, mailbox) in self.mailboxes.iter().enumerate() {
            if posted == wanted {
                break;
            }
            if mailbox.job.compare_exchange(ptr::null_mut(), posts.job, SeqCst, Relaxed).is_ok() {
                posts.mailboxes = &self.mailboxes[..=index];
                posted += 1;
                if !mailbox.roused.load(SeqCst) {
                    self.rouse(index);
                }
            }
        }
        work(0);
        drop(posts);
        if let Some(payload) = lock(&job.panic).take() {
            panic::resume_unwind(payload);
        }
    }

    #[cold]
    fn rouse(&self, index: usize) {
        let mailbox = &self.mailboxes[index];
        if self.is_orphaned() {
            return mailbox.roused.store(true, SeqCst);
        }
        let mut presence = lock(&mailbox.presence);
        mailbox.roused.store(true, SeqCst);
        if std::mem::replace(&mut *presence, Presence::Here) == Presence::Here {
            drop(presence);
            return mailbox.bell.notify_one();
        }
        let mailbox = Arc::clone(mailbox);
        match &self.pool {
            Pool::Supplied(pool) => pool.spawn(move || mailbox.serve(index + 1, Mailbox::leave)),
            Pool::Own(pool) => {
                let builder = ThreadPoolBuilder::new().thread_name(|n| format!("unladen-{n}"));
                if let Some(pool) =
                    pool.get_or_init(|| builder.num_threads(self.helpers()).build().ok())
                {
                    pool.spawn(move || mailbox.serve(index + 1, Mailbox::sleep));
                }
            }
        }
    }
}

impl Drop for Crew {
    fn drop(&mut self) {
        if self.is_orphaned() {
            // Dropping the pool would take its threads' locks too.
            return std::mem::forget(std::mem::replace(&mut self.pool, Pool::Own(OnceLock::new())));
        }
        for mailbox in &self.mailboxes {
            *lock(&mailbox.presence) = Presence::Dismissed;
            mailbox.bell.notify_one();
        }
    }
}

/// The mailboxes that may hold a job. Dropping this, in a panic too, ends every helper's use of it.
struct Posts<'a> {
    job: *mut (),
    mailboxes: &'a [Arc<Mailbox>],
}

impl Drop for Posts<'_> {
    fn drop(&mut self) {
        let taken = self.job.map_addr(|address| address | TAKEN);
        for mailbox in self.mailboxes {
            // This fails if the helper took the job, or if the mailbox never held it.
            let _ = mailbox.job.compare_exchange(self.job, ptr::null_mut(), Relaxed, Relaxed);
        }
        for mailbox in self.mailboxes {
            let mut polls = 0;
            while mailbox.job.load(Acquire) == taken {
                pause(&mut polls);
            }
        }
    }
}

impl Mailbox {
    /// The helper's life. When work dries up it calls `rest`, which says whether to go on.
    fn serve(&self, worker: usize, rest: fn(&Self) -> bool) {
        loop {
            while let Some(job) = self.watch() {
                // SAFETY: the mailbox marks the job as taken, so its `Posts` keeps it alive until
                // the store below.
                let job = unsafe { &*job.cast::<Job<'_>>() };
                if let Err(payload) = panic::catch_unwind(AssertUnwindSafe(|| (job.work)(worker))) {
                    *lock(&job.panic) = Some(payload);
                }
                self.job.store(ptr::null_mut(), Release);
            }
            if !rest(self) {
                return;
            }
        }
    }

    /// Takes the next job, unless none comes in time.
    fn watch(&self) -> Option<*mut ()> {
        let (mut polls, mut since) = (0, None);
        loop {
            let job = self.job.load(Relaxed);
            let taken = job.map_addr(|address| address | TAKEN);
            if !job.is_null() && self.job.compare_exchange(job, taken, Acquire, Relaxed).is_ok() {
                return Some(job);
            }
            pause(&mut polls);
            if polls == SPINS && since.get_or_insert_with(Instant::now).elapsed() > WATCH {
                return None;
            }
        }
    }

    /// Rests in a pool of our own: keeps the thread, so that waking allocates nothing.
    fn sleep(&self) -> bool {
        let presence = lock(&self.presence);
        self.stand_down();
        let asleep = |now: &mut Presence| *now == Presence::Here && !self.roused.load(SeqCst);
        let woken = self.bell.wait_while(presence, asleep);
        *woken.unwrap_or_else(PoisonError::into_inner) == Presence::Here
    }

    /// Rests in the caller's pool: gives the thread back.
    fn leave(&self) -> bool {
        let mut presence = lock(&self.presence);
        let stay = self.stand_down();
        if !stay {
            *presence = Presence::Away;
        }
        stay
    }

    /// Tells callers to ring from now on, unless one has just posted without; then returns true.
    fn stand_down(&self) -> bool {
        self.roused.store(false, SeqCst);
        let posted = !self.job.load(SeqCst).is_null();
        self.roused.store(posted, SeqCst);
        posted
    }
}

/// One step of a wait. Yielding matters when there are more threads than cores, since the thread
/// waited for may need this one's.
fn pause(polls: &mut u32) {
    if *polls < SPINS {
        *polls += 1;
        std::hint::spin_loop();
    } else {
        std::thread::yield_now();
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
