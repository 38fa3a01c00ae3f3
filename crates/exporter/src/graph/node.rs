//! Nodes, their arguments, and lists of them.

use std::collections::HashSet;
use std::fmt;

use unladen_tensor::ScalarType;

use super::{Op, Size};

/// A tensor or a scalar in one [`Graph`](super::Graph), defined once and never changed.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Value(pub(super) usize);

impl Value {
    /// A number below [`Graph::value_count`](super::Graph::value_count), for side tables.
    pub fn index(self) -> usize {
        self.0
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "%{}", self.0)
    }
}

impl fmt::Debug for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// One argument of an operator.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Arg {
    /// An optional argument that is left out.
    None,
    /// A tensor, or a scalar that is computed at run time.
    Value(Value),
    /// An integer.
    Int(Size),
    /// A number.
    Float(f64),
    /// A flag.
    Bool(bool),
    /// A mode, such as `"floor"`.
    Str(String),
    /// An element type.
    DType(ScalarType),
    /// A list of integers.
    Ints(Vec<Size>),
    /// A list of numbers.
    Floats(Vec<f64>),
    /// A list of tensors.
    Tensors(Vec<Value>),
    /// A list of tensors with gaps, as in an index.
    OptionalTensors(Vec<Option<Value>>),
}

impl Arg {
    /// The value, if this is a single one.
    pub fn as_value(&self) -> Option<Value> {
        if let Self::Value(value) = self { Some(*value) } else { None }
    }

    /// The integer, if it is the same in every call.
    pub fn as_int(&self) -> Option<i64> {
        if let Self::Int(size) = self { size.fixed() } else { None }
    }

    /// The integers, if all are the same in every call.
    pub fn as_ints(&self) -> Option<Vec<i64>> {
        if let Self::Ints(sizes) = self { sizes.iter().map(Size::fixed).collect() } else { None }
    }

    /// Any literal number, as a float.
    pub fn as_float(&self) -> Option<f64> {
        match self {
            Self::Float(number) => Some(*number),
            Self::Bool(flag) => Some(f64::from(*flag)),
            _ => self.as_int().map(|number| number as f64),
        }
    }

    /// The flag, if this is a literal one.
    pub fn as_bool(&self) -> Option<bool> {
        if let Self::Bool(flag) = self { Some(*flag) } else { None }
    }

    /// The values that the argument holds, less those behind its sizes.
    pub fn values(&self) -> Vec<Value> {
        self.each_value().collect()
    }

    pub(crate) fn each_value(&self) -> impl Iterator<Item = Value> {
        let (present, optional): (&[_], &[_]) = match self {
            Self::Value(value) => (std::slice::from_ref(value), &[]),
            Self::Tensors(values) => (values, &[]),
            Self::OptionalTensors(values) => (&[], values),
            _ => (&[], &[]),
        };
        present.iter().chain(optional.iter().flatten()).copied()
    }

    fn values_mut(&mut self) -> impl Iterator<Item = &mut Value> {
        let (present, optional): (&mut [_], &mut [_]) = match self {
            Self::Value(value) => (std::slice::from_mut(value), &mut []),
            Self::Tensors(values) => (values, &mut []),
            Self::OptionalTensors(values) => (&mut [], values),
            _ => (&mut [], &mut []),
        };
        present.iter_mut().chain(optional.iter_mut().flatten())
    }

    /// The integers that the argument holds.
    pub fn sizes(&self) -> &[Size] {
        match self {
            Self::Int(size) => std::slice::from_ref(size),
            Self::Ints(sizes) => sizes,
            _ => &[],
        }
    }

    pub(super) fn sizes_mut(&mut self) -> &mut [Size] {
        match self {
            Self::Int(size) => std::slice::from_mut(size),
            Self::Ints(sizes) => sizes,
            _ => &mut [],
        }
    }
}

macro_rules! conversions {
    ($($from:ty => $variant:ident),*) => {$(
        impl From<$from> for Arg {
            fn from(from: $from) -> Self {
                Self::$variant(from.into())
            }
        }
    )*};
}
conversions!(
    Value => Value, Size => Int, &Size => Int, i32 => Int, i64 => Int, usize => Int, f64 => Float,
    bool => Bool, &str => Str, ScalarType => DType, Vec<Size> => Ints, &[Size] => Ints,
    Vec<f64> => Floats, Vec<Value> => Tensors, &[Value] => Tensors,
    Vec<Option<Value>> => OptionalTensors
);

impl From<&[i64]> for Arg {
    fn from(ints: &[i64]) -> Self {
        Self::Ints(ints.iter().map(Size::from).collect())
    }
}

