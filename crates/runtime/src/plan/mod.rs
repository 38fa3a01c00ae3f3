//! Preparing a method: every key, operator and backend is resolved once, into an immutable plan.
//!
//! | Stage | Gives |
//! |---|---|
//! | [`constants`] | The bytes of each weight |
//! | [`instructions`] | A kernel or a delegate for each instruction, and perhaps a lifted form |
//! | [`flow`] | Which tensors only pass from one instruction to others |
//! | [`schedule`] | Which lifted instructions run together |
//! | [`steps`] | One step for each of those regions, and for each other instruction |
//! | [`memory`] | Where each tensor lies |

mod backend_data;
mod constants;
pub(crate) mod extent;
mod flow;
mod instructions;
mod known;
mod lookups;
mod memory;
mod schedule;
mod steps;

use std::ops::Range;
use std::sync::Arc;

use unladen_backend_api::internal::contain_panic;
use unladen_backend_api::{Delegate, Error, InitContext, Kernel, OptionValue, Result};
use unladen_program::Program;
use unladen_program::description::{AssertionRecord, MethodRecord};
use unladen_program::model::Method;
use unladen_tensor::Access;
use unladen_tensor::store::{Argument, Values};

use crate::Signature;
use crate::guard::Guard;
use crate::state::{StateTensor, state_tensors};
use backend_data::{BackendData, Noting};
use constants::Constants;
use flow::Flow;
use instructions::Instructions;
use memory::Memory;
pub(crate) use steps::Steps;

/// What stands for a backend's id in the interpreter's own options.
pub const INTERPRETER: &str = "Interpreter";

/// That id, with the keys of those options.
pub(crate) const OPTIONS: (&str, &[&str]) = (INTERPRETER, &["fusion"]);

/// A prepared method, which all of its instances share.
pub struct Plan {
    /// How errors introduce the method.
    pub(crate) label: String,
    pub(crate) signature: Signature,
    pub(crate) values: Arc<Values>,
    pub(crate) memory: Memory,
    pub(crate) inputs: Vec<usize>,
    pub(crate) outputs: Vec<Argument>,
    pub(crate) steps: Steps,
    pub(crate) state: Vec<StateTensor>,
    /// Each instruction that calls a delegate, with each position that this writes. Sorted.
    pub(crate) delegate_outputs: Vec<(usize, usize)>,
    /// That of the outermost program covers the programs nested in it too.
    pub(crate) guard: Guard,
    keeps_state: bool,
    /// Whether the export says that some of its state is another method's too.
    pub(crate) shares_state: bool,
}

pub(crate) enum Step {
    Call(Call),
    Move { source: usize, target: usize },
    JumpUnless { condition: usize, target: usize },
    Assert { condition: usize, record: Box<AssertionRecord> },
    Nothing,
}

pub(crate) struct Call {
    pub(crate) target: Target,
    /// Of [`Tables::arguments`].
    pub(crate) arguments: Range<usize>,
    /// Of [`Tables::names`].
    pub(crate) name: usize,
}

pub(crate) enum Target {
    Kernel(Box<dyn Kernel>),
    /// Of [`Tables::delegates`].
    Delegate(usize),
    /// A blob that was lifted. It always becomes part of a region.
    Lifted,
}

impl Plan {
    /// Prepares a method of a program that is nested in a blob.
    pub fn nested(program: &Program, method: &Method, context: &InitContext<'_>) -> Result<Self> {
        Self::new(program, method, None, &context.nested()?)
    }

    /// `context` has the caller's data alone.
    pub(crate) fn new(
        program: &Program,
        method: &Method,
        record: Option<&MethodRecord>,
        context: &InitContext<'_>,
    ) -> Result<Self> {
        let _span = tracing::debug_span!("prepare", method = method.name).entered();
        let plan = contain_panic(|| Self::prepare(program, method, record, context));
        plan.map_err(|error| error.within(method_label(program, method)))
    }

