//! Preparing a method: every key, operator and backend is resolved once, into an immutable plan.

mod aliases;
mod backend_data;
mod constants;
pub(crate) mod extent;
mod fallback;
mod lookups;
mod memory;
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
use aliases::Moved;
use backend_data::{BackendData, Noting};
use constants::Constants;
use fallback::Fallback;
use memory::Memory;
use steps::Steps;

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
    /// One for each instruction.
    pub(crate) steps: Vec<Step>,
    /// The arguments of all calls, end to end.
    pub(crate) arguments: Vec<Argument>,
    /// One for each delegate instance that an instance of the method needs.
    pub(crate) delegates: Vec<Arc<dyn Delegate>>,
    /// What [`Target::View`] falls back on. Each has one of the last arenas, in this order.
    pub(crate) fallbacks: Vec<Fallback>,
    /// The operators' names, and then the backends' ids.
    pub(crate) names: Vec<String>,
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
    pub(crate) arguments: Range<usize>,
    pub(crate) name: usize,
}

pub(crate) enum Target {
    Kernel(Box<dyn Kernel>),
    /// A copy of a dynamic tensor that is left out, and its place among the fallbacks.
    View(Box<dyn Kernel>, usize),
    Delegate(usize),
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
        let label = method_label(program, method);
        let prepare = || {
            let signature = Signature::new(method, record)?;
            let reads = context.reads();
            reads.add_file(program.file());
            for delegate in &method.delegates {
                reads.add(None, &program.entry_of(&delegate.blob));
            }
            let constants = Constants::resolve(program, method, context.unnoted_data())?;
            let data = BackendData { caller: context.unnoted_data(), program };
            let noting = Noting { data: &data, reads };
            let mut steps = Steps::prepare(method, &constants, &context.with_data(&noting, &data))?;
            let is_looked_up = lookups::guard_lookups(method, &constants, &mut steps, context);
            constants.note(method, &is_looked_up, reads);
            steps.add_assertions(method, record.map_or(&[], |record| &record.assertions))?;
            let shares_state = record.is_some_and(|record| record.shares_state);
            let keeps_state = shares_state || steps.keep_state(method);
            let moved = match context.option(INTERPRETER, "fusion") {
                Some(OptionValue::Bool(false)) => Moved::default(),
                None | Some(OptionValue::Bool(true)) => {
                    aliases::leave_out_copies(method, &mut steps)
                }
                Some(other) => {
                    let problem =
                        format!("the option `fusion` is {other:?}, but it takes true or false");
                    return Err(Error::unsupported(problem));
                }
            };
            let (memory, values) = Memory::plan(method, &constants, &steps, &moved, context)?;
            let read = |&value| Argument { value, access: Access::Read };
            Ok(Self {
                label: label.clone(),
                signature,
                values: Arc::new(values),
                memory,
                inputs: method.inputs.clone(),
                outputs: method.outputs.iter().map(read).collect(),
                guard: Guard::default(),
                keeps_state,
                shares_state,
                steps: steps.steps,
                arguments: steps.arguments,
                delegates: steps.delegates,
                fallbacks: steps.fallbacks,
                names: steps.names,
            })
        };
        contain_panic(prepare).map_err(|error| error.within(&label))
    }

    /// What the method takes and gives.
    pub fn signature(&self) -> &Signature {
        &self.signature
    }

    /// Whether a call can depend on the calls before it.
    pub fn keeps_state(&self) -> bool {
        self.keeps_state
    }

    /// The delegate that an instruction calls, if it calls one.
    pub(crate) fn delegate_of(&self, instruction: usize) -> Option<&dyn Delegate> {
        match self.steps.get(instruction)? {
            &Step::Call(Call { target: Target::Delegate(number), .. }) => {
                Some(&*self.delegates[number])
            }
            _ => None,
        }
    }

    #[cold]
    pub(crate) fn step_label(&self, number: usize) -> String {
        match &self.steps[number] {
            Step::Call(call) => call_label(number, &self.names[call.name]),
            _ => format!("instruction {number}"),
        }
    }
}

pub(crate) fn method_label(program: &Program, method: &Method) -> String {
    format!("{}, method {:?}", program.name(), method.name)
}

fn call_label(number: usize, name: &str) -> String {
    format!("instruction {number} ({})", name.escape_debug())
}