impl<const N: usize> From<[i64; N]> for Arg {
    fn from(ints: [i64; N]) -> Self {
        ints[..].into()
    }
}

impl<T: Into<Arg>> From<Option<T>> for Arg {
    fn from(option: Option<T>) -> Self {
        option.map_or(Self::None, Into::into)
    }
}

/// One call of an operator.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Node {
    /// What is called.
    pub op: Op,
    /// Every parameter of the kernel in schema order, less the outputs.
    pub args: Vec<Arg>,
    /// The kernel's outputs, then the new contents of each argument that it [writes](Op::writes).
    pub results: Vec<Value>,
    /// The branches or the loop body of a control-flow operator.
    pub bodies: Vec<Body>,
}

impl Node {
    /// A node without bodies.
    pub fn new(op: Op, args: Vec<Arg>, results: Vec<Value>) -> Self {
        Self { op, args, results, bodies: Vec::new() }
    }

    /// The argument that the operator's table row calls `name`.
    pub fn arg(&self, name: &str) -> Option<&Arg> {
        self.args.get(self.op.parameters().iter().position(|parameter| *parameter == name)?)
    }

    /// Everything that must exist before the node runs, each once, in order of first use: its
    /// arguments, the values that its data-dependent sizes come from, and what its bodies capture.
    pub fn operands(&self) -> Vec<Value> {
        self.operands_with(&self.bodies)
    }

    /// The operands, with what only these `bodies` capture.
    pub(super) fn operands_with(&self, bodies: &[Body]) -> Vec<Value> {
        let mut operands = Vec::new();
        self.list_reads(&mut operands);
        operands.extend(bodies.iter().flat_map(Body::captures));
        // Most nodes read a value or two, and every pass asks, so a set is worth avoiding.
        if operands.len() <= 2 {
            operands.dedup();
        } else {
            let mut seen = HashSet::new();
            operands.retain(|value| seen.insert(*value));
        }
        operands
    }

    /// Adds the values that it reads outside its bodies, as often as it reads them.
    pub(super) fn list_reads(&self, values: &mut Vec<Value>) {
        values.extend(self.args.iter().flat_map(Arg::each_value));
        self.list_size_sources(values);
    }

    /// Adds the values that the sizes among its arguments are read from.
    pub(crate) fn list_size_sources(&self, values: &mut Vec<Value>) {
        self.args.iter().flat_map(Arg::sizes).for_each(|size| size.list_sources(values));
    }

    /// Replaces each value that the node or its bodies read by what `replace` returns for it.
    pub(crate) fn map_uses(&mut self, replace: &dyn Fn(Value) -> Value) {
        for value in self.args.iter_mut().flat_map(Arg::values_mut) {
            *value = replace(*value);
        }
        self.bodies.iter_mut().for_each(|body| body.map_uses(replace));
    }
}

/// Nodes in the order in which they run. A nested body may read any value defined before its node.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Body {
    /// The values that the caller or the loop provides.
    pub inputs: Vec<Value>,
    /// The work.
    pub nodes: Vec<Node>,
    /// The results. One may repeat, or be an input or a constant.
    pub outputs: Vec<Value>,
}

impl Body {
    /// The values that the body reads and does not define, constants included, each once.
    pub fn captures(&self) -> Vec<Value> {
        let results = self.nodes.iter().flat_map(|node| &node.results);
        let mut known: HashSet<Value> = self.inputs.iter().chain(results).copied().collect();
        let uses = self.nodes.iter().flat_map(Node::operands).chain(self.outputs.iter().copied());
        uses.filter(|value| known.insert(*value)).collect()
    }

    /// Adds each value that the body reads or returns, at any depth, as often as it does.
    pub(super) fn list_uses(&self, values: &mut Vec<Value>) {
        for node in &self.nodes {
            node.list_reads(values);
            node.bodies.iter().for_each(|body| body.list_uses(values));
        }
        values.extend(&self.outputs);
    }

    /// Replaces each value that the body reads or returns by what `replace` returns for it.
    pub(crate) fn map_uses(&mut self, replace: &dyn Fn(Value) -> Value) {
        self.nodes.iter_mut().for_each(|node| node.map_uses(replace));
        self.outputs.iter_mut().for_each(|value| *value = replace(*value));
    }

    /// Every node, each followed by those nested in it.
    pub fn all_nodes(&self) -> Vec<&Node> {
        let mut nodes = Vec::with_capacity(self.nodes.len());
        for node in &self.nodes {
            nodes.push(node);
            nodes.extend(node.bodies.iter().flat_map(Self::all_nodes));
        }
        nodes
    }
}
