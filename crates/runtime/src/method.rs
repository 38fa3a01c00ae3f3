//! A prepared method that any thread can call.

use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use unladen_backend_api::internal::{Budget, Scratch};
use unladen_backend_api::{CancelToken, Error, ErrorKind, Limits, Result, RunContext, Threads};
use unladen_tensor::{Tensor, TensorView};

use crate::instance::Instance;
use crate::plan::Plan;
use crate::{CallOptions, Signature, StateTensor};

/// A prepared method. Clones share it, and it keeps its weights alive by itself.
#[derive(Clone)]
pub struct Method(Arc<Prepared>);

struct Prepared {
    plan: Arc<Plan>,
    derived_bytes: usize,
    arena_bytes: usize,
    limits: Limits,
    threads: Threads,
    /// As many as have ever run at once.
    idle: Mutex<Vec<(Instance, Scratch)>>,
}

/// The memory that a method can come to use, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct MemoryUse {
    /// The model's program and weights. Where they are mapped, all processes share them, and a page
    /// is read only when it is used.
    pub mapped: usize,
    /// Copies derived from the weights, which are built on first use. Everything that reads the
    /// same mapping shares them.
    pub derived: usize,
    /// The arenas of each session or concurrent call. Pages that are never touched cost nothing,
    /// and the scratch memory of kernels comes on top.
    pub arenas: usize,
}

impl Method {
    pub(crate) fn new(plan: Plan, budget: &Budget, limits: Limits, threads: Threads) -> Self {
        Self(Arc::new(Prepared {
            plan: Arc::new(plan),
            derived_bytes: budget.derived_bytes(),
            arena_bytes: budget.arena_bytes(),
            limits,
            threads,
            idle: Mutex::default(),
        }))
    }

    pub(crate) fn plan(&self) -> &Arc<Plan> {
        &self.0.plan
    }

    /// What the method takes and gives.
    pub fn signature(&self) -> &Signature {
        self.0.plan.signature()
    }

    /// Whether a call can depend on the calls before it, or leaves state for another method, so
    /// that it needs a [`Session`](crate::Session).
    pub fn keeps_state(&self) -> bool {
        self.0.plan.keeps_state()
    }

    /// Whether a delegate holds state of its own, which no arena shows.
    pub fn hides_state(&self) -> bool {
        self.0.plan.steps.hide_state()
    }

    /// The tensors that a [`Session`](crate::Session) keeps for it between calls.
    pub fn state(&self) -> &[StateTensor] {
        &self.0.plan.state
    }

    pub(crate) fn require_visible_state(&self) -> Result<()> {
        if self.hides_state() {
            let problem = "a delegate holds some of its state, which cannot be saved or restored";
            return Err(Error::unsupported(problem).within(&self.0.plan.label));
        }
        Ok(())
    }

    /// Whether an instruction calls a delegate that writes its argument at `position`.
    #[doc(hidden)]
    pub fn delegate_writes(&self, instruction: usize, position: usize) -> bool {
        self.0.plan.delegate_outputs.binary_search(&(instruction, position)).is_ok()
    }

    pub(crate) fn memory_use(&self, mapped: usize) -> MemoryUse {
        MemoryUse { mapped, derived: self.0.derived_bytes, arenas: self.0.arena_bytes }
    }

    /// Calls the method, and gives its outputs in row-major order. Any number of threads may do so
    /// at once. For inputs by name, see [`Signature::arrange`].
    ///
    /// # Errors
    /// [`ErrorKind::NeedsSession`] if it [keeps state](Self::keeps_state),
    /// [`ErrorKind::InvalidInput`] if the inputs do not fit its signature, and
    /// [`ErrorKind::InvalidArgument`] if an operator refuses their values. A failed call does no
    /// harm to later ones.
    pub fn run<'i>(
        &self,
        inputs: impl IntoIterator<Item: Into<TensorView<'i>>>,
    ) -> Result<Vec<Tensor>> {
        self.run_with(inputs, CallOptions::new())
    }

    /// Like [`run`](Self::run), and fails with [`ErrorKind::Cancelled`] before its next step once
    /// another thread cancels `token`.
    pub fn run_cancellable<'i>(
        &self,
        inputs: impl IntoIterator<Item: Into<TensorView<'i>>>,
        token: &CancelToken,
    ) -> Result<Vec<Tensor>> {
        self.run_with(inputs, CallOptions::new().cancel_token(token))
    }

    /// Like [`run`](Self::run), with options. The result leaves out each output that went to one
    /// of the caller's [buffers](CallOptions::output_buffers).
    pub fn run_with<'i>(
        &self,
        inputs: impl IntoIterator<Item: Into<TensorView<'i>>>,
        options: CallOptions<'_, '_, '_>,
    ) -> Result<Vec<Tensor>> {
        self.call(&mut inputs.into_iter().map(Into::into), options)
    }

    fn call(
        &self,
        inputs: &mut dyn Iterator<Item = TensorView<'_>>,
        options: CallOptions<'_, '_, '_>,
    ) -> Result<Vec<Tensor>> {
        let Prepared { plan, limits, threads, .. } = &*self.0;
        if plan.keeps_state() {
            let problem = "it keeps state between calls, so run it in a session";
            return Err(Error::new(ErrorKind::NeedsSession, problem).within(&plan.label));
        }
        let idle = self.idle().pop();
        let (mut instance, mut scratch) = match idle {
            Some(idle) => idle,
            None => (Instance::new(Arc::clone(plan))?, Scratch::default()),
        };
        let mut context = RunContext::new(threads, &mut scratch, limits)
            .with_profile(options.profile)
            .with_cancel_token(options.token);
        let outputs = instance.run(inputs, options.buffers, &mut context);
        let outputs = outputs.and_then(|outputs| outputs.copy_the_rest());
        self.idle().push((instance, scratch));
        outputs
    }

    fn idle(&self) -> MutexGuard<'_, Vec<(Instance, Scratch)>> {
        self.0.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl fmt::Debug for Method {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Method({}: {})", self.0.plan.label, self.signature())
    }
}
