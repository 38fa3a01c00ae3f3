//! Prepares each instruction by itself, by asking the registry for its operator or backend.

use std::sync::Arc;

use unladen_backend_api::internal::{Known, Lift, LiftCall, contain_panic, instruction_label};
use unladen_backend_api::{Blob, Error, ErrorKind, InitContext, Operator, OperatorCall, Result};
use unladen_program::description::AssertionRecord;
use unladen_program::model::{Instruction, Method, Value};
use unladen_tensor::store::Argument;
use unladen_tensor::{Access, Tensor};

use super::known::Knowledge;
use super::{Call, Constants, Step, Tables, Target};
use crate::state::StateFinder;

pub(super) struct Instructions {
    /// How each instruction runs by itself. Jumps go to instructions.
    pub(super) steps: Vec<Step>,
    /// How each can be part of a region instead.
    pub(super) lifts: Vec<Option<Lift>>,
    pub(super) tables: Tables,
    /// What all instructions touch that can change, end to end, and where those of each start.
    uses: Vec<Argument>,
    use_starts: Vec<usize>,
}

struct Preparer<'a> {
    method: &'a Method,
    knowledge: Knowledge<'a>,
    context: &'a InitContext<'a>,
    operators: Vec<Option<&'a dyn Operator>>,
    should_lift: bool,
    /// The latest instance of each of the method's delegates.
    instances: Vec<Option<usize>>,
    tables: Tables,
}

impl Instructions {
    /// Goes in instruction order, which is the order in which backends claim from the budget.
    pub(super) fn prepare(
        method: &Method,
        constants: &Constants,
        fusion: bool,
        context: &InitContext<'_>,
    ) -> Result<Self> {
        let registry = &context.settings().registry;
        let mut names: Vec<Arc<str>> =
            method.operators.iter().map(|operator| operator.full_name().into()).collect();
        let operators: Vec<_> = names.iter().map(|name| registry.operator(name)).collect();
        names.extend(method.delegates.iter().map(|delegate| delegate.backend.as_str().into()));
        let mut preparer = Preparer {
            method,
            knowledge: Knowledge::new(method, constants, &operators),
            context,
            operators,
            should_lift: fusion && registry.compiler().is_some(),
            instances: vec![None; method.delegates.len()],
            tables: Tables { names, ..Tables::default() },
        };
        let mut steps = Vec::with_capacity(method.instructions.len());
        let mut lifts = Vec::with_capacity(method.instructions.len());
        let mut uses = Vec::new();
        let mut use_starts = vec![0];
        for (number, instruction) in method.instructions.iter().enumerate() {
            let (step, lift) = preparer.prepare(number, instruction)?;
            preparer.tables.for_each_use(method, &step, |used| {
                if used.access != Access::Read || preparer.knowledge.can_change(used.value) {
                    uses.push(used);
                }
            });
            use_starts.push(uses.len());
            steps.push(step);
            lifts.push(lift);
        }
        let instructions = Self { steps, lifts, tables: preparer.tables, uses, use_starts };
        instructions.refuse_endless_loops(method)?;
        Ok(instructions)
    }

