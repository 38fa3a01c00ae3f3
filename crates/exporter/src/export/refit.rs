//! New weights for a program that is already exported.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fmt;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use unladen_data_map::write::{Outputs, PtdWriter, Route, Routes, sha256};
use unladen_data_map::{DataError, Entry, NamedDataMap};
use unladen_program::Program;
use unladen_tensor::{Layout, Source};

use super::FileSize;
use super::description::{ConstantRecord, Description};
use super::placement::require_matches;
use super::progress::Progress;
use crate::{Constant, Error, Result, pt2};

/// Writes a checkpoint as data files that fit a [swappable](super::Export::swappable) program.
///
/// Each weight is cast, permuted, folded and quantized as it was at export. Tensors that the
/// program has no use for are ignored.
#[must_use = "nothing is written until `write` is called"]
pub struct Refit {
    description: Description,
    checkpoint: HashMap<String, Constant>,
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
    /// The keys that are read from the [present data](Refit::data).
    pub from_data: Vec<String>,
    /// The checkpoint's tensors that the program has no use for.
    pub ignored: Vec<String>,
}

impl Refit {
    /// Refits `program` from `checkpoint`, whose constants are [parameters](Constant::parameter).
    pub fn new(program: &Program, checkpoint: impl IntoIterator<Item = Constant>) -> Result<Self> {
        let mut by_name = HashMap::new();
        for constant in checkpoint {
            by_name
                .extend(constant.names().into_iter().map(|name| (name.into(), constant.clone())));
        }
        Ok(Self {
            description: Description::of_swappable(program)?,
            checkpoint: by_name,
            data: None,
            routes: Vec::new(),
            sources: vec![program.name().into()],
            progress: Progress::default(),
        })
    }

    /// Refits `program` from a `.pt2` archive, or from a safetensors file of a `state_dict`.
    pub fn from_file(program: &Program, checkpoint: impl AsRef<Path>) -> Result<Self> {
        let path = checkpoint.as_ref();
        let refit = if pt2::is_archive(&Source::map(path).open().map_err(DataError::from)?.bytes) {
            Self::new(program, pt2::tensors(path)?)
        } else {
            Self::from_map(program, &*unladen_data_map::open(path)?)
        };
        Ok(refit?.protect(path))
    }

    /// Refits `program` from the tensors of `checkpoint`, whose keys are those of a `state_dict`.
    pub fn from_map(program: &Program, checkpoint: &dyn NamedDataMap) -> Result<Self> {
        let mut parameters = Vec::new();
        for (name, entry) in checkpoint.entries() {
            let Some(layout) = entry.layout() else { continue };
            let (dtype, bytes) = (layout.dtype(), entry.bytes().clone());
            let tensor = Constant::strided(dtype, layout.shape(), &layout.strides(), bytes)?;
            parameters.push(tensor.named(name, &[])?);
        }
        Ok(checkpoint.sources().into_iter().fold(Self::new(program, parameters)?, Self::protect))
    }

    /// Takes whatever the checkpoint lacks from the program's present data. An output may replace
    /// a file of it only if that output has all of its keys.
    pub fn data(mut self, data: Arc<dyn NamedDataMap>) -> Self {
        self.sources.extend(data.sources().into_iter().map(PathBuf::from));
        self.data = Some(data);
        self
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

    /// Has `report` told, as weights are written, how many of how many bytes are done.
    pub fn on_progress(mut self, report: impl Fn(u64, u64) + Send + Sync + 'static) -> Self {
        self.progress = Progress::new(report);
        self
    }

    /// What [`write`](Self::write) would read. That checks no checksums, so verify these entries
    /// first if their files may be damaged.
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
        let known = BTreeSet::from_iter(known.chain(self.description.fixed.names()));
        let ignored = self.checkpoint.keys().map(String::as_str).filter(|it| !known.contains(it));
        let list = |names: BTreeSet<&str>| names.into_iter().map(String::from).collect();
        Ok(Provenance {
            from_checkpoint: list(from_checkpoint),
            from_data: list(from_data),
            ignored: list(ignored.collect()),
        })
    }

