//! Checks a caller's input against its port, and copies it in.
//!
//! Even an input that the program leaves unplanned is copied. An instruction may write to it, its
//! dim order or alignment may differ, and an output that is a view of it would outlive the borrow.

use unladen_backend_api::{Error, ErrorKind, Result};
use unladen_tensor::store::{Argument, Store};
use unladen_tensor::{Access, Layout, Scalar, ScalarType, Tensor, TensorView};

use crate::number::Number;
use crate::{PortKind, Signature};

pub(crate) fn bind(
    store: &mut Store,
    value: usize,
    port: &PortKind,
    input: &TensorView<'_>,
) -> Result<()> {
    match port {
        PortKind::Tensor(layout) | PortKind::Bounded(layout) => {
            check_tensor(port, layout, input)?;
            let argument = [Argument { value, access: Access::Write }];
            Ok(store.args(&argument)?.output(0, input.shape())?.copy_from(input)?)
        }
        &PortKind::Number(dtype) => {
            let number = Number::read(input).and_then(|number| convert(number, dtype));
            let number = number.ok_or_else(|| {
                refuse(format!("expected one {dtype}, but got {}", input.layout()))
            })?;
            Ok(store.args(&[Argument { value, access: Access::Assign }])?.assign(0, number)?)
        }
        PortKind::Fixed(fixed) if is_equal(fixed, input) => Ok(()),
        PortKind::Fixed(_) => {
            let given = Number::read(input).map_or(input.layout().to_string(), |n| n.to_string());
            Err(refuse(format!("the program was exported for the value {port}, but got {given}")))
        }
    }
}

/// An input with a dimension above its bound, but few enough elements. ExecuTorch takes those, and
/// many programs run them, so it is blamed only if the call fails.
pub(crate) struct PastBound {
    position: usize,
    given: Layout,
    bound: Layout,
}

impl PastBound {
    pub(crate) fn of(position: usize, port: &PortKind, input: &TensorView<'_>) -> Option<Self> {
        let PortKind::Bounded(bound) = port else { return None };
        let is_past =
            input.shape().iter().zip(bound.shape().iter()).any(|(size, most)| size > most);
        is_past.then(|| Self { position, given: input.layout().to_row_major(), bound: *bound })
    }

    pub(crate) fn blame(&self, signature: &Signature, failure: &Error) -> Error {
        refuse(format!("{}; it failed at {failure}", past_bound(&self.given, &self.bound)))
            .within(signature.input_label(self.position))
    }
}

fn past_bound(given: &Layout, bound: &Layout) -> String {
    format!("{given} is past the bound {} that the program was exported with", bound.shape())
}

fn refuse(problem: String) -> Error {
    Error::new(ErrorKind::InvalidInput, problem)
}

fn check_tensor(port: &PortKind, layout: &Layout, input: &TensorView<'_>) -> Result<()> {
    let same_kind = input.dtype() == layout.dtype() && input.shape().len() == layout.rank();
    let given = || input.layout().to_row_major();
    match port {
        _ if same_kind && input.shape() == layout.shape() => Ok(()),
        PortKind::Bounded(_) if same_kind && input.numel() <= layout.numel() => Ok(()),
        PortKind::Bounded(_) if same_kind => Err(refuse(past_bound(&given(), layout))),
        _ => Err(refuse(format!("expected {port}, but got {}", given()))),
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
