//! One caller's use of a delegate: takes the arguments, and plans again when their shapes change.

use std::sync::Arc;

use unladen_backend_api::{DelegateInstance, Error, Result, RunContext};
use unladen_tensor::{Args, Layout, ScalarType, Shape};

use crate::delegate::XnnDelegate;
use crate::graph::{Datatype, Dims, Value};
use crate::plan::Plan;
use crate::run::{Slot, run};

pub(crate) struct Instance {
    delegate: Arc<XnnDelegate>,
    /// Of the inputs in the last call.
    shapes: Vec<Dims>,
    plan: Plan,
    /// The thread count that `plan` is for, if it is complete and for `shapes`.
    planned_for: Option<usize>,
    /// Always empty. It is kept for its allocation.
    slots: Vec<Slot<'static>>,
}

impl Instance {
    pub(crate) fn new(delegate: Arc<XnnDelegate>) -> Self {
        let shapes = vec![Dims::default(); delegate.inputs.len()];
        Self { delegate, shapes, plan: Plan::default(), planned_for: None, slots: Vec::new() }
    }
}

impl DelegateInstance for Instance {
    fn run(&mut self, args: &Args<'_>, context: &mut RunContext<'_>) -> Result<()> {
        let delegate = &*self.delegate;
        let place =
            |position| move |error: Error| error.within(format_args!("argument {position}"));
        let mut slots = recycle(std::mem::take(&mut self.slots));

        for (input, last) in delegate.inputs.iter().zip(&mut self.shapes) {
            let tensor = args.tensor(input.position)?;
            let dims = input_dims(tensor.layout(), &delegate.graph[input.value]);
            let dims = dims.map_err(place(input.position))?;
            if dims != *last {
                (*last, self.planned_for) = (dims, None);
            }
            slots.push(Slot::Input(tensor.bytes()));
        }
        let threads = context.threads();
        if self.planned_for != Some(threads.count()) {
            self.planned_for = None;
            self.plan.rebuild(delegate, &self.shapes, threads)?;
            self.planned_for = Some(threads.count());
        }
        for (output, dims) in delegate.outputs.iter().zip(&self.plan.outputs) {
            let (layout, value) = (args.layout(output.position)?, &delegate.graph[output.value]);
            let shape = output_shape(&layout, value, dims).map_err(place(output.position))?;
            slots.push(Slot::Output(args.output(output.position, &shape)?.into_bytes()));
        }

        run(delegate, &self.plan, &mut slots, context)?;

        for (output, slot) in delegate.outputs.iter().zip(&mut slots[delegate.inputs.len()..]) {
            if delegate.graph[output.value].datatype == Datatype::Int32
                && args.layout(output.position)?.dtype() == ScalarType::I64
                && let Slot::Output(bytes) = slot
            {
                widen_indices(bytes);
            }
        }
        self.slots = recycle(slots);
        Ok(())
    }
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
