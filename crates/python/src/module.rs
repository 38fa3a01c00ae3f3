//! `unladen.Module` and `unladen.Method`.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};
use unladen::{Limit, Limits};

use crate::call::{Arguments, call};
use crate::detached::detached;
use crate::error::{Failure, Result};
use crate::files::{File, Files};
use crate::session::Session;
use crate::signature::Signature;

/// What a module shares with its methods and sessions. Its locks are held only for a moment, and
/// only with the GIL, so no fork finds one taken.
pub(crate) struct Opened {
    pub(crate) module: unladen::Module,
    is_mapped: bool,
    prepared: Mutex<HashMap<String, unladen::Method>>,
    /// For methods without state: as many as have ever run at once.
    idle: Mutex<Vec<unladen::Session>>,
}

impl Opened {
    /// Gives up the GIL only the first time, when the method has to be prepared.
    pub(crate) fn method(&self, py: Python<'_>, name: &str) -> Result<unladen::Method> {
        if let Some(method) = lock(&self.prepared).get(name) {
            return Ok(method.clone());
        }
        let method = detached(py, || Ok(self.module.method(name)?))?;
        lock(&self.prepared).insert(name.to_owned(), method.clone());
        Ok(method)
    }

    fn run<'py>(&self, name: &str, arguments: Arguments<'_, 'py>) -> Result<Bound<'py, PyTuple>> {
        let method = self.method(arguments.inputs.py(), name)?;
        if method.keeps_state() {
            let problem = format!("{name:?} keeps state between calls, so run it in a session");
            return Err(Failure::usage(problem));
        }
        let idle = lock(&self.idle).pop();
        let mut session = idle.unwrap_or_else(|| self.module.session());
        let outputs = call(&mut session, name, method.signature(), arguments);
        lock(&self.idle).push(session);
        outputs
    }
}

/// A program (.pte) with its weights (.ptd or safetensors). Any number of threads may call it.
///
/// Each file is a path, or its contents as bytes. `threads` is how many work on one call, by default
/// one for each fast core. `mmap=False` reads the files into memory, `unchecked=True` skips their
/// checksums, and `limits` changes bounds such as "arena_bytes".
#[pyclass(frozen, module = "unladen")]
pub(crate) struct Module(Mutex<Option<Arc<Opened>>>);

impl Module {
    fn of(module: unladen::Module, is_mapped: bool) -> Self {
        let opened =
            Opened { module, is_mapped, prepared: Mutex::default(), idle: Mutex::default() };
        Self(Mutex::new(Some(Arc::new(opened))))
    }

    pub(crate) fn opened(&self) -> Result<Arc<Opened>> {
        lock(&self.0).clone().ok_or_else(|| Failure::usage("the module is closed"))
    }
}

#[pymethods]
impl Module {
    #[new]
    #[pyo3(signature = (program, data=None, *, threads=None, mmap=true, unchecked=false, limits=None))]
    fn new(
        py: Python<'_>,
        program: File,
        data: Option<Files>,
        threads: Option<i64>,
        mmap: bool,
        unchecked: bool,
        limits: Option<HashMap<String, u64>>,
    ) -> Result<Self> {
        let mut builder = unladen::Module::builder(program.into_source(mmap))
            .unchecked(unchecked)
            .limits(to_limits(limits.unwrap_or_default())?);
        for file in data.unwrap_or_default().0 {
            builder = builder.data(file.into_source(mmap));
        }
        if let Some(threads) = threads {
            let count = usize::try_from(threads).ok().filter(|&count| count > 0);
            let refusal = || Failure::usage(format!("threads must be at least 1, not {threads}"));
            builder = builder.threads(count.ok_or_else(refusal)?);
        }
        Ok(Self::of(detached(py, || Ok(builder.open()?))?, mmap))
    }

    /// The names of the methods.
    #[getter]
    fn methods(&self) -> Result<Vec<String>> {
        Ok(self.opened()?.module.method_names().map(String::from).collect())
    }

