//! Opening a program and its weights with the stock operators and backends.

use std::ops::Deref;
use std::sync::Arc;

use unladen_backend_api::{Backend, Operator, OptionValue, Settings};
use unladen_backend_executor::ExecutorBackend;
use unladen_backend_xnn::XnnBackend;
use unladen_data_map::{MergedMap, NamedDataMap};
use unladen_runtime::open_program;

use crate::{Limits, Model, Registry, Result, Source, Threads};

/// Every operator and backend that comes with unladen.
pub fn stock_registry() -> Registry {
    let mut registry = Registry::new();
    unladen_ops::register(&mut registry);
    registry.add_backend(XnnBackend::ID, XnnBackend::default());
    registry.add_backend(ExecutorBackend::ID, ExecutorBackend::default());
    registry
}

/// A program with its weights: a [`Model`] that is opened from files. Clones share everything.
///
/// It dereferences to that model, which has [`method`](Model::method), [`session`](Model::session)
/// and the rest.
#[derive(Clone, Debug)]
pub struct Module(Model);

impl Module {
    /// Opens a program that holds its own weights.
    pub fn open(program: impl Into<Source>) -> Result<Self> {
        Self::builder(program).open()
    }

    /// Starts to open a program that needs weight files or other settings.
    pub fn builder(program: impl Into<Source>) -> ModuleBuilder {
        ModuleBuilder {
            program: program.into(),
            files: Vec::new(),
            maps: Vec::new(),
            settings: Settings::new(stock_registry()),
            threads: None,
        }
    }

    /// A module whose weights are those of a `.ptd` or safetensors file where that has them, and
    /// these elsewhere. See [`Model::with_overlay_map`].
    pub fn with_overlay(&self, overlay: impl Into<Source>) -> Result<Self> {
        self.with_overlay_map(unladen_data_map::open(under(self.settings(), overlay.into()))?)
    }

    /// Like [`with_overlay`](Self::with_overlay), for weights that are already open or in memory.
    pub fn with_overlay_map(&self, overlay: Arc<dyn NamedDataMap>) -> Result<Self> {
        self.0.with_overlay_map(overlay).map(Self)
    }

    /// A module with a PEFT adapter in its slots, and with the whole modules and the text settings
    /// that the adapter saved. A program from a `.pt2` needs the feature `export` for this.
    #[cfg(feature = "llm")]
    pub fn with_adapter(&self, adapter: &unladen_llm::Adapter) -> unladen_llm::Result<Self> {
        Ok(self.with_overlay_map(Arc::new(adapter.overlay_for(self)?))?)
    }
}

impl Deref for Module {
    type Target = Model;

    fn deref(&self) -> &Model {
        &self.0
    }
}

impl From<Model> for Module {
    fn from(model: Model) -> Self {
        Self(model)
    }
}

impl From<Module> for Model {
    fn from(module: Module) -> Self {
        module.0
    }
}

/// What a [`Module`] is opened from.
#[derive(Debug)]
#[must_use]
pub struct ModuleBuilder {
    program: Source,
    files: Vec<Source>,
    maps: Vec<Arc<dyn NamedDataMap>>,
    settings: Settings,
    threads: Option<Threads>,
}

impl ModuleBuilder {
    /// Adds a `.ptd` or safetensors file. Files that share a key must agree on it.
    pub fn data(mut self, file: impl Into<Source>) -> Self {
        self.files.push(file.into());
        self
    }

    /// Adds weights that are already open. Modules that are given one map share its mapping, and
    /// the copies derived from it.
    pub fn data_map(mut self, map: Arc<dyn NamedDataMap>) -> Self {
        self.maps.push(map);
        self
    }

    /// Runs on a number of threads, on a rayon pool, or on the [`Threads`] of another module. The
    /// default is one thread for each fast core.
    pub fn threads(mut self, threads: impl Into<Threads>) -> Self {
        self.threads = Some(threads.into());
        self
    }

    /// Replaces the default limits, among them the budget for copies derived from the weights.
    pub fn limits(mut self, limits: Limits) -> Self {
        self.settings.limits = limits;
        self
    }

    /// Adds or replaces the operator with this name and overload, such as `acme::warp.out`.
    pub fn operator(mut self, name: &str, operator: impl Operator + 'static) -> Self {
        self.settings.registry.add_operator(name.to_owned(), operator);
        self
    }

    /// Adds or replaces the backend with this id.
    pub fn backend(mut self, id: &str, backend: impl Backend + 'static) -> Self {
        self.settings.registry.add_backend(id.to_owned(), backend);
        self
    }

    /// Sets an option for the backend with this id.
    pub fn option(mut self, backend: &str, key: &str, value: impl Into<OptionValue>) -> Self {
        self.settings.set_option(backend, key, value);
        self
    }

    /// Whether to use the files without verifying their checksums, which makes the first call
    /// quicker. It suits files that something else vouches for, such as an app's signature.
    pub fn unchecked(mut self, unchecked: bool) -> Self {
        self.settings.unchecked = unchecked;
        self
    }

    /// Opens the files, and verifies their tables. No weight is read: each is verified before the
    /// first call that uses it.
    ///
    /// # Errors
    /// [`Io`](crate::ErrorKind::Io), [`Malformed`](crate::ErrorKind::Malformed),
    /// [`Unsupported`](crate::ErrorKind::Unsupported) or [`Limit`](crate::ErrorKind::Limit) for a
    /// file that cannot be used, and [`DataMismatch`](crate::ErrorKind::DataMismatch) if two
    /// disagree. Missing weights are found only when a [method](Model::method) is prepared.
    pub fn open(mut self) -> Result<Module> {
        let program = open_program(under(&self.settings, self.program))?;
        for file in self.files {
            self.maps.push(unladen_data_map::open(under(&self.settings, file))?);
        }
        let data = Arc::new(MergedMap::new(self.maps)?);
        Ok(Module(Model::new(program, data, self.settings, self.threads.unwrap_or_default())))
    }

    /// Like [`open`](Self::open), but fails with a list of all that `unladen check` would find,
    /// damaged weights included. This reads every weight once.
    #[cfg(feature = "weights")]
    pub fn open_checked(self) -> Result<Module> {
        use unladen_weights::{DataFile, Options, Package};

        let open = |file: Source| DataFile::open(file.or_limits(self.settings.limits));
        let mut files = self.files.into_iter().map(open).collect::<Result<Vec<_>>>()?;
        files.extend(self.maps.into_iter().map(DataFile::from));
        let package = Package::open(self.program, files, self.settings)?;
        package.check(&Options::default()).require_ok()?;
        Ok(Module(package.to_model(self.threads.unwrap_or_default())))
    }
}

/// `source`, to be opened as `settings` ask.
fn under(settings: &Settings, source: Source) -> Source {
    source.or_limits(settings.limits).lenient(settings.unchecked)
}
