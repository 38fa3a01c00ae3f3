//! What a method takes and gives.

use std::fmt;
use std::ops::RangeInclusive;

use unladen_backend_api::{Error, ErrorKind, Result};
use unladen_program::description::{Expression, MethodRecord, Variable};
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
    conditions: Vec<Expression>,
}

/// One input or output.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Port {
    /// Its name, if the exporter recorded one.
    pub name: Option<String>,
    /// What passes through it.
    pub kind: PortKind,
    /// The sizes that each dimension of a [`Bounded`](PortKind::Bounded) input may have, or the
    /// values of an input that is an integer. Empty unless the exporter recorded them.
    pub ranges: Vec<RangeInclusive<i64>>,
}

/// What passes through a [`Port`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum PortKind {
    /// A tensor of this type and shape. An input may have any dim order.
    Tensor(Layout),
    /// A tensor of this type and rank, with no dimension larger than the layout's.
    /// [`Port::ranges`] may allow less.
    Bounded(Layout),
    /// A number that can differ between calls. Programs do not record the true type of one that
    /// they compute, so an output may have another.
    Number(ScalarType),
    /// A number, a string or `None` that was fixed at export. An input must equal it.
    Fixed(Tensor),
}

impl Signature {
    pub(crate) fn new(method: &Method, record: Option<&MethodRecord>) -> Result<Self> {
        let blank = MethodRecord::default();
        let record = record.unwrap_or(&blank);
        let used = used_values(method);
        let ports = |values: &[usize], names: &[String]| -> Result<Vec<Port>> {
            let mut ports = Vec::new();
            for (position, &value) in values.iter().enumerate() {
                let name = (names.len() == values.len()).then(|| names[position].clone());
                let kind = PortKind::of(&method.values[value], used[value])?;
                ports.push(Port { name, kind, ranges: Vec::new() });
            }
            Ok(ports)
        };
        let mut inputs = ports(&method.inputs, &record.inputs)?;
        for (port, ranges) in inputs.iter_mut().zip(&record.ranges) {
            port.hold_to(ranges)?;
        }
        Ok(Self {
            inputs,
            outputs: ports(&method.outputs, &record.outputs)?,
            conditions: record.conditions.clone(),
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

    /// What a call must meet beyond each input's own [ranges](Port::ranges), in Python's notation:
    /// `mask.shape[1] == ids.shape[1]`, or `x.shape[0] % 4 == 0`.
    pub fn conditions(&self) -> impl ExactSizeIterator<Item = String> {
        self.conditions.iter().map(|condition| self.condition_text(condition))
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
        match self.input_name(position) {
            Some(name) => format!("input {position} ({name:?})"),
            None => format!("input {position}"),
        }
    }

    pub(crate) fn condition_expressions(&self) -> &[Expression] {
        &self.conditions
    }

    pub(crate) fn condition_text(&self, condition: &Expression) -> String {
        condition.to_text(&|variable| self.variable_text(variable))
    }

    pub(crate) fn variable_text(&self, variable: Variable) -> String {
        match self.input_name(variable.input) {
            Some(name) => variable.to_text(&name.escape_debug().to_string()),
            None => variable.to_text(&format!("inputs[{}]", variable.input)),
        }
    }

    fn input_name(&self, position: usize) -> Option<&str> {
        self.inputs.get(position)?.name.as_deref()
    }
}

impl Port {
    fn hold_to(&mut self, ranges: &[[i64; 2]]) -> Result<()> {
        match (&self.kind, ranges.len()) {
            (_, 0) => {}
            (PortKind::Bounded(layout), rank) if rank == layout.rank() => {}
            // An integer that no instruction reads may vary all the same.
            (PortKind::Fixed(value), 1) if value.dtype() == ScalarType::I64 => {
                self.kind = PortKind::Number(ScalarType::I64);
            }
            (PortKind::Number(ScalarType::I64), 1) => {}
            (kind, count) => {
                return Err(Error::malformed(format!("an input of {kind} has {count} ranges")));
            }
        }
        self.ranges = ranges.iter().map(|&[least, most]| least..=most).collect();
        Ok(())
    }

    /// Such as `f32[1..=8, 3]`.
    pub(crate) fn type_text(&self) -> String {
        let text = |range: &RangeInclusive<i64>| match range.start() == range.end() {
            true => range.start().to_string(),
            false => format!("{range:?}"),
        };
        let ranges: Vec<_> = self.ranges.iter().map(text).collect();
        match &self.kind {
            kind if ranges.is_empty() => kind.to_string(),
            PortKind::Bounded(layout) => format!("{}[{}]", layout.dtype(), ranges.join(", ")),
            kind => format!("{kind} in {}", ranges.join(", ")),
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

/// Such as `(ids: i64[1, 1..=128]) -> (vector: f32[1, 384]) where ids.shape[1] % 4 == 0`.
impl fmt::Display for Signature {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let list =
            |ports: &[Port]| ports.iter().map(Port::to_string).collect::<Vec<_>>().join(", ");
        write!(f, "({}) -> ({})", list(&self.inputs), list(&self.outputs))?;
        for (position, condition) in self.conditions().enumerate() {
            write!(f, "{} {condition}", if position == 0 { " where" } else { "," })?;
        }
        Ok(())
    }
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(name) = &self.name {
            write!(f, "{}: ", name.escape_debug())?;
        }
        f.write_str(&self.type_text())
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
