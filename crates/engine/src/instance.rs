//! One caller's use of a graph: takes the arguments, and plans again when their shapes change.

use std::sync::Arc;

use unladen_backend_api::internal::{Progress, Rows, Turn};
use unladen_backend_api::{Delegate, DelegateInstance, Error, Result, RunContext};
use unladen_kernels::simd::Isa;
use unladen_tensor::store::Stamp;
use unladen_tensor::{Args, Layout, ScalarType, Shape};
use unladen_threads::Threads;

use crate::compiled::{Argument, Compiled};
use crate::graph::{Datatype, Dims, Size, Value, stored_dims};
use crate::plan::Plan;
use crate::run::{ArgumentBytes, run};
use crate::stacking::Stackable;

/// A longer plan would push its own start out of the cache.
const MOST_PREFETCHED_STEPS: usize = 64;

impl Delegate for Compiled {
    fn writes(&self, position: usize) -> bool {
        self.outputs.binary_search_by_key(&position, |output| output.position).is_ok()
    }

    fn instantiate(self: Arc<Self>) -> Result<Box<dyn DelegateInstance>> {
        let is_size = |input: &Argument| self.graph[input.value].datatype == Datatype::Size;
        Ok(Box::new(Instance {
            isa: self.options.isa,
            is_size: self.inputs.iter().map(is_size).collect(),
            shapes: vec![Dims::default(); self.inputs.len()],
            plan: Plan::default(),
            planned_for: None,
            checked: None,
            widened: Vec::new(),
            arguments: Vec::new(),
            compiled: self,
        }))
    }
}

struct Instance {
    compiled: Arc<Compiled>,
    /// These two repeat what `compiled` says, to be at hand before that has reached the cache.
    isa: Isa,
    is_size: Vec<bool>,
    /// Of the inputs in the last call.
    shapes: Vec<Dims>,
    plan: Plan,
    /// The thread count that `plan` is for, if it is complete and for `shapes`.
    planned_for: Option<usize>,
    /// The arguments as they last passed the checks. Until a layout changes, calls skip those.
    checked: Option<Stamp>,
    /// The arguments that the graph computes as `i32` indices and the program holds as `i64`.
    widened: Vec<usize>,
    /// Always empty. It is kept for its allocation.
    arguments: Vec<ArgumentBytes<'static>>,
}

impl Instance {
    /// A large model's weights push all this out of the caches between calls. Asking for it at once
    /// overlaps misses that would otherwise come one after another.
    fn prefetch(&self) {
        let Self { compiled, plan, isa, .. } = self;
        if plan.steps.len() <= MOST_PREFETCHED_STEPS {
            isa.prefetch(&plan.steps);
            isa.prefetch(&plan.buffers);
            isa.prefetch(&plan.operands);
            isa.prefetch(&plan.links);
            isa.prefetch(&compiled.inputs);
            isa.prefetch(&compiled.outputs);
            isa.prefetch(&compiled.weights);
            isa.prefetch(&compiled.kernels);
        }
    }

