//! What a method takes and gives.

use std::fmt;

use unladen_backend_api::{Error, ErrorKind, Result};
use unladen_program::description::MethodRecord;
use unladen_program::model::{Instruction, Method, Value};
use unladen_tensor::{Layout, ScalarType, Tensor};

use crate::number::Number;

/// The inputs and outputs of a method.
///
/// Each of them travels as a tensor. A number is a tensor of rank 0, a string is its UTF-8 bytes,
/// and Python's `None` is an empty tensor.
#[derive(Clone, Debug)]
pub struct Signature {
    inputs: Vec<Port>,
    outputs: Vec<Port>,
}

/// One input or output.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Port {
    /// Its name, if the exporter recorded one.
    pub name: Option<String>,
    /// What passes through it.
    pub kind: PortKind,
}

/// What passes through a [`Port`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum PortKind {
    /// A tensor of this type and shape. An input may have any dim order.
    Tensor(Layout),
    /// A tensor of this type and rank, with no more elements than the layout has.
    Bounded(Layout),
    /// A number that can differ between calls. Programs do not record the true type of one that
    /// they compute, so an output may have another.
    Number(ScalarType),
    /// A number, a string or `None` that was fixed at export. An input must equal it.
    Fixed(Tensor),
}

impl Signature {
    pub(crate) fn new(method: &Method, names: Option<&MethodRecord>) -> Result<Self> {
        let live = used_values(method);
        let ports = |values: &[usize], names: Option<&Vec<String>>| -> Result<Vec<Port>> {
            let names = names.filter(|names| names.len() == values.len());
            let port = |(position, &value): (usize, &usize)| {
                let name = names.map(|names| names[position].clone());
                Ok(Port { name, kind: PortKind::of(&method.values[value], live[value])? })
            };
            values.iter().enumerate().map(port).collect()
        };
        Ok(Self {
            inputs: ports(&method.inputs, names.map(|names| &names.inputs))?,
            outputs: ports(&method.outputs, names.map(|names| &names.outputs))?,
        })
    }

    /// The inputs, in the order in which a call takes them.
    pub fn inputs(&self) -> &[Port] {
        &self.inputs
    }

    /// The outputs, in the order in which a call gives them.
    pub fn outputs(&self) -> &[Port] {
        &self.outputs
    }

    /// Puts inputs that are given by name in the order in which a call takes them. An input's
    /// position, such as `"0"`, serves as a name too.
    ///
    /// # Errors
    /// [`ErrorKind::InvalidInput`] if a name is unknown, given twice or left out.
    pub fn arrange<'a, T>(&self, named: impl IntoIterator<Item = (&'a str, T)>) -> Result<Vec<T>> {
        let refuse = |problem: String| {
            Error::new(ErrorKind::InvalidInput, format!("{problem}; the method is {self}"))
        };
        let mut inputs: Vec<Option<T>> = self.inputs.iter().map(|_| None).collect();
        for (name, input) in named {
            let position = position_of(&self.inputs, name).or_else(|| name.parse().ok());
            let slot = position.and_then(|position| inputs.get_mut(position));
            let slot = slot.ok_or_else(|| refuse(format!("there is no input {name:?}")))?;
            if slot.replace(input).is_some() {
                return Err(refuse(format!("input {name:?} is given twice")));
            }
        }
        let given = |(position, input): (usize, Option<T>)| {
            input.ok_or_else(|| refuse(format!("{} is missing", self.input_label(position))))
        };
        inputs.into_iter().enumerate().map(given).collect()
    }

    /// The position of the output with this name.
    pub fn output_position(&self, name: &str) -> Option<usize> {
        position_of(&self.outputs, name)
    }

    pub(crate) fn input_label(&self, position: usize) -> String {
        match &self.inputs[position].name {
            Some(name) => format!("input {position} ({name:?})"),
            None => format!("input {position}"),
        }
    }
}

fn position_of(ports: &[Port], name: &str) -> Option<usize> {
    ports.iter().position(|port| port.name.as_deref() == Some(name))
}

/// Which values an instruction touches. Export builds any other number into the program.
fn used_values(method: &Method) -> Vec<bool> {
    let mut used = vec![false; method.values.len()];
    let mut mark = |value: usize| {
        if !std::mem::replace(&mut used[value], true) {
            method.values[value].items().for_each(|item| used[item] = true);
        }
    };
    for instruction in &method.instructions {
        match instruction {
            Instruction::Kernel { args, .. } | Instruction::Delegate { args, .. } => {
                args.iter().copied().for_each(&mut mark);
            }
            &Instruction::Move { source, target } => {
                [source, target].into_iter().for_each(&mut mark)
            }
            &Instruction::JumpIfFalse { condition, .. } => mark(condition),
            Instruction::Free { .. } => {}
        }
    }
    used
}

impl PortKind {
    fn of(value: &Value, used: bool) -> Result<Self> {
        let bytes = |bytes: &[u8]| Tensor::new(bytes.to_vec(), [bytes.len()]).map(Self::Fixed);
        Ok(match value {
            Value::Tensor(tensor) if tensor.dynamic => Self::Bounded(tensor.layout),
            Value::Tensor(tensor) => Self::Tensor(tensor.layout),
            &Value::Scalar(number) if used => Self::Number(Number::from(number).dtype),
            &Value::Scalar(number) => Self::Fixed(Number::from(number).view()?.to_tensor()?),
            Value::Text(text) => bytes(text.as_bytes())?,
            Value::None => bytes(&[])?,
            _ => return Err(Error::unsupported("a list cannot be an input or an output")),
        })
    }
}

/// Such as `(ids: i64[1, 128] at most, i64) -> (f32[1, 384])`.
impl fmt::Display for Signature {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let list =
            |ports: &[Port]| ports.iter().map(Port::to_string).collect::<Vec<_>>().join(", ");
        write!(f, "({}) -> ({})", list(&self.inputs), list(&self.outputs))
    }
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(name) = &self.name {
            write!(f, "{}: ", name.escape_debug())?;
        }
        self.kind.fmt(f)
    }
}

impl fmt::Display for PortKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tensor(layout) => layout.to_row_major().fmt(f),
            Self::Bounded(layout) => write!(f, "{} at most", layout.to_row_major()),
            Self::Number(dtype) => dtype.fmt(f),
            Self::Fixed(value) => match Number::read(&value.view()) {
                Some(number) => number.fmt(f),
                None if value.numel() == 0 => f.write_str("None"),
                None => write!(f, "{:?}", String::from_utf8_lossy(value.bytes())),
            },
        }
    }
}
