//! Builds one partition's XNNPACK graph, moving elements only where a node needs them moved.

use std::collections::HashMap;

use unladen_exporter::graph::{Graph, Size, TensorType, Value};
use unladen_exporter::lowering::{ConstantId, Constants, Lowered, Partition};
use unladen_exporter::{Constant, Result};
use unladen_kernels::elementwise::Clamp;
use unladen_tensor::ScalarType;

use super::failure;
use super::layout::{Layout, can_reshape_to, pick, positions, row_major};
use super::narrow::narrow;
use super::windows::arranged;
use crate::blob;
use crate::graph::{self as xnn, Datatype, Dims, Op, Role, ValueId};

/// A tensor of the exporter, as the elements of a value of XNNPACK's.
#[derive(Clone)]
pub(super) struct Placed {
    /// Has the layout's stored sizes, or others that a reshape can turn into those.
    pub(super) id: ValueId,
    pub(super) layout: Layout,
}

/// What a node reads.
#[derive(Clone)]
pub(super) enum Operand {
    Placed(Placed),
    Constant(Constant),
}

pub(super) struct Translator<'a> {
    pub(super) source: &'a Graph,
    pub(super) graph: xnn::Graph,
    /// The sizes of each value of `graph`, whose own are only upper bounds.
    pub(super) sizes: Vec<Vec<Size>>,
    placed: HashMap<Value, Placed>,
    /// Each transpose and reshape is made once.
    shared: HashMap<ValueId, Vec<(Op, ValueId)>>,
    /// What each value has been quantized or dequantized to.
    pub(super) conversions: HashMap<ValueId, Vec<ValueId>>,
    constants: &'a mut Constants,
    /// One for each constant of `graph`, which has no keys yet.
    stored: Vec<ConstantId>,
    input_count: usize,
    /// The constants that follow the inputs as arguments.
    arguments: Vec<Constant>,
    argument_ids: HashMap<Constant, ValueId>,
}

pub(super) fn dims(sizes: &[usize]) -> Dims {
    Dims::from_fn(sizes.len(), |axis| sizes[axis])
}

/// Sizes as a reshape or a slice takes them: zero stands for one that varies.
pub(super) fn fixed_dims(sizes: &[Size]) -> Dims {
    Dims::from_fn(sizes.len(), |axis| sizes[axis].fixed().map_or(0, |size| size as usize))
}

pub(super) fn datatype(dtype: ScalarType) -> Datatype {
    match dtype {
        ScalarType::F16 => Datatype::F16,
        ScalarType::BF16 => Datatype::Bf16,
        _ => Datatype::F32,
    }
}

impl<'a> Translator<'a> {
    pub(super) fn translate(
        partition: &Partition<'a>,
        constants: &'a mut Constants,
    ) -> Result<Lowered> {
        let body = partition.body();
        let mut this = Self {
            source: partition.graph(),
            graph: xnn::Graph::default(),
            sizes: Vec::new(),
            placed: HashMap::new(),
            shared: HashMap::new(),
            conversions: HashMap::new(),
            constants,
            stored: Vec::new(),
            input_count: body.inputs.len(),
            arguments: Vec::new(),
            argument_ids: HashMap::new(),
        };
        for (position, &input) in body.inputs.iter().enumerate() {
            let TensorType { dtype, sizes, .. } = this.tensor(input)?.clone();
            let id = this.add_value(datatype(dtype), sizes.clone(), Role::Input(position));
            this.placed.insert(input, Placed { id, layout: Layout::row_major(sizes) });
        }
        for node in &body.nodes {
            let result = this.emit(node)?;
            this.placed.insert(node.results[0], result);
        }
        for (index, &output) in body.outputs.iter().enumerate() {
            this.add_output(output, this.input_count + this.arguments.len() + index)?;
        }
        narrow(&mut this.graph);
        fuse_clamps(&mut this.graph);
        Ok(this.finish())
    }

    fn finish(self) -> Lowered {
        let Self { mut graph, stored, arguments, .. } = self;
        let lowered = Lowered::new(move |keys| {
            for (constant, id) in graph.constants.iter_mut().zip(stored) {
                *constant = xnn::Constant::Named { key: keys[id].to_owned(), len: constant.len() };
            }
            blob::write(&graph).map_err(failure)
        });
        lowered.with_constant_inputs(arguments)
    }

    fn add_output(&mut self, output: Value, position: usize) -> Result<()> {
        let placed = self.placed(output)?;
        let mut id = self.arrange(&placed, &row_major(placed.layout.sizes.len()));
        if self.graph[id].role != Role::Internal {
            id = self.add_like(Op::Copy, id);
        }
        self.graph.values[id.0].role = Role::Output(position);
        Ok(())
    }

