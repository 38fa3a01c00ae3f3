//! Turns instructions into steps, by asking the registry for each operator and backend.

use std::sync::Arc;

use unladen_backend_api::internal::contain_panic;
use unladen_backend_api::{
    Blob, Delegate, Error, ErrorKind, InitContext, Kernel, Operator, OperatorCall, Result,
};
use unladen_program::description::AssertionRecord;
use unladen_program::model::{self, Instruction, Method, Value};
use unladen_tensor::store::Argument;
use unladen_tensor::{Access, Tensor};

use super::{Call, Constants, Fallback, Step, Target, call_label};
use crate::state::StateFinder;

/// The fields of a [`Plan`](super::Plan) that come from the instructions.
pub(super) struct Steps {
    pub(super) steps: Vec<Step>,
    pub(super) arguments: Vec<Argument>,
    pub(super) delegates: Vec<Arc<dyn Delegate>>,
    pub(super) fallbacks: Vec<Fallback>,
    pub(super) names: Vec<String>,
    pub(super) views: Vec<View>,
}

/// A step that copies `source` to its last argument, and what could run instead.
pub(super) struct View {
    pub(super) step: usize,
    pub(super) source: usize,
    pub(super) kernel: Box<dyn Kernel>,
}

struct Builder<'a> {
    method: &'a Method,
    constants: &'a Constants,
    context: &'a InitContext<'a>,
    operators: Vec<Option<&'a dyn Operator>>,
    /// The latest instance of each of the method's delegates.
    instances: Vec<Option<usize>>,
    /// Which values a move can replace, so that they are not constants.
    moved: Vec<bool>,
    built: Steps,
}

impl Steps {
    /// Goes in instruction order, which is the order in which backends claim from the budget.
    pub(super) fn prepare(
        method: &Method,
        constants: &Constants,
        context: &InitContext<'_>,
    ) -> Result<Self> {
        let mut names: Vec<_> = method.operators.iter().map(model::Operator::full_name).collect();
        let operators =
            names.iter().map(|name| context.settings().registry.operator(name)).collect();
        names.extend(method.delegates.iter().map(|delegate| delegate.backend.clone()));
        let mut moved = vec![false; method.values.len()];
        for instruction in &method.instructions {
            if let &Instruction::Move { target, .. } = instruction {
                moved[target] = true;
            }
        }
        let steps = Vec::with_capacity(method.instructions.len());
        let built = Self {
            steps,
            arguments: Vec::new(),
            delegates: Vec::new(),
            fallbacks: Vec::new(),
            names,
            views: Vec::new(),
        };
        let instances = vec![None; method.delegates.len()];
        let mut builder =
            Builder { method, constants, context, operators, instances, moved, built };
        for (number, instruction) in method.instructions.iter().enumerate() {
            let step = builder.step(number, instruction)?;
            builder.built.steps.push(step);
        }
        builder.built.refuse_endless_loops(method)?;
        Ok(builder.built)
    }

    /// Turns the jumps that stand for assertions into checks.
    pub(super) fn add_assertions(
        &mut self,
        method: &Method,
        assertions: &[AssertionRecord],
    ) -> Result<()> {
        for record in assertions {
            let number = record.instruction;
            self.steps[number] = match self.steps.get(number) {
                Some(&Step::JumpUnless { condition, target })
                    if target == number + 1
                        && matches!(method.values[condition], Value::Scalar(_)) =>
                {
                    Step::Assert { condition, record: Box::new(record.clone()) }
                }
                _ => return Err(Error::malformed(format!("instruction {number} is no assertion"))),
            };
        }
        Ok(())
    }

    /// Whether a call can depend on the calls before it.
    pub(super) fn keep_state(&self, method: &Method) -> bool {
        if self.delegates.iter().any(|delegate| delegate.keeps_state()) {
            return true;
        }
        let mut finder = StateFinder::new(method);
        let mut instructions = method.instructions.iter().zip(&self.steps);
        instructions.any(|(it, step)| !finder.visit(it, self.arguments_of(step)).is_empty())
    }

    /// The arguments of a step, if it is a call.
    pub(super) fn arguments_of(&self, step: &Step) -> &[Argument] {
        match step {
            Step::Call(call) => &self.arguments[call.arguments.clone()],
            _ => &[],
        }
    }

    /// Each value that a step touches, the items of lists included.
    pub(super) fn values_of(
        &self,
        method: &Method,
        step: &Step,
    ) -> impl Iterator<Item = (usize, Access)> {
        self.arguments_of(step).iter().flat_map(|&Argument { value, access }| {
            [value]
                .into_iter()
                .chain(method.values[value].items())
                .map(move |value| (value, access))
        })
    }

    /// The limit on instructions would end such a loop too, but only after millions of kernels.
    fn refuse_endless_loops(&self, method: &Method) -> Result<()> {
        let mut last_change = vec![None; method.values.len()];
        for (number, step) in self.steps.iter().enumerate() {
            for argument in self.arguments_of(step).iter().filter(|arg| arg.access != Access::Read)
            {
                last_change[argument.value] = Some(number);
            }
            match *step {
                Step::Move { target, .. } => last_change[target] = Some(number),
                Step::JumpUnless { condition, target }
                    if target <= number && last_change[condition] < Some(target) =>
                {
                    return Err(Error::malformed(format!(
                        "instruction {number} loops back to {target} on a condition that the loop \
                         never changes"
                    )));
                }
                _ => {}
            }
        }
        Ok(())
    }
}

