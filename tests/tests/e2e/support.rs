//! What the tests have in common.

use std::path::PathBuf;

use tempfile::TempDir;
use unladen::export::graph::{Builder, Graph, Method, Node, Value};
use unladen::export::lowering::{Declined, Lowering, Partition, Partitioner};
use unladen::export::{Constant, ExecutorPartitioner, Export, Report, Route, XnnPartitioner};
use unladen::{Module, ScalarType, Tensor};

#[derive(Clone, Copy, Debug)]
pub(crate) enum Backend {
    Portable,
    Xnn,
    Executor,
}

impl Backend {
    pub(crate) const ALL: [Self; 3] = [Self::Portable, Self::Xnn, Self::Executor];

    pub(crate) fn add_to(self, export: Export) -> Export {
        match self {
            Self::Portable => export,
            Self::Xnn => export.partitioner(XnnPartitioner::default()),
            Self::Executor => export.partitioner(ExecutorPartitioner::default()),
        }
    }
}

/// A partitioner that is offered only the nodes that a function picks.
pub(crate) struct Only<P, F>(pub(crate) P, pub(crate) F);

impl<P: Partitioner, F: Fn(&Node) -> bool + Send + Sync> Partitioner for Only<P, F> {
    fn lowering(&self) -> &dyn Lowering {
        self.0.lowering()
    }

    fn prepare(&self, graph: &mut Graph) -> unladen::export::Result<()> {
        self.0.prepare(graph)
    }

    fn check(&self, graph: &Graph, node: &Node) -> Result<(), Declined> {
        if self.1(node) { self.0.check(graph, node) } else { Err("not picked".into()) }
    }

    fn fits(&self, partition: &Partition<'_>) -> bool {
        self.0.fits(partition)
    }

    fn review(&self, partition: &Partition<'_>) -> Result<(), Declined> {
        self.0.review(partition)
    }
}

pub(crate) struct Folder(TempDir);

impl Folder {
    pub(crate) fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub(crate) fn rest(&self, name: &str) -> Route {
        Route::rest(self.path(name))
    }

    pub(crate) fn matching(&self, glob: &str, name: &str) -> Route {
        Route::matching(glob, self.path(name)).unwrap()
    }

    pub(crate) fn read(&self, name: &str) -> Vec<u8> {
        std::fs::read(self.path(name)).unwrap()
    }

    pub(crate) fn file_count(&self) -> usize {
        self.0.path().read_dir().unwrap().count()
    }

    pub(crate) fn keys(&self, name: &str) -> Vec<String> {
        let data = unladen::data::open(self.path(name)).unwrap();
        let mut keys: Vec<_> = data.keys().into_iter().map(String::from).collect();
        keys.sort();
        keys
    }

    /// Writes `model.pte` and `model.ptd`, and opens them.
    pub(crate) fn export(&self, export: Export) -> (Module, Report) {
        let report = export.weights(self.rest("model.ptd")).write(self.path("model.pte")).unwrap();
        (self.open("model.pte", &["model.ptd"]), report)
    }

    pub(crate) fn open(&self, program: &str, data: &[&str]) -> Module {
        let builder = Module::builder(self.path(program)).threads(1);
        data.iter().fold(builder, |builder, name| builder.data(self.path(name))).open().unwrap()
    }
}

/// Numbers between -1 and 1 that depend only on `seed`.
pub(crate) fn numbers(seed: u64, count: usize) -> Vec<f32> {
    let mut rng = fastrand::Rng::with_seed(seed);
    (0..count).map(|_| rng.f32() * 2.0 - 1.0).collect()
}

pub(crate) fn parameter(name: &str, values: &[f32], shape: &[usize]) -> Constant {
    Constant::from_slice(values, shape).unwrap().named(name).unwrap()
}

pub(crate) fn tensor(values: &[f32], shape: &[usize]) -> Tensor {
    Tensor::new(values.to_vec(), shape).unwrap()
}

/// A method of one `f32` input.
pub(crate) fn method(
    name: &str,
    shape: &[usize],
    body: impl FnOnce(&Builder, Value) -> unladen::export::Result<Vec<Value>>,
) -> Method {
    let b = Builder::new();
    let outputs = body(&b, b.input("x", ScalarType::F32, shape).unwrap()).unwrap();
    outputs.into_iter().enumerate().for_each(|(at, output)| b.output(&format!("y{at}"), output));
    b.finish(name).unwrap()
}

/// One call in `session`, whose outputs are all `f32`.
pub(crate) fn call(session: &mut unladen::Session, name: &str, inputs: &[Tensor]) -> Vec<Vec<f32>> {
    let outputs = session.run(name, inputs.iter().map(Tensor::view)).unwrap();
    outputs.iter().map(|output| output.as_slice().unwrap().to_vec()).collect()
}

pub(crate) fn forward(module: &Module, input: Tensor) -> Vec<f32> {
    call(&mut module.session(), "forward", &[input]).remove(0)
}

/// `x · weightᵀ + bias` for each row of `x`.
pub(crate) fn plain_linear(x: &[f32], weight: &[f32], bias: &[f32]) -> Vec<f32> {
    let inputs = weight.len() / bias.len();
    let dot = |a: &[f32], b: &[f32]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f32>();
    let row = |x| weight.chunks(inputs).zip(bias).map(move |(row, bias)| dot(x, row) + bias);
    x.chunks(inputs).flat_map(row).collect()
}

#[track_caller]
pub(crate) fn assert_within(found: &[f32], expected: &[f32], tolerance: f32) {
    let is_near = |(a, b): (&f32, &f32)| (a - b).abs() <= tolerance * b.abs().max(1.0);
    let matches = found.len() == expected.len() && found.iter().zip(expected).all(is_near);
    assert!(matches, "found {found:?}, expected {expected:?}");
}

#[track_caller]
pub(crate) fn assert_close(found: &[f32], expected: &[f32]) {
    assert_within(found, expected, 1e-4);
}
