//! New weights for a program that has shipped, from a source of any kind.
//!
//! ```
//! use unladen::export::{Export, Route, pt2};
//! use unladen::refit::Refit;
//!
//! # std::env::set_current_dir("../../examples/digits")?;
//! # let folder = tempfile::tempdir()?;
//! # let [program, old, new] = ["a.pte", "a.ptd", "b.ptd"].map(|name| folder.path().join(name));
//! let method = pt2::import("digits.pt2", "forward", &pt2::Options::default())?;
//! Export::new(method).swappable(true).weights(Route::rest(&old)).write(&program)?;
//! Refit::new(&program, "retrained.safetensors").weights(Route::rest(&new)).write()?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use unladen_backend_api::Settings;
use unladen_data_map::internal::{Routes, Shards};
use unladen_data_map::{DataError, MergedMap};
use unladen_exporter::{self as export, Provenance, Route, WrittenFile, pt2};
use unladen_llm::{Adapter, Checkpoint};
use unladen_runtime::open_program;
use unladen_weights::{DataFile, Options, Package, Report};

use crate::{ErrorKind, Limits, Module, Program, Source, stock_registry};

type Result<T> = std::result::Result<T, Error>;
type Observer = Box<dyn Fn(&str, u64, u64) + Send + Sync>;

/// Does what `unladen refit` does: it looks at the source, and takes the way that suits it.
#[must_use = "nothing is written until `write` is called"]
pub struct Refit {
    program: PathBuf,
    from: Origin,
    data: Vec<PathBuf>,
    routes: Vec<Route>,
    limits: Limits,
    unchecked: bool,
    observer: Observer,
}

enum Origin {
    Path(PathBuf),
    Adapter(Box<Adapter>),
}

/// What the source was, and what was written from it.
#[derive(Debug)]
#[non_exhaustive]
pub enum Refitted {
    /// A `.pt2`, or a `state_dict` as safetensors.
    #[non_exhaustive]
    Checkpoint {
        /// The data files.
        files: Vec<WrittenFile>,
        /// Where their weights came from.
        provenance: Provenance,
    },
    /// A newer export of the same model.
    Export(Report),
    /// A PEFT adapter, which these data files now hold.
    Adapter(Vec<PathBuf>),
}

