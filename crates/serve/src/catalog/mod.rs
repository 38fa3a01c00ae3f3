//! The models on offer. An adapter is read when a request first names it, and again once its files
//! have changed.

mod files;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use hyper::StatusCode;
use prometheus_client::metrics::gauge::Gauge;
use unladen_llm::{Adapter, LanguageModel, Limits};
use unladen_tensor::Source;

use self::files::Stamp;
use crate::failure::{Failure, Outcome};
use crate::limits::{ADAPTER_IDLE_TIME, IDLE_ADAPTERS};
use crate::worker::Worker;
use crate::{Error, Result, Settings};

/// One version of a model. Its requests hold it, so they finish on the weights they began with.
pub(crate) struct Loaded {
    pub(crate) model: LanguageModel,
    /// For an adapter, who has its caches, and the count of those in memory.
    owners: Option<(Worker, Gauge)>,
}

impl Drop for Loaded {
    fn drop(&mut self) {
        if let Some((worker, count)) = &self.owners {
            worker.forget(&self.model);
            count.dec();
        }
    }
}

/// An adapter that was asked for lately.
struct Recent {
    stamp: Stamp,
    used: Instant,
    /// Locked while it is read, which holds up only the requests for it.
    slot: Arc<Mutex<Option<Arc<Loaded>>>>,
}

pub(crate) struct Catalog {
    pub(crate) foundation_name: String,
    foundation: Arc<Loaded>,
    named: BTreeMap<String, PathBuf>,
    folder: Option<PathBuf>,
    limits: Limits,
    recent: Mutex<HashMap<PathBuf, Recent>>,
    worker: Worker,
    count: Gauge,
}

impl Catalog {
    pub(crate) fn new(
        model: &LanguageModel,
        settings: &Settings,
        worker: Worker,
        count: Gauge,
    ) -> Result<Self> {
        let mut named = BTreeMap::new();
        for (name, path) in &settings.adapters {
            if *name == settings.name || named.insert(name.clone(), path.clone()).is_some() {
                return Err(Error::SameName(name.clone()));
            }
        }
        let catalog = Self {
            foundation_name: settings.name.clone(),
            foundation: Arc::new(Loaded { model: model.clone(), owners: None }),
            named,
            folder: settings.adapter_folder.clone(),
            limits: settings.limits,
            recent: Mutex::default(),
            worker,
            count,
        };
        if let Some(folder) = &catalog.folder {
            folder.read_dir().map_err(Error::io(folder))?;
        }
        for path in catalog.named.values() {
            catalog.adapter(path)?;
        }
        Ok(catalog)
    }

    /// The foundation's name, and then those of the adapters.
    pub(crate) fn names(&self) -> Vec<String> {
        let found = self.in_folder().filter(|(_, path)| files::is_adapter(path));
        let mut adapters = BTreeSet::from_iter(found.map(|(name, _)| name));
        adapters.extend(self.named.keys().cloned());
        adapters.remove(&self.foundation_name);
        [self.foundation_name.clone()].into_iter().chain(adapters).collect()
    }

    pub(crate) fn get(&self, name: &str) -> Outcome<Arc<Loaded>> {
        if name == self.foundation_name {
            return Ok(Arc::clone(&self.foundation));
        }
        let path = self.path_of(name).ok_or_else(|| unknown_model(name))?;
        let failure =
            |error| Failure::internal(&format!("the adapter {name:?} is unusable"), error);
        self.adapter(&path).map_err(failure)
    }

    /// Lets go of the adapters that nobody has asked for in a while.
    pub(crate) fn sweep(&self) {
        lock(&self.recent).retain(|_, recent| {
            if recent.is_in_use() {
                recent.used = Instant::now();
            }
            recent.used.elapsed() < ADAPTER_IDLE_TIME
        });
    }

    /// The name is only compared with those that the folder has, and never becomes part of a path.
    fn path_of(&self, name: &str) -> Option<PathBuf> {
        let matches = self.in_folder().filter(|(own, _)| own == name).map(|(_, path)| path);
        let found = || matches.filter(|path| files::is_adapter(path)).min();
        self.named.get(name).cloned().or_else(found)
    }

    fn in_folder(&self) -> impl Iterator<Item = (String, PathBuf)> {
        self.folder.iter().flat_map(|folder| files::named_entries(folder))
    }

    fn adapter(&self, path: &Path) -> Result<Arc<Loaded>> {
        // Taken first, so that a change during the reading shows at the next request.
        let stamp = Stamp::of(path).map_err(Error::io(path))?;
        let slot = self.slot(path, stamp);
        let mut slot = lock(&slot);
        if let Some(loaded) = &*slot {
            return Ok(Arc::clone(loaded));
        }
        // In private memory, the weights are safe from whatever happens to their files.
        let foundation = &self.foundation.model;
        let model = match path.is_dir() {
            true => foundation.with_adapter(&Adapter::read(path, self.limits)?)?,
            false => foundation.with_overlay(Source::read(path))?,
        };
        self.count.inc();
        let owners = Some((self.worker.clone(), self.count.clone()));
        Ok(Arc::clone(slot.insert(Arc::new(Loaded { model, owners }))))
    }

    fn slot(&self, path: &Path, stamp: Stamp) -> Arc<Mutex<Option<Arc<Loaded>>>> {
        let mut all = lock(&self.recent);
        let current = all.remove(path).filter(|recent| recent.stamp == stamp);
        let slot = current.map(|recent| recent.slot).unwrap_or_default();

        let idle = all.iter().filter(|(_, recent)| !recent.is_in_use());
        let mut idle = Vec::from_iter(idle.map(|(path, recent)| (recent.used, path.clone())));
        idle.sort();
        for (_, oldest) in idle.iter().rev().skip(IDLE_ADAPTERS - 1) {
            all.remove(oldest);
        }
        all.insert(path.into(), Recent { stamp, used: Instant::now(), slot: Arc::clone(&slot) });
        slot
    }
}

impl Recent {
    fn is_in_use(&self) -> bool {
        // With no other holder, nobody has the lock or can take it.
        Arc::strong_count(&self.slot) > 1
            || lock(&self.slot).as_ref().is_some_and(|loaded| Arc::strong_count(loaded) > 1)
    }
}

pub(crate) fn unknown_model(name: &str) -> Failure {
    let message = format!("there is no model {name:?}; /v1/models lists them");
    Failure::new(StatusCode::NOT_FOUND, message).with_code("model_not_found")
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
