//! Walks the nodes, inferring shapes and emitting the steps that cannot be avoided.

use unladen_backend_api::{Error, Result};
use unladen_threads::Threads;

use super::view::BufferId;
use super::{Action, Buffer, Home, MAX_INPUTS, Plan, Step, View};
use crate::delegate::XnnDelegate;
use crate::graph::{Datatype, Dims, Node, Op, Role, ValueId};
use crate::kernel::{Form, Kernel, Shapes};

pub(super) struct Builder<'a> {
    pub(super) plan: &'a mut Plan,
    pub(super) delegate: &'a XnnDelegate,
    pub(super) threads: &'a Threads,
    /// The node being planned.
    pub(super) node: usize,
}

impl Builder<'_> {
    pub(super) fn build(mut self, inputs: &[Dims]) -> Result<()> {
        let delegate = self.delegate;
        for (slot, (argument, dims)) in delegate.inputs.iter().zip(inputs).enumerate() {
            self.given(argument.value, Home::Argument(slot), *dims);
        }
        for (index, value) in delegate.graph.values.iter().enumerate() {
            if let Role::Constant(constant) = value.role {
                self.given(ValueId(index), Home::Constant(constant), value.dims);
            }
        }
        for (index, node) in delegate.graph.nodes.iter().enumerate() {
            self.node = index;
            self.plan_node(node).map_err(|error| error.within(node.op.name()))?;
        }
        for argument in &delegate.outputs {
            let dims = self.view(argument.value).dims;
            self.plan.outputs.push(dims);
        }
        Ok(())
    }

    fn given(&mut self, id: ValueId, home: Home, dims: Dims) {
        let value = &self.delegate.graph[id];
        self.plan.views[id.0] =
            Some(self.add_buffer(home, value.byte_len(&dims), value.datatype, dims));
    }

    fn plan_node(&mut self, node: &Node) -> Result<()> {
        let mut shapes = [Dims::default(); MAX_INPUTS];
        let shapes = &mut shapes[..node.inputs.len()];
        shapes.iter_mut().zip(&node.inputs).for_each(|(dims, &id)| *dims = self.view(id).dims);
        let dims = node.op.infer(shapes).map_err(|problem| {
            Error::invalid_argument(format!("{problem}; the inputs are {shapes:?}"))
        })?;
        let bound = &self.delegate.graph[node.output].dims;
        if dims.extent() > bound.extent() {
            return Err(Error::invalid_argument(format!(
                "inputs of {shapes:?} give {dims:?}, which is past the bound {bound:?}"
            )));
        }
        let result = match (&self.delegate.kernels[self.node], node.op) {
            (Some(kernel), _) => self.attention(node, &**kernel, dims).unwrap_or_else(|| {
                self.kernel(node, &**kernel, &Shapes { inputs: shapes, output: &dims })
            }),
            (None, Op::Softmax) => self.softmax(node),
            (None, Op::RmsNorm) => self.rms_norm(node),
            (None, Op::Unary(_) | Op::Clamp | Op::Binary(_)) => self.elementwise(node, dims),
            (None, _) => self.movement(node, dims),
        };
        self.define(node, result);
        Ok(())
    }

    fn kernel(&mut self, node: &Node, kernel: &dyn Kernel, shapes: &Shapes<'_>) -> View {
        let mut inputs = [self.view(node.inputs[0]); MAX_INPUTS];
        for (position, &id) in node.inputs.iter().enumerate() {
            inputs[position] = self.input(id, kernel.form(position));
        }
        let (value, dims) = (&self.delegate.graph[node.output], *shapes.output);
        let output = if value.datatype.is_float() {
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
        let (XnnDelegate { graph, inputs, outputs, options, uses, .. }, id) =
            (self.delegate, node.output);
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
            view.exclusive &= self.delegate.uses[id.0] == 1;
            self.plan.views[id.0] = Some(view);
        }
        view
    }

    pub(super) fn conform(&mut self, view: View, form: Form) -> View {
        let view = if view.is_in(form.order) { view } else { self.copy(view) };
        if view.datatype.is_float() && !form.half { self.cast(view, Datatype::F32) } else { view }
    }

    /// Converts between floats. Other datatypes are always as declared already.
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
        let (id, step) = (BufferId(self.plan.buffers.len()), self.plan.steps.len());
        self.plan.buffers.push(Buffer { home, len, first: step, last: step });
        let exclusive = self.delegate.options.fusion && matches!(home, Home::Arena(_));
        View { exclusive, ..View::whole(id, len, datatype, dims) }
    }

    /// Appends a step, unless it would write nothing.
    pub(super) fn emit(&mut self, action: Action, inputs: &[View], output: View) {
        if output.dims.contains(&0) {
            return;
        }
        let (operands, links) = (self.plan.operands.len(), self.plan.links.len());
        self.plan.buffers[output.buffer.0].last = self.plan.steps.len();
        self.plan.steps.push(Step {
            action,
            node: self.node,
            inputs: operands..operands + inputs.len(),
            output,
            links: links..links,
            link_dims: output.dims,
            absorbed: false,
        });
        for &input in inputs {
            self.read(input);
        }
    }

    /// Records that the last step reads `view`, and returns its index among the operands.
    pub(super) fn read(&mut self, view: View) -> usize {
        self.plan.buffers[view.buffer.0].last = self.plan.steps.len() - 1;
        self.plan.operands.push(view);
        self.plan.operands.len() - 1
    }
}