    /// What an instruction touches that can change, the items of lists included.
    pub(super) fn uses(&self, number: usize) -> &[Argument] {
        &self.uses[self.use_starts[number]..self.use_starts[number + 1]]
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

    /// The values through which state is written.
    pub(super) fn written_state(&self, method: &Method) -> Vec<usize> {
        let mut finder = StateFinder::new(method);
        let pairs = method.instructions.iter().zip(&self.steps);
        pairs.flat_map(|(it, step)| finder.visit(it, self.tables.arguments_of(step))).collect()
    }

    /// Each instruction that calls a delegate, with each position that this writes.
    pub(super) fn delegate_outputs(&self, method: &Method) -> Vec<(usize, usize)> {
        let mut outputs = Vec::new();
        for (number, step) in self.steps.iter().enumerate() {
            if let Instruction::Delegate { .. } = method.instructions[number] {
                let arguments = self.tables.arguments_of(step).iter().enumerate();
                let written = arguments.filter(|(_, argument)| argument.access != Access::Read);
                outputs.extend(written.map(|(position, _)| (number, position)));
            }
        }
        outputs
    }

    /// Whether a jump can lead to or from the place before each instruction, and the end.
    pub(super) fn run_starts(&self) -> Vec<bool> {
        let mut starts = vec![false; self.steps.len() + 1];
        for (number, step) in self.steps.iter().enumerate() {
            if let &Step::JumpUnless { target, .. } = step {
                starts[target] = true;
                starts[number + 1] = true;
            }
        }
        starts
    }

    /// The limit on instructions would end such a loop too, but only after millions of kernels.
    fn refuse_endless_loops(&self, method: &Method) -> Result<()> {
        let mut last_change = vec![None; method.values.len()];
        for (number, step) in self.steps.iter().enumerate() {
            for argument in self.tables.arguments_of(step) {
                if argument.access != Access::Read {
                    last_change[argument.value] = Some(number);
                }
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

impl Preparer<'_> {
    fn prepare(
        &mut self,
        number: usize,
        instruction: &Instruction,
    ) -> Result<(Step, Option<Lift>)> {
        let start = self.tables.arguments.len();
        let (name, prepared) = match *instruction {
            Instruction::Kernel { operator, ref args } => {
                (operator, contain_panic(|| self.kernel(operator, args)))
            }
            // Its planned scratch goes unused, since the run context lends scratch to every delegate.
            Instruction::Delegate { delegate, ref args, .. } => {
                (self.operators.len() + delegate, contain_panic(|| self.delegate(delegate, args)))
            }
            Instruction::Move { source, target } => {
                return Ok((Step::Move { source, target }, None));
            }
            Instruction::JumpIfFalse { condition, target } => {
                return Ok((Step::JumpUnless { condition, target }, None));
            }
            Instruction::Free { .. } => return Ok((Step::Nothing, None)),
        };
        let label = || instruction_label(number, &self.tables.names[name]);
        let (target, lift) = prepared.map_err(|error| error.within(label()))?;
        let arguments = start..self.tables.arguments.len();
        Ok((Step::Call(Call { target, arguments, name }), lift))
    }

    /// Later stages visit each item of a list at each use, so one long list can cost a lot.
    fn count_operands(&self, args: &[usize]) -> Result<()> {
        let counts = args.iter().map(|&arg| 1 + self.method.values[arg].items().count());
        for count in counts {
            self.context.count_operands(count)?;
        }
        Ok(())
    }

    fn kernel(&mut self, operator: usize, args: &[usize]) -> Result<(Target, Option<Lift>)> {
        self.count_operands(args)?;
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
        self.tables.arguments.extend(arguments);

        let layout = |position: usize| {
            let tensor = self.method.values[*args.get(position)?].as_tensor()?;
            Some(tensor.layout)
        };
        let constant = |position: usize| {
            let bytes = self.knowledge.constant(*args.get(position)?)?;
            Tensor::from_bytes(layout(position)?, bytes.clone()).ok()
        };
        let kernel = operator.prepare(&OperatorCall::new(&layout, &constant), self.context)?;

        let describe = |value| self.knowledge.describe(value);
        let call = LiftCall { arguments: &args[..access.len()], describe: &describe };
        let lift = if self.should_lift { operator.lift(&call, self.context) } else { None };
        Ok((Target::Kernel(kernel), lift))
    }

    fn delegate(&mut self, number: usize, args: &[usize]) -> Result<(Target, Option<Lift>)> {
        self.count_operands(args)?;
        let stateful = self.instances[number].filter(|&it| self.tables.delegates[it].keeps_state());
        if let Some(instance) = stateful {
            return Ok((self.call_instance(instance, args), None));
        }

        // Each call site has an instance of its own, to remember its own shapes. It is also
        // prepared on its own, so that the limits count the memory of every instance.
        let delegate = &self.method.delegates[number];
        let _span = tracing::trace_span!("init", backend = delegate.backend).entered();
        let registry = &self.context.settings().registry;
        let backend = registry.backend(&delegate.backend).ok_or_else(not_registered)?;
        let blob = Blob::new(&delegate.blob, &delegate.compile_specs);
        self.context.count_blob(backend, blob)?;

        let describe = |value| self.knowledge.describe(value);
        let is_known = |&value: &usize| !matches!(describe(value), Known::Unknown);
        if self.should_lift && args.iter().all(is_known) {
            let call = LiftCall { arguments: args, describe: &describe };
            if let Some(lift) = backend.lift(blob, &call, self.context)? {
                self.tables.arguments.extend(&lift.operands);
                return Ok((Target::Lifted, Some(lift)));
            }
        }
        let instance = self.tables.delegates.len();
        self.tables.delegates.push(backend.init(blob, self.context)?);
        self.instances[number] = Some(instance);
        Ok((self.call_instance(instance, args), None))
    }

    fn call_instance(&mut self, instance: usize, args: &[usize]) -> Target {
        for (position, &value) in args.iter().enumerate() {
            let access = match self.method.values[value] {
                _ if !self.tables.delegates[instance].writes(position) => Access::Read,
                Value::Scalar(_) => Access::Assign,
                _ => Access::Write,
            };
            self.tables.arguments.push(Argument { value, access });
        }
        Target::Delegate(instance)
    }
}

fn not_registered() -> Error {
    Error::new(ErrorKind::Missing, "it is not in the registry")
}