    /// Appends the bytes of each input. A size has none, and outdates the plan if it has changed.
    fn take_inputs<'a>(
        &mut self,
        args: &Args<'a>,
        bytes: &mut Vec<ArgumentBytes<'a>>,
    ) -> Result<()> {
        for (number, input) in self.compiled.inputs.iter().enumerate() {
            if !self.is_size[number] {
                bytes.push(ArgumentBytes::Input(args.tensor_bytes(input.position)?));
                continue;
            }
            let size = Size::to_dims(args.int(input.position)?);
            if self.shapes[number] != size {
                self.shapes[number] = size;
                self.planned_for = None;
            }
            bytes.push(ArgumentBytes::Input(&[]));
        }
        Ok(())
    }

    /// Checks the inputs, and plans again unless they have the shapes of the last call.
    fn plan_for(&mut self, args: &Args<'_>, threads: &Threads) -> Result<()> {
        let compiled = &*self.compiled;
        for (number, input) in compiled.inputs.iter().enumerate() {
            if self.is_size[number] {
                continue;
            }
            let layout = args.borrow_layout(input.position)?;
            let dims = input_dims(&layout, &compiled.graph[input.value]);
            let dims = dims.map_err(in_argument(input.position))?;
            if self.shapes[number] != dims {
                self.shapes[number] = dims;
                self.planned_for = None;
            }
        }
        if self.planned_for != Some(threads.count()) {
            self.planned_for = None;
            self.plan.rebuild(compiled, &self.shapes, threads)?;
            self.planned_for = Some(threads.count());
        }
        Ok(())
    }

    /// Gives the outputs the plan's shapes, and appends their bytes.
    fn shape_outputs<'a>(
        &mut self,
        args: &Args<'a>,
        bytes: &mut Vec<ArgumentBytes<'a>>,
    ) -> Result<()> {
        self.widened.clear();
        for (output, dims) in self.compiled.outputs.iter().zip(&self.plan.outputs) {
            let layout = args.layout(output.position)?;
            let datatype = self.compiled.graph[output.value].datatype;
            let shape = output_shape(&layout, datatype, dims);
            let shape = shape.map_err(in_argument(output.position))?;
            if layout.dtype() == ScalarType::I64 {
                self.widened.push(bytes.len());
            }
            bytes.push(ArgumentBytes::Output(args.output_bytes(output.position, &shape)?));
        }
        Ok(())
    }

    fn proceed(
        &mut self,
        args: &Args<'_>,
        turn: Option<Turn<'_>>,
        context: &mut RunContext<'_>,
    ) -> Result<Progress> {
        if turn.as_ref().is_none_or(|turn| turn.result.is_none()) {
            self.prefetch();
        }
        let mut bytes = recycle(std::mem::take(&mut self.arguments));
        let threads = context.threads();
        self.take_inputs(args, &mut bytes)?;
        if self.checked == Some(args.stamp()) && self.planned_for == Some(threads.count()) {
            for output in &self.compiled.outputs {
                bytes.push(ArgumentBytes::Output(args.in_place_bytes(output.position)?));
            }
        } else {
            self.checked = None;
            self.plan_for(args, threads)?;
            self.shape_outputs(args, &mut bytes)?;
            self.checked = Some(args.stamp());
        }

        let progress = run(&self.compiled, &self.plan, &mut bytes, turn, context)?;

        if progress == Progress::Finished {
            for &number in &self.widened {
                if let ArgumentBytes::Output(indices) = &mut bytes[number] {
                    widen_indices(indices);
                }
            }
        }
        self.arguments = recycle(bytes);
        Ok(progress)
    }
}

impl DelegateInstance for Instance {
    fn run(&mut self, args: &Args<'_>, context: &mut RunContext<'_>) -> Result<()> {
        self.proceed(args, None, context).map(drop)
    }

    fn take_turn(
        &mut self,
        args: &Args<'_>,
        turn: Turn<'_>,
        context: &mut RunContext<'_>,
    ) -> Result<Progress> {
        self.proceed(args, Some(turn), context)
    }

    fn multiply_stacked<'c>(
        &self,
        parts: &[&Rows],
        context: &'c mut RunContext<'_>,
    ) -> Result<&'c [u8]> {
        let product = Stackable::of(&self.compiled, &self.plan, &self.plan.steps[parts[0].step]);
        product.expect("the call waits at this step").multiply(parts, context)
    }
}

fn in_argument(position: usize) -> impl Fn(Error) -> Error {
    move |error| error.within(format_args!("argument {position}"))
}

/// Empties a vector and frees it from its lifetime. Collecting in place keeps the allocation.
#[allow(clippy::unnecessary_filter_map)]
fn recycle<'a>(bytes: Vec<ArgumentBytes<'_>>) -> Vec<ArgumentBytes<'a>> {
    bytes.into_iter().filter_map(|_| None).collect()
}

/// An input's sizes in memory order. A graph may have dimensions of size one for a scalar.
fn input_dims(layout: &Layout, value: &Value) -> Result<Dims> {
    value.datatype.require_stored_as(layout.dtype())?;
    match stored_dims(layout) {
        Some(dims) if dims.is_empty() => Ok(dims.with_rank(value.dims.len())),
        Some(dims) if dims.extent() <= value.dims.extent() => Ok(dims),
        _ => Err(Error::invalid_argument(format!(
            "{layout} is past the graph's bound of {:?}",
            value.dims
        ))),
    }
}

/// The logical shape of an output that has `dims` in memory, give or take leading ones.
fn output_shape(layout: &Layout, datatype: Datatype, dims: &Dims) -> Result<Shape> {
    datatype.require_written_as(layout.dtype())?;
    let rank = layout.rank();
    if dims.iter().rev().skip(rank).any(|&size| size != 1) {
        return Err(Error::invalid_argument(format!(
            "it is {layout}, but the graph gives {dims:?}"
        )));
    }
    let mut shape = *layout.shape();
    for (axis, &logical) in layout.dim_order().iter().enumerate() {
        shape[usize::from(logical)] = dims.aligned(rank, axis);
    }
    Ok(shape)
}

/// Turns the `i32` in the first half of `bytes` into as many `i64`.
fn widen_indices(bytes: &mut [u8]) {
    for index in (0..bytes.len() / 8).rev() {
        let narrow: i32 = bytemuck::pod_read_unaligned(&bytes[4 * index..][..4]);
        bytes[8 * index..][..8].copy_from_slice(&i64::from(narrow).to_ne_bytes());
    }
}
