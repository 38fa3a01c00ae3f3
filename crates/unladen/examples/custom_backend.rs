//! Adds a backend that multiplies its input by weights, which it finds in a separate file.
//!
//! `cargo run --example custom_backend`

use std::sync::Arc;

use unladen::backend::{
    Args, Backend, Blob, Delegate, DelegateInstance, InitContext, Requirements, RunContext,
};
use unladen::export::graph::{Builder, Graph, Node, Op};
use unladen::export::lowering::{Constants, Declined, Lowered, Lowering, Partition, Partitioner};
use unladen::export::{self, Constant, Export, Route};
use unladen::{Error, Layout, Module, ScalarType, Tensor, TensorView};

const ID: &str = "AcmeScaler";

/// Its blob is text: a line for each weight, with the number of elements and the key.
struct Scaler;

impl Partitioner for Scaler {
    fn lowering(&self) -> &dyn Lowering {
        self
    }

    fn check(&self, graph: &Graph, node: &Node) -> Result<(), Declined> {
        match (&node.op, &node.operands()[..]) {
            (Op::Mul, &[x, weight]) if graph.constant(weight).is_some() => {
                let is_f32 = graph.tensor(x).is_some_and(|x| x.dtype == ScalarType::F32);
                if is_f32 && graph.ty(x) == graph.ty(weight) {
                    Ok(())
                } else {
                    Err("it takes f32 of one shape".into())
                }
            }
            _ => Err("it only multiplies by constants".into()),
        }
    }

    fn review(&self, partition: &Partition<'_>) -> Result<(), Declined> {
        let body = partition.body();
        if body.inputs.len() == 1 && body.outputs.len() == 1 {
            Ok(())
        } else {
            Err("it runs chains only".into())
        }
    }
}

impl Lowering for Scaler {
    fn id(&self) -> &str {
        ID
    }

    fn lower(
        &self,
        partitions: &[Partition<'_>],
        constants: &mut Constants,
    ) -> export::Result<Vec<Lowered>> {
        let lower = |partition: &Partition<'_>| {
            let operands = partition.body().nodes.iter().flat_map(Node::operands);
            let weights = operands.filter_map(|value| partition.graph().constant(value));
            let ids: Vec<_> = weights
                .map(|weight| (weight.layout().numel(), constants.register(weight)))
                .collect();
            // Keys are hashes, so they are known only once the data file is written.
            Lowered::new(move |keys| {
                Ok(ids
                    .iter()
                    .flat_map(|&(len, id)| format!("{len} {}\n", &keys[id]).into_bytes())
                    .collect())
            })
        };
        Ok(partitions.iter().map(lower).collect())
    }
}

/// A blob comes from a file, so it is checked like any other input.
fn parse(blob: Blob<'_>) -> unladen::Result<Vec<(&str, Layout)>> {
    let weight = |line| {
        let (len, key) =
            str::split_once(line, ' ').ok_or_else(|| Error::malformed("a line has no key"))?;
        Ok((key, Layout::new(ScalarType::F32, [len.parse().map_err(Error::malformed)?])?))
    };
    str::from_utf8(blob.bytes()).map_err(Error::malformed)?.lines().map(weight).collect()
}

impl Backend for Scaler {
    fn init(
        &self,
        blob: Blob<'_>,
        context: &InitContext<'_>,
    ) -> unladen::Result<Arc<dyn Delegate>> {
        let mut weights = Vec::new();
        for (key, layout) in parse(blob)? {
            // A handle into the mapped file. No byte is read or copied.
            let bytes = context.require(key)?.require_len(key, layout.byte_len())?;
            weights.push(Tensor::from_bytes(layout, bytes)?);
        }
        Ok(Arc::new(Chain(weights.into())))
    }

    fn requirements(
        &self,
        blob: Blob<'_>,
        _: &InitContext<'_>,
        requirements: &mut Requirements,
    ) -> unladen::Result<()> {
        for (key, layout) in parse(blob)? {
            requirements.add_key(key, layout.byte_len());
        }
        Ok(())
    }
}

#[derive(Clone)]
struct Chain(Arc<[Tensor]>);

impl Delegate for Chain {
    fn writes(&self, position: usize) -> bool {
        position == 1
    }

    fn instantiate(self: Arc<Self>) -> unladen::Result<Box<dyn DelegateInstance>> {
        Ok(Box::new(Self::clone(&self)))
    }
}

impl DelegateInstance for Chain {
    fn run(&mut self, args: &Args<'_>, _: &mut RunContext<'_>) -> unladen::Result<()> {
        let input = args.tensor(0)?;
        let mut output = args.output(1, input.shape())?;
        output.copy_from(&input)?;
        for weight in self.0.iter() {
            let pairs = output.as_slice_mut::<f32>()?.iter_mut().zip(weight.as_slice::<f32>()?);
            pairs.for_each(|(value, factor)| *value *= factor);
        }
        Ok(())
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let b = Builder::new();
    let x = b.input("x", ScalarType::F32, [3])?;
    let gain = b.constant(Constant::from_slice(&[2.0_f32, 3.0, -4.0], &[3])?.named("gain")?);
    b.output("y", b.unary(Op::Relu, b.mul(x, gain)?)?);
    let folder = tempfile::tempdir()?;
    let [program, data] = ["model.pte", "model.ptd"].map(|name| folder.path().join(name));
    Export::new(b.finish("forward")?)
        .partitioner(Scaler)
        .weights(Route::rest(&data))
        .write(&program)?;

    let module = Module::builder(&program).data(&data).backend(ID, Scaler).open()?;
    assert!(module.requirements("forward")?.backends.contains(ID));
    let outputs = module.method("forward")?.run([TensorView::new(&[1.0_f32, 2.0, 3.0], [3])?])?;
    let scaled = outputs[0].as_slice::<f32>()?;
    println!("{scaled:?}");
    assert_eq!(scaled, [2.0, 6.0, 0.0]);
    Ok(())
}

#[test]
fn the_example_runs() {
    main().unwrap();
}
