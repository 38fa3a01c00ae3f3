//! One instruction, taken out of its program.

use std::sync::Arc;

use unladen_backend_api::internal::{Budget, Scratch};
use unladen_backend_api::{
    Access, InitContext, Kernel, Limits, OperatorCall, Result, RunContext, Settings, Threads,
};
use unladen_data_map::MemoryMap;
use unladen_program::model::{Method, Value};
use unladen_tensor::store::{Arena, Argument, Storage, Store, Values};
use unladen_tensor::{Layout, Scalar, TensorError};

/// The most elements in a tensor that is made up.
pub(crate) const MAX_ELEMENTS: usize = 4096;

#[derive(Clone, Debug)]
pub(crate) enum Arg {
    None,
    Scalar(Scalar),
    Text(String),
    Ints(Vec<i64>),
    Doubles(Vec<f64>),
    Bools(Vec<bool>),
    Tensor(Layout),
    Tensors(Vec<Option<Layout>>),
}

impl Arg {
    fn new(method: &Method, value: usize) -> Self {
        let layout = |value: usize| Some(method.values[value].as_tensor()?.layout);
        let int = |&value: &usize| match method.values[value] {
            Value::Scalar(scalar) => scalar.to_i64(),
            _ => 0,
        };
        match &method.values[value] {
            Value::None => Self::None,
            Value::Scalar(scalar) => Self::Scalar(*scalar),
            Value::Text(text) => Self::Text(text.clone()),
            Value::Ints(items) => Self::Ints(items.iter().map(int).collect()),
            Value::Doubles(items) => Self::Doubles(items.clone()),
            Value::Bools(items) => Self::Bools(items.clone()),
            Value::Tensor(tensor) => Self::Tensor(tensor.layout),
            Value::Tensors(items) => Self::Tensors(items.iter().copied().map(layout).collect()),
            Value::OptionalTensors(items) => {
                Self::Tensors(items.iter().map(|item| item.and_then(layout)).collect())
            }
        }
    }

    pub(crate) fn layouts(&mut self) -> Vec<&mut Layout> {
        match self {
            Self::Tensor(layout) => vec![layout],
            Self::Tensors(items) => items.iter_mut().flatten().collect(),
            _ => Vec::new(),
        }
    }

    fn push(&self, values: &mut Values, place: &mut impl FnMut(&Layout) -> Storage) -> usize {
        let mut tensor =
            |values: &mut Values, layout| values.push_tensor(layout, false, place(&layout));
        match self {
            Self::None => values.push_none(),
            Self::Scalar(scalar) => values.push_scalar(*scalar),
            Self::Text(text) => values.push_text(text),
            Self::Ints(items) => {
                let items: Vec<_> = items.iter().map(|&n| values.push_scalar(n.into())).collect();
                values.push_ints(items)
            }
            Self::Doubles(items) => values.push_doubles(items.clone()),
            Self::Bools(items) => values.push_bools(items.clone()),
            Self::Tensor(layout) => tensor(values, *layout),
            Self::Tensors(items) => {
                let items: Vec<_> =
                    items.iter().map(|item| Some(tensor(values, (*item)?))).collect();
                values.push_tensors(items)
            }
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Call {
    name: String,
    pub(crate) args: Vec<(Access, Arg)>,
}

impl Call {
    pub(crate) fn new(settings: &Settings, name: &str, method: &Method, args: &[usize]) -> Self {
        let parameters = settings.registry.operator(name).expect(name).parameters();
        let args = args.iter().map(|&value| Arg::new(method, value));
        Self { name: name.into(), args: parameters.as_slice().iter().copied().zip(args).collect() }
    }

    /// Each element of each tensor holds the low bytes of a number from `contents`.
    pub(crate) fn prepare(&self, settings: &Settings, contents: &mut dyn FnMut() -> i128) -> Ready {
        let (mut values, mut bytes) = (Values::default(), Vec::new());
        let mut place = |layout: &Layout| {
            let offset = bytes.len().next_multiple_of(size_of::<i128>());
            bytes.resize(offset, 0);
            for _ in 0..layout.numel() {
                bytes.extend_from_slice(&contents().to_le_bytes()[..layout.dtype().size()]);
            }
            Storage::Arena { arena: 0, offset }
        };
        let arguments = self.args.iter().map(|&(access, ref arg)| Argument {
            value: arg.push(&mut values, &mut place),
            access,
        });
        let arguments = arguments.collect();
        let mut arena = Arena::new(bytes.len()).expect("a small arena");
        arena.copy_from_slice(&bytes);

        let (data, budget) = (MemoryMap::default(), Budget::default());
        let context = InitContext::new(settings, &data, &budget, "forward");
        let operator = settings.registry.operator(&self.name).expect("a stock operator");
        let kernel = operator.prepare(&OperatorCall::new(&|_| None, &|_| None), &context);
        Ready {
            kernel: kernel.expect("stock operators check their arguments when they run"),
            store: Store::new(Arc::new(values), vec![arena]),
            arguments,
            scratch: Scratch::default(),
            limits: settings.limits,
        }
    }

    /// Gives each output the shape that the operator asks for, so that it gets to compute.
    pub(crate) fn run_resizing(
        &mut self,
        settings: &Settings,
        contents: &mut dyn FnMut() -> i128,
    ) -> Result<()> {
        let mut resized = 0;
        loop {
            let Err(error) = self.prepare(settings, contents).run() else { return Ok(()) };
            let Some(TensorError::FixedShape { shape, declared, .. }) = error.downcast_ref() else {
                return Err(error);
            };
            let outputs = self.args.iter_mut().filter(|(access, _)| *access != Access::Read);
            let mut layouts = outputs.flat_map(|(_, arg)| arg.layouts());
            let Some(output) = layouts.find(|layout| **layout.shape() == **declared) else {
                return Err(error);
            };
            match Layout::new(output.dtype(), shape) {
                Ok(layout) if layout.numel() <= MAX_ELEMENTS && resized < 8 => *output = layout,
                _ => return Err(error),
            }
            resized += 1;
        }
    }
}

pub(crate) struct Ready {
    kernel: Box<dyn Kernel>,
    store: Store,
    arguments: Vec<Argument>,
    scratch: Scratch,
    limits: Limits,
}

impl Ready {
    pub(crate) fn run(&mut self) -> Result<()> {
        let threads = Threads::serial();
        let mut context = RunContext::new(&threads, &mut self.scratch, &self.limits);
        self.kernel.run(&self.store.args(&self.arguments)?, &mut context)
    }
}
