//! Writes graphs one operator at a time, inferring and checking every type.

mod arithmetic;
mod control_flow;
mod layers;
mod movement;
mod promotion;

use std::cell::{Ref, RefCell};
use std::collections::HashSet;
use std::ops::RangeInclusive;
use std::sync::Arc;

use unladen_tensor::{Scalar, ScalarType};

use super::error::Result;
use super::infer::{Call, infer};
use super::model::SourceFacts;
use super::size::SymbolSource;
use super::validate::{expect_representable, expect_type};
use super::{
    Arg, CustomOp, Graph, GraphError, Method, Node, Op, Origin, Size, State, TensorType, Type,
    Value,
};
use crate::Constant;

/// The most values in one graph, which keeps a small file from describing an endless one.
const MAX_VALUES: usize = 1 << 21;

/// Writes one method.
///
/// Every method takes `&self`, so calls nest: `b.add(b.mul(x, y)?, 1.0)?`. The named helpers follow
/// PyTorch: they promote types, accept numbers as operands and count negative dimensions from the
/// end. [`call`](Self::call) adds exactly the node that it is given.
///
/// # Errors
/// Each method checks the node that it adds, and fails with a [`GraphError`] if the arguments do not
/// fit the operator.
#[derive(Debug, Default)]
pub struct Builder {
    graph: RefCell<Graph>,
    input_names: RefCell<Vec<String>>,
    output_names: RefCell<Vec<String>>,
    /// The states that have a next value.
    updated: RefCell<HashSet<Value>>,
}

/// A dimension's number, in any integer type. Negative ones count from the end.
///
/// This trait is sealed.
pub trait Dim: Copy + sealed::Sealed {
    #[doc(hidden)]
    fn number(self) -> i64;
}

mod sealed {
    pub trait Sealed {}
    impl Sealed for i32 {}
    impl Sealed for i64 {}
    impl Sealed for usize {}
}

impl Dim for i32 {
    fn number(self) -> i64 {
        self.into()
    }
}

impl Dim for i64 {
    fn number(self) -> i64 {
        self
    }
}

impl Dim for usize {
    fn number(self) -> i64 {
        self.try_into().unwrap_or(i64::MAX)
    }
}

/// Which of `rank` dimensions `dim` is.
pub(crate) fn resolve_dim(dim: impl Dim, rank: usize) -> Result<usize> {
    let dim = dim.number();
    let position = usize::try_from(if dim < 0 { dim + rank.number() } else { dim });
    position.ok().filter(|position| *position < rank).ok_or(GraphError::Dimension { dim, rank })
}

impl Builder {
    /// A builder of an empty method.
    pub fn new() -> Self {
        Self::default()
    }

    pub(super) fn extending(graph: Graph) -> Self {
        let updated = RefCell::new(graph.updates.iter().map(|update| update.0).collect());
        Self { graph: graph.into(), updated, ..Self::default() }
    }

    pub(super) fn take_nodes(&self) -> Vec<Node> {
        std::mem::take(&mut self.graph.borrow_mut().body.nodes)
    }

    pub(super) fn into_graph(self) -> Graph {
        self.graph.into_inner()
    }

