//! A program with its weights and settings.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::sync::{Arc, Mutex, OnceLock};

use unladen_backend_api::internal::Scratch;
use unladen_backend_api::internal::{Budget, contain_panic};
use unladen_backend_api::{Error, ErrorKind, InitContext, Requirements, Result, Settings, Threads};
use unladen_data_map::internal::{Checks, files_of};
use unladen_data_map::{Entry, LayeredMap, NamedDataMap};
use unladen_program::description::MethodRecord;
use unladen_program::{Fault, Program, ProgramError, model};
use unladen_tensor::Source;

use crate::guard::Guard;
use crate::plan::{OPTIONS, Plan, method_label};
use crate::requirements::add_requirements;
use crate::{MemoryUse, Method, Session, Signature, belonging, overlay, requirements};

/// Opens and verifies a program, with the runtime's error type.
pub fn open_program(source: impl Into<Source>) -> Result<Program> {
    Program::open(source).map_err(|error| match error {
        ProgramError::Refused { file, fault: Fault::Limit(cause), .. } => {
            Error::from(cause).within(file)
        }
        error => Error::new(error.kind(), error),
    })
}

/// A program with its weights, operators and backends. Clones share everything.
#[derive(Clone)]
pub struct Model {
    common: Arc<Common>,
    data: Arc<dyn NamedDataMap>,
    /// Each method, once it is prepared.
    methods: Arc<[OnceLock<Method>]>,
    /// The mapped files behind the program and the data, once a method has been asked for.
    files: Arc<OnceLock<Checks>>,
}

/// What stays the same when the weights are replaced.
pub(crate) struct Common {
    pub(crate) program: Program,
    pub(crate) settings: Settings,
    pub(crate) threads: Threads,
    positions: HashMap<String, usize>,
    /// Of all methods together, once an overlay has been checked against them.
    requirements: OnceLock<Requirements>,
    /// The data without any overlay.
    base: Arc<dyn NamedDataMap>,
    /// Set once each file of that is known to belong to the program.
    base_belongs: OnceLock<()>,
    /// Where the last batch stacked its rows, kept for the next.
    pub(crate) batch_scratch: Mutex<Scratch>,
}

impl Model {
    /// Nothing is looked up until a method is prepared, so one method can run while the weights of
    /// another are absent.
    pub fn new(
        program: Program,
        data: Arc<dyn NamedDataMap>,
        settings: Settings,
        threads: Threads,
    ) -> Self {
        let positions = program.method_names().map(String::from).zip(0..).collect();
        let common = Common {
            program,
            settings,
            threads,
            positions,
            requirements: OnceLock::new(),
            base: Arc::clone(&data),
            base_belongs: OnceLock::new(),
            batch_scratch: Mutex::default(),
        };
        Self::bind(Arc::new(common), data)
    }

    fn bind(common: Arc<Common>, data: Arc<dyn NamedDataMap>) -> Self {
        let methods = common.program.methods().iter().map(|_| OnceLock::new()).collect();
        Self { common, data, methods, files: Arc::default() }
    }

    /// The program.
    pub fn program(&self) -> &Program {
        &self.common.program
    }

    /// The weights: every data file, with any overlays on top.
    pub fn data(&self) -> &Arc<dyn NamedDataMap> {
        &self.data
    }

    /// The registry, limits and options.
    pub fn settings(&self) -> &Settings {
        &self.common.settings
    }

    /// The names of the methods, in the program's order.
    pub fn method_names(&self) -> impl ExactSizeIterator<Item = &str> {
        self.program().method_names()
    }

    /// What a method takes and gives. This needs no weights.
    pub fn signature(&self, method: &str) -> Result<Signature> {
        let method = self.definition(self.position(method)?);
        Signature::new(method, self.record(method))
            .map_err(|error| error.within(method_label(self.program(), method)))
    }

    /// The keys, operators and backends that a method needs from outside the program.
    pub fn requirements(&self, method: &str) -> Result<Requirements> {
        self.requirements_of([self.definition(self.position(method)?)])
    }

    /// The method with this name, which is prepared the first time that it is asked for.
    ///
    /// # Errors
    /// [`ErrorKind::NoSuchMethod`]; [`ErrorKind::Missing`], which lists every key, operator and
    /// backend that is; [`ErrorKind::DataMismatch`] if a weight does not fit, or if a data file
    /// was written for another model or is of no use to this one; or whatever an operator, a
    /// backend or a limit refuses.
    pub fn method(&self, name: &str) -> Result<Method> {
        self.method_at(self.position(name)?).cloned()
    }