impl Builder<'_> {
    fn step(&mut self, number: usize, instruction: &Instruction) -> Result<Step> {
        let start = self.built.arguments.len();
        let (name, target) = match *instruction {
            Instruction::Kernel { operator, ref args } => {
                (operator, self.call(args, |this| this.kernel(operator, args)))
            }
            // Its planned scratch goes unused, since the run context lends scratch to every delegate.
            Instruction::Delegate { delegate, ref args, .. } => (
                self.operators.len() + delegate,
                self.call(args, |this| this.delegate(delegate, args)),
            ),
            Instruction::Move { source, target } => return Ok(Step::Move { source, target }),
            Instruction::JumpIfFalse { condition, target } => {
                return Ok(Step::JumpUnless { condition, target });
            }
            Instruction::Free { .. } => return Ok(Step::Nothing),
        };
        let target =
            target.map_err(|error| error.within(call_label(number, &self.built.names[name])))?;
        Ok(Step::Call(Call { target, arguments: start..self.built.arguments.len(), name }))
    }

    fn call(
        &mut self,
        args: &[usize],
        prepare: impl FnOnce(&mut Self) -> Result<Target>,
    ) -> Result<Target> {
        // Later passes visit each item of a list at each use, so one long list can cost a lot.
        for &arg in args {
            self.context.count_operands(1 + self.method.values[arg].items().count())?;
        }
        contain_panic(|| prepare(self))
    }

    fn kernel(&mut self, operator: usize, args: &[usize]) -> Result<Target> {
        let operator = self.operators[operator].ok_or_else(not_registered)?;
        let parameters = operator.parameters();
        let access = parameters.as_slice();
        // All but prim ops repeat their return value.
        if !(access.len()..=access.len() + 1).contains(&args.len()) {
            return Err(Error::malformed(format!(
                "it has {} arguments, but the operator has {} parameters",
                args.len(),
                access.len()
            )));
        }
        let arguments = args.iter().zip(access).map(|(&value, &access)| Argument { value, access });
        self.built.arguments.extend(arguments);
        self.offer_view(operator, &args[..access.len()], access);

        let tensor = |position: usize| self.method.values[*args.get(position)?].as_tensor();
        let layout = |position| Some(tensor(position)?.layout);
        let constant = |position| {
            let tensor = tensor(position).filter(|tensor| tensor.slot.is_none())?;
            let bytes =
                self.constants.get(args[position]).filter(|_| !self.moved[args[position]])?;
            Tensor::from_bytes(tensor.layout, bytes.clone()).ok()
        };
        operator.prepare(&OperatorCall::new(&layout, &constant), self.context).map(Target::Kernel)
    }

    fn offer_view(&mut self, operator: &dyn Operator, args: &[usize], access: &[Access]) {
        let (&[first, .., out], [Access::Read, .., Access::Write]) = (args, access) else { return };
        let source = match &self.method.values[first] {
            Value::Tensors(items) if items.len() == 1 => items[0],
            _ => first,
        };
        let layout = |value: usize| Some(self.method.values[value].as_tensor()?.layout);
        let kind = |value| layout(value).map(|layout| (layout.dtype(), layout.numel()));
        let at = |position| layout(if position == 0 { source } else { *args.get(position)? });
        if kind(source) == kind(out)
            && let Some(kernel) = operator.prepare_view(&OperatorCall::new(&at, &|_| None))
        {
            self.built.views.push(View { step: self.built.steps.len(), source, kernel });
        }
    }

    fn delegate(&mut self, number: usize, args: &[usize]) -> Result<Target> {
        let delegates = &mut self.built.delegates;
        let instance = match self.instances[number] {
            Some(instance) if delegates[instance].keeps_state() => instance,
            // Each call site has an instance of its own, to remember its own shapes. It is also
            // prepared on its own, so that the limits count the memory of every instance.
            _ => {
                delegates.push(init(&self.method.delegates[number], self.context)?);
                delegates.len() - 1
            }
        };
        self.instances[number] = Some(instance);
        let argument = |(position, &value): (usize, &usize)| {
            let access = match self.method.values[value] {
                _ if !delegates[instance].writes(position) => Access::Read,
                Value::Scalar(_) => Access::Assign,
                _ => Access::Write,
            };
            Argument { value, access }
        };
        self.built.arguments.extend(args.iter().enumerate().map(argument));
        Ok(Target::Delegate(instance))
    }
}

fn init(delegate: &model::Delegate, context: &InitContext<'_>) -> Result<Arc<dyn Delegate>> {
    let _span = tracing::trace_span!("init", backend = delegate.backend).entered();
    let backend =
        context.settings().registry.backend(&delegate.backend).ok_or_else(not_registered)?;
    let blob = Blob::new(&delegate.blob, &delegate.compile_specs);
    context.count_blob(backend, blob)?;
    backend.init(blob, context)
}

fn not_registered() -> Error {
    Error::new(ErrorKind::Missing, "it is not in the registry")
}
