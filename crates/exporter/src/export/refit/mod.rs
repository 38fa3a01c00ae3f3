//! New weights for a program that is already exported.

mod belonging;
mod file;
mod gather;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use unladen_data_map::internal::{Checks, Outputs, Routes};
use unladen_data_map::write::Route;
use unladen_data_map::{DataError, Entry, NamedDataMap};
use unladen_program::Program;
use unladen_program::description::Description;
use unladen_tensor::Source;
use unladen_threads::Threads;

use self::gather::{Item, sources};
use super::progress::Progress;
use super::{WrittenFile, description, mapped_files};
use crate::pt2::{self, Crcs, ImportError, Spelling};
use crate::{Constant, Result};

/// Writes a checkpoint as data files that fit a [swappable](super::Export::swappable) program.
///
/// Each weight is cast, permuted, folded and quantized as it was at export. Tensors that the
/// program has no use for are ignored.
#[must_use = "nothing is written until `write` is called"]
pub struct Refit {
    program: String,
    description: Description,
    checkpoint: HashMap<String, Constant>,
    /// The entries that the checkpoint's tensors are, if they come from a map.
    entries: HashMap<String, Entry>,
    /// The name and the checksums of the archive that they come from, if they do.
    archive: Option<(String, Crcs)>,
    /// That archive's graph.
    graph: Option<Spelling>,
    config: Option<BTreeMap<String, String>>,
    unchecked: bool,
    data: Option<Arc<dyn NamedDataMap>>,
    routes: Vec<Route>,
    sources: Vec<PathBuf>,
    progress: Progress,
}

/// Where a [`Refit`] finds what it writes. Each list is sorted.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Provenance {
    /// The checkpoint's tensors that are written in some form.
    pub from_checkpoint: Vec<String>,
    /// The keys that are read from the [present data](Refit::data_map).
    pub from_data: Vec<String>,
    /// The checkpoint's tensors that the program has no use for.
    pub ignored: Vec<String>,
}

impl Refit {
    /// Refits `program` from `checkpoint`, whose constants are [parameters](Constant::parameter).
    ///
    /// # Errors
    /// [`Error::NotSwappable`](crate::Error::NotSwappable) unless the program was exported for
    /// this.
    pub fn new(program: &Program, checkpoint: impl IntoIterator<Item = Constant>) -> Result<Self> {
        let mut by_name = HashMap::new();
        for constant in checkpoint {
            by_name
                .extend(constant.names().into_iter().map(|name| (name.into(), constant.clone())));
        }
        Ok(Self {
            program: program.name().into(),
            description: description::of_swappable(program)?.clone(),
            checkpoint: by_name,
            entries: HashMap::new(),
            archive: None,
            graph: None,
            config: None,
            unchecked: false,
            data: None,
            routes: Vec::new(),
            sources: vec![program.name().into()],
            progress: Progress::default(),
        })
    }

    /// Refits `program` from a `.pt2` archive, or from a safetensors file of a `state_dict`.
    pub fn from_file(program: &Program, checkpoint: impl Into<Source>) -> Result<Self> {
        let source = checkpoint.into();
        let path = source.path().map(Path::to_path_buf);
        let file = source.open().map_err(DataError::from)?;
        let refit = if pt2::is_archive(&file.bytes) {
            let name = file.name.clone();
            let pt2::Checkpoint { tensors, graph, crcs } = pt2::Checkpoint::read(file)?;
            let archive = Some((name, crcs));
            Ok(Self { archive, graph: Some(graph), ..Self::new(program, tensors)? })
        } else {
            Self::from_map(program, &*unladen_data_map::open(file)?)
        };
        Ok(path.into_iter().fold(refit?, Self::protect))
    }

    /// Refits `program` from the tensors of `checkpoint`, whose keys are those of a `state_dict`.
    pub fn from_map(program: &Program, checkpoint: &dyn NamedDataMap) -> Result<Self> {
        let mut parameters = Vec::new();
        let mut entries = HashMap::new();
        for (name, entry) in checkpoint.entries() {
            let Some(layout) = entry.layout() else { continue };
            let (dtype, bytes) = (layout.dtype(), entry.bytes().clone());
            let tensor = Constant::strided(dtype, layout.shape(), &layout.strides(), bytes)?;
            parameters.push(tensor.named(name)?);
            entries.insert(name.into(), checkpoint.require_checkable(name)?);
        }
        let refit = Self { entries, ..Self::new(program, parameters)? };
        Ok(checkpoint.sources().into_iter().fold(refit, Self::protect))
    }

    /// Takes whatever the checkpoint lacks from the program's present data. An output may replace
    /// a file of it only if that output has all of its keys.
    pub fn data_map(mut self, data: Arc<dyn NamedDataMap>) -> Self {
        self.sources.extend(data.sources().into_iter().map(PathBuf::from));
        self.data = Some(data);
        self
    }