    /// The mapped, derived and arena bytes of a method, which this prepares.
    pub fn memory_use(&self, method: &str) -> Result<MemoryUse> {
        // Keys with equal contents share their bytes.
        let entries = self.data.entries().into_iter();
        let ranges: HashSet<_> =
            entries.map(|(_, entry)| (entry.bytes().as_ptr(), entry.bytes().len())).collect();
        let weights = ranges.into_iter().map(|(_, len)| len);
        Ok(self
            .method(method)?
            .memory_use(weights.fold(self.program().file_len(), usize::saturating_add)))
    }

    /// Starts a series of calls. Methods share the state that our exporter found them to have in
    /// common, and each keeps the rest to itself.
    pub fn session(&self) -> Session {
        Session::new(self.clone(), false)
    }

    /// Starts a series of calls in which all methods share their mutable buffers, as a prefill and
    /// a decode method share a cache.
    ///
    /// This is for programs that were exported for it but do not say so, as ExecuTorch's are with
    /// `MemoryPlanningPass(share_mutable_buffers=True)`. Ours need only a [`session`](Self::session).
    pub fn session_with_shared_state(&self) -> Session {
        Session::new(self.clone(), true)
    }

    /// A model whose weights are `overlay` where that has them, and these elsewhere.
    ///
    /// The overlay is refused whole unless each of its entries replaces one of the same layout, or
    /// is one that the program needs. It is refused too if it says that it was made for another
    /// model, or from other weights than these. The two models share the program, the threads, all
    /// other weights and the copies derived from them, and calls on this one are not disturbed.
    ///
    /// # Errors
    /// [`ErrorKind::DataMismatch`] if the overlay is refused.
    pub fn with_overlay_map(&self, overlay: Arc<dyn NamedDataMap>) -> Result<Self> {
        self.require_unchanged()?;
        overlay::check(&*overlay, &*self.data, self.program(), self.all_requirements()?)?;
        belonging::require_identity(self.program(), &*overlay)?;
        belonging::require_base(self.program(), &*overlay, &*self.data, &self.common.threads)?;
        for warning in belonging::foundation_warnings(self.program(), &*overlay, &*self.data)? {
            tracing::warn!("{warning}");
        }
        let data = Arc::new(LayeredMap::new(overlay, Arc::clone(&self.data)));
        Ok(Self::bind(Arc::clone(&self.common), data))
    }

    /// What an export attached to the program under `key`, such as a tokenizer, verified. A data
    /// file overrides it, as for weights.
    pub fn attachment(&self, key: &str) -> Result<Option<Entry>> {
        let entry = self.data.get_checkable(key).or_else(|| self.program().named_entry(key));
        let Some(entry) = entry else { return Ok(None) };
        self.verify(key, &entry)?;
        Ok(Some(entry))
    }

    /// Fails if the entry is damaged, or if its file has changed.
    pub(crate) fn verify(&self, key: &str, entry: &Entry) -> Result<()> {
        let mut checks = Checks::default();
        checks.add(Some(key), entry);
        self.guard(checks).check(&self.common.threads)
    }

    /// Refuses a data file that was written for another model.
    pub fn require_own_data(&self) -> Result<()> {
        belonging::require_identity(self.program(), &*self.common.base)
    }

    /// A refusal for each data file that the program has no use for, and was not written for it.
    /// `read` are some keys that it is known to read.
    #[doc(hidden)]
    pub fn unused_data(&self, read: &[String]) -> Vec<Error> {
        let mut refusals = Vec::new();
        for (file, _) in files_of(&*self.common.base) {
            if file.keys().is_empty() || belonging::is_plainly_used(self.program(), file, read) {
                continue;
            }
            let Some(required) = self.known_requirements() else { break };
            refusals.extend(belonging::require_use(self.program(), file, required).err());
        }
        refusals
    }

    /// A warning for each file that is an adapter for another foundation.
    pub fn foundation_warnings(&self) -> Result<Vec<String>> {
        belonging::foundation_warnings(self.program(), &*self.data, &*self.data)
    }

    /// What a blob needs is unknown if it cannot be read, or if its backend is missing.
    fn known_requirements(&self) -> Option<&Requirements> {
        let required = self.all_requirements().ok()?;
        let registry = &self.settings().registry;
        required.backends.iter().all(|id| registry.backend(id).is_some()).then_some(required)
    }

