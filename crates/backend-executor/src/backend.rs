//! Prepares and calls the nested program.

use std::sync::Arc;

use unladen_backend_api::{
    Args, Backend, Blob, Contents, Delegate, DelegateInstance, Error, InitContext, Limits,
    Requirements, Result, RunContext,
};
use unladen_program::Program;
use unladen_program::model::Method;
use unladen_runtime::internal::{Instance, Number, Plan, add_requirements};
use unladen_runtime::open_program;
use unladen_tensor::{Source, TensorView};

/// The one method of a nested program that is called.
pub(crate) const METHOD: &str = "forward";

/// The backend for a blob that is itself a program.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct ExecutorBackend;

impl ExecutorBackend {
    /// The id under which programs ask for this backend.
    pub const ID: &str = "ExecutorBackend";
}

impl Backend for ExecutorBackend {
    fn init(&self, blob: Blob<'_>, context: &InitContext<'_>) -> Result<Arc<dyn Delegate>> {
        let program = open(blob, context)?;
        Ok(Arc::new(Nested(Arc::new(Plan::nested(&program, entry_point(&program)?, context)?))))
    }

    fn requirements(
        &self,
        blob: Blob<'_>,
        context: &InitContext<'_>,
        requirements: &mut Requirements,
    ) -> Result<()> {
        let program = open(blob, context)?;
        add_requirements(&program, entry_point(&program)?, &context.nested()?, requirements)
    }

    fn contents(&self, _: Blob<'_>, _: &Limits) -> Result<Contents> {
        Ok(Contents::Program)
    }

    fn parsed_len(&self, blob: Blob<'_>) -> usize {
        Program::tables_len(blob.bytes())
    }
}

fn open(blob: Blob<'_>, context: &InitContext<'_>) -> Result<Program> {
    let source = Source::from(blob.bytes().clone()).named("the nested program");
    let settings = context.settings();
    open_program(source.limits(settings.limits).lenient(settings.unchecked))
}

fn entry_point(program: &Program) -> Result<&Method> {
    let method = program.methods().iter().find(|method| method.name == METHOD);
    method.ok_or_else(|| Error::malformed(format!("the nested program has no method {METHOD:?}")))
}

struct Nested(Arc<Plan>);

impl Delegate for Nested {
    fn writes(&self, position: usize) -> bool {
        position >= self.0.signature().inputs().len()
    }

    fn keeps_state(&self) -> bool {
        self.0.keeps_state()
    }

    fn instantiate(self: Arc<Self>) -> Result<Box<dyn DelegateInstance>> {
        let signature = self.0.signature();
        Ok(Box::new(NestedInstance {
            instance: Instance::new(Arc::clone(&self.0))?,
            numbers: vec![None; signature.inputs().len()],
            output_count: signature.outputs().len(),
        }))
    }
}

struct NestedInstance {
    instance: Instance,
    /// Room for each input that is a number, since a method takes tensors only.
    numbers: Vec<Option<Number>>,
    output_count: usize,
}

impl DelegateInstance for NestedInstance {
    fn run(&mut self, args: &Args<'_>, context: &mut RunContext<'_>) -> Result<()> {
        let (input_count, output_count) = (self.numbers.len(), self.output_count);
        if args.len() != input_count + output_count {
            return Err(Error::malformed(format!(
                "it has {} arguments, but the nested program has {input_count} inputs and \
                 {output_count} outputs",
                args.len()
            )));
        }
        for (position, number) in self.numbers.iter_mut().enumerate() {
            *number = args.scalar(position).ok().map(Number::from);
            input(args, position, number.as_ref())?;
        }
        let numbers = self.numbers.iter().enumerate();
        let mut inputs =
            numbers.flat_map(|(position, number)| input(args, position, number.as_ref()));
        let outputs = self.instance.run(&mut inputs, &mut [], context)?;
        for (position, output) in (input_count..).zip(outputs.iter()) {
            match Number::read(&output) {
                Some(number) if !args.is_tensor(position) => args.assign(position, number)?,
                _ if args.is_none(position) => {}
                _ => args.output(position, output.shape())?.copy_from(&output)?,
            }
        }
        Ok(())
    }
}

fn input<'a>(
    args: &Args<'a>,
    position: usize,
    number: Option<&'a Number>,
) -> Result<TensorView<'a>> {
    match number {
        Some(number) => number.view(),
        None if args.is_none(position) => Ok(TensorView::new::<u8>(&[], [0])?),
        None => Ok(args.tensor(position)?),
    }
}
