//! One caller's use of a delegate: takes the arguments, and plans again when their shapes change.

use std::sync::Arc;

use unladen_backend_api::{DelegateInstance, Error, Result, RunContext};
use unladen_kernels::simd::Isa;
use unladen_tensor::store::Stamp;
use unladen_tensor::{Args, Layout, ScalarType, Shape};
use unladen_threads::Threads;

use crate::delegate::XnnDelegate;
use crate::graph::{Datatype, Dims, Value};
use crate::plan::Plan;
use crate::run::{Slot, run};

pub(crate) struct Instance {
    /// What `plan` is for: `shared`, or its unfused form for shapes that `shared` cannot take.
    delegate: Arc<XnnDelegate>,
    shared: Arc<XnnDelegate>,
    /// The delegate's, at hand before that has reached the cache.
    isa: Isa,
    /// Of the inputs in the last call.
    shapes: Vec<Dims>,
    plan: Plan,
    /// The thread count that `plan` is for, if it is complete and for `shapes`.
    planned_for: Option<usize>,
    /// The arguments as they last passed the checks. Until a layout changes, calls skip those.
    checked: Option<Stamp>,
    /// The slots of indices that the graph computes as `i32` and the program holds as `i64`.
    widened: Vec<usize>,
    /// Always empty. It is kept for its allocation.
    slots: Vec<Slot<'static>>,
}

impl Instance {
    pub(crate) fn new(delegate: Arc<XnnDelegate>) -> Self {
        let shapes = vec![Dims::default(); delegate.inputs.len()];
        let (plan, widened, slots) = Default::default();
        let isa = delegate.options.isa;
        Self {
            shared: Arc::clone(&delegate),
            delegate,
            isa,
            shapes,
            plan,
            planned_for: None,
            checked: None,
            widened,
            slots,
        }
    }

    /// A large model's weights push all this out of the caches between calls. Asking for it at once
    /// overlaps misses that would otherwise come one after another.
    fn prefetch(&self) {
        let (delegate, plan, isa) = (&*self.delegate, &self.plan, self.isa);
        isa.prefetch(&plan.steps);
        isa.prefetch(&plan.buffers);
        isa.prefetch(&plan.operands);
        isa.prefetch(&plan.links);
        isa.prefetch(&delegate.inputs);
        isa.prefetch(&delegate.outputs);
        isa.prefetch(&delegate.constants);
        isa.prefetch(&delegate.kernels);
    }

    /// Checks the inputs, and plans again unless they have the shapes of the last call.
    fn plan_for(&mut self, args: &Args<'_>, threads: &Threads) -> Result<()> {
        let delegate = &*self.delegate;
        for (input, last) in delegate.inputs.iter().zip(&mut self.shapes) {
            let dims =
                input_dims(&*args.borrow_layout(input.position)?, &delegate.graph[input.value]);
            let dims = dims.map_err(in_argument(input.position))?;
            if dims != *last {
                (*last, self.planned_for) = (dims, None);
            }
        }
        if self.planned_for != Some(threads.count()) {
            self.planned_for = None;
            self.delegate = match self.plan.rebuild(&self.shared, &self.shapes, threads) {
                Err(_) if self.shared.options.fusion => {
                    let unfused = self.shared.without_fusion()?;
                    self.plan.rebuild(&unfused, &self.shapes, threads).map(|()| unfused)?
                }
                planned => planned.map(|()| Arc::clone(&self.shared))?,
            };
            self.planned_for = Some(threads.count());
        }
        Ok(())
    }

    /// Gives the outputs the plan's shapes, and appends their bytes to `slots`.
    fn shape_outputs<'a>(&mut self, args: &Args<'a>, slots: &mut Vec<Slot<'a>>) -> Result<()> {
        self.widened.clear();
        for (output, dims) in self.delegate.outputs.iter().zip(&self.plan.outputs) {
            let (layout, value) =
                (args.borrow_layout(output.position)?, &self.delegate.graph[output.value]);
            let shape = output_shape(&layout, value, dims).map_err(in_argument(output.position))?;
            if (value.datatype, layout.dtype()) == (Datatype::Int32, ScalarType::I64) {
                self.widened.push(slots.len());
            }
            drop(layout);
            slots.push(Slot::Output(args.output_bytes(output.position, &shape)?));
        }
        Ok(())
    }
}

impl DelegateInstance for Instance {
    fn run(&mut self, args: &Args<'_>, context: &mut RunContext<'_>) -> Result<()> {
        self.prefetch();
        let mut slots = recycle(std::mem::take(&mut self.slots));
        let threads = context.threads();
        for input in &self.delegate.inputs {
            slots.push(Slot::Input(args.tensor_bytes(input.position)?));
        }
        if self.checked == Some(args.stamp()) && self.planned_for == Some(threads.count()) {
            for output in &self.delegate.outputs {
                slots.push(Slot::Output(args.in_place_bytes(output.position)?));
            }
        } else {
            self.checked = None;
            self.plan_for(args, threads)?;
            self.shape_outputs(args, &mut slots)?;
            self.checked = Some(args.stamp());
        }

        run(&self.delegate, &self.plan, &mut slots, context)?;

        for &slot in &self.widened {
            if let Slot::Output(bytes) = &mut slots[slot] {
                widen_indices(bytes);
            }
        }
        self.slots = recycle(slots);
        Ok(())
    }
}

fn in_argument(position: usize) -> impl Fn(Error) -> Error {
    move |error| error.within(format_args!("argument {position}"))
}

/// Empties a vector and frees it from its lifetime. Collecting in place keeps the allocation.
#[allow(clippy::unnecessary_filter_map)]
fn recycle<'a>(slots: Vec<Slot<'_>>) -> Vec<Slot<'a>> {
    slots.into_iter().filter_map(|_| None).collect()
}

fn check_type(found: ScalarType, datatype: Datatype) -> Result<()> {
    let plain = match found {
        ScalarType::QI8 => ScalarType::I8,
        ScalarType::QU8 => ScalarType::U8,
        ScalarType::QI32 => ScalarType::I32,
        other => other,
    };
    if plain != datatype.storage() {
        let expected = datatype.storage();
        return Err(Error::invalid_argument(format!(
            "it is {found}, but the graph has {expected}"
        )));
    }
    Ok(())
}

/// An input's sizes in memory order. The graph has a dimension of size one for a scalar.
fn input_dims(layout: &Layout, value: &Value) -> Result<Dims> {
    check_type(layout.dtype(), value.datatype)?;
    let dims = match layout.rank() {
        0 => Some(Dims::from_fn(value.dims.len(), |_| 1)),
        _ if layout.dim_order().is_identity() => Dims::new(layout.shape()),
        _ => Dims::new(&layout.stored_shape()),
    };
    dims.filter(|dims| dims.extent() <= value.dims.extent()).ok_or_else(|| {
        Error::invalid_argument(format!("{layout} is past the graph's bound of {:?}", value.dims))
    })
}

/// The logical shape of an output that has `dims` in memory, give or take leading ones.
fn output_shape(layout: &Layout, value: &Value, dims: &Dims) -> Result<Shape> {
    if (value.datatype, layout.dtype()) != (Datatype::Int32, ScalarType::I64) {
        check_type(layout.dtype(), value.datatype)?;
    }
    let (mut shape, rank) = (*layout.shape(), layout.rank());
    if dims.iter().rev().skip(rank).any(|&size| size != 1) {
        return Err(Error::invalid_argument(format!(
            "it is {layout}, but the graph gives {dims:?}"
        )));
    }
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