    fn prepare(
        program: &Program,
        method: &Method,
        record: Option<&MethodRecord>,
        context: &InitContext<'_>,
    ) -> Result<Self> {
        let signature = Signature::new(method, record)?;
        let fusion = wants_fusion(context)?;
        let reads = context.reads();
        reads.add_file(program.file());
        for delegate in &method.delegates {
            reads.add(None, &program.entry_of(&delegate.blob));
        }
        let constants = Constants::resolve(program, method, context.unnoted_data())?;
        let data = BackendData { caller: context.unnoted_data(), program };
        let noting = Noting { data: &data, reads };
        let context = &context.with_data(&noting, &data);

        let mut instructions = Instructions::prepare(method, &constants, fusion, context)?;
        let is_looked_up = lookups::guard_lookups(method, &constants, &mut instructions, context);
        constants.note(method, &is_looked_up, reads);
        instructions.add_assertions(method, record.map_or(&[], |record| &record.assertions))?;
        let written_state = instructions.written_state(method);
        let delegate_outputs = instructions.delegate_outputs(method);

        let flow =
            if fusion { Flow::trace(method, &instructions) } else { Flow::as_planned(method) };
        let units = schedule::schedule(method, &instructions, &flow);
        let steps = Steps::assemble(method, instructions, &flow, &units, context)?;
        let (memory, values) = Memory::plan(method, &constants, &steps, &flow, context)?;

        let shares_state = record.is_some_and(|record| record.shares_state);
        let read = |&value| Argument { value, access: Access::Read };
        Ok(Self {
            label: method_label(program, method),
            signature,
            values: Arc::new(values),
            memory,
            inputs: method.inputs.clone(),
            outputs: method.outputs.iter().map(read).collect(),
            keeps_state: shares_state || steps.hide_state() || !written_state.is_empty(),
            state: state_tensors(method, written_state),
            steps,
            delegate_outputs,
            guard: Guard::default(),
            shares_state,
        })
    }

    /// What the method takes and gives.
    pub fn signature(&self) -> &Signature {
        &self.signature
    }

    /// Whether a call can depend on the calls before it.
    pub fn keeps_state(&self) -> bool {
        self.keeps_state
    }
}

/// What the calls of a method refer to by number.
#[derive(Default)]
pub(crate) struct Tables {
    /// The arguments of all calls, end to end.
    pub(crate) arguments: Vec<Argument>,
    /// One for each delegate instance that an instance of the method needs.
    pub(crate) delegates: Vec<Arc<dyn Delegate>>,
    /// The operators' names, and then the backends' ids.
    pub(crate) names: Vec<Arc<str>>,
}

impl Tables {
    /// The arguments of a step, if it is a call.
    pub(crate) fn arguments_of(&self, step: &Step) -> &[Argument] {
        match step {
            Step::Call(call) => &self.arguments[call.arguments.clone()],
            Step::Move { .. } | Step::JumpUnless { .. } | Step::Assert { .. } | Step::Nothing => {
                &[]
            }
        }
    }

    /// Visits each value that a step touches, the items of lists included.
    fn for_each_use(&self, method: &Method, step: &Step, mut visit: impl FnMut(Argument)) {
        if let Step::Move { source: value, .. }
        | Step::JumpUnless { condition: value, .. }
        | Step::Assert { condition: value, .. } = *step
        {
            visit(Argument { value, access: Access::Read });
        }
        for &argument in self.arguments_of(step) {
            for_each_value(method, argument, &mut visit);
        }
    }
}

/// Visits an argument and, if it is a list, its items.
pub(crate) fn for_each_value(method: &Method, argument: Argument, mut visit: impl FnMut(Argument)) {
    visit(argument);
    method.values[argument.value].items().for_each(|value| visit(Argument { value, ..argument }));
}

fn wants_fusion(context: &InitContext<'_>) -> Result<bool> {
    match context.option(INTERPRETER, "fusion") {
        None => Ok(true),
        Some(&OptionValue::Bool(is_on)) => Ok(is_on),
        Some(other) => {
            let problem = format!("the option `fusion` is {other:?}, but it takes true or false");
            Err(Error::unsupported(problem))
        }
    }
}

pub(crate) fn method_label(program: &Program, method: &Method) -> String {
    format!("{}, method {:?}", program.name(), method.name)
}