    /// Gives each field of the checkpoint's config that changes a result, to compare with those
    /// that the program was exported from.
    #[doc(hidden)]
    pub fn config(self, config: BTreeMap<String, String>) -> Self {
        Self { config: Some(config), ..self }
    }

    /// Sends weights to a data file. Those that no route takes are not written, so a glob alone
    /// gives an overlay. A layer and the batch norm that is folded into it are written together.
    pub fn weights(mut self, route: Route) -> Self {
        self.routes.push(route);
        self
    }

    /// Names a file that no output may replace.
    pub fn protect(mut self, source: impl Into<PathBuf>) -> Self {
        self.sources.push(source.into());
        self
    }

    /// Whether to take weights even if they do not match their [checksums](NamedDataMap::checksum).
    pub fn unchecked(self, unchecked: bool) -> Self {
        Self { unchecked, ..self }
    }

    /// Has `report` told, as weights are written, how many of how many bytes are done.
    pub fn on_progress(mut self, report: impl Fn(u64, u64) + Send + Sync + 'static) -> Self {
        self.progress = Progress::new(report);
        self
    }

    /// What [`write`](Self::write) would read.
    pub fn provenance(&self) -> Result<Provenance> {
        let (mut from_checkpoint, mut from_data) = (BTreeSet::new(), BTreeSet::new());
        for key in self.destinations(&Routes::new(self.routes.clone())?)?.into_keys() {
            let sources = sources(&self.description.constants[key]);
            if !sources.iter().any(|name| self.holds(name)) && self.present(key).is_some() {
                from_data.insert(key);
                continue;
            }
            for name in sources {
                let held = self.names(name).filter(|name| self.checkpoint.contains_key(*name));
                from_checkpoint.extend(held);
                from_data
                    .extend(Some(name).filter(|it| !self.holds(it) && self.present(it).is_some()));
            }
        }
        let known = self.description.parameters.keys().flat_map(|name| self.names(name));
        let known =
            BTreeSet::from_iter(known.chain(self.description.fixed.keys().map(String::as_str)));
        let ignored = self.checkpoint.keys().map(String::as_str).filter(|it| !known.contains(it));
        let list = |names: BTreeSet<&str>| names.into_iter().map(String::from).collect();
        Ok(Provenance {
            from_checkpoint: list(from_checkpoint),
            from_data: list(from_data),
            ignored: list(ignored.collect()),
        })
    }

    /// Writes the data files.
    ///
    /// # Errors
    /// [`Error::Misfit`](crate::Error::Misfit) lists each place where the checkpoint does not fit,
    /// holds NaN, or is of another model. A weight that contradicts its checksum is refused too.
    /// After any error, no file has changed.
    pub fn write(mut self) -> Result<Vec<WrittenFile>> {
        let _span = tracing::debug_span!("refit").entered();
        let routes = Routes::new(self.routes.clone())?;
        let inputs = mapped_files(self.checkpoint.values());
        inputs.require_unchanged()?;
        let contents = self.gather(&routes)?;
        self.require_same_model()?;
        if !self.unchecked {
            self.verify()?;
        }
        contents.iter().flatten().for_each(|item| self.progress.expect(&item.constant));
        let (mut outputs, mut sizes) = (Outputs::new(&self.sources), Vec::new());
        let origins = self.origins(&contents)?;
        for ((path, items), origin) in routes.files().iter().zip(&contents).zip(origins) {
            let file = outputs.create_replacing(path, &self.superseded(items))?;
            let written = file::write(file, path, items, origin, &mut self.progress);
            sizes.push(written.map_err(|error| error.writing(path))?);
        }
        inputs.require_unchanged()?;
        outputs.commit()?;
        Ok(sizes)
    }

    /// What is written gets new checksums, which would vouch for any damage in its sources.
    fn verify(&self) -> Result<()> {
        if let Some((file, crcs)) = &self.archive {
            crcs.verify().map_err(|problem| ImportError { file: file.clone(), problem })?;
        }
        let Provenance { from_checkpoint, from_data, .. } = self.provenance()?;
        let mut checks = Checks::default();
        for name in &from_checkpoint {
            if let Some(entry) = self.entries.get(name) {
                checks.add(Some(name), entry);
            }
        }
        if let Some(data) = &self.data {
            for key in &from_data {
                checks.add(Some(key), &data.require_checkable(key)?);
            }
        }
        let threads = Threads::default();
        Ok(checks.verify(&|count, task| threads.for_each(count, |number, ()| task(number)))?)
    }

    /// The files of the present data, if `items` have all of their keys.
    fn superseded(&self, items: &[Item]) -> Vec<&Path> {
        let keys = BTreeSet::from_iter(items.iter().map(|item| item.key.as_str()));
        let data = self.data.iter().filter(|data| data.keys().iter().all(|key| keys.contains(key)));
        data.flat_map(|data| data.sources()).map(Path::new).collect()
    }
}

impl fmt::Debug for Refit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Refit").field("routes", &self.routes).finish_non_exhaustive()
    }
}
