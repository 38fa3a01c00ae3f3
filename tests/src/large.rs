//! Graphs and data files of any size, for the tests and the benchmark of scale.

use std::path::Path;

use unladen::data::MemoryMap;
use unladen::data::write::write_ptd;
use unladen::export::graph::{Builder, GraphError, Method, Op, Value};
use unladen::export::{Constant, ExecutorPartitioner, Export, XnnPartitioner, args};
use unladen::{ScalarType, Tensor};

/// The shape of a graph. Each takes `f32[1, 2]`, and adds a parameter to it in each of its layers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Topology {
    /// Linear layers and sums in a row, all of which one delegate takes.
    Chain,
    /// A row in which XNNPACK declines every other node, so that there are many small delegates.
    Broken,
    /// Branches that are all computed before the first is read.
    Fan,
    /// A row of layers that each keep state.
    States,
    /// A row of conditionals.
    Conditions,
    /// A row that reads nothing but parameters until its last node.
    Constants,
}

/// The backends that an export is offered to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lowering {
    /// None.
    Portable,
    /// XNNPACK.
    Xnn,
    /// XNNPACK, and nested programs for what that leaves.
    XnnThenNested,
}

impl Topology {
    /// All of them.
    pub const ALL: [Self; 6] =
        [Self::Chain, Self::Broken, Self::Fan, Self::States, Self::Conditions, Self::Constants];

    /// A method `forward` of about `nodes` nodes. Its first call turns zeros into an output that
    /// starts with `nodes / 2`.
    pub fn method(self, nodes: usize) -> Method {
        let b = Builder::new();
        let input = b.input("x", ScalarType::F32, [1, 2]).unwrap();
        b.output("y", self.build(&b, input, nodes / 2).unwrap());
        b.finish("forward").unwrap()
    }

    fn build(self, b: &Builder, input: Value, layers: usize) -> Result<Value, GraphError> {
        let parameter = |name: String, values: &[f32], shape: &[usize]| {
            b.constant(Constant::from_slice(values, shape).unwrap().named(&name).unwrap())
        };
        let step = |layer| parameter(format!("step{layer}"), &[1.0, layer as f32], &[1, 2]);
        let mut layers = 0..layers;
        match self {
            Self::Chain => layers.try_fold(input, |x, layer| {
                let weight = [1.0, 0.0, layer as f32, 0.0];
                let weight = parameter(format!("weight{layer}"), &weight, &[2, 2]);
                b.add(b.linear(x, weight, None)?, step(layer))
            }),
            Self::Broken => layers
                .try_fold(input, |x, layer| b.call(Op::Cumsum, args![b.add(x, step(layer))?, 0])),
            Self::Fan => {
                let branches = layers.map(|layer| b.add(input, step(layer)));
                let branches = branches.collect::<Result<Vec<_>, _>>()?;
                branches.into_iter().try_fold(input, |sum, branch| b.add(sum, branch))
            }
            Self::States => layers.try_fold(input, |x, layer| {
                let state = b.zeroed_state(&format!("state{layer}"), ScalarType::F32, &[1, 2])?;
                let next = b.add(state, step(layer))?;
                b.update(state, next)?;
                b.add(x, next)
            }),
            Self::Conditions => {
                let is_zero = b.binary(Op::Eq, b.sum(input, &[0, 1], false)?, 0.0)?;
                layers.try_fold(input, |x, layer| {
                    let step = step(layer);
                    let op = |is_zero| if is_zero { Op::Add } else { Op::Sub };
                    Ok(b.cond(is_zero, |it| b.binary(op(it), x, step).map(|y| vec![y]))?[0])
                })
            }
            Self::Constants => {
                let zero = parameter("zero".into(), &[0.0; 2], &[1, 2]);
                let add = |sum, layer| b.unary(Op::Relu, b.add(sum, step(layer))?);
                b.add(input, layers.try_fold(zero, add)?)
            }
        }
    }
}

impl Lowering {
    /// All of them.
    pub const ALL: [Self; 3] = [Self::Portable, Self::Xnn, Self::XnnThenNested];

    /// An export of `method` with these backends.
    pub fn export(self, method: Method) -> Export {
        let export = Export::new(method);
        match self {
            Self::Portable => export,
            Self::Xnn => export.partitioner(XnnPartitioner::default()),
            Self::XnnThenNested => export
                .partitioner(XnnPartitioner::default())
                .partitioner(ExecutorPartitioner::default()),
        }
    }
}

/// Writes a `.ptd` in which `layers.N.weight` holds the `i64` N, for each N below `count`.
pub fn write_keys(path: &Path, count: usize) {
    let mut map = MemoryMap::default();
    for number in 0..count {
        let tensor = Tensor::new(vec![number as i64], [1]).unwrap();
        map.insert_tensor(format!("layers.{number}.weight"), tensor);
    }
    write_ptd(path, &map, &Default::default()).unwrap();
}
