//! A method as plain data, for the crates that run, write or rewrite programs.
//!
//! This module follows the file format and promises no stable interface. In a method that was read
//! from a file, every index is in range and every slot lies inside its arena.

use unladen_tensor::{Bytes, Layout, Scalar};

/// One entry point of a program. Its parts name values by their position in [`values`](Self::values).
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Method {
    /// What callers ask for.
    pub name: String,
    /// How Python nested the inputs and the outputs. Opaque, and of no effect on execution.
    pub nesting: Option<[String; 2]>,
    /// Every argument and result of every instruction.
    pub values: Vec<Value>,
    /// The values that the caller sets.
    pub inputs: Vec<usize>,
    /// The values that the caller gets.
    pub outputs: Vec<usize>,
    /// What a call does.
    pub instructions: Vec<Instruction>,
    /// What [`Instruction::Kernel`] calls.
    pub operators: Vec<Operator>,
    /// What [`Instruction::Delegate`] calls.
    pub delegates: Vec<Delegate>,
    /// The length of each arena. Arenas count from 1, so the first is 0.
    pub arena_sizes: Vec<usize>,
}

/// An argument or a result.
#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    /// An omitted optional.
    None,
    /// A number, which an instruction may replace.
    Scalar(Scalar),
    /// A string.
    Text(String),
    /// A tensor.
    Tensor(Box<Tensor>),
    /// The positions of int values, and not the integers themselves.
    Ints(Vec<usize>),
    /// Literal floats.
    Doubles(Vec<f64>),
    /// Literal bools.
    Bools(Vec<bool>),
    /// The positions of tensor values.
    Tensors(Vec<usize>),
    /// The positions of values that are tensors or none.
    OptionalTensors(Vec<Option<usize>>),
}

impl Value {
    /// The tensor, if this is one.
    pub fn as_tensor(&self) -> Option<&Tensor> {
        match self {
            Self::Tensor(tensor) => Some(tensor),
            _ => None,
        }
    }

    /// The values that a list refers to.
    pub fn items(&self) -> impl Iterator<Item = usize> {
        let (items, optional): (&[usize], &[Option<usize>]) = match self {
            Self::Ints(items) | Self::Tensors(items) => (items, &[]),
            Self::OptionalTensors(items) => (&[], items),
            _ => (&[], &[]),
        };
        items.iter().chain(optional.iter().flatten()).copied()
    }
}

/// A tensor, and where its bytes are.
///
/// | `slot` | `data` | Meaning |
/// |---|---|---|
/// | None | some | A constant |
/// | Some | some | Mutable, with an initial value |
/// | Some | [`Data::None`] | An activation, or state that starts as zeros |
/// | None | [`Data::None`] | An unplanned input or output, a view, or a result of control flow |
#[derive(Clone, Debug, PartialEq)]
pub struct Tensor {
    /// The sizes of a dynamic tensor are upper bounds.
    pub layout: Layout,
    /// Whether the shape can change between calls.
    pub dynamic: bool,
    /// Its planned place.
    pub slot: Option<Slot>,
    /// Its contents before any call.
    pub data: Data,
    /// The name of a buffer or a parameter that is not external, if the exporter recorded it.
    pub name: Option<String>,
}

/// A tensor's contents before any call.
#[derive(Clone, Debug, PartialEq)]
pub enum Data {
    /// It has none.
    None,
    /// Bytes of the program, exactly as many as the layout takes, at any alignment.
    Stored(Bytes),
    /// The entry with this key in the caller's data files.
    External(String),
}

/// A place in an arena.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Slot {
    /// An index into [`Method::arena_sizes`], from 1.
    pub arena: usize,
    /// The first byte.
    pub offset: usize,
}

/// One step of a method.
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs, reason = "each variant explains its fields")]
pub enum Instruction {
    /// Calls one of [`Method::operators`] with its parameters and, unless it is a prim op, the
    /// return value.
    Kernel { operator: usize, args: Vec<usize> },
    /// Calls one of [`Method::delegates`] with its inputs and then its outputs. `scratch` lists
    /// arena ranges, with their lengths, that the delegate may use during the call.
    Delegate { delegate: usize, args: Vec<usize>, scratch: Vec<(Slot, usize)> },
    /// Makes `target` another name for `source`.
    Move { source: usize, target: usize },
    /// Goes to instruction `target`, which may be the end, unless all of `condition` is true.
    JumpIfFalse { condition: usize, target: usize },
    /// Says that `value` is no longer needed.
    Free { value: usize },
}

/// An operator's name, such as `aten::add` with the overload `out`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Operator {
    /// The namespace and the name.
    pub name: String,
    /// May be empty.
    pub overload: String,
}

impl Operator {
    /// The name that registries use, such as `aten::add.out`.
    pub fn full_name(&self) -> String {
        match self.overload.as_str() {
            "" => self.name.clone(),
            overload => format!("{}.{overload}", self.name),
        }
    }
}

/// A part of a method that was compiled for a backend.
#[derive(Clone, Debug, PartialEq)]
pub struct Delegate {
    /// The backend's id.
    pub backend: String,
    /// Bytes that only the backend understands.
    pub blob: Bytes,
    /// Settings that were fixed at export, as keys and values.
    pub compile_specs: Vec<(String, Vec<u8>)>,
}
