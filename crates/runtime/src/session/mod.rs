//! A series of calls, and the state that they keep.

mod state;

use std::collections::HashSet;
use std::sync::Arc;
use std::{fmt, mem};

use unladen_backend_api::internal::Scratch;
use unladen_backend_api::{CancelToken, Error, ErrorKind, Limit, Profile, Result, RunContext};
use unladen_tensor::TensorView;
use unladen_tensor::store::Arena;

use crate::instance::Instance;
use crate::{CallOptions, Model, Outputs};

/// Where exporters put the buffers that methods share, at the same offset in each.
pub const STATE_ARENA: usize = 2;

/// A series of calls by one caller. It owns their state, such as a KV cache.
///
/// Outputs are borrowed, so a call with the same shapes as the one before allocates nothing. After
/// a call that fails, is cancelled or panics, the next one works, on whatever state the failed one
/// had already written. Only a delegate that panicked starts afresh.
pub struct Session {
    model: Model,
    /// One for each of the program's methods, made on its first call.
    instances: Vec<Option<Instance>>,
    shared: SharedState,
    /// Whether every method shares its state, and not only those whose export says so.
    shares_all: bool,
    scratch: Scratch,
    /// The method of the last call, which is most often that of the next.
    last: usize,
}

/// An arena that passes from one method's instance to the next.
#[derive(Default)]
struct SharedState {
    /// The method whose instance has it.
    holder: Option<usize>,
    /// The arena, while no instance has it.
    spare: Arena,
    /// The offsets that have had their initial value.
    initialised: HashSet<usize>,
}

impl Session {
    pub(crate) fn new(model: Model, shares_all: bool) -> Self {
        Self {
            instances: model.method_names().map(|_| None).collect(),
            shared: SharedState::default(),
            shares_all,
            scratch: Scratch::default(),
            last: 0,
            model,
        }
    }

    /// The model that the session runs.
    pub fn model(&self) -> &Model {
        &self.model
    }

    /// Calls a method. For inputs by name, see [`Signature::arrange`](crate::Signature::arrange).
    ///
    /// # Errors
    /// Those of [`Model::method`], [`ErrorKind::InvalidInput`] if the inputs do not fit the
    /// signature, and [`ErrorKind::InvalidArgument`] if an operator refuses their values.
    pub fn run<'i>(
        &mut self,
        method: &str,
        inputs: impl IntoIterator<Item: Into<TensorView<'i>>>,
    ) -> Result<Outputs<'_>> {
        self.run_with(method, inputs, CallOptions::new())
    }

    /// Like [`run`](Self::run), with options.
    pub fn run_with<'a, 'i>(
        &'a mut self,
        method: &str,
        inputs: impl IntoIterator<Item: Into<TensorView<'i>>>,
        options: CallOptions<'_, 'a, '_>,
    ) -> Result<Outputs<'a>> {
        self.call(method, &mut inputs.into_iter().map(Into::into), options)
    }

    /// Like [`run`](Self::run), and fails with [`ErrorKind::Cancelled`] before its next step once
    /// another thread cancels `token`. [`reset`](Self::reset) discards the state that it leaves.
    pub fn run_cancellable<'i>(
        &mut self,
        method: &str,
        inputs: impl IntoIterator<Item: Into<TensorView<'i>>>,
        token: &CancelToken,
    ) -> Result<Outputs<'_>> {
        self.run_with(method, inputs, CallOptions::new().cancel_token(token))
    }

    /// Like [`run`](Self::run), and records the time of each step in `profile`.
    pub fn run_profiled<'i>(
        &mut self,
        method: &str,
        inputs: impl IntoIterator<Item: Into<TensorView<'i>>>,
        profile: &Profile,
    ) -> Result<Outputs<'_>> {
        self.run_with(method, inputs, CallOptions::new().profile(profile))
    }

    /// Puts all state back to what it was before the first call, and frees its memory.
    pub fn reset(&mut self) {
        self.instances.fill_with(|| None);
        self.shared = SharedState::default();
    }

    /// Goes on with other weights, and keeps the state. Only the state that a delegate holds
    /// itself starts afresh.
    ///
    /// `model` must differ from this session's by overlays alone. On an error nothing changes.
    pub fn rebind(&mut self, model: &Model) -> Result<()> {
        if !Arc::ptr_eq(model.common(), self.model.common()) {
            let problem =
                "a session can move only to a model that differs from its own by overlays";
            return Err(Error::new(ErrorKind::DataMismatch, problem));
        }
        let mut successors = Vec::new();
        for (position, instance) in self.instances.iter().enumerate() {
            successors.push(match instance {
                Some(_) => Some(Instance::blank(Arc::clone(model.method_at(position)?.plan()))?),
                None => None,
            });
        }
        for (old, new) in self.instances.iter_mut().flatten().zip(successors.iter_mut().flatten()) {
            new.arenas_mut().swap_with_slice(old.arenas_mut());
        }
        self.instances = successors;
        self.model = model.clone();
        Ok(())
    }

    fn call<'a>(
        &'a mut self,
        method: &str,
        inputs: &mut dyn Iterator<Item = TensorView<'_>>,
        options: CallOptions<'_, 'a, '_>,
    ) -> Result<Outputs<'a>> {
        let (instance, mut context) = self.prepare_call(method, options.token, options.profile)?;
        instance.run(inputs, options.buffers, &mut context)
    }

    /// The instance that runs `method`, and what it runs with.
    pub(crate) fn prepare_call<'a: 'c, 'c>(
        &'a mut self,
        method: &str,
        token: Option<&'c CancelToken>,
        profile: Option<&'c Profile>,
    ) -> Result<(&'a mut Instance, RunContext<'c>)> {
        let common = self.model.common();
        if common.program.methods().get(self.last).is_none_or(|last| last.name != method) {
            self.last = self.model.position(method)?;
        }
        let instance =
            self.shared.instance(&self.model, &mut self.instances, self.last, self.shares_all)?;
        let context = RunContext::new(&common.threads, &mut self.scratch, &common.settings.limits);
        Ok((instance, context.with_profile(profile).with_cancel_token(token)))
    }
}

