//! Builds small graphs and runs them.

use unladen_backend_api::{Blob, Registry, Result, Settings, Trial};
use unladen_data_map::{MemoryMap, NamedDataMap};
use unladen_kernels::elementwise::Clamp;
use unladen_tensor::{Bytes, Element, Layout, Tensor};
use unladen_threads::Threads;

use crate::XnnBackend;
use crate::blob::write;
use crate::graph::{Constant, Datatype, Dims, Graph, Node, Op, Role, Value, ValueId, Window};

pub(crate) fn dims(sizes: &[usize]) -> Dims {
    Dims::new(sizes).unwrap()
}

pub(crate) fn tensor<T: Element>(values: &[T], shape: &[usize]) -> Tensor {
    Tensor::new(values.to_vec(), shape).unwrap()
}

/// A square window with no padding.
pub(crate) fn window(kernel: usize, stride: usize) -> Window {
    let (kernel, stride) = ([kernel; 2], [stride; 2]);
    Window { kernel, stride, dilation: [1, 1], before: [0, 0], after: [0, 0] }
}

pub(crate) trait Build {
    fn plain_value(&mut self, datatype: Datatype, sizes: &[usize], role: Role) -> ValueId;
    fn argument_count(&self) -> usize;
    fn input(&mut self, datatype: Datatype, sizes: &[usize]) -> ValueId;
    fn output(&mut self, id: ValueId);
    fn inline<T: Element>(&mut self, datatype: Datatype, values: &[T], sizes: &[usize]) -> ValueId;
    fn apply(&mut self, op: Op, inputs: &[ValueId]) -> ValueId;
}

impl Build for Graph {
    fn plain_value(&mut self, datatype: Datatype, sizes: &[usize], role: Role) -> ValueId {
        self.add_value(Value { datatype, dims: dims(sizes), role, quantization: None })
    }

    fn argument_count(&self) -> usize {
        let is_argument = |value: &&Value| matches!(value.role, Role::Input(_) | Role::Output(_));
        self.values.iter().filter(is_argument).count()
    }

    /// The next argument. All inputs come before the first output.
    fn input(&mut self, datatype: Datatype, sizes: &[usize]) -> ValueId {
        self.plain_value(datatype, sizes, Role::Input(self.argument_count()))
    }

    fn output(&mut self, id: ValueId) {
        self.values[id.0].role = Role::Output(self.argument_count());
    }

    fn inline<T: Element>(&mut self, datatype: Datatype, values: &[T], sizes: &[usize]) -> ValueId {
        let constant = self.add_constant(Constant::Inline(Bytes::from_vec(values.to_vec())));
        self.plain_value(datatype, sizes, Role::Constant(constant))
    }

    /// Adds a node whose result is like its first input, but for its shape.
    fn apply(&mut self, op: Op, inputs: &[ValueId]) -> ValueId {
        let shapes: Vec<_> = inputs.iter().map(|&id| self[id].dims).collect();
        let dims = op.infer(&shapes).unwrap();
        let output =
            self.add_value(Value { dims, role: Role::Internal, ..self[inputs[0]].clone() });
        let inputs = inputs.to_vec();
        self.nodes.push(Node { op, inputs, output, clamp: Clamp::NONE, debug_handle: 0 });
        output
    }
}

/// An instance of a blob.
pub(crate) struct Runner {
    trial: Trial,
    pub(crate) threads: Threads,
    /// The steps of the last call.
    pub(crate) steps: Vec<String>,
}

impl Runner {
    pub(crate) fn new(graph: &Graph, fusion: bool) -> Self {
        let mut settings = Settings::new(Registry::new());
        settings.set_option(XnnBackend::ID, "fusion", fusion);
        Self::load(&write(graph).unwrap().into(), &MemoryMap::default(), &settings).unwrap()
    }

    pub(crate) fn load(blob: &Bytes, data: &dyn NamedDataMap, settings: &Settings) -> Result<Self> {
        let trial = Trial::new(&XnnBackend, Blob::new(blob, &[]), data, settings)?;
        Ok(Self { trial, threads: Threads::serial(), steps: Vec::new() })
    }

    /// `outputs` gives the bounds of the results.
    pub(crate) fn run(&mut self, inputs: &[Tensor], outputs: &[Layout]) -> Result<Vec<Tensor>> {
        self.trial.set_threads(self.threads.clone());
        let results = self.trial.run(inputs, outputs)?;
        self.steps = self.trial.events().iter().map(|it| it.name.replace("engine::", "")).collect();
        Ok(results)
    }
}

/// The declared layouts of a graph's outputs.
pub(crate) fn output_layouts(graph: &Graph) -> Vec<Layout> {
    let outputs = graph.values.iter().filter_map(|value| match value.role {
        Role::Output(position) => {
            Some((position, Layout::new(value.datatype.storage(), &*value.dims).unwrap()))
        }
        _ => None,
    });
    let mut outputs: Vec<_> = outputs.collect();
    outputs.sort_by_key(|output| output.0);
    outputs.into_iter().map(|output| output.1).collect()
}

/// Runs a graph that has one output, and checks that fusion does not change it.
pub(crate) fn run_once<T: Element + PartialEq + std::fmt::Debug>(
    graph: &Graph,
    inputs: &[Tensor],
) -> Vec<T> {
    let [fused, plain] = [true, false].map(|fusion| {
        let outputs = Runner::new(graph, fusion).run(inputs, &output_layouts(graph)).unwrap();
        outputs[0].as_slice::<T>().unwrap().to_vec()
    });
    assert_eq!(fused, plain);
    fused
}
