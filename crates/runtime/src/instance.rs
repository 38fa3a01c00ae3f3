//! The interpreter: one instance of a prepared method, and the loop that runs it.

use std::sync::Arc;
use std::time::Instant;

use unladen_backend_api::internal::contain_panic;
use unladen_backend_api::{
    Args, Delegate, DelegateInstance, Error, ErrorKind, Result, RunContext, Work,
};
use unladen_tensor::store::{Arena, Argument, Store};
use unladen_tensor::{Access, Scalar, ScalarType, TensorView};

use crate::number::Number;
use crate::plan::{Call, Plan, Step, Target};
use crate::{Outputs, contract, inputs};

/// What one caller of a method needs to itself: arenas, current shapes, and delegates' plans.
pub struct Instance {
    plan: Arc<Plan>,
    store: Store,
    delegates: Vec<Box<dyn DelegateInstance>>,
    numbers: Vec<Number>,
    /// A call that failed or panicked leaves loop counters and shapes part-way.
    interrupted: bool,
    /// A delegate that panicked, and so has to be replaced before it runs again.
    broken: Option<usize>,
}

impl Instance {
    /// An instance whose state has its initial values.
    pub fn new(plan: Arc<Plan>) -> Result<Self> {
        let mut instance = Self::with_arenas(Arc::clone(&plan), plan.memory.allocate()?)?;
        plan.memory.initialise(instance.arenas_mut(), |_| true);
        Ok(instance)
    }

    pub(crate) fn with_arenas(plan: Arc<Plan>, arenas: Vec<Arena>) -> Result<Self> {
        // Initial values are copied from the files before any call looks at them.
        plan.guard.require_unchanged()?;
        let delegates = plan.delegates.iter().map(instantiate);
        Ok(Self {
            store: Store::new(Arc::clone(&plan.values), arenas),
            delegates: delegates.collect::<Result<_>>()?,
            numbers: vec![Scalar::Int(0).into(); plan.outputs.len()],
            interrupted: false,
            broken: None,
            plan,
        })
    }

    pub(crate) fn arenas_mut(&mut self) -> &mut [Arena] {
        self.store.arenas_mut()
    }