    /// Writes the data files. A checkpoint that does not fit is refused with a list of all the
    /// places where, and no file changes.
    pub fn write(mut self) -> Result<Vec<FileSize>> {
        let _span = tracing::debug_span!("refit").entered();
        let routes = Routes::new(self.routes.clone())?;
        let contents = self.gather(&routes)?;
        contents.iter().flatten().for_each(|item| self.progress.expect(&item.constant));
        let (mut outputs, mut sizes) = (Outputs::new(&self.sources), Vec::new());
        for (path, items) in routes.files().iter().zip(&contents) {
            let file = outputs.create_replacing(path, &self.superseded(items))?;
            let written = write_file(file, path, items, &mut self.progress);
            sizes.push(written.map_err(|error| error.writing(path))?);
        }
        outputs.commit()?;
        Ok(sizes)
    }

    /// A parameter's name, and those of the parameters that are tied to it.
    fn names<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a str> {
        let tied = self.description.parameters.get(name).into_iter().flat_map(|it| &it.tied);
        std::iter::once(name).chain(tied.map(String::as_str))
    }

    fn holds(&self, name: &str) -> bool {
        self.names(name).any(|name| self.checkpoint.contains_key(name))
    }

    fn present(&self, key: &str) -> Option<Entry> {
        self.data.as_ref()?.get(key)
    }

    /// The files of the present data, if `items` have all of their keys.
    fn superseded(&self, items: &[Item]) -> Vec<&Path> {
        let keys = BTreeSet::from_iter(items.iter().map(|item| item.key.as_str()));
        let data = self.data.iter().filter(|data| data.keys().iter().all(|key| keys.contains(key)));
        data.flat_map(|data| data.sources()).map(Path::new).collect()
    }

    /// Every name of every parameter behind a constant.
    fn labels<'a>(&'a self, record: &'a ConstantRecord) -> Vec<&'a str> {
        sources(record).into_iter().flat_map(|name| self.names(name)).collect()
    }

    /// The file of each key that is written.
    fn destinations(&self, routes: &Routes) -> Result<BTreeMap<&str, usize>> {
        let known = self.description.parameters.keys().flat_map(|name| self.names(name));
        require_matches(routes, &Vec::from_iter(known))?;
        let external = self.description.constants.iter().filter(|(_, it)| it.in_program.is_none());
        let (keys, labels): (Vec<_>, Vec<_>) =
            external.map(|(key, record)| (key.as_str(), self.labels(record))).unzip();
        routes.require_unshadowed(&labels)?;

        // An overlay with only some of what a parameter goes into would mix old and new values.
        let mut files = Vec::from_iter(labels.iter().map(|names| routes.file_for(names)));
        let mut homes = HashMap::new();
        loop {
            let placed = homes.len();
            for (file, names) in files.iter_mut().zip(&labels) {
                *file = file.or_else(|| names.iter().find_map(|name| homes.get(name).copied()));
                homes.extend(names.iter().filter_map(|&name| Some((name, (*file)?))));
            }
            if homes.len() == placed {
                return Ok(keys
                    .into_iter()
                    .zip(files)
                    .filter_map(|(key, to)| Some((key, to?)))
                    .collect());
            }
        }
    }

    /// What goes into each file.
    fn gather(&self, routes: &Routes) -> Result<Vec<Vec<Item>>> {
        let destinations = self.destinations(routes)?;
        let known = self.description.parameters.keys();
        if let Some(wanted) =
            known.clone().next().filter(|_| !known.clone().any(|it| self.holds(it)))
        {
            // A wrapper's prefix, such as `module.`, is the usual cause.
            let found =
                self.checkpoint.keys().min().map_or("no tensors".into(), |it| format!("`{it}`"));
            return Err(misfit(format!(
                "no names match: the program has `{wanted}`, and it has {found}"
            )));
        }
        let mut contents: Vec<Vec<Item>> = routes.files().iter().map(|_| Vec::new()).collect();
        let mut problems = BTreeSet::new();
        for name in self.description.fixed.names() {
            if let Some(value) = self.checkpoint.get(name)
                && !self.description.fixed.agrees(name, value)?
            {
                problems.insert(format!(
                    "`{name}` has changed, but as state or a constant it is stored in the program; \
                     export again"
                ));
            }
        }
        for (key, record) in &self.description.constants {
            let is_new = sources(record).iter().any(|name| self.holds(name));
            let made = match (&record.in_program, destinations.get(key.as_str())) {
                (Some(hash), _) if is_new => self.check_unchanged(key, record, hash),
                (None, Some(&file)) => self.make(key, record, is_new).map(|constant| {
                    let names = self.labels(record).into_iter().map(String::from).collect();
                    // Those who share a literal that has no layout may each see another in it.
                    let layout = match record.form {
                        Some(_) => Some(constant.layout()),
                        None => self.present(key).and_then(|entry| entry.layout().copied()),
                    };
                    contents[file].push(Item { key: key.clone(), constant, layout, names });
                }),
                _ => Ok(()),
            };
            problems.extend(made.err().into_iter().flat_map(lines));
        }
        if problems.is_empty() {
            Ok(contents)
        } else {
            Err(Error::Misfit { problems: Vec::from_iter(problems) })
        }
    }

