//! Programs as users write them, against the public interface alone. They must compile for good, so
//! add to them and never change them.

#![allow(clippy::unwrap_used, reason = "helpers fail as the tests that call them do")]

use std::fmt::Debug;
use std::sync::Arc;

use unladen::backend::{
    Args, Backend, Blob, Chunks, Delegate, DelegateInstance, InitContext, Requirements, RunContext,
};
use unladen::data::write::{WriteError, write_ptd};
use unladen::data::{DataError, Entry, MemoryMap, NamedDataMap, PtdMap};
use unladen::export::graph::{Builder, Graph, Node, Op};
use unladen::export::lowering::{Constants, Declined, Lowered, Lowering, Partition, Partitioner};
use unladen::export::{self, Constant, Export, Route, XnnPartitioner, pt2};
use unladen::{
    Bytes, CancelToken, DimOrder, ErrorKind, Layout, Limit, Limits, Method, Module, Result,
    ScalarType, Source, Tensor, TensorView, llm, weights,
};

fn digits(name: &str) -> String {
    format!("{}/../examples/digits/{name}", env!("CARGO_MANIFEST_DIR"))
}

/// The digit that a method of the digits model reads in an image of a 7.
fn read_seven(method: &Method) -> Result<i64> {
    let file = unladen::data::open(digits("seven.safetensors"))?;
    let outputs = method.run([&file.tensor(file.keys()[0])?])?;
    assert_eq!(*outputs[0].shape(), [1, 10]);
    Ok(outputs[1].as_slice::<i64>()?[0])
}

const _: () = {
    const fn shared<T: Clone + Debug + Send + Sync + 'static>() {}
    const fn sent<T: Debug + Send + 'static>() {}
    const fn error<T: std::error::Error + Send + Sync + 'static>() {}

    shared::<(Module, Method, unladen::Model, unladen::Program, unladen::Signature)>();
    shared::<(Limits, unladen::Registry, unladen::Settings, unladen::Threads)>();
    shared::<(Bytes, Tensor, TensorView<'static>, CancelToken, Entry, PtdMap, Arc<dyn NamedDataMap>)>(
    );
    shared::<(Constant, Graph, Route, weights::DataFile)>();
    shared::<(llm::LanguageModel, llm::Adapter, llm::Tokenizer, llm::Options)>();
    sent::<(unladen::Session, unladen::ModuleBuilder, Source, llm::Session)>();
    sent::<(Builder, Export, export::Refit, weights::Package, llm::Checkpoint)>();
    error::<unladen::Error>();
    error::<unladen::ProgramError>();
    error::<unladen::TensorError>();
    error::<DataError>();
    error::<WriteError>();
    error::<export::Error>();
    error::<llm::Error>();
};

#[test]
fn weights_are_read_changed_and_written() {
    let bias = PtdMap::open(digits("digits.ptd")).unwrap().tensor("head.bias").unwrap();
    let mut values = bias.as_slice::<f32>().unwrap().to_vec();
    values[3] = 1000.0;
    let mut map = MemoryMap::new("a bias for threes");
    map.insert_tensor("head.bias", Tensor::new(values, bias.shape()).unwrap());

    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("threes.ptd");
    write_ptd(&path, &map, &[("why".into(), "a test".into())].into()).unwrap();
    assert_eq!(PtdMap::open(&path).unwrap().manifest().unwrap().unwrap().metadata["why"], "a test");

    let module = Module::builder(digits("digits.pte")).data(digits("digits.ptd")).open().unwrap();
    for changed in [module.with_overlay(&path), module.with_overlay_map(Arc::new(map))] {
        assert_eq!(read_seven(&changed.unwrap().method("forward").unwrap()).unwrap(), 3);
    }
}

#[test]
fn only_an_entry_with_a_layout_is_a_tensor() {
    let mut map = MemoryMap::new("some entries");
    let bytes = Bytes::from_vec(vec![0_i32; 2]).slice(1, 4).unwrap();
    map.insert("plain", bytes.clone(), None);
    map.insert("misaligned", bytes.clone(), Layout::new(ScalarType::I32, [1]).ok());
    map.insert("short", bytes, Layout::new(ScalarType::I32, [2]).ok());
    assert_eq!(map.tensor("misaligned").unwrap().as_slice::<i32>().unwrap(), [0]);
    assert!(matches!(map.tensor("plain"), Err(DataError::NoLayout { .. })));
    assert!(matches!(map.tensor("short"), Err(DataError::WrongLength { .. })));
    assert!(matches!(map.tensor("absent"), Err(DataError::MissingKey { .. })));
}

#[test]
fn threads_serve_a_model_and_its_update() {
    let old = Module::builder(digits("digits.pte")).data(digits("digits.ptd")).open().unwrap();
    let new = old.with_overlay(digits("retrained.safetensors")).unwrap();
    let serve = |module: &Module| {
        let method = module.method("forward").unwrap();
        std::thread::spawn(move || read_seven(&method))
    };
    for worker in [&old, &new, &old, &new].map(serve) {
        assert_eq!(worker.join().unwrap().unwrap(), 7);
    }
    let error = old.session().run("forward", [] as [TensorView; 0]).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidInput);
}

