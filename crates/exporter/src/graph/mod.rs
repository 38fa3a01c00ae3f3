//! Models as graphs of operators, and the [`Builder`] that writes them.
//!
//! A [`Graph`] is in single-assignment form: each [`Value`] is defined once, by a node, as an
//! input, as a constant or as state. Apart from control flow and a few composites, each node is
//! one call of a kernel that stock ExecuTorch has.
//!
//! ```
//! use unladen_exporter::graph::{Builder, Op};
//! use unladen_exporter::{Constant, sizes};
//! use unladen_tensor::ScalarType;
//!
//! let b = Builder::new();
//! let batch = b.dynamic(1..=8);
//! let x = b.input("x", ScalarType::F32, sizes![&batch, 3])?;
//! let weight = b.constant(Constant::from_slice(&[0.5_f32; 6], &[2, 3])?);
//! let y = b.unary(Op::Relu, b.add(b.linear(x, weight, None)?, 1.0)?)?;
//! assert_eq!(b.sizes(y)?, sizes![batch, 2]);
//! b.output("y", y);
//! let method = b.finish("forward")?;
//! assert_eq!(method.output_names, ["y"]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod builder;
mod composites;
mod compute_sizes;
mod contract;
mod dequantize;
mod display;
mod edit;
mod error;
mod extract;
mod infer;
mod model;
mod node;
mod op;
mod product;
mod shared_state;
mod size;
mod table;
#[cfg(test)]
mod tests;
mod trace;
mod types;
mod validate;

pub(crate) use builder::resolve_dim;
pub use builder::{Builder, Dim};
pub use error::GraphError;
pub(crate) use error::{Result, invalid};
pub(crate) use model::SourceFacts;
pub use model::{Method, Model, State};
pub use node::{Arg, Body, Node, Value};
pub use op::{CustomOp, Op};
pub use size::Size;
pub(crate) use table::ValueTable;
pub(crate) use trace::Trace;
pub(crate) use types::broadcast;
pub use types::{TensorType, Type};

use std::collections::BTreeMap;

use unladen_tensor::Scalar;

use crate::Constant;

/// A `Vec<Arg>` from values, numbers, lists and options.
#[macro_export]
macro_rules! args {
    ($($arg:expr),* $(,)?) => { vec![$($crate::graph::Arg::from($arg)),*] };
}

/// A `Vec<Size>` from integers and sizes.
#[macro_export]
macro_rules! sizes {
    ($($size:expr),* $(,)?) => { vec![$($crate::graph::Size::from($size)),*] };
}

/// Where a value gets its contents.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Origin {
    /// It is the result of a node or the input of a body.
    Computed,
    /// It never changes, and is in scope everywhere.
    Constant(Constant),
    /// It is what the state held when the call began, and is in scope everywhere.
    State(State),
}

/// The computation of one method.
///
/// # Panics
/// The accessors that take a [`Value`] panic if it belongs to another graph, as indexing does;
/// [`validate`](Self::validate) shows that none in the graph itself does.
#[derive(Clone, Debug, Default)]
pub struct Graph {
    /// The inputs, the nodes and the outputs.
    pub body: Body,
    /// State, each with its next contents. All are written together when the body is done, and
    /// an output that is the old state keeps the old contents.
    pub updates: Vec<(Value, Value)>,
    values: Vec<(Type, Origin)>,
    declared_sizes: u32,
    fixed_inputs: BTreeMap<Value, Scalar>,
}

impl Graph {
    /// How many values have been made, those that nothing uses any more included.
    pub fn value_count(&self) -> usize {
        self.values.len()
    }

    /// The type of `value`.
    pub fn ty(&self, value: Value) -> &Type {
        &self.values[value.0].0
    }

    /// The type of `value`, if it is a tensor.
    pub fn tensor(&self, value: Value) -> Option<&TensorType> {
        self.values.get(value.0)?.0.as_tensor()
    }

    /// Where `value` gets its contents.
    pub fn origin(&self, value: Value) -> &Origin {
        &self.values[value.0].1
    }

    /// The recipe of `value`, if it is a constant.
    pub fn constant(&self, value: Value) -> Option<&Constant> {
        if let Origin::Constant(constant) = self.origin(value) { Some(constant) } else { None }
    }

    /// Whether any node, nested ones included, calls one of `ops`.
    pub(crate) fn calls(&self, ops: &[Op]) -> bool {
        self.body.all_nodes().iter().any(|node| ops.contains(&node.op))
    }

    /// The constants and the state that it uses, each once, in order of first use.
    pub(crate) fn free_values(&self) -> Vec<Value> {
        let mut values = Vec::new();
        self.body.list_uses(&mut values);
        values.extend(self.updates.iter().flat_map(|&(state, next)| [state, next]));
        let mut seen = ValueTable::new();
        values.retain(|&value| {
            !matches!(self.origin(value), Origin::Computed) && seen.insert(value, ()).is_none()
        });
        values
    }

    /// Every constant that has been added, whether or not anything uses it.
    pub(crate) fn constants(&self) -> impl Iterator<Item = &Constant> {
        (0..self.values.len()).filter_map(|index| self.constant(Value(index)))
    }

    pub(crate) fn states(&self) -> impl Iterator<Item = (&State, &TensorType)> {
        (0..self.values.len()).map(Value).filter_map(|it| self.state(it).zip(self.tensor(it)))
    }

    /// The state that `value` reads, if it is one.
    pub fn state(&self, value: Value) -> Option<&State> {
        if let Origin::State(state) = self.origin(value) { Some(state) } else { None }
    }

    /// The number that every call must pass for the input `value`, if there is only one.
    pub fn fixed_input(&self, value: Value) -> Option<Scalar> {
        self.fixed_inputs.get(&value).copied()
    }

    /// A new value, for the caller to make a node's result or a body's input.
    pub fn add_value(&mut self, ty: impl Into<Type>) -> Value {
        self.push_value(ty.into(), Origin::Computed)
    }

    /// A new constant.
    pub fn add_constant(&mut self, constant: Constant) -> Value {
        let ty = TensorType::new(constant.dtype(), constant.shape());
        self.push_value(ty.into(), Origin::Constant(constant))
    }

    /// Makes `value` a constant, as folding does. The caller removes the node that defined it.
    pub fn set_constant(&mut self, value: Value, constant: Constant) {
        self.values[value.0].1 = Origin::Constant(constant);
    }

    fn push_value(&mut self, ty: Type, origin: Origin) -> Value {
        self.values.push((ty, origin));
        Value(self.values.len() - 1)
    }

    fn checked_type(&self, value: Value) -> Result<&Type, GraphError> {
        self.values.get(value.0).map(|(ty, _)| ty).ok_or(GraphError::Undefined { value })
    }

    /// The type of an argument that is one tensor or one scalar.
    fn arg_type(&self, arg: &Arg) -> Option<Type> {
        match arg {
            Arg::Value(value) => self.checked_type(*value).ok().cloned(),
            Arg::Int(size) => Some(Type::Int(size.clone())),
            Arg::Float(_) => Some(Type::Float),
            Arg::Bool(_) => Some(Type::Bool),
            _ => None,
        }
    }
}