    fn make(&self, key: &str, record: &ConstantRecord, is_new: bool) -> Result<Constant> {
        let layout = record.layout.parse()?;
        if !is_new && let Some(entry) = self.present(key) {
            return Constant::literal(
                layout.dtype(),
                layout.shape(),
                entry.require_layout(key, &layout)?,
            );
        }
        let Some(form) = &record.form else {
            return Err(misfit(format!(
                "no checkpoint holds `{key}`; give the present data file too"
            )));
        };
        let failures = form.parameters().into_iter().filter_map(|name| self.parameter(name).err());
        let problems: Vec<String> = failures.flat_map(lines).collect();
        if !problems.is_empty() {
            return Err(Error::Misfit { problems });
        }
        let constant = form.apply(&|name| self.parameter(name))?;
        if constant.layout() != layout {
            return Err(misfit(format!(
                "`{key}` comes out as {}, not {layout}",
                constant.layout()
            )));
        }
        Ok(constant)
    }

    fn check_unchanged(&self, key: &str, record: &ConstantRecord, hash: &str) -> Result<()> {
        if sha256(&self.make(key, record, true)?.to_bytes()?) == hash {
            return Ok(());
        }
        Err(misfit(format!(
            "`{key}` has changed, but is stored in the program; export it to a data file"
        )))
    }

    /// The new value of a parameter, in the type that it had at export.
    fn parameter(&self, name: &str) -> Result<Constant> {
        let record = self.description.parameters.get(name);
        let layout = record
            .ok_or_else(|| misfit(format!("the program does not describe `{name}`")))?
            .layout
            .parse()?;
        let mut found =
            self.names(name).filter_map(|name| Some((name, self.checkpoint.get(name)?)));
        let Some((name, constant)) = found.next() else {
            let hint = match self.data {
                Some(_) => ", and the data does not hold it unchanged; add it to the checkpoint",
                None => "",
            };
            let missing = || misfit(format!("`{name}` ({layout}) is missing{hint}"));
            let entry = self.present(name).ok_or_else(missing)?;
            return Constant::literal(
                layout.dtype(),
                layout.shape(),
                entry.require_layout(name, &layout)?,
            );
        };
        if let Some((other, _)) = found.find(|(_, other)| !other.has_values_of(constant)) {
            return Err(misfit(format!(
                "`{name}` and `{other}` differ, but are tied in the program"
            )));
        }
        let cast = constant.cast(layout.dtype()).ok().filter(|cast| cast.layout() == layout);
        cast.ok_or_else(|| {
            misfit(format!("`{name}` is {}, but the program needs {layout}", constant.layout()))
        })
    }
}

impl fmt::Debug for Refit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Refit").field("routes", &self.routes).finish_non_exhaustive()
    }
}

/// The parameters that a constant is made from.
fn sources(record: &ConstantRecord) -> Vec<&str> {
    record.form.as_ref().map_or_else(Vec::new, |form| form.parameters())
}

fn misfit(problem: String) -> Error {
    Error::Misfit { problems: vec![problem] }
}

fn lines(error: Error) -> Vec<String> {
    match error {
        Error::Misfit { problems } => problems,
        other => vec![other.to_string()],
    }
}

struct Item {
    key: String,
    constant: Constant,
    layout: Option<Layout>,
    names: Vec<String>,
}

fn write_file(
    file: File,
    path: &Path,
    items: &[Item],
    progress: &mut Progress,
) -> Result<FileSize> {
    let bounds = items.iter().map(|item| (item.key.len(), item.layout));
    let mut writer = PtdWriter::new(file, bounds)?;
    let mut lengths = HashMap::new();
    for Item { key, constant, layout, names } in items {
        let segment = writer.append(|sink| progress.write(constant, sink))?;
        writer.insert(key, &segment, *layout, names)?;
        lengths.insert(segment.sha256().to_owned(), constant.byte_len() as u64);
    }
    let bytes = writer.finish(BTreeMap::new())?.metadata()?.len();
    Ok(FileSize::new(path, bytes, lengths.into_values()))
}
