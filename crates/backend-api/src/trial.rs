//! Runs one blob with no program around it.

use std::fmt;
use std::sync::Arc;

use unladen_data_map::NamedDataMap;
use unladen_tensor::store::{Arena, Argument, Storage, Store, Values};
use unladen_tensor::{Access, Layout, Tensor};
use unladen_threads::Threads;

use crate::init_context::Budget;
use crate::run_context::Scratch;
use crate::{
    Backend, Blob, DelegateInstance, InitContext, Limits, Profile, ProfileEvent, Result,
    RunContext, Settings,
};

/// One instance of a blob, for the tests of a backend.
pub struct Trial {
    instance: Box<dyn DelegateInstance>,
    limits: Limits,
    threads: Threads,
    scratch: Scratch,
    events: Vec<ProfileEvent>,
}

impl Trial {
    /// Has `backend` prepare `blob` with these weights, as a method named `forward` would.
    pub fn new(
        backend: &dyn Backend,
        blob: Blob<'_>,
        data: &dyn NamedDataMap,
        settings: &Settings,
    ) -> Result<Self> {
        let budget = Budget::default();
        let context = InitContext::new(settings, data, &budget, "forward");
        Ok(Self {
            instance: backend.init(blob, &context)?.instantiate()?,
            limits: settings.limits,
            threads: Threads::serial(),
            scratch: Scratch::default(),
            events: Vec::new(),
        })
    }

    /// Runs later calls on `threads`, and not on the caller alone.
    pub fn set_threads(&mut self, threads: Threads) {
        self.threads = threads;
    }

    /// Calls the delegate with `inputs`, followed by a dynamic output for each of the `bounds`.
    pub fn run(&mut self, inputs: &[Tensor], bounds: &[Layout]) -> Result<Vec<Tensor>> {
        let mut values = Values::default();
        let mut arguments = Vec::new();
        let mut arenas = Vec::new();
        for input in inputs {
            let storage = Storage::Constant(input.bytes().clone());
            let value = values.push_tensor(*input.layout(), false, storage);
            arguments.push(Argument { value, access: Access::Read });
        }
        for &bound in bounds {
            let value =
                values.push_tensor(bound, true, Storage::Arena { arena: arenas.len(), offset: 0 });
            arguments.push(Argument { value, access: Access::Write });
            arenas.push(Arena::new(bound.byte_len())?);
        }
        let mut store = Store::new(Arc::new(values), arenas);

        let profile = Profile::default();
        let context = RunContext::new(&self.threads, &mut self.scratch, &self.limits);
        self.instance.run(&store.args(&arguments)?, &mut context.with_profile(Some(&profile)))?;
        self.events = profile.into_events();

        for argument in &mut arguments {
            argument.access = Access::Read;
        }
        let args = store.args(&arguments)?;
        (inputs.len()..args.len()).map(|position| Ok(args.tensor(position)?.to_tensor()?)).collect()
    }

    /// The steps that the delegate recorded in the last call.
    pub fn events(&self) -> &[ProfileEvent] {
        &self.events
    }
}

impl fmt::Debug for Trial {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Trial").finish_non_exhaustive()
    }
}