    fn graph(&self) -> Ref<'_, Graph> {
        self.graph.borrow()
    }

    /// Checks the graph and names it.
    pub fn finish(self, name: &str) -> Result<Method> {
        let method = Method {
            literals: Vec::new(),
            source: SourceFacts::default(),
            name: name.into(),
            graph: self.graph.into_inner(),
            input_names: self.input_names.into_inner(),
            output_names: self.output_names.into_inner(),
        };
        method.validate()?;
        Ok(method)
    }

    /// A new size that may differ between calls. It must be part of the shape of some input.
    pub fn dynamic(&self, range: RangeInclusive<i64>) -> Size {
        let (min, max) = range.into_inner();
        if min == max {
            return min.into();
        }
        let count = &mut self.graph.borrow_mut().declared_sizes;
        *count += 1;
        Size::symbol(SymbolSource::Declared(*count - 1), min, max)
    }

    /// Adds a tensor to the method's inputs.
    pub fn input(
        &self,
        name: &str,
        dtype: ScalarType,
        sizes: impl IntoIterator<Item: Into<Size>>,
    ) -> Result<Value> {
        self.typed_input(name, TensorType::new(dtype, sizes).into())
    }

    /// Adds an input of any type, such as a scalar.
    pub fn typed_input(&self, name: &str, ty: Type) -> Result<Value> {
        expect_representable(&ty)?;
        let mut graph = self.graph.borrow_mut();
        let value = graph.add_value(ty);
        graph.body.inputs.push(value);
        self.input_names.borrow_mut().push(name.into());
        Ok(value)
    }

    /// Adds an input for which every call must pass `number`, because the graph was traced for it.
    pub fn fixed_input(&self, name: &str, number: Scalar) -> Result<Value> {
        let ty = match number {
            Scalar::Bool(_) => Type::Bool,
            Scalar::Int(number) => Type::Int(number.into()),
            Scalar::Double(_) => Type::Float,
        };
        let value = self.typed_input(name, ty)?;
        self.graph.borrow_mut().fixed_inputs.insert(value, number);
        Ok(value)
    }

    /// Adds `value` to the method's outputs.
    pub fn output(&self, name: &str, value: Value) {
        self.graph.borrow_mut().body.outputs.push(value);
        self.output_names.borrow_mut().push(name.into());
    }

    /// A weight or a literal.
    pub fn constant(&self, constant: Constant) -> Value {
        self.graph.borrow_mut().add_constant(constant)
    }

    /// State that starts as `initial`. The value is what it holds when a call begins.
    pub fn state(&self, name: &str, initial: Constant) -> Value {
        let ty = TensorType::new(initial.dtype(), initial.shape());
        self.add_state(ty, State { name: name.into(), initial: Some(initial) })
    }

    /// State that starts as zeros, and so takes no room in the program.
    pub fn zeroed_state(&self, name: &str, dtype: ScalarType, shape: &[usize]) -> Result<Value> {
        let ty = TensorType::new(dtype, shape);
        expect_representable(&ty.clone().into())?;
        Ok(self.add_state(ty, State { name: name.into(), initial: None }))
    }

    fn add_state(&self, ty: TensorType, state: State) -> Value {
        self.graph.borrow_mut().push_value(ty.into(), Origin::State(state))
    }

    /// Makes `next` the contents of `state` for the following call, in place of any earlier update.
    pub fn update(&self, state: Value, next: Value) -> Result<()> {
        expect_type("the next value of the state", &self.ty(state)?, &self.ty(next)?)?;
        let mut graph = self.graph.borrow_mut();
        graph.state(state).ok_or(GraphError::NotState { value: state })?;
        if !self.updated.borrow_mut().insert(state) {
            graph.updates.retain(|update| update.0 != state);
        }
        graph.updates.push((state, next));
        Ok(())
    }

    /// The type of `value`.
    pub fn ty(&self, value: Value) -> Result<Type> {
        self.graph().checked_type(value).cloned()
    }

    /// The type of a tensor.
    pub fn tensor(&self, value: Value) -> Result<TensorType> {
        match self.ty(value)? {
            Type::Tensor(tensor) => Ok(tensor),
            found => Err(GraphError::NotATensor { found }),
        }
    }

    /// The element type of a tensor.
    pub fn dtype(&self, x: Value) -> Result<ScalarType> {
        Ok(self.tensor(x)?.dtype)
    }

    /// The sizes of a tensor.
    pub fn sizes(&self, x: Value) -> Result<Vec<Size>> {
        Ok(self.tensor(x)?.sizes)
    }

    /// The size of one dimension.
    pub fn size(&self, x: Value, dim: impl Dim) -> Result<Size> {
        Ok(self.sizes(x)?.swap_remove(self.dim(x, dim)?))
    }

    /// The number of dimensions.
    pub fn rank(&self, x: Value) -> Result<usize> {
        Ok(self.tensor(x)?.rank())
    }

    /// Which dimension of `x` is meant by `dim`, counted from the front.
    pub(crate) fn dim(&self, x: Value, dim: impl Dim) -> Result<usize> {
        resolve_dim(dim, self.rank(x)?)
    }

    /// The recipe of `value`, if it is a constant.
    pub fn as_constant(&self, value: Value) -> Option<Constant> {
        self.ty(value).ok().and_then(|_| self.graph().constant(value).cloned())
    }

    /// How many values have been made. The next one has this as its index.
    pub(crate) fn value_count(&self) -> usize {
        self.graph().value_count()
    }

    /// The node of the body in progress whose first result is `value`.
    pub(crate) fn producer(&self, value: Value) -> Option<Node> {
        // A builder numbers results in the order of their nodes.
        let nodes = &self.graph().body.nodes;
        let found = nodes.binary_search_by_key(&Some(&value), |node| node.results.first());
        found.ok().map(|position| nodes[position].clone())
    }

    /// Replaces the type of a result that nothing reads yet by an equal one that says more, such
    /// as a fixed size where the inferred one is an expression.
    pub(crate) fn refine(&self, value: Value, ty: Type) -> Result<()> {
        expect_type(&format!("the type of {value}"), &ty, &self.ty(value)?)?;
        expect_representable(&ty)?;
        self.graph.borrow_mut().values[value.0].0 = ty;
        Ok(())
    }

    /// Promises that an integer which comes from data stays in `range`, and gives it as a size.
    pub fn bound(&self, integer: Value, range: RangeInclusive<i64>) -> Result<Size> {
        let size = Size::symbol(SymbolSource::Integer(integer), *range.start(), *range.end());
        self.refine(integer, Type::Int(size.clone()))?;
        Ok(size)
    }

    /// Fails a call in which `condition`, a flag, is false. `text` says what is asserted.
    pub(crate) fn assert(&self, condition: Arg, text: &str) -> Result<()> {
        let args = vec![condition, text.into()];
        if self.graph().arg_type(&args[0]) != Some(Type::Bool) {
            return Err(self.graph().refusal(&Op::Assert, &args, "it needs a flag".into()));
        }
        self.add_node(Node::new(Op::Assert, args, Vec::new()), vec![Type::Bool]).map(drop)
    }

    /// Adds a node and returns its first result. Trailing arguments that have defaults may be left
    /// out; dimensions must be counted from the front.
    pub fn call(&self, op: Op, args: Vec<Arg>) -> Result<Value> {
        Ok(self.add_inferred(op, args, None)?[0])
    }

    /// As [`call`](Self::call), for an operator that is told the element type of its result.
    pub fn call_as(&self, op: Op, args: Vec<Arg>, dtype: ScalarType) -> Result<Value> {
        Ok(self.add_inferred(op, args, Some(dtype))?[0])
    }

    /// As [`call`](Self::call), but returns every result.
    pub fn call_all(&self, op: Op, args: Vec<Arg>) -> Result<Vec<Value>> {
        self.add_inferred(op, args, None)
    }

    /// Calls a kernel outside the operator table. The values returned are its `outputs`, and then
    /// the new contents of each argument that it writes.
    pub fn custom(
        &self,
        op: CustomOp,
        args: Vec<Arg>,
        outputs: Vec<TensorType>,
    ) -> Result<Vec<Value>> {
        let op = Op::Custom(Arc::new(op));
        let mut types: Vec<Type> = outputs.into_iter().map(Type::from).collect();
        for written in self.graph().written(&op, &args)? {
            types.push(self.ty(written)?);
        }
        self.add_node(Node::new(op, args, Vec::new()), types)
    }

    /// Every rule gives at least one result.
    fn add_inferred(
        &self,
        op: Op,
        mut args: Vec<Arg>,
        dtype: Option<ScalarType>,
    ) -> Result<Vec<Value>> {
        let defaults = op.row().map_or_else(Vec::new, |row| (row.defaults)());
        if let Some(given) = (args.len() + defaults.len()).checked_sub(op.parameters().len()) {
            args.extend(defaults.into_iter().skip(given));
        }
        let result = self.next_value();
        let types = infer(&Call { graph: &self.graph(), op: &op, args: &args, dtype, result })?;
        self.add_node(Node::new(op, args, Vec::new()), types)
    }

    fn next_value(&self) -> Value {
        Value(self.graph().value_count())
    }

    fn add_node(&self, mut node: Node, types: Vec<Type>) -> Result<Vec<Value>> {
        types.iter().try_for_each(expect_representable)?;
        if self.value_count() >= MAX_VALUES {
            return Err(GraphError::TooLarge { limit: MAX_VALUES });
        }
        let mut graph = self.graph.borrow_mut();
        let results: Vec<Value> = types.into_iter().map(|ty| graph.add_value(ty)).collect();
        node.results.clone_from(&results);
        graph.body.nodes.push(node);
        Ok(results)
    }
}

impl Graph {
    /// The tensors that a call changes in place.
    pub(super) fn written(&self, op: &Op, args: &[Arg]) -> Result<Vec<Value>> {
        let writable = |position: &usize| {
            let value = args.get(*position).and_then(Arg::as_value);
            value
                .filter(|&value| self.tensor(value).is_some() && self.constant(value).is_none())
                .ok_or_else(|| {
                    self.refusal(
                        op,
                        args,
                        format!("argument {position} must be a tensor that can be written"),
                    )
                })
        };
        op.writes().iter().map(writable).collect()
    }
}