    /// Copies the inputs in, and runs the method.
    pub fn run<'i>(
        &mut self,
        inputs: &mut dyn Iterator<Item = TensorView<'i>>,
        context: &mut RunContext<'_>,
    ) -> Result<Outputs<'_>> {
        self.plan.guard.check(context.threads())?;
        if std::mem::replace(&mut self.interrupted, true) {
            self.store.restore();
        }
        let outcome =
            self.mend().and_then(|()| self.bind(inputs)).and_then(|()| self.interpret(context));
        let plan = &*self.plan;
        // A file may have changed during the call, which would also explain any other failure.
        plan.guard.check(context.threads())?;
        let outputs = outcome.and_then(|()| {
            self.interrupted = false;
            Outputs::new(&plan.signature, self.store.args(&plan.outputs)?, &mut self.numbers)
        });
        outputs.map_err(|error| error.within(&plan.label))
    }

    fn mend(&mut self) -> Result<()> {
        if let Some(broken) = self.broken {
            let fresh = instantiate(&self.plan.delegates[broken])?;
            self.broken = None;
            let old = std::mem::replace(&mut self.delegates[broken], fresh);
            contain_panic(move || {
                drop(old);
                Ok(())
            })?;
        }
        Ok(())
    }

    fn bind(&mut self, inputs: &mut dyn Iterator<Item = TensorView<'_>>) -> Result<()> {
        let signature = &self.plan.signature;
        let mut given = 0;
        for ((port, &value), input) in
            signature.inputs().iter().zip(&self.plan.inputs).zip(&mut *inputs)
        {
            inputs::bind(&mut self.store, value, port, &input)
                .map_err(|error| error.within(signature.input_label(given)))?;
            given += 1;
        }
        given += inputs.count();
        let expected = signature.inputs().len();
        if given != expected {
            let problem = format!(
                "the number of inputs is {given}, not {expected}; the method is {signature}"
            );
            return Err(Error::new(ErrorKind::InvalidInput, problem));
        }
        contract::check_conditions(signature, &self.plan.inputs, &mut self.store)
    }

    fn interpret(&mut self, context: &mut RunContext<'_>) -> Result<()> {
        let (plan, mut next) = (&*self.plan, 0);
        let spare_arenas = self.store.arenas_mut().len() - plan.fallbacks.len();
        let fall_back = |number: usize, store: &mut Store, context: &mut RunContext<'_>| {
            contain_panic(|| plan.fallbacks[number].run(spare_arenas + number, store, context))
        };
        while let Some(step) = plan.steps.get(next) {
            let jump = context.count_instruction().and_then(|()| match step {
                // A view that failed once is not tried again, since its error allocates.
                &Step::Call(Call { target: Target::View(_, number), .. })
                    if !self.store.arenas_mut()[spare_arenas + number].is_empty() =>
                {
                    fall_back(number, &mut self.store, context).map(|()| None)
                }
                Step::Call(call) => {
                    let args = self.store.args(&plan.arguments[call.arguments.clone()])?;
                    let outcome = contain_panic(|| {
                        Ok(run_call(plan, call, &args, &mut self.delegates, context))
                    });
                    if let (Err(_), &Target::Delegate(instance)) = (&outcome, &call.target) {
                        self.broken = Some(instance);
                    }
                    match (outcome?, &call.target) {
                        (Err(_), &Target::View(_, number)) => {
                            fall_back(number, &mut self.store, context)
                        }
                        (outcome, _) => outcome,
                    }
                    .map(|()| None)
                }
                &Step::Move { source, target } => {
                    Ok(self.store.alias(source, target).map(|()| None)?)
                }
                &Step::JumpUnless { condition, target } => {
                    Ok((!holds(&mut self.store, condition)?).then_some(target))
                }
                Step::Assert { condition, record } => match holds(&mut self.store, *condition)? {
                    true => Ok(None),
                    false => Err(contract::failed_assertion(&plan.signature, record)),
                },
                Step::Nothing => Ok(None),
            });
            next = jump.map_err(|error| error.within(plan.step_label(next)))?.unwrap_or(next + 1);
        }
        Ok(())
    }
}

fn instantiate(delegate: &Arc<dyn Delegate>) -> Result<Box<dyn DelegateInstance>> {
    contain_panic(|| Arc::clone(delegate).instantiate())
}

fn run_call(
    plan: &Plan,
    call: &Call,
    args: &Args<'_>,
    delegates: &mut [Box<dyn DelegateInstance>],
    context: &mut RunContext<'_>,
) -> Result<()> {
    let timing = context.profile().map(|profile| (profile, Instant::now()));
    match &call.target {
        Target::Kernel(kernel) | Target::View(kernel, _) => kernel.run(args, context)?,
        &Target::Delegate(instance) => delegates[instance].run(args, context)?,
    }
    if let Some((profile, start)) = timing {
        let layouts = || (0..args.len()).filter_map(|position| args.layout(position).ok());
        profile.record(start, Work::default(), || {
            let layouts: Vec<_> = layouts().map(|layout| layout.to_string()).collect();
            (plan.names[call.name].clone(), layouts.join(" "))
        });
    }
    Ok(())
}

fn holds(store: &mut Store, condition: usize) -> Result<bool> {
    let argument = [Argument { value: condition, access: Access::Read }];
    let args = store.args(&argument)?;
    if !args.is_tensor(0) {
        return Ok(args.bool(0)?);
    }
    match args.tensor(0)? {
        tensor if tensor.dtype() == ScalarType::Bool => Ok(!tensor.bytes().contains(&0)),
        tensor => Err(Error::malformed(format!("the condition is {}, not bool", tensor.layout()))),
    }
}
