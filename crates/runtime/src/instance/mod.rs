//! The interpreter: one instance of a prepared method, and the loop that runs it.

mod running;

use std::mem;
use std::sync::Arc;
use std::time::Instant;

use unladen_backend_api::internal::{Progress, Turn, contain_panic};
use unladen_backend_api::{
    Args, Delegate, DelegateInstance, Error, ErrorKind, Result, RunContext, Work,
};
use unladen_tensor::store::{Arena, Argument, Loans, Store};
use unladen_tensor::{Access, Scalar, ScalarType, TensorView};

pub(crate) use self::running::Running;
use crate::call_options::check_buffers;
use crate::number::Number;
use crate::plan::{Call, Plan, Step, Target};
use crate::{OutputBuffer, Outputs, PortKind, contract, inputs};

/// What one caller of a method needs to itself: arenas, current shapes, and delegates' plans.
pub struct Instance {
    plan: Arc<Plan>,
    machine: Machine,
    numbers: Vec<Number>,
    /// Always empty. It is kept for its allocation.
    loans: Loans<'static>,
    /// A call that failed or panicked leaves loop counters and shapes part-way.
    interrupted: bool,
}

/// What the steps change.
struct Machine {
    store: Store,
    delegates: Vec<Box<dyn DelegateInstance>>,
    /// A delegate that panicked, and so has to be replaced before it runs again.
    broken: Option<usize>,
}

/// What comes after a step.
enum Next {
    Following,
    Jump(usize),
    /// The same step, once a batch has multiplied its rows.
    Wait,
}

impl Instance {
    /// An instance whose state has its initial values.
    pub fn new(plan: Arc<Plan>) -> Result<Self> {
        let mut instance = Self::blank(Arc::clone(&plan))?;
        plan.memory.initialise(instance.arenas_mut(), |_| true);
        Ok(instance)
    }

    /// An instance whose arenas are all zeros.
    pub(crate) fn blank(plan: Arc<Plan>) -> Result<Self> {
        // Initial values are copied from the files before any call looks at them.
        plan.guard.require_unchanged()?;
        let delegates = plan.steps.tables.delegates.iter().map(instantiate);
        let machine = Machine {
            store: Store::new(Arc::clone(&plan.values), plan.memory.allocate()?),
            delegates: delegates.collect::<Result<_>>()?,
            broken: None,
        };
        let numbers = vec![Scalar::Int(0).into(); plan.outputs.len()];
        Ok(Self { plan, machine, numbers, loans: Loans::default(), interrupted: false })
    }

    /// The program's own arenas, which hold all state.
    pub(crate) fn arenas_mut(&mut self) -> &mut [Arena] {
        &mut self.machine.store.arenas_mut()[..self.plan.memory.resident_arenas]
    }

    /// Runs the method, and leaves the outputs that have one of `buffers` there.
    pub fn run<'a, 'i>(
        &'a mut self,
        inputs: &mut dyn Iterator<Item = TensorView<'i>>,
        buffers: &'a mut [OutputBuffer<'_>],
        context: &mut RunContext<'_>,
    ) -> Result<Outputs<'a>> {
        self.get_ready(buffers, context)?;
        let Self { plan, machine, loans, .. } = self;
        let mut lent = mem::take(loans).end();
        lend_buffers(plan, buffers, &mut lent);
        let outcome = machine
            .start(plan, inputs, &mut lent)
            .and_then(|()| machine.proceed(plan, &mut 0, None, &mut lent, context));
        *loans = lent.end();
        self.conclude(outcome.map(drop), buffers, context)
    }

    fn get_ready(
        &mut self,
        buffers: &mut [OutputBuffer<'_>],
        context: &RunContext<'_>,
    ) -> Result<()> {
        let plan = &self.plan;
        check_buffers(&plan.signature, buffers).map_err(|error| error.within(&plan.label))?;
        plan.guard.check(context.threads())?;
        if mem::replace(&mut self.interrupted, true) {
            self.machine.store.restore();
        }
        Ok(())
    }

    /// The outputs of a call whose steps have ended with `outcome`.
    fn conclude<'a>(
        &'a mut self,
        outcome: Result<()>,
        buffers: &'a mut [OutputBuffer<'_>],
        context: &RunContext<'_>,
    ) -> Result<Outputs<'a>> {
        let Self { plan, machine, numbers, interrupted, .. } = self;
        let in_method = |error: Error| error.within(&plan.label);
        // A file may have changed during the call, which would also explain any other failure.
        plan.guard.check(context.threads())?;
        outcome.map_err(in_method)?;
        *interrupted = false;

        let values = machine.store.args(&plan.outputs).map_err(|error| in_method(error.into()))?;
        let outputs = Outputs::new(&plan.signature, values, numbers).map_err(in_method)?;
        outputs.deliver(buffers).map_err(in_method)
    }
}

/// Lends each buffer that can stand in for the arena of its output.
fn lend_buffers<'a>(plan: &Plan, buffers: &'a mut [OutputBuffer<'_>], loans: &mut Loans<'a>) {
    for buffer in buffers {
        let port = &plan.signature.outputs()[buffer.position];
        if let Some(arena) = plan.memory.output_arenas[buffer.position]
            && let PortKind::Tensor(bound) | PortKind::Bounded(bound) = &port.kind
            && buffer.can_hold(bound)
        {
            buffer.is_lent = true;
            loans.lend_mut(arena, buffer.bytes);
        }
    }
}

