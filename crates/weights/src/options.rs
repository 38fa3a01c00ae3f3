//! What all jobs share: progress reports, and hashing on every core.

use std::collections::HashMap;
use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering};

use rayon::prelude::*;
use unladen_data_map::internal::Hashed;
use unladen_tensor::Bytes;

type Observer = dyn Fn(&str, u64, u64) + Send + Sync;

/// How a job goes about its work.
#[derive(Default)]
#[must_use]
pub struct Options {
    observer: Option<Box<Observer>>,
    pub(crate) unchecked: bool,
}

impl Options {
    /// Has `observer` told what is being done, and how many of how many bytes are through.
    pub fn on_progress(self, observer: impl Fn(&str, u64, u64) + Send + Sync + 'static) -> Self {
        Self { observer: Some(Box::new(observer)), ..self }
    }

    /// Copies weights even if they contradict their checksums. By default a job refuses to, since
    /// its output would vouch for the damaged bytes.
    pub fn unchecked(self, unchecked: bool) -> Self {
        Self { unchecked, ..self }
    }

    pub(crate) fn stage(&self, name: String, total: u64) -> Stage<'_> {
        Stage { observer: self.observer.as_deref(), name, done: AtomicU64::new(0), total }
    }

    /// Hashes each of `all`. Handles to one range are read once.
    pub(crate) fn hash<'a>(&self, all: impl IntoIterator<Item = &'a Bytes>) -> Vec<Hashed> {
        let range = |bytes: &Bytes| (bytes.as_ptr().addr(), bytes.len());
        let all = Vec::from_iter(all);
        let distinct = HashMap::<_, _>::from_iter(all.iter().map(|&bytes| (range(bytes), bytes)));
        let mut distinct = Vec::from_iter(distinct);
        // In the order of the files, which is the quickest to read from a disk.
        distinct.sort_unstable_by_key(|&(range, _)| range);

        let stage = self.stage("hashing".into(), distinct.iter().map(|it| it.1.len() as u64).sum());
        let hash = |(range, bytes): ((usize, usize), &Bytes)| {
            let hashed = Hashed::new(bytes.clone());
            stage.advance(bytes.len());
            (range, hashed)
        };
        let hashed: HashMap<_, _> = distinct.into_iter().par_bridge().map(hash).collect();
        all.into_iter().map(|bytes| hashed[&range(bytes)].clone()).collect()
    }
}

impl fmt::Debug for Options {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Options").field("unchecked", &self.unchecked).finish_non_exhaustive()
    }
}

/// Runs a task for each number below `count`, on every core.
pub(crate) fn on_all_cores(count: usize, task: &(dyn Fn(usize) + Sync)) {
    (0..count).into_par_iter().for_each(task);
}

/// One part of a job, whose progress is counted in bytes.
pub(crate) struct Stage<'a> {
    observer: Option<&'a Observer>,
    name: String,
    done: AtomicU64,
    total: u64,
}

impl Stage<'_> {
    pub(crate) fn advance(&self, bytes: usize) {
        let done = self.done.fetch_add(bytes as u64, Ordering::Relaxed) + bytes as u64;
        if let Some(observer) = self.observer {
            observer(&self.name, done.min(self.total), self.total);
        }
    }
}
