//! What holds for a method's values in every call.

use unladen_backend_api::Operator;
use unladen_backend_api::internal::Known;
use unladen_program::model::{Instruction, Method, Value};
use unladen_tensor::{Access, Bytes, Scalar};

use super::Constants;

pub(super) struct Knowledge<'a> {
    method: &'a Method,
    constants: &'a Constants,
    /// Which values a call can replace with a number or, through a move, with anything.
    is_replaced: Vec<bool>,
    /// Which tensors are pointed at the bytes of others.
    is_view: Vec<bool>,
}

impl<'a> Knowledge<'a> {
    pub(super) fn new(
        method: &'a Method,
        constants: &'a Constants,
        operators: &[Option<&dyn Operator>],
    ) -> Self {
        let mut is_replaced = vec![false; method.values.len()];
        let mut is_view = is_replaced.clone();
        let is_number = |&&value: &&usize| matches!(method.values[value], Value::Scalar(_));
        for &input in method.inputs.iter().filter(is_number) {
            is_replaced[input] = true;
        }
        let parameters: Vec<_> = operators.iter().map(|it| it.map(Operator::parameters)).collect();
        for instruction in &method.instructions {
            match instruction {
                Instruction::Kernel { operator, args } => {
                    let Some(parameters) = &parameters[*operator] else { continue };
                    for (&value, &access) in args.iter().zip(parameters.as_slice()) {
                        is_replaced[value] |= access == Access::Assign;
                        is_view[value] |= access == Access::View;
                    }
                }
                // Which of its arguments a delegate writes is not yet known.
                Instruction::Delegate { args, .. } => {
                    for &value in args.iter().filter(is_number) {
                        is_replaced[value] = true;
                    }
                }
                &Instruction::Move { target, .. } => is_replaced[target] = true,
                Instruction::JumpIfFalse { .. } | Instruction::Free { .. } => {}
            }
        }
        Self { method, constants, is_replaced, is_view }
    }

    /// The bytes of a value that is the same tensor in every call.
    pub(super) fn constant(&self, value: usize) -> Option<&'a Bytes> {
        let has_slot = self.method.values[value].as_tensor()?.slot.is_some();
        let can_change = has_slot || self.is_replaced[value] || self.is_view[value];
        self.constants.get(value).filter(|_| !can_change)
    }

    /// Whether an instruction can find the value other than it was before the call.
    pub(super) fn can_change(&self, value: usize) -> bool {
        match self.method.values[value] {
            Value::Tensor(_) => self.constant(value).is_none(),
            _ => self.is_replaced[value],
        }
    }

    pub(super) fn describe(&self, value: usize) -> Known<'a> {
        match &self.method.values[value] {
            Value::Scalar(Scalar::Int(_)) if self.is_replaced[value] => Known::Size,
            _ if self.is_replaced[value] => Known::Unknown,
            Value::None => Known::None,
            &Value::Scalar(number) => Known::Scalar(number),
            Value::Text(text) => Known::Text(text),
            Value::Ints(items) | Value::Tensors(items) => Known::List(items),
            Value::Tensor(tensor) => Known::Tensor {
                layout: &tensor.layout,
                is_dynamic: tensor.dynamic,
                constant: self.constant(value),
            },
            Value::Doubles(_) | Value::Bools(_) | Value::OptionalTensors(_) => Known::Unknown,
        }
    }
}