    fn all_requirements(&self) -> Result<&Requirements> {
        if let Some(required) = self.common.requirements.get() {
            return Ok(required);
        }
        let required = self.requirements_of(self.program().methods())?;
        Ok(self.common.requirements.get_or_init(|| required))
    }

    /// Checks the data files once, when the first method has found all that it needs in them.
    fn require_belonging(&self, read: &[String]) -> Result<()> {
        if self.common.base_belongs.get().is_some() {
            return Ok(());
        }
        self.require_own_data()?;
        if let Some(refusal) = self.unused_data(read).into_iter().next() {
            return Err(refusal);
        }
        let base = &*self.common.base;
        for warning in belonging::foundation_warnings(self.program(), base, base)? {
            tracing::warn!("{warning}");
        }
        self.common.base_belongs.get_or_init(|| ());
        Ok(())
    }

    /// Reading a mapped file that has been cut would kill the process.
    fn require_unchanged(&self) -> Result<()> {
        let files = self.files.get_or_init(|| {
            let mut files = Checks::default();
            files.watch(self.program().file());
            for (_, entry) in self.data.entries() {
                files.watch(entry.bytes());
            }
            files
        });
        files.require_unchanged()?;
        Ok(())
    }

    fn guard(&self, mut checks: Checks) -> Guard {
        if self.settings().unchecked {
            checks.drop_checksums();
        }
        Guard::new(checks)
    }

    pub(crate) fn common(&self) -> &Arc<Common> {
        &self.common
    }

    pub(crate) fn position(&self, name: &str) -> Result<usize> {
        self.common.positions.get(name).copied().ok_or_else(|| {
            let (file, names) = (self.program().name(), Vec::from_iter(self.method_names()));
            Error::new(
                ErrorKind::NoSuchMethod,
                format!("{file} has no method {name:?}, only {names:?}"),
            )
        })
    }

    fn definition(&self, position: usize) -> &model::Method {
        &self.program().methods()[position]
    }

    fn record(&self, method: &model::Method) -> Option<&MethodRecord> {
        self.program().description()?.methods.get(&method.name)
    }

    /// Callers that race each prepare the method and all keep the first, so none waits on another.
    pub(crate) fn method_at(&self, position: usize) -> Result<&Method> {
        if let Some(method) = self.methods[position].get() {
            return Ok(method);
        }
        self.settings().check_options(OPTIONS)?;
        let (method, budget) = (self.definition(position), Budget::new(self.program().file_len()));
        let context = InitContext::new(self.settings(), &*self.data, &budget, &method.name);
        let names = self.record(method);
        self.require_unchanged()?;
        let planned = Plan::new(self.program(), method, names, &context);
        let (keys, checks) = budget.reads().take();
        let guard = self.guard(checks);
        let mut plan = planned.map_err(|error| self.explain(error, method, &context, &guard))?;
        self.require_belonging(&keys)?;
        plan.guard = guard;
        let prepared =
            Method::new(plan, &budget, self.settings().limits, self.common.threads.clone());
        Ok(self.methods[position].get_or_init(|| prepared))
    }

    /// What is most likely behind `error`, which came of preparing `method`.
    fn explain(
        &self,
        error: Error,
        method: &model::Method,
        context: &InitContext<'_>,
        guard: &Guard,
    ) -> Error {
        if error.kind() == ErrorKind::Limit {
            return error;
        }
        // A damaged blob can ask for anything.
        if let Err(damage) = guard.check(&self.common.threads) {
            return damage;
        }
        self.all_missing(method, context).unwrap_or(error)
    }

    /// Preparing stops at its first problem. This looks at every blob again, so it waits for one.
    fn all_missing(&self, method: &model::Method, context: &InitContext<'_>) -> Option<Error> {
        let required = self.requirements_of([method]).ok()?;
        let missing = requirements::missing(required, context);
        (!missing.is_empty())
            .then(|| Error::from(missing).within(method_label(self.program(), method)))
    }

    fn requirements_of<'a>(
        &self,
        methods: impl IntoIterator<Item = &'a model::Method>,
    ) -> Result<Requirements> {
        self.require_unchanged()?;
        let (mut requirements, budget) =
            (Requirements::default(), Budget::new(self.program().file_len()));
        for method in methods {
            let context = InitContext::new(self.settings(), &*self.data, &budget, &method.name);
            contain_panic(|| add_requirements(self.program(), method, &context, &mut requirements))
                .map_err(|error| error.within(method_label(self.program(), method)))?;
        }
        Ok(requirements)
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Model");
        fields.field("program", &self.program().name()).field("data", &self.data.sources()).finish()
    }
}