/// Why a refit was refused or failed. No file has changed then.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A file cannot be used, or a newer export differs in more than weights.
    #[error(transparent)]
    Files(#[from] crate::Error),
    /// A checkpoint does not fit the program.
    #[error(transparent)]
    Checkpoint(#[from] export::Error),
    /// An adapter or a checkpoint's config was refused.
    #[error(transparent)]
    Adapter(#[from] unladen_llm::Error),
}

impl Refit {
    /// `source` is a `.pt2`, a `state_dict` as safetensors (a file, an index of shards or their
    /// folder), a PEFT adapter's folder, or a newer export (`.pte`) of the same model.
    pub fn new(program: impl Into<PathBuf>, source: impl Into<PathBuf>) -> Self {
        Self::with_origin(program.into(), Origin::Path(source.into()))
    }

    /// Refits `program` from an adapter that is already open, such as a [mix](Adapter::mix).
    pub fn from_adapter(program: impl Into<PathBuf>, adapter: Adapter) -> Self {
        Self::with_origin(program.into(), Origin::Adapter(adapter.into()))
    }

    fn with_origin(program: PathBuf, from: Origin) -> Self {
        Self {
            program,
            from,
            data: Vec::new(),
            routes: Vec::new(),
            limits: Limits::default(),
            unchecked: false,
            observer: Box::new(|_, _, _| {}),
        }
    }

    /// Adds a data file that supplies what the source lacks: a newer export's own, or else one that
    /// the program has now.
    pub fn data(mut self, file: impl Into<PathBuf>) -> Self {
        self.data.push(file.into());
        self
    }

    /// Sends weights to a data file. Those that no route takes are not written.
    pub fn weights(mut self, route: Route) -> Self {
        self.routes.push(route);
        self
    }

    /// Replaces the default limits on what is read.
    pub fn limits(self, limits: Limits) -> Self {
        Self { limits, ..self }
    }

    /// Whether to take weights even if they do not match their checksums.
    pub fn unchecked(self, unchecked: bool) -> Self {
        Self { unchecked, ..self }
    }

    /// Has `observer` told what is being done, and how many of how many bytes are through.
    pub fn on_progress(self, observer: impl Fn(&str, u64, u64) + Send + Sync + 'static) -> Self {
        Self { observer: Box::new(observer), ..self }
    }

    /// Writes the data files, all or none.
    pub fn write(self) -> Result<Refitted> {
        let source = match &self.from {
            Origin::Adapter(adapter) => return self.write_adapter(adapter),
            Origin::Path(source) => source.clone(),
        };
        if source.join("adapter_config.json").exists() {
            return self.write_adapter(&Adapter::open_with_limits(source, self.limits)?);
        }
        if source.ends_with("adapter_model.safetensors") {
            let problem =
                format!("{} needs the config beside it; give its folder", source.display());
            return Err(crate::Error::new(ErrorKind::InvalidInput, problem).into());
        }
        let checkpoint = if source.is_dir() {
            self.open_state_dict(&source)?
        } else {
            let file = self.source(&source).open().map_err(data_error)?;
            if matches!(file.bytes[..], [_, _, _, _, b'E', b'T', b'0'..=b'9', ..]) {
                return self.write_newer_export(&source);
            } else if pt2::is_archive(&file.bytes) {
                export::Refit::from_file(&self.open_program()?, self.source(&source))?
            } else {
                self.open_state_dict(&source)?
            }
        };
        self.write_checkpoint(checkpoint)
    }

    fn source(&self, path: &Path) -> Source {
        Source::map(path).limits(self.limits)
    }

    fn open_program(&self) -> Result<Program> {
        Ok(open_program(self.source(&self.program))?)
    }

    fn open_data(&self) -> crate::Result<Vec<DataFile>> {
        self.data.iter().map(|path| DataFile::open(self.source(path))).collect()
    }

    fn write_adapter(&self, adapter: &Adapter) -> Result<Refitted> {
        let builder = Module::builder(&self.program).limits(self.limits).threads(1);
        let builder = self.data.iter().fold(builder, |builder, file| builder.data(file));
        let module = builder.unchecked(self.unchecked).open()?;
        adapter.write(&module, self.routes.clone())?;
        let routes = Routes::new(self.routes.clone()).map_err(export::Error::from)?;
        Ok(Refitted::Adapter(routes.files().to_vec()))
    }

    fn write_newer_export(self, source: &Path) -> Result<Refitted> {
        let mut settings = Settings::new(stock_registry());
        settings.limits = self.limits;
        let shipped = Package::open(&self.program, Vec::new(), settings.clone())?;
        let newer = Package::open(source, self.open_data()?, settings)?;
        let options = Options::default().unchecked(self.unchecked).on_progress(self.observer);
        Ok(Refitted::Export(shipped.refit(&newer, self.routes, &options)?))
    }

    fn write_checkpoint(self, mut refit: export::Refit) -> Result<Refitted> {
        refit = refit.unchecked(self.unchecked).data_map(Arc::new(merged(&self.open_data()?)?));
        refit = self.data.iter().chain([&self.program]).fold(refit, export::Refit::protect);
        refit = self.routes.into_iter().fold(refit, export::Refit::weights);
        let provenance = refit.provenance()?;
        let observer = self.observer;
        refit = refit.on_progress(move |done, total| observer("Writing weights", done, total));
        Ok(Refitted::Checkpoint { files: refit.write()?, provenance })
    }

    /// If the program was exported from a config, the one beside the tensors is compared with it.
    fn open_state_dict(&self, source: &Path) -> Result<export::Refit> {
        let program = self.open_program()?;
        let open = |source: &Path| -> Result<export::Refit> {
            let (path, files) = DataFile::open_checkpoint(source, self.limits)?;
            Ok(export::Refit::from_map(&program, &merged(&files)?)?.protect(path))
        };
        let has_config = program.description().is_some_and(|it| !it.computation.config.is_empty());
        let Some(config) = config_of(source).filter(|config| has_config && config.exists()) else {
            return open(source);
        };
        let named = Checkpoint::named_weights(&config, &self.limits)?.filter(|_| source.is_dir());
        let refit = open(named.as_deref().unwrap_or(source))?;
        Ok(refit.config(Checkpoint::computation(&config, &self.limits)?))
    }
}

fn merged(files: &[DataFile]) -> Result<MergedMap> {
    MergedMap::new(files.iter().map(DataFile::map)).map_err(data_error)
}

fn data_error(cause: impl Into<DataError>) -> Error {
    crate::Error::from(cause.into()).into()
}

/// Where the config would be, if `source` is a checkpoint's folder or its weights.
fn config_of(source: &Path) -> Option<PathBuf> {
    if source.is_dir() {
        return Some(source.join("config.json"));
    }
    let is_checkpoint =
        [Shards::SINGLE_FILE, Shards::INDEX_FILE].iter().any(|it| source.ends_with(it));
    is_checkpoint.then(|| source.with_file_name("config.json"))
}

impl fmt::Debug for Refit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Refit").field("program", &self.program).finish_non_exhaustive()
    }
}