impl Machine {
    fn start<'a, 'i: 'a>(
        &mut self,
        plan: &Plan,
        inputs: &mut dyn Iterator<Item = TensorView<'i>>,
        loans: &mut Loans<'a>,
    ) -> Result<()> {
        self.mend(plan)?;
        self.bind(plan, inputs, loans)
    }

    /// Runs the steps from `position` on. With a `turn`, it stops at one that waits for a batch.
    fn proceed(
        &mut self,
        plan: &Plan,
        position: &mut usize,
        mut turn: Option<Turn<'_>>,
        loans: &mut Loans<'_>,
        context: &mut RunContext<'_>,
    ) -> Result<Progress> {
        while let Some((step, source)) = plan.steps.list.get(*position) {
            let turn =
                turn.as_mut().map(|turn| Turn { rows: turn.rows, result: turn.result.take() });
            let has_begun = turn.as_ref().is_some_and(|turn| turn.result.is_some());
            let next = context
                .count_instructions(if has_begun { 0 } else { source.instruction_count() })
                .and_then(|()| self.step(plan, step, turn, loans, context))
                .map_err(|error| plan.steps.blame(*position, error))?;
            match next {
                Next::Following => *position += 1,
                Next::Jump(target) => *position = target,
                Next::Wait => return Ok(Progress::Waiting),
            }
        }
        Ok(Progress::Finished)
    }

    fn mend(&mut self, plan: &Plan) -> Result<()> {
        if let Some(broken) = self.broken {
            let fresh = instantiate(&plan.steps.tables.delegates[broken])?;
            self.broken = None;
            let old = mem::replace(&mut self.delegates[broken], fresh);
            contain_panic(move || {
                drop(old);
                Ok(())
            })?;
        }
        Ok(())
    }

    fn bind<'a, 'i: 'a>(
        &mut self,
        plan: &Plan,
        inputs: &mut dyn Iterator<Item = TensorView<'i>>,
        loans: &mut Loans<'a>,
    ) -> Result<()> {
        let signature = &plan.signature;
        let expected = signature.inputs().len();
        let mut given = 0;
        for input in inputs {
            if given < expected {
                inputs::bind(plan, given, &input, &mut self.store, loans)
                    .map_err(|error| error.within(signature.input_label(given)))?;
            }
            given += 1;
        }
        if given != expected {
            let problem = format!(
                "the number of inputs is {given}, not {expected}; the method is {signature}"
            );
            return Err(Error::new(ErrorKind::InvalidInput, problem));
        }
        contract::check_conditions(signature, &plan.inputs, &mut self.store)
    }

    fn step(
        &mut self,
        plan: &Plan,
        step: &Step,
        turn: Option<Turn<'_>>,
        loans: &mut Loans<'_>,
        context: &mut RunContext<'_>,
    ) -> Result<Next> {
        match *step {
            Step::Call(ref call) => {
                if self.call_target(plan, call, turn, loans, context)? == Progress::Waiting {
                    return Ok(Next::Wait);
                }
            }
            Step::Move { source, target } => self.store.alias(source, target)?,
            Step::JumpUnless { condition, target } => {
                if !self.holds(condition, loans)? {
                    return Ok(Next::Jump(target));
                }
            }
            Step::Assert { condition, ref record } => {
                if !self.holds(condition, loans)? {
                    return Err(contract::failed_assertion(&plan.signature, record));
                }
            }
            Step::Nothing => {}
        }
        Ok(Next::Following)
    }

    fn call_target(
        &mut self,
        plan: &Plan,
        call: &Call,
        turn: Option<Turn<'_>>,
        loans: &mut Loans<'_>,
        context: &mut RunContext<'_>,
    ) -> Result<Progress> {
        let tables = &plan.steps.tables;
        let args = self.store.args_with(&tables.arguments[call.arguments.clone()], loans)?;
        let timing = context.profile().map(|profile| (profile, Instant::now()));
        let finished = |()| Progress::Finished;
        let progress = match call.target {
            Target::Kernel(ref kernel) => {
                contain_panic(|| kernel.run(&args, context)).map(finished)?
            }
            Target::Delegate(instance) => {
                self.broken = Some(instance);
                let outcome = contain_panic(|| {
                    let delegate = &mut self.delegates[instance];
                    Ok(match turn {
                        Some(turn) => delegate.take_turn(&args, turn, context),
                        None => delegate.run(&args, context).map(finished),
                    })
                })?;
                self.broken = None;
                outcome?
            }
            Target::Lifted => return Err(Error::unsupported("its blob was not compiled")),
        };
        if let Some((profile, start)) = timing {
            let describe = || (tables.names[call.name].to_string(), layouts(&args));
            profile.record(start, Work::default(), describe);
        }
        Ok(progress)
    }

    fn holds(&mut self, condition: usize, loans: &mut Loans<'_>) -> Result<bool> {
        let argument = [Argument { value: condition, access: Access::Read }];
        let args = self.store.args_with(&argument, loans)?;
        if !args.is_tensor(0) {
            return Ok(args.bool(0)?);
        }
        let tensor = args.tensor(0)?;
        if tensor.dtype() != ScalarType::Bool {
            return Err(Error::malformed(format!(
                "the condition is {}, not bool",
                tensor.layout()
            )));
        }
        Ok(!tensor.bytes().contains(&0))
    }
}

fn instantiate(delegate: &Arc<dyn Delegate>) -> Result<Box<dyn DelegateInstance>> {
    contain_panic(|| Arc::clone(delegate).instantiate())
}

fn layouts(args: &Args<'_>) -> String {
    let layouts = (0..args.len()).filter_map(|position| args.layout(position).ok());
    layouts.map(|layout| layout.to_string()).collect::<Vec<_>>().join(" ")
}