fn state_len(model: &Model, position: usize) -> usize {
    model.program().methods()[position].arena_sizes.get(STATE_ARENA).copied().unwrap_or(0)
}

impl SharedState {
    /// The instance of the method at `position`, which holds the shared arena if it has a part in it.
    fn instance<'a>(
        &mut self,
        model: &Model,
        instances: &'a mut [Option<Instance>],
        position: usize,
        shares_all: bool,
    ) -> Result<&'a mut Instance> {
        let plan = model.method_at(position)?.plan();
        if (shares_all || plan.shares_state) && state_len(model, position) > 0 {
            return self.lend(model, instances, position);
        }
        match &mut instances[position] {
            Some(instance) => Ok(instance),
            vacant => Ok(vacant.insert(Instance::new(Arc::clone(plan))?)),
        }
    }

    /// The instance of the method at `position`, holding the shared arena.
    fn lend<'a>(
        &mut self,
        model: &Model,
        instances: &'a mut [Option<Instance>],
        position: usize,
    ) -> Result<&'a mut Instance> {
        if let Some(holder) = self.holder.and_then(|holder| instances[holder].as_mut()) {
            self.spare = mem::take(&mut holder.arenas_mut()[STATE_ARENA]);
            self.holder = None;
        } else if self.spare.is_empty() {
            let len =
                (0..instances.len()).map(|method| state_len(model, method)).fold(0, usize::max);
            model.settings().limits.check(Limit::ArenaBytes, len, "bytes of shared state")?;
            self.spare = Arena::new(len)?;
        }
        let instance = match &mut instances[position] {
            Some(instance) => {
                instance.arenas_mut()[STATE_ARENA] = mem::take(&mut self.spare);
                instance
            }
            vacant => {
                let plan = model.method_at(position)?.plan();
                let instance = vacant.insert(Instance::blank(Arc::clone(plan))?);
                instance.arenas_mut()[STATE_ARENA] = mem::take(&mut self.spare);
                plan.memory.initialise(instance.arenas_mut(), |slot| {
                    slot.arena != STATE_ARENA || self.initialised.insert(slot.offset)
                });
                instance
            }
        };
        self.holder = Some(position);
        Ok(instance)
    }
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Session").field("model", &self.model).finish_non_exhaustive()
    }
}
