//! Joins the fragments of neighbouring instructions into one graph.
//!
//! Where one instruction wrote a tensor and the next read it, a node's result now goes straight to
//! the next node. Only what the rest of the method needs is still an argument.

use std::collections::BTreeMap;
use std::sync::Arc;

use unladen_backend_api::internal::{Binding, Part, Reach, Region, instruction_label};
use unladen_backend_api::{Error, Layout, Result};

use crate::Fragment;
use crate::compiled::Sources;
use crate::graph::{
    ConstantId, Datatype, Dims, Node, Op, Quantization, Role, Scales, Size, Sizes, Value, ValueId,
    stored_dims,
};

pub(crate) fn splice(region: Region<'_>) -> Result<(Fragment, Sources)> {
    let mut splicer = Splicer::default();
    let mut sources = Sources::default();
    let fragments = region.parts.iter().filter_map(|part| part.body.downcast_ref::<Fragment>());
    let graphs = fragments.map(|fragment| &fragment.graph);
    // Room that is never used costs nothing, but growing would copy it all.
    splicer.whole.graph.values.reserve(graphs.clone().map(|graph| graph.values.len()).sum());
    splicer.whole.graph.nodes.reserve(graphs.map(|graph| graph.nodes.len() + 1).sum());

    for Part { instruction, name, body, bindings } in region.parts {
        splicer.source = sources.0.len() as u32;
        sources.0.push((instruction, Arc::clone(&name)));
        let fragment = body.downcast().map_err(|_| Error::unsupported("it is no graph"));
        let added = fragment.and_then(|fragment| splicer.add(*fragment, &bindings));
        added.map_err(|error| error.within(instruction_label(instruction, &name)))?;
    }
    Ok((splicer.whole, sources))
}

#[derive(Default)]
struct Splicer {
    whole: Fragment,
    /// The rank that each value will have in a call. A blob's own word for it is not enough.
    ranks: Vec<usize>,
    /// The value of each argument that is read, by its position.
    arguments: BTreeMap<usize, ValueId>,
    /// The value of each of the method's tensors that an earlier fragment computes.
    results: BTreeMap<usize, ValueId>,
    /// Which instruction the new nodes come from.
    source: u32,
}

