//! Walks the nodes, inferring shapes and emitting the steps that cannot be avoided.

use std::ops::Range;

use unladen_backend_api::{Error, Result};
use unladen_threads::Threads;

use super::view::BufferId;
use super::{Action, Buffer, Home, Plan, Share, Step, View};
use crate::compiled::Compiled;
use crate::graph::{Datatype, Dims, MAX_INPUTS, Node, Op, Role, ValueId};
use crate::kernel::{Form, Kernel, Shapes};
use crate::rewrite::Guarded;

pub(super) struct Builder<'a> {
    pub(super) plan: &'a mut Plan,
    pub(super) compiled: &'a Compiled,
    pub(super) threads: &'a Threads,
    /// The node being planned.
    pub(super) node: usize,
}

impl Builder<'_> {
    pub(super) fn build(mut self, inputs: &[Dims]) -> Result<()> {
        let compiled = self.compiled;
        for (slot, (argument, dims)) in compiled.inputs.iter().zip(inputs).enumerate() {
            self.given(argument.value, Home::Argument(slot), *dims);
        }
        for (index, value) in compiled.graph.values.iter().enumerate() {
            if let Role::Constant(constant) = value.role {
                compiled.weights[constant.0].build()?;
                self.given(ValueId(index), Home::Constant(constant), value.dims);
            }
        }
        let mut guarded = compiled.guarded.iter().peekable();
        for position in 0..compiled.node_count {
            match guarded.next_if(|guarded| guarded.node == position) {
                Some(guarded) => self.plan_guarded(guarded)?,
                None => self.plan_at(position)?,
            }
        }
        for argument in &compiled.outputs {
            let dims = self.view(argument.value).dims;
            self.plan.outputs.push(dims);
        }
        self.gather_passes();
        Ok(())
    }

    fn given(&mut self, id: ValueId, home: Home, dims: Dims) {
        let value = &self.compiled.graph[id];
        self.plan.views[id.0] =
            Some(self.add_buffer(home, value.byte_len(&dims), value.datatype, dims));
    }

    /// Plans a fused node if its guard holds, and otherwise the nodes that it replaced.
    fn plan_guarded(&mut self, guarded: &Guarded) -> Result<()> {
        let node = &self.compiled.graph.nodes[guarded.node];
        if guarded
            .guard
            .holds(&self.input_shapes(node)[..node.inputs.len()], &self.compiled.weights)
        {
            return self.plan_at(guarded.node);
        }
        // The originals may read an input more often than the fused node would have.
        for &input in &node.inputs {
            self.plan.views[input.0] = Some(View { exclusive: false, ..self.view(input) });
        }
        for original in guarded.originals.clone() {
            self.plan_at(self.compiled.node_count + original)?;
        }
        Ok(())
    }

    fn plan_at(&mut self, position: usize) -> Result<()> {
        let compiled = self.compiled;
        let node = &compiled.graph.nodes[position];
        self.node = position;
        self.plan_node(node).map_err(|error| compiled.sources.blame(node, error))
    }

    fn input_shapes(&self, node: &Node) -> [Dims; MAX_INPUTS] {
        let mut shapes = [Dims::default(); MAX_INPUTS];
        for (dims, &id) in shapes.iter_mut().zip(&node.inputs) {
            *dims = self.view(id).dims;
        }
        shapes
    }

    fn plan_node(&mut self, node: &Node) -> Result<()> {
        let shapes = &self.input_shapes(node)[..node.inputs.len()];
        let dims = node.op.infer(shapes).map_err(|problem| {
            Error::invalid_argument(format!("{problem}; the inputs are {shapes:?}"))
        })?;
        let bound = &self.compiled.graph[node.output].dims;
        if dims.extent() > bound.extent() {
            return Err(Error::invalid_argument(format!(
                "inputs of {shapes:?} give {dims:?}, which is past the bound {bound:?}"
            )));
        }
        let result = match (&self.compiled.kernels[self.node], node.op) {
            (Some(kernel), _) => self.attention(node, &**kernel, dims).unwrap_or_else(|| {
                self.kernel(node, &**kernel, &Shapes { inputs: shapes, output: &dims })
            }),
            (None, Op::Softmax | Op::GuardedSoftmax) => self.softmax(node),
            (None, Op::RmsNorm) => self.rms_norm(node),
            (None, Op::LayerNorm { epsilon }) => self.layer_norm(node, epsilon),
            (None, Op::Where) => self.choice(node, dims),
            (None, Op::Unary(_) | Op::Clamp | Op::Binary(_)) => self.elementwise(node, dims),
            // `define` converts it.
            (None, Op::Convert) => self.view(node.inputs[0]),
            (None, _) => self.movement(node, dims)?,
        };
        self.define(node, result);
        Ok(())
    }

    fn kernel(&mut self, node: &Node, kernel: &dyn Kernel, shapes: &Shapes<'_>) -> View {
        let mut inputs = [self.view(node.inputs[0]); MAX_INPUTS];
        for (position, &id) in node.inputs.iter().enumerate() {
            inputs[position] = self.input(id, kernel.form(position));
        }
        let value = &self.compiled.graph[node.output];
        let dims = *shapes.output;
        let output = if value.datatype.is_computed_as_f32() {
            self.intermediate(Datatype::F32, dims)
        } else {
            self.add_buffer(Home::Arena(0), value.byte_len(&dims), value.datatype, dims)
        };
        if output.len != 0 {
            self.plan.scratch_len = self.plan.scratch_len.max(kernel.scratch(shapes, self.threads));
        }
        let action = Action::Kernel { residual: None, clamp: node.clamp };
        self.emit(action, &inputs[..node.inputs.len()], output);
        output
    }

    /// Makes `view` the node's result, and delivers it to the caller if it is an output.
    fn define(&mut self, node: &Node, mut view: View) {
        let Compiled { graph, inputs, outputs, options, uses, .. } = self.compiled;
        let id = node.output;
        // Rounding what only another node reads would cost two passes, and precision.
        if !options.fusion || node.op == Op::Convert || graph[id].role != Role::Internal {
            view = self.cast(view, graph[id].datatype);
        }
        if let Role::Output(position) = graph[id].role {
            if !self.covers_intermediate(&view) {
                view = self.copy(view);
            }
            let slot = inputs.len() + outputs.partition_point(|output| output.position < position);
            self.plan.buffers[view.buffer.0].home = Home::Argument(slot);
        } else if !options.fusion {
            view = self.dense(view);
        }
        view.exclusive &= uses[id.0] == 1;
        self.plan.views[id.0] = Some(view);
    }

    pub(super) fn view(&self, id: ValueId) -> View {
        self.plan.views[id.0].expect("a checked graph defines each value before it is read")
    }

    /// A value in the form that its reader needs. A copy also serves later readers.
    pub(super) fn input(&mut self, id: ValueId, form: Form) -> View {
        let given = self.view(id);
        let mut view = self.conform(given, form);
        if view.buffer != given.buffer {
            view.exclusive &= self.compiled.uses[id.0] == 1;
            self.plan.views[id.0] = Some(view);
        }
        view
    }

    pub(super) fn conform(&mut self, view: View, form: Form) -> View {
        let view = if view.is_in(form.order) { view } else { self.copy(view) };
        let is_taken = !view.datatype.is_computed_as_f32() || form.half && view.datatype.is_half();
        if is_taken { view } else { self.cast(view, Datatype::F32) }
    }

    /// Converts between floats and truth values. Other datatypes are always as declared already.
    pub(super) fn cast(&mut self, view: View, datatype: Datatype) -> View {
        if view.datatype == datatype {
            return view;
        }
        let source = if datatype == Datatype::F32 { view } else { self.cast(view, Datatype::F32) };
        let source = self.dense(source);
        let target = self.intermediate(datatype, view.dims);
        self.emit(Action::Cast, &[source], target);
        target
    }

    fn dense(&mut self, view: View) -> View {
        if view.is_dense() { view } else { self.copy(view) }
    }

    pub(super) fn copy(&mut self, view: View) -> View {
        let target = self.intermediate(view.datatype, view.dims);
        self.emit(Action::Copy, &[view], target);
        target
    }

    /// Whether `view` is all of a buffer in the arena, in order.
    pub(super) fn covers_intermediate(&self, view: &View) -> bool {
        let buffer = &self.plan.buffers[view.buffer.0];
        matches!(buffer.home, Home::Arena(_)) && view.len == buffer.len && view.is_dense()
    }

    /// A new buffer for the next step to write.
    pub(super) fn intermediate(&mut self, datatype: Datatype, dims: Dims) -> View {
        self.add_buffer(Home::Arena(0), dims.numel() * datatype.storage().size(), datatype, dims)
    }

    fn add_buffer(&mut self, home: Home, len: usize, datatype: Datatype, dims: Dims) -> View {
        let id = BufferId(self.plan.buffers.len());
        let step = self.plan.steps.len();
        self.plan.buffers.push(Buffer { home, len, first: step, last: step });
        let exclusive = self.compiled.options.fusion && matches!(home, Home::Arena(_));
        View { exclusive, ..View::whole(id, len, datatype, dims) }
    }

    /// Appends a step, unless it would write nothing.
    pub(super) fn emit(&mut self, action: Action, inputs: &[View], output: View) {
        if output.dims.contains(&0) {
            return;
        }
        let operands = self.plan.operands.len();
        let links = self.plan.links.len();
        self.plan.buffers[output.buffer.0].last = self.plan.steps.len();
        self.plan.steps.push(Step {
            action,
            node: self.node,
            inputs: operands..operands + inputs.len(),
            output,
            links: links..links,
            link_dims: output.dims,
            absorbed: false,
            share: Share::Nothing,
        });
        for &input in inputs {
            self.read(input);
        }
    }

    /// All that a step other than the last reads, its links included, among the plan's operands.
    pub(super) fn operands_of(&self, step: usize) -> Range<usize> {
        self.plan.steps[step].inputs.start..self.plan.steps[step + 1].inputs.start
    }

    /// Records that the last step reads `view`, and returns its index among the operands.
    pub(super) fn read(&mut self, view: View) -> usize {
        self.plan.buffers[view.buffer.0].last = self.plan.steps.len() - 1;
        self.plan.operands.push(view);
        self.plan.operands.len() - 1
    }
}
