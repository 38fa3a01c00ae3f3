//! A program together with its data files.

pub(crate) mod layouts;
pub(crate) mod tree;
pub(crate) mod uses;

use std::collections::{BTreeSet, HashSet};
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use unladen_backend_api::{ConstantPlace, Entry, Error, Missing, Result, Settings, Threads};
use unladen_data_map::internal::Key;
use unladen_data_map::{LayeredMap, MergedMap, NamedDataMap};
use unladen_runtime::{Model, open_program};
use unladen_tensor::{Bytes, Source};

use crate::DataFile;
use tree::Tree;
use uses::Use;

/// A program with its data files and overlays, opened for tools rather than for running.
pub struct Package {
    pub(crate) path: Option<PathBuf>,
    pub(crate) tree: Tree,
    pub(crate) uses: Vec<Use>,
    /// In the order in which a key is looked for, so overlays come first.
    pub(crate) files: Vec<DataFile>,
    pub(crate) model: Model,
}

/// Where the bytes behind a use or a key are.
pub(crate) struct Found<'a> {
    /// The program if there is none.
    pub(crate) file: Option<&'a DataFile>,
    /// All of the entry, which may be more than a use reads.
    pub(crate) entry: Entry,
}

impl Found<'_> {
    /// The parameters behind `key`, as far as they are known.
    pub(crate) fn names(&self, key: &str) -> Vec<String> {
        match self.file.map_or(&[][..], |file| file.recorded_names(key)) {
            [] => Key(key).parameter().into_iter().map(String::from).collect(),
            names => names.to_vec(),
        }
    }
}

impl Package {
    /// Opens a program and each blob whose backend `settings` has. No weight is read, and none need
    /// be there yet.
    pub fn open(
        program: impl Into<Source>,
        data: impl IntoIterator<Item = DataFile>,
        settings: Settings,
    ) -> Result<Self> {
        let files = Vec::from_iter(data);
        let data = MergedMap::new(files.iter().map(|file| Arc::clone(&file.map)))?;
        Self::new(program.into(), files, Arc::new(data), settings)
    }

    /// Like [`open`](Self::open), for data files that need not belong together. Where several have
    /// a key, the first counts.
    #[doc(hidden)]
    pub fn survey(
        program: impl Into<Source>,
        data: impl IntoIterator<Item = DataFile>,
        settings: Settings,
    ) -> Result<Self> {
        let files = Vec::from_iter(data);
        let mut data: Arc<dyn NamedDataMap> = Arc::new(MergedMap::default());
        for file in &files {
            data = Arc::new(LayeredMap::new(data, Arc::clone(&file.map)));
        }
        Self::new(program.into(), files, data, settings)
    }

    fn new(
        program: Source,
        files: Vec<DataFile>,
        data: Arc<dyn NamedDataMap>,
        settings: Settings,
    ) -> Result<Self> {
        let path = program.path().map(Path::to_path_buf);
        let tree = Tree::open(open_program(program.or_limits(settings.limits))?, &settings)?;
        let model = Model::new(tree.program.clone(), data, settings, Threads::serial());
        Ok(Self { path, uses: uses::list(&tree), tree, files, model })
    }

    /// Replaces entries with those of `overlay`, under the rules of [`Model::with_overlay_map`].
    pub fn with_overlay(mut self, overlay: DataFile) -> Result<Self> {
        self.model = self.model.with_overlay_map(Arc::clone(&overlay.map))?;
        self.files.insert(0, overlay);
        Ok(self)
    }

    /// A model that runs these very mappings on `threads`.
    pub fn to_model(&self, threads: Threads) -> Model {
        let (data, settings) = (Arc::clone(self.model.data()), self.model.settings().clone());
        Model::new(self.tree.program.clone(), data, settings, threads)
    }

    pub(crate) fn name(&self) -> &str {
        self.tree.program.name()
    }

    /// The paths of the program and of its data files.
    pub(crate) fn paths(&self) -> impl Iterator<Item = &Path> {
        self.files.iter().map(|file| &file.path).chain([&self.path]).filter_map(Option::as_deref)
    }

    /// The length of all its files.
    pub(crate) fn len(&self) -> u64 {
        self.tree.program.file_len() as u64 + self.files.iter().map(|file| file.len).sum::<u64>()
    }

    /// The entry that the data files have under `key`.
    pub(crate) fn find_in_files<'a>(&'a self, key: &str) -> Option<Found<'a>> {
        let find = |file: &'a DataFile| {
            Some(Found { file: Some(file), entry: file.map.get_checkable(key)? })
        };
        self.files.iter().find_map(find)
    }

    /// The entry that `used` reads, whether or not it fits.
    pub(crate) fn find(&self, used: &Use) -> Option<Found<'_>> {
        let own = |entry| Found { file: None, entry };
        match &used.place {
            ConstantPlace::Inline(bytes) => Some(own(self.tree.program.entry_of(bytes))),
            ConstantPlace::Named(key) => self.find_in_files(key).or(used.held.clone().map(own)),
        }
    }

    /// For each use, its entry and the bytes that it reads. One error lists all missing keys.
    pub(crate) fn resolve(&self) -> Result<Vec<(Found<'_>, Bytes)>> {
        let mut missing = Missing::default();
        missing.keys.extend(self.missing_keys().into_iter().map(String::from));
        if !missing.is_empty() {
            missing.searched.extend(self.files.iter().map(|file| file.name.clone()));
            return Err(Error::from(missing).within(self.name()));
        }
        let found = self.uses.iter().filter_map(|used| Some((used, self.find(used)?)));
        let read = found.map(|(used, found)| {
            let bytes = used.read(used.key().unwrap_or_default(), &found.entry)?;
            Ok((found, bytes))
        });
        let resolved = read.collect::<Result<_>>()?;
        // A tool's output would say that it was written for this program.
        self.model.require_own_data()?;
        Ok(resolved)
    }

    /// Verifies every blob, which a tool copies or reads in full.
    pub(crate) fn verify_blobs(&self) -> Result<()> {
        let program = &self.tree.program;
        for delegate in program.methods().iter().flat_map(|method| &method.delegates) {
            program.entry_of(&delegate.blob).verify_part(None, 0..delegate.blob.len())?;
        }
        Ok(())
    }

    /// The identities that all of its data files name, leaving out those that name none.
    pub(crate) fn identities(&self) -> BTreeSet<String> {
        let named = self.files.iter().map(|file| file.origin().identities);
        named.filter(|it| !it.is_empty()).reduce(|a, b| &a & &b).unwrap_or_default()
    }

    /// The keys that are used and are nowhere, sorted.
    pub(crate) fn missing_keys(&self) -> Vec<&str> {
        let missing = self.uses.iter().filter(|used| self.find(used).is_none());
        let mut keys = Vec::from_iter(missing.filter_map(Use::key));
        keys.sort_unstable();
        keys.dedup();
        keys
    }

    /// The keys that are known to be used. An opaque blob may use others.
    pub(crate) fn used_keys(&self) -> HashSet<&str> {
        self.uses.iter().filter_map(Use::key).collect()
    }
}

impl fmt::Debug for Package {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Package").field(&self.model).finish()
    }
}
