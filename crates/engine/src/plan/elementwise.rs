//! Plans float elementwise nodes, joining each to the step before it where that is possible.
//!
//! Whether an operand broadcasts depends on the shapes of the call, so this is decided here and
//! not when the graph is prepared.

use unladen_kernels::elementwise::{Binary, Clamp, Unary};

use super::builder::Builder;
use super::{Action, Function, Home, Link, MAX_LINKS, Step, View};
use crate::graph::{Datatype, Dims, Node, Op, Role, ValueId};
use crate::kernel::Form;

impl Builder<'_> {
    /// Works in the order in which the operands lie, where that saves transposing them.
    pub(super) fn elementwise(&mut self, node: &Node, dims: Dims) -> View {
        if let Some(unchanged) = self.unchanged(node, &dims) {
            return unchanged;
        }
        let order = self.shared_order(node, &dims);
        let left = self.operand(node.inputs[0], order.as_ref());
        let right = node.inputs.get(1).map(|&id| self.operand(id, order.as_ref()));
        let dims = order.map_or(dims, |order| dims.permuted(&order));
        let result = match (node.op, right) {
            (Op::Binary(function), Some(right)) => self.binary(node, function, [left, right], dims),
            (Op::Unary(function), _) => self.link(left, dims, |_| Function::Unary(function)),
            _ => self.clamp(node, left, dims),
        };
        order.map_or(result, |order| result.transposed(&order.inverse()))
    }

    /// The first operand, if the second is a constant that changes nothing. The gains and shifts of
    /// an adapter's slot are such constants unless the adapter is DoRA or has trained biases.
    fn unchanged(&self, node: &Node, dims: &Dims) -> Option<View> {
        let neutral: f32 = match node.op {
            Op::Binary(Binary::Multiply) => 1.0,
            // Adding a positive zero would change a negative one.
            Op::Binary(Binary::Add) => -0.0,
            _ => return None,
        };
        let [x, other] = [0, 1].map(|position| self.view(node.inputs[position]));
        let Home::Constant(constant) = self.plan.buffers[other.buffer.0].home else { return None };
        let bytes =
            self.compiled.weights[constant.0].bytes().get(other.offset..)?.get(..other.len)?;
        let suits = self.compiled.options.fusion
            && node.clamp == Clamp::NONE
            && x.dims == *dims
            && [x.datatype, other.datatype] == [Datatype::F32; 2]
            && bytes.chunks_exact(4).all(|number| number == neutral.to_ne_bytes());
        suits.then_some(x)
    }

    /// A dense form of a value that broadcasts as it does, with its axes in `order`.
    fn operand(&mut self, id: ValueId, order: Option<&Dims>) -> View {
        let view = self.view(id);
        let once = view.unexpanded();
        match order {
            Some(order) => self.conform(once.with_rank(order.len()).transposed(order), Form::DENSE),
            None if once.dims == view.dims => self.input(id, Form::DENSE),
            None => self.conform(once, Form::DENSE),
        }
    }

    /// Adds what the condition keeps of one operand to what it keeps of the other.
    pub(super) fn choice(&mut self, node: &Node, dims: Dims) -> View {
        let condition = View { exclusive: false, ..self.operand(node.inputs[0], None) };
        let mut sides = [(Binary::KeepWhere, node.inputs[1]), (Binary::KeepUnless, node.inputs[2])];
        // The sum can then join the step of the larger.
        sides.sort_by_key(|&(_, id)| self.view(id).unexpanded().dims.numel());
        let kept = sides.map(|(function, id)| {
            let side = self.operand(id, None);
            let size = |axis| {
                let own = [side, condition].map(|view| view.dims.aligned(dims.len(), axis));
                if own == [1, 1] { 1 } else { dims[axis] }
            };
            self.binary(node, function, [side, condition], Dims::from_fn(dims.len(), size))
        });
        self.binary(node, Binary::Add, kept, dims)
    }

    pub(super) fn layer_norm(&mut self, node: &Node, epsilon: f32) -> View {
        let input = self.input(node.inputs[0], Form::DENSE);
        let affine = match node.inputs[1..] {
            [scale, bias] => Some([scale, bias].map(|id| self.input(id, Form::DENSE))),
            _ => None,
        };
        self.link(input, input.dims, |builder| {
            let affine = affine.map(|views| views.map(|view| builder.read(view))[0]);
            Function::LayerNorm { affine, epsilon }
        })
    }

    /// The permutation that makes every operand as large as the result dense, if they need one.
    fn shared_order(&self, node: &Node, dims: &Dims) -> Option<Dims> {
        let views = node.inputs.iter().map(|&id| self.view(id).unexpanded().with_rank(dims.len()));
        let mut large = views.filter(|view| view.dims == *dims);
        let first = large.next()?;
        let order = first.storage_order()?;
        // An output is dense, and the copy that makes it so may as well come first.
        let is_internal = self.compiled.graph[node.output].role == Role::Internal;
        (is_internal && large.all(|view| view.transposed(&order).is_dense())).then_some(order)
    }

    pub(super) fn softmax(&mut self, node: &Node) -> View {
        let input = self.input(node.inputs[0], Form::DENSE);
        let is_guarded = node.op == Op::GuardedSoftmax;
        self.link(input, input.dims, |_| Function::Softmax { is_guarded })
    }

    pub(super) fn rms_norm(&mut self, node: &Node) -> View {
        let [input, epsilon] = [0, 1].map(|at| self.input(node.inputs[at], Form::DENSE));
        self.link(input, input.dims, |builder| Function::RmsNorm { epsilon: builder.read(epsilon) })
    }

    fn clamp(&mut self, node: &Node, input: View, dims: Dims) -> View {
        if let Some((_, clamp)) = self.open_epilogue(&input, &dims) {
            *clamp = node.clamp;
            return relabelled(input, dims);
        }
        self.link(input, dims, |_| Function::Unary(Unary::Clamp(node.clamp)))
    }

    fn binary(
        &mut self,
        node: &Node,
        function: Binary,
        [left, right]: [View; 2],
        dims: Dims,
    ) -> View {
        let merit = |view| (self.is_fresh(view, &dims), self.can_overwrite(view, &dims));
        let swapped = merit(&right) > merit(&left);
        let (running, other) = if swapped { (right, left) } else { (left, right) };

        let operand = self.plan.operands.len();
        if function == Binary::Add
            && other.len == running.len
            && let Some((residual @ None, clamp)) = self.open_epilogue(&running, &dims)
        {
            *residual = Some(operand);
            *clamp = node.clamp;
            self.read(other);
            return relabelled(running, dims);
        }
        self.link(running, dims, |builder| Function::Binary {
            function,
            operand: builder.read(other),
            swapped,
            clamp: node.clamp,
        })
    }

    /// Whether a result of `dims` may take the place of `view`.
    pub(super) fn can_overwrite(&self, view: &View, dims: &Dims) -> bool {
        view.exclusive && self.covers_intermediate(view) && view.dims.numel() == dims.numel()
    }

    /// Whether the last step also wrote all of it, and has room for a link of this shape.
    fn is_fresh(&self, view: &View, dims: &Dims) -> bool {
        let wrote = |Step { output, links, link_dims, .. }: &Step| {
            (output.buffer == view.buffer && self.covers_intermediate(output))
                && (links.is_empty() || link_dims == dims && links.len() < MAX_LINKS)
        };
        self.can_overwrite(view, dims) && self.plan.steps.last().is_some_and(wrote)
    }

    /// The residual and the clamp of the kernel that just wrote `view`, if nothing follows them yet.
    fn open_epilogue(
        &mut self,
        view: &View,
        dims: &Dims,
    ) -> Option<(&mut Option<usize>, &mut Clamp)> {
        let fresh = self.is_fresh(view, dims);
        let step = self.plan.steps.last_mut().filter(|step| fresh && step.links.is_empty())?;
        let Action::Kernel { residual, clamp } = &mut step.action else { return None };
        let kernel = self.compiled.kernels[step.node].as_ref()?;
        (kernel.adds_residual() && *clamp == Clamp::NONE).then_some((residual, clamp))
    }

    /// Applies a function to `running`: in the last step, else in place, else into a new buffer.
    fn link(
        &mut self,
        running: View,
        dims: Dims,
        function: impl FnOnce(&mut Self) -> Function,
    ) -> View {
        if dims.contains(&0) {
            return self.intermediate(Datatype::F32, dims);
        }
        let mut output = relabelled(running, dims);
        if !self.can_overwrite(&running, &dims) {
            output = self.intermediate(Datatype::F32, dims);
            self.emit(Action::Links, &[running], output);
        } else if !self.is_fresh(&running, &dims) {
            self.emit(Action::Links, &[], output);
        }
        let link = Link { node: self.node, function: function(self) };
        self.plan.links.push(link);
        if let Some(step) = self.plan.steps.last_mut() {
            step.links.end += 1;
            step.link_dims = dims;
        }
        output
    }
}

/// A dense view under a shape that differs only by dimensions of size one.
fn relabelled(view: View, dims: Dims) -> View {
    View { dims, strides: dims.dense_strides(), ..view }
}