    /// What a method takes and gives. This needs no weights.
    #[pyo3(signature = (method="forward"))]
    fn signature(&self, method: &str) -> Result<Signature> {
        Ok(Signature(self.opened()?.module.signature(method)?))
    }

    /// Calls `forward`, and gives a tuple of its outputs.
    #[pyo3(signature = (*inputs, **named))]
    fn run<'py>(
        &self,
        inputs: &Bound<'py, PyTuple>,
        named: Option<&Bound<'py, PyDict>>,
    ) -> Result<Bound<'py, PyTuple>> {
        self.opened()?.run("forward", Arguments { inputs, named })
    }

    /// Prepares a method, which finds any weights or operators that it lacks.
    #[pyo3(signature = (name="forward"))]
    fn method(&self, py: Python<'_>, name: &str) -> Result<Method> {
        let opened = self.opened()?;
        Ok(Method { prepared: opened.method(py, name)?, name: name.to_owned(), opened })
    }

    /// Starts a series of calls that keep state, such as a cache.
    ///
    /// `share_state=True` lets all methods share their buffers, for programs that ExecuTorch
    /// exported with `share_mutable_buffers=True`.
    #[pyo3(signature = (*, share_state=false))]
    fn session(&self, share_state: bool) -> Result<Session> {
        Ok(Session::new(self.opened()?, share_state))
    }

    /// A module whose weights are the overlay's where that has them. It shares all others with this.
    fn with_overlay(&self, py: Python<'_>, overlay: File) -> Result<Self> {
        let opened = self.opened()?;
        let source = overlay.into_source(opened.is_mapped);
        Ok(Self::of(detached(py, || Ok(opened.module.with_overlay(source)?))?, opened.is_mapped))
    }

    /// Lets go of the files. Methods, sessions and overlays that were made from it keep working.
    fn close(&self) {
        let opened = lock(&self.0).take();
        // Freeing bytes can run Python, so the lock is released first.
        drop(opened);
    }

    fn __enter__(this: Bound<'_, Self>) -> Bound<'_, Self> {
        this
    }

    #[pyo3(signature = (*_exception))]
    fn __exit__(&self, _exception: &Bound<'_, PyTuple>) {
        self.close();
    }

    fn __repr__(&self) -> String {
        match self.opened() {
            Ok(opened) => format!("<unladen.Module {}>", opened.module.program().name()),
            Err(_) => "<unladen.Module, closed>".into(),
        }
    }
}

/// A prepared method, which keeps its weights alive. Any number of threads may call it.
#[pyclass(frozen, module = "unladen")]
pub(crate) struct Method {
    opened: Arc<Opened>,
    prepared: unladen::Method,
    /// Its name in the program.
    #[pyo3(get)]
    name: String,
}

#[pymethods]
impl Method {
    /// What it takes and gives.
    #[getter]
    fn signature(&self) -> Signature {
        Signature(self.prepared.signature().clone())
    }

    /// Whether it runs only in a session.
    #[getter]
    fn keeps_state(&self) -> bool {
        self.prepared.keeps_state()
    }

    /// Calls it, and gives a tuple of its outputs.
    #[pyo3(signature = (*inputs, **named))]
    fn run<'py>(
        &self,
        inputs: &Bound<'py, PyTuple>,
        named: Option<&Bound<'py, PyDict>>,
    ) -> Result<Bound<'py, PyTuple>> {
        self.opened.run(&self.name, Arguments { inputs, named })
    }

    fn __repr__(&self) -> String {
        format!("<unladen.Method {}{}>", self.name, self.prepared.signature())
    }
}

fn to_limits(chosen: HashMap<String, u64>) -> Result<Limits> {
    let mut limits = Limits::default();
    for (name, value) in chosen {
        let Some(&limit) = Limit::ALL.iter().find(|limit| limit.name() == name) else {
            let names = Vec::from_iter(Limit::ALL.iter().map(|limit| limit.name()));
            return Err(Failure::usage(format!("there is no limit {name:?}, only {names:?}")));
        };
        limits.set(limit, value);
    }
    Ok(limits)
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
