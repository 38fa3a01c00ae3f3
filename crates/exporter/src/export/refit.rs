//! New weights for a program that is already exported.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fmt;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use unladen_data_map::write::{Outputs, PtdWriter, Route, Routes, sha256};
use unladen_data_map::{DataError, NamedDataMap};
use unladen_program::Program;
use unladen_tensor::Source;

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
            sources: Vec::new(),
            progress: Progress::default(),
        })
    }

    /// Refits `program` from a `.pt2` archive, or from a safetensors file of a `state_dict`.
    pub fn from_file(program: &Program, checkpoint: impl AsRef<Path>) -> Result<Self> {
        let path = checkpoint.as_ref();
        let mut parameters = Vec::new();
        if pt2::is_archive(&Source::map(path).open().map_err(DataError::from)?.bytes) {
            parameters = pt2::parameters(path)?;
        } else {
            for (name, entry) in unladen_data_map::open(path)?.entries() {
                let Some(layout) = entry.layout() else { continue };
                let (dtype, bytes) = (layout.dtype(), entry.bytes().clone());
                let tensor = Constant::strided(dtype, layout.shape(), &layout.strides(), bytes)?;
                parameters.push(tensor.named(name, &[])?);
            }
        }
        Ok(Self::new(program, parameters)?.protect(path))
    }

    /// Takes whatever the checkpoint lacks from the program's present data.
    pub fn data(mut self, data: Arc<dyn NamedDataMap>) -> Self {
        self.data = Some(data);
        self
    }

    /// Sends weights to a data file. Those that no route takes are not written, so a glob alone
    /// gives an overlay.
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

    /// Writes the data files. A checkpoint that does not fit is refused with a list of all the
    /// places where, and no file changes.
    pub fn write(mut self) -> Result<Vec<FileSize>> {
        let _span = tracing::debug_span!("refit").entered();
        let routes = Routes::new(self.routes.clone())?;
        let contents = self.gather(&routes)?;
        contents.iter().flatten().for_each(|item| self.progress.expect(&item.constant));
        let (mut outputs, mut sizes) = (Outputs::new(&self.sources), Vec::new());
        for (path, items) in routes.files().iter().zip(&contents) {
            let written = write_file(outputs.create(path)?, path, items, &mut self.progress);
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

    /// What goes into each file.
    fn gather(&self, routes: &Routes) -> Result<Vec<Vec<Item>>> {
        let known = self.description.parameters.keys();
        require_matches(routes, &known.clone().flat_map(|it| self.names(it)).collect::<Vec<_>>())?;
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
        for (key, record) in &self.description.constants {
            let sources = record.form.as_ref().map_or_else(Vec::new, |form| form.parameters());
            let names: Vec<&str> = sources.iter().flat_map(|name| self.names(name)).collect();
            let is_new = sources.iter().any(|name| self.holds(name));
            let made = match (&record.in_program, routes.file_for(&names)) {
                (Some(hash), _) if is_new => self.check_unchanged(key, record, hash),
                (None, Some(file)) => self.make(key, record, is_new).map(|constant| {
                    let names = names.iter().map(|&name| name.to_owned()).collect();
                    contents[file].push(Item { key: key.clone(), constant, names });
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
        if !is_new && let Some(entry) = self.data.as_ref().and_then(|data| data.get(key)) {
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
            let entry = self.data.as_ref().and_then(|data| data.get(name));
            let entry = entry.ok_or_else(|| misfit(format!("`{name}` ({layout}) is missing")))?;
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
    names: Vec<String>,
}

fn write_file(
    file: File,
    path: &Path,
    items: &[Item],
    progress: &mut Progress,
) -> Result<FileSize> {
    let bounds = items.iter().map(|item| (item.key.len(), Some(item.constant.layout())));
    let mut writer = PtdWriter::new(file, bounds)?;
    let mut lengths = HashMap::new();
    for Item { key, constant, names } in items {
        let segment = writer.append(|sink| progress.write(constant, sink))?;
        writer.insert(key, &segment, Some(constant.layout()), names)?;
        lengths.insert(segment.sha256().to_owned(), constant.byte_len() as u64);
    }
    let bytes = writer.finish(BTreeMap::new())?.metadata()?.len();
    Ok(FileSize::new(path, bytes, lengths.into_values()))
}