#[test]
fn a_file_keeps_limits_of_its_own() {
    let mut strict = Limits::default();
    strict.tables = 1;
    let limited = |name| Source::map(digits(name)).limits(strict);
    let builder = || Module::builder(digits("digits.pte"));
    for refused in [
        Module::open(limited("digits.pte")),
        Module::builder(limited("digits.pte")).open_checked(),
        builder().data(limited("digits.ptd")).open(),
        builder().open().unwrap().with_overlay(limited("digits.ptd")),
    ] {
        assert_eq!(refused.unwrap_err().limit(), Some(Limit::Tables));
    }
}

#[test]
fn a_call_is_cancelled() {
    let module = Module::builder(digits("digits.pte")).data(digits("digits.ptd")).open().unwrap();
    let (method, token) = (module.method("forward").unwrap(), CancelToken::new());
    token.clone().cancel();
    let image = TensorView::new(&[0.0_f32; 64], [1, 1, 8, 8]).unwrap();
    assert_eq!(method.run_cancellable([image], &token).unwrap_err().kind(), ErrorKind::Cancelled);
}

#[test]
fn a_graph_takes_a_tensor_in_any_dim_order_and_a_mask() {
    let layout = Layout::new(ScalarType::F32, [2, 2]).unwrap();
    let layout = layout.with_dim_order(DimOrder::new(&[1, 0]).unwrap()).unwrap();
    let stored = Tensor::from_bytes(layout, Bytes::from_vec(vec![1.0_f32, 3.0, 2.0, 4.0])).unwrap();

    let b = Builder::new();
    let mask = b.input("mask", ScalarType::Bool, [2, 2]).unwrap();
    let table = b.constant(Constant::from_tensor(&stored).unwrap().named("table").unwrap());
    b.output("y", b.choose(mask, table, 0.0).unwrap());
    let folder = tempfile::tempdir().unwrap();
    let program = folder.path().join("model.pte");
    Export::new(b.finish("forward").unwrap()).write(&program).unwrap();

    let mask = TensorView::from_bools(&[true, true, false, true], [2, 2]).unwrap();
    let outputs = Module::open(&program).unwrap().method("forward").unwrap().run([mask]).unwrap();
    assert_eq!(outputs[0].as_slice::<f32>().unwrap(), [1.0, 2.0, 0.0, 4.0]);
}

/// A backend that runs a ReLU in chunks, whose length is a compile spec.
#[derive(Clone, Copy)]
struct Relu(u8);

impl Partitioner for Relu {
    fn lowering(&self) -> &dyn Lowering {
        self
    }

    fn check(&self, _: &Graph, node: &Node) -> Result<(), Declined> {
        if node.op == Op::Relu { Ok(()) } else { Err("it is no ReLU".into()) }
    }
}

impl Lowering for Relu {
    fn id(&self) -> &str {
        "Relu"
    }

    fn lower(&self, all: &[Partition<'_>], _: &mut Constants) -> export::Result<Vec<Lowered>> {
        let lower = |partition: &Partition<'_>| match partition.body().nodes.len() {
            1 => Ok(Lowered::new(|_| Ok(Vec::new())).with_compile_spec("chunk", [self.0])),
            _ => Err(export::Error::lowering(self.id(), "it runs one node at a time")),
        };
        all.iter().map(lower).collect()
    }
}

impl Backend for Relu {
    fn init(&self, blob: Blob<'_>, _: &InitContext<'_>) -> Result<Arc<dyn Delegate>> {
        match blob.compile_spec("chunk") {
            Some(&[chunk]) => Ok(Arc::new(Self(chunk))),
            _ => Err(unladen::Error::malformed("the length of a chunk is missing")),
        }
    }

    fn requirements(&self, _: Blob<'_>, _: &InitContext<'_>, _: &mut Requirements) -> Result<()> {
        Ok(())
    }
}

impl Delegate for Relu {
    fn writes(&self, position: usize) -> bool {
        position == 1
    }

    fn instantiate(self: Arc<Self>) -> Result<Box<dyn DelegateInstance>> {
        Ok(Box::new(*self))
    }
}

impl DelegateInstance for Relu {
    fn run(&mut self, args: &Args<'_>, context: &mut RunContext<'_>) -> Result<()> {
        let input = args.tensor(0)?;
        let mut output = args.output(1, input.shape())?;
        output.copy_from(&input)?;
        let chunks = Chunks::new(output.as_slice_mut::<f32>()?, self.0.into());
        context.threads().for_each(chunks, |_, chunk| {
            chunk.iter_mut().for_each(|value| *value = value.max(0.0));
        });
        Ok(())
    }
}

#[test]
fn a_backend_takes_its_part_of_an_imported_model() {
    let folder = tempfile::tempdir().unwrap();
    let [program, data] = ["model.pte", "model.ptd"].map(|name| folder.path().join(name));
    let method = pt2::import(digits("digits.pt2"), "forward", &pt2::Options::default()).unwrap();
    let export = Export::new(method).partitioner(Relu(64)).partitioner(XnnPartitioner::default());
    export.weights(Route::rest(&data)).write(&program).unwrap();

    let builder = || Module::builder(&program).data(&data);
    let error = builder().open().unwrap().method("forward").unwrap_err();
    assert_eq!(error.missing().unwrap().backends, ["Relu"]);
    let module = builder().backend("Relu", Relu(0)).open().unwrap();
    assert_eq!(read_seven(&module.method("forward").unwrap()).unwrap(), 7);
}
