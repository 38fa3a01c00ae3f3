//! Checks a caller's input against its port, and lends or copies it to the instance.
//!
//! An input is copied if an instruction writes to it, if an output would show it after the borrow
//! has ended, or if its dim order or its alignment does not suit.

use std::ops::RangeInclusive;

use unladen_backend_api::{Error, ErrorKind, Result};
use unladen_tensor::store::{Argument, Loans, Store};
use unladen_tensor::{Access, Layout, Scalar, ScalarType, Tensor, TensorView};

use crate::number::Number;
use crate::plan::Plan;
use crate::{Port, PortKind};

pub(crate) fn bind<'a>(
    plan: &Plan,
    position: usize,
    input: &TensorView<'a>,
    store: &mut Store,
    loans: &mut Loans<'a>,
) -> Result<()> {
    let port = &plan.signature.inputs()[position];
    let value = plan.inputs[position];
    match &port.kind {
        PortKind::Tensor(layout) | PortKind::Bounded(layout) => {
            check_tensor(port, layout, input)?;
            let argument = [Argument { value, access: Access::Write }];
            let mut own = store.args(&argument)?.output(0, input.shape())?;
            let is_aligned = input.bytes().as_ptr().addr().is_multiple_of(layout.dtype().size());
            match plan.memory.input_arenas[position] {
                Some(arena) if is_aligned && input.layout().is_stored_like(own.layout()) => {
                    loans.lend(arena, input.bytes());
                }
                _ => own.copy_from(input)?,
            }
            Ok(())
        }
        &PortKind::Number(dtype) => {
            let number = Number::read(input).and_then(|number| convert(number, dtype));
            let number = number.ok_or_else(|| {
                refuse(format!("expected one {dtype}, but got {}", input.layout()))
            })?;
            if let (Scalar::Int(given), [range]) = (number, &port.ranges[..])
                && !range.contains(&given)
            {
                return Err(refuse(format!("it must be {}, but is {given}", in_words(range))));
            }
            Ok(store.args(&[Argument { value, access: Access::Assign }])?.assign(0, number)?)
        }
        PortKind::Fixed(fixed) if is_equal(fixed, input) => Ok(()),
        PortKind::Fixed(_) => {
            let given = Number::read(input).map_or(input.layout().to_string(), |n| n.to_string());
            let fixed = &port.kind;
            Err(refuse(format!("the program was exported for the value {fixed}, but got {given}")))
        }
    }
}

fn refuse(problem: String) -> Error {
    Error::new(ErrorKind::InvalidInput, problem)
}

fn check_tensor(port: &Port, layout: &Layout, input: &TensorView<'_>) -> Result<()> {
    let given = || input.layout().to_row_major();
    let is_same_kind = input.dtype() == layout.dtype() && input.shape().len() == layout.rank();
    let is_static = matches!(port.kind, PortKind::Tensor(_));
    if !is_same_kind || is_static && input.shape() != layout.shape() {
        return Err(refuse(format!("expected {}, but got {}", port.type_text(), given())));
    }
    for (dim, (&size, &bound)) in input.shape().iter().zip(layout.shape().iter()).enumerate() {
        let range = port.ranges.get(dim);
        let needed = match range {
            Some(range) if !range.contains(&(size as i64)) => in_words(range),
            _ if size > bound => format!("at most {bound}"),
            _ => continue,
        };
        return Err(refuse(format!(
            "dimension {dim} must be {needed}; expected {}, but got {}",
            port.type_text(),
            given()
        )));
    }
    Ok(())
}

fn in_words(range: &RangeInclusive<i64>) -> String {
    match (range.start(), range.end()) {
        (least, most) if least == most => least.to_string(),
        (least, most) => format!("from {least} to {most}"),
    }
}

fn convert(number: Scalar, dtype: ScalarType) -> Option<Scalar> {
    match (number, dtype) {
        (Scalar::Bool(_), ScalarType::Bool) | (Scalar::Int(_), ScalarType::I64) => Some(number),
        (Scalar::Int(_) | Scalar::Double(_), ScalarType::F64) => Some(number.to_f64().into()),
        _ => None,
    }
}

fn is_equal(fixed: &Tensor, input: &TensorView<'_>) -> bool {
    let given = Number::read(input).and_then(|number| convert(number, fixed.dtype()));
    match (Number::read(&fixed.view()), given) {
        // Close enough for a value that has been through an f32.
        (Some(Scalar::Double(fixed)), Some(Scalar::Double(given))) => {
            fixed.total_cmp(&given).is_eq()
                || (fixed - given).abs() <= 1e-5 * given.abs().min(fixed.abs())
        }
        (Some(fixed), given) => Some(fixed) == given,
        (None, _) => fixed.bytes()[..] == *input.bytes(),
    }
}