impl Splicer {
    fn add(&mut self, mut fragment: Fragment, bindings: &[Binding<'_>]) -> Result<()> {
        let first_constant = self.whole.weights.len();
        self.whole.weights.append(&mut fragment.weights);
        let binding = |position: usize| {
            let missing = || Error::malformed(format!("argument {position} is missing"));
            bindings.get(position).ok_or_else(missing)
        };

        let mut ids = Vec::with_capacity(fragment.graph.values.len());
        let mut outputs = Vec::new();
        for mut value in fragment.graph.values {
            renumber_constants(&mut value, first_constant);
            let id = match value.role {
                Role::Input(position) => {
                    let read = self.read(value, binding(position)?);
                    read.map_err(|error| error.within(format_args!("argument {position}")))?
                }
                Role::Output(position) => {
                    let id = self.add_value(Value { role: Role::Internal, ..value });
                    outputs.push((position, id));
                    id
                }
                Role::Internal | Role::Constant(_) => self.add_value(value),
            };
            ids.push(id);
        }
        for mut node in fragment.graph.nodes {
            node.renumber(|id| ids[id.0]);
            self.add_node(node);
        }
        for (position, id) in outputs {
            let written = self.write(id, binding(position)?);
            written.map_err(|error| error.within(format_args!("argument {position}")))?;
        }
        Ok(())
    }

    /// The value that stands for an operand, in the form in which `wanted` declares it.
    fn read(&mut self, wanted: Value, binding: &Binding<'_>) -> Result<ValueId> {
        let Some(layout) = binding.layout else { return self.read_size(wanted, binding) };
        wanted.datatype.require_stored_as(layout.dtype())?;
        let dims = dims_of(layout)?;
        let found = match binding.reach {
            Reach::Argument(position) => self.argument(position, Value { dims, ..wanted.clone() }),
            Reach::Inside => self.result(binding.value)?,
            Reach::Window { of, offset } => self.window(self.result(of)?, offset, dims),
        };
        // A graph has dimensions of size one where a program has a scalar.
        let rank = if dims.is_empty() { wanted.dims.len() } else { dims.len() };
        let value = &self.whole.graph[found];
        let is_alike =
            value.datatype == wanted.datatype && value.quantization == wanted.quantization;
        if is_alike && self.ranks[found.0] == rank {
            return Ok(found);
        }
        Ok(self.apply(Op::Adapt { rank }, found, Value { dims: dims.with_rank(rank), ..wanted }))
    }

    fn read_size(&mut self, wanted: Value, binding: &Binding<'_>) -> Result<ValueId> {
        match (wanted.datatype, binding.reach) {
            (Datatype::Size, Reach::Argument(position)) => Ok(self.argument(position, wanted)),
            _ => Err(Error::malformed("it is no tensor")),
        }
    }

    fn argument(&mut self, position: usize, value: Value) -> ValueId {
        if let Some(&id) = self.arguments.get(&position) {
            return id;
        }
        let id = self.add_value(Value { role: Role::Input(position), ..value });
        self.arguments.insert(position, id);
        id
    }

    fn result(&self, tensor: usize) -> Result<ValueId> {
        let id = self.results.get(&tensor).copied();
        id.ok_or_else(|| Error::malformed("it is read before anything computes it"))
    }

    /// The elements of `whole` from `offset` on, as a tensor of `dims`.
    fn window(&mut self, whole: ValueId, offset: usize, dims: Dims) -> ValueId {
        let like = self.whole.graph[whole].clone();
        let mut part = whole;
        if dims.numel() != like.dims.numel() {
            let flat = Value { dims: [like.dims.numel()].into(), ..like.clone() };
            part = self.apply(Op::View(Sizes::fixed(&flat.dims)), part, flat);
            let start = offset as i64;
            let end = Size::Fixed(start + dims.numel() as i64);
            let run = Value { dims: [dims.numel()].into(), ..like.clone() };
            part = self.apply(Op::Narrow { axis: 0, start, end, step: 1 }, part, run);
        }
        self.apply(Op::View(Sizes::fixed(&dims)), part, Value { dims, ..like })
    }

    /// Makes `id` the contents of a tensor that an instruction writes.
    fn write(&mut self, mut id: ValueId, binding: &Binding<'_>) -> Result<()> {
        let layout = binding.layout.ok_or_else(|| Error::malformed("it is no tensor"))?;
        let datatype = self.whole.graph[id].datatype;
        datatype.require_written_as(layout.dtype())?;
        let dims = dims_of(layout)?;
        let declared = Value { dims, ..self.whole.graph[id].clone() };
        if self.ranks[id.0] != dims.len() {
            id = self.apply(Op::Adapt { rank: dims.len() }, id, declared.clone());
        }
        match binding.reach {
            Reach::Argument(position) => {
                self.whole.graph.values[id.0].role = Role::Output(position)
            }
            // Later instructions count on a 16-bit tensor to have been rounded.
            _ if datatype.is_half() => id = self.apply(Op::Convert, id, declared),
            _ => {}
        }
        self.results.insert(binding.value, id);
        Ok(())
    }

    fn apply(&mut self, op: Op, input: ValueId, result: Value) -> ValueId {
        let output = self.add_value(Value { role: Role::Internal, ..result });
        self.add_node(Node::new(op, vec![input], output));
        output
    }

    fn add_value(&mut self, value: Value) -> ValueId {
        self.ranks.push(value.dims.len());
        self.whole.graph.add_value(value)
    }

    fn add_node(&mut self, mut node: Node) {
        let rank = node.op.rank(node.inputs.iter().map(|input| self.ranks[input.0]));
        self.ranks[node.output.0] = rank;
        if let Op::ArgMaxPool { indices, .. } = node.op {
            self.ranks[indices.0] = rank;
        }
        node.debug_handle = self.source;
        self.whole.graph.nodes.push(node);
    }
}

fn dims_of(layout: &Layout) -> Result<Dims> {
    stored_dims(layout)
        .ok_or_else(|| Error::invalid_argument(format!("{layout} is too large for a graph")))
}

fn renumber_constants(value: &mut Value, first: usize) {
    if let Role::Constant(ConstantId(number)) = &mut value.role {
        *number += first;
    }
    if let Some(Quantization::PerChannel { scales, .. } | Quantization::PerGroup { scales, .. }) =
        &mut value.quantization
        && let Scales::Stored { constant: ConstantId(number), .. } = scales
    {
        *number += first;
    }
}
