//! What a method will read from its files.

use std::sync::{Mutex, MutexGuard, PoisonError};

use unladen_data_map::Entry;
use unladen_data_map::internal::Checks;
use unladen_tensor::Bytes;

/// The entries that a method takes while it is prepared, with the programs nested in it.
#[derive(Debug, Default)]
pub struct Reads(Mutex<Noted>);

#[derive(Debug, Default)]
struct Noted {
    keys: Vec<String>,
    checks: Checks,
}

impl Reads {
    /// Notes bytes that have to be verified before the first call.
    pub fn add(&self, key: Option<&str>, entry: &Entry) {
        let mut noted = self.lock();
        noted.keys.extend(key.map(String::from));
        noted.checks.add(key, entry);
    }

    /// Notes only that the file behind `bytes` must not change.
    pub fn add_file(&self, bytes: &Bytes) {
        self.lock().checks.watch(bytes);
    }

    /// Takes the keys and the checks that have been noted.
    pub fn take(&self) -> (Vec<String>, Checks) {
        let Noted { keys, checks } = std::mem::take(&mut *self.lock());
        (keys, checks)
    }

    fn lock(&self) -> MutexGuard<'_, Noted> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