    pub(super) fn tensor(&self, value: Value) -> Result<&'a TensorType> {
        self.source.tensor(value).ok_or_else(|| failure(format!("{value} is not a tensor")))
    }

    pub(super) fn operand(&self, value: Value) -> Result<Operand> {
        let placed = self.placed.get(&value).cloned().map(Operand::Placed);
        let operand =
            placed.or_else(|| self.source.constant(value).cloned().map(Operand::Constant));
        operand.ok_or_else(|| failure(format!("{value} is neither an input nor a constant")))
    }

    pub(super) fn placed(&mut self, value: Value) -> Result<Placed> {
        match self.operand(value)? {
            Operand::Placed(placed) => Ok(placed),
            Operand::Constant(constant) => {
                let layout = Layout::row_major(self.tensor(value)?.sizes.clone());
                Ok(Placed { id: self.argument(constant), layout })
            }
        }
    }

    pub(super) fn add_value(
        &mut self,
        datatype: Datatype,
        sizes: Vec<Size>,
        role: Role,
    ) -> ValueId {
        // The format gives a tensor without dimensions one of size 1.
        let bound = |axis: usize| sizes.get(axis).map_or(1, |size| size.upper() as usize);
        let dims = Dims::from_fn(sizes.len().max(1), bound);
        self.sizes.push(sizes);
        self.graph.add_value(xnn::Value { datatype, dims, role, quantization: None })
    }

    /// Adds a node whose result has `sizes`, in memory order, and the type of its first input.
    pub(super) fn add_node(&mut self, op: Op, inputs: Vec<ValueId>, sizes: Vec<Size>) -> ValueId {
        let output = self.add_value(self.graph[inputs[0]].datatype, sizes, Role::Internal);
        self.graph.nodes.push(xnn::Node {
            op,
            inputs,
            output,
            clamp: Clamp::NONE,
            debug_handle: 0,
        });
        output
    }

    /// Adds a node whose result is like its one input.
    pub(super) fn add_like(&mut self, op: Op, input: ValueId) -> ValueId {
        self.add_node(op, vec![input], self.sizes[input.0].clone())
    }

    /// As [`add_node`](Self::add_node), unless an earlier call added the same node.
    pub(super) fn add_shared(&mut self, op: Op, input: ValueId, sizes: Vec<Size>) -> ValueId {
        let mut earlier = self.shared.get(&input).into_iter().flatten();
        if let Some(&(_, output)) = earlier.find(|(other, _)| *other == op) {
            return output;
        }
        let output = self.add_node(op, vec![input], sizes);
        self.shared.entry(input).or_default().push((op, output));
        output
    }

    pub(super) fn reshape(&mut self, id: ValueId, sizes: Vec<Size>) -> ValueId {
        if self.sizes[id.0] == sizes {
            return id;
        }
        self.add_shared(Op::Reshape { shape: fixed_dims(&sizes) }, id, sizes)
    }

    /// A value whose dimensions are those of `placed` in `order`.
    pub(super) fn arrange(&mut self, placed: &Placed, order: &[usize]) -> ValueId {
        let Placed { id, layout } = placed;
        let sizes = pick(&layout.sizes, order);
        if layout.order == order || layout.lies_in(order) && can_reshape_to(&sizes) {
            return self.reshape(*id, sizes);
        }
        let stored = self.reshape(*id, layout.stored_sizes());
        let permutation = dims(&pick(&positions(&layout.order), order));
        self.add_shared(Op::Transpose { permutation }, stored, sizes)
    }

    /// As [`arrange`](Self::arrange), for an operand that may have fewer dimensions than `order`.
    pub(super) fn broadcast(&mut self, operand: &Operand, order: &[usize]) -> Result<ValueId> {
        Ok(match operand {
            Operand::Placed(placed) if order.is_sorted() => {
                self.arrange(placed, &row_major(placed.layout.sizes.len()))
            }
            Operand::Placed(Placed { id, layout }) => {
                self.arrange(&Placed { id: *id, layout: layout.extended(order.len()) }, order)
            }
            Operand::Constant(constant) if order.is_sorted() || constant.shape().is_empty() => {
                self.argument(constant.clone())
            }
            Operand::Constant(constant) => {
                let mut shape = vec![1; order.len() - constant.shape().len()];
                shape.extend(constant.shape());
                self.argument(arranged(&constant.reshape(&shape)?, order)?)
            }
        })
    }

    /// A constant that the program passes to each call.
    ///
    /// ExecuTorch may free a graph's own constants once XNNPACK has packed the filters and biases
    /// among them, so all others must be arguments.
    pub(super) fn argument(&mut self, constant: Constant) -> ValueId {
        if let Some(id) = self.argument_ids.get(&constant) {
            return *id;
        }
        let role = Role::Input(self.input_count + self.arguments.len());
        let id = self.add_value(datatype(constant.dtype()), sizes_of(&constant), role);
        self.arguments.push(constant.clone());
        self.argument_ids.insert(constant, id);
        id
    }

    /// Has `constant` stored in the named data.
    pub(super) fn store(&mut self, constant: &Constant) -> xnn::ConstantId {
        self.stored.push(self.constants.register(constant));
        let len = constant.byte_len();
        self.graph.add_constant(xnn::Constant::Named { key: String::new(), len })
    }

    /// A filter or a bias, which the graph finds by its key.
    pub(super) fn weight(&mut self, constant: &Constant) -> ValueId {
        let role = Role::Constant(self.store(constant));
        self.add_value(datatype(constant.dtype()), sizes_of(constant), role)
    }
}

fn sizes_of(constant: &Constant) -> Vec<Size> {
    constant.shape().iter().map(Size::from).collect()
}

/// Folds each clamp into the node that computes its input, if nothing else reads that.
fn fuse_clamps(graph: &mut xnn::Graph) {
    let uses = graph.count_uses();
    let mut producers: Vec<Option<usize>> = vec![None; graph.values.len()];
    for node in std::mem::take(&mut graph.nodes) {
        let input = node.inputs[0];
        let keeps_scale = graph[input].quantization == graph[node.output].quantization;
        let producer = producers[input.0].map(|index| &mut graph.nodes[index]);
        match producer.filter(|producer| producer.op.clamps() && producer.clamp == Clamp::NONE) {
            Some(producer) if node.op == Op::Clamp && uses[input.0] == 1 && keeps_scale => {
                (producer.output, producer.clamp) = (node.output, node.clamp);
            }
            _ => {
                producers[node.output.0] = Some(graph.nodes.len());
                graph.nodes.push(node);
            }
        }
    }
}
