//! One call of a method: from Python's arguments to its results.

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString, PyTuple};
use unladen::{CallOptions, OutputBuffer, Port, PortKind, Session, Signature, TensorView};

use crate::detached::{INTERRUPTS, detached};
use crate::error::{Failure, Result};
use crate::input::Input;
use crate::tensor::Fresh;

/// `*inputs` and `**named`.
#[derive(Clone, Copy)]
pub(crate) struct Arguments<'a, 'py> {
    pub(crate) inputs: &'a Bound<'py, PyTuple>,
    pub(crate) named: Option<&'a Bound<'py, PyDict>>,
}

/// Calls `method`, whose signature this is.
pub(crate) fn call<'py>(
    session: &mut Session,
    method: &str,
    signature: &Signature,
    arguments: Arguments<'_, 'py>,
) -> Result<Bound<'py, PyTuple>> {
    let py = arguments.inputs.py();
    let mut inputs = Vec::new();
    for (position, value) in arguments.in_order(signature)?.iter().enumerate() {
        let port = &signature.inputs()[position];
        let expected = match &port.kind {
            PortKind::Tensor(layout) | PortKind::Bounded(layout) => Some(layout.dtype()),
            _ => None,
        };
        inputs.push(Input::new(value, expected, || format!("input {position} ({port})"))?);
    }
    let views = inputs.iter().map(Input::view).collect::<Result<Vec<_>>>()?;
    let outputs = detached(py, || run(session, method, signature, &views))?;

    let results = outputs.into_iter().zip(signature.outputs());
    let results = results.map(|(output, port)| to_python(py, output, port));
    Ok(PyTuple::new(py, results.collect::<Result<Vec<_>>>()?)?)
}

impl<'py> Arguments<'_, 'py> {
    fn in_order(self, signature: &Signature) -> Result<Vec<Bound<'py, PyAny>>> {
        let expected = signature.inputs().len();
        let given = self.inputs.len();
        if given > expected {
            let problem = format!("there are {given} inputs, but the method is {signature}");
            return Err(Failure::input(problem));
        }
        if given == expected && self.named.is_none_or(|named| named.is_empty()) {
            return Ok(self.inputs.iter().collect());
        }
        let mut all = Vec::new();
        for (position, value) in self.inputs.iter().enumerate() {
            all.push((position.to_string(), value));
        }
        for (name, value) in self.named.into_iter().flatten() {
            all.push((name.extract()?, value));
        }
        Ok(signature.arrange(all.iter().map(|(name, value)| (name.as_str(), value.clone())))?)
    }
}

/// An output of a fixed shape is computed in its own memory. Any other is copied there, since its
/// bound may be far more than it needs.
fn run(
    session: &mut Session,
    method: &str,
    signature: &Signature,
    inputs: &[TensorView<'_>],
) -> Result<Vec<Fresh>> {
    let mut results = Vec::new();
    for port in signature.outputs() {
        results.push(match &port.kind {
            PortKind::Tensor(layout) => Some(Fresh::zeroed(layout)?),
            _ => None,
        });
    }
    let is_lent = Vec::from_iter(results.iter().map(Option::is_some));
    let mut buffers = Vec::new();
    for (position, result) in results.iter_mut().enumerate() {
        if let Some(result) = result {
            buffers.push(OutputBuffer::from_bytes(position, result.bytes_mut()));
        }
    }
    let options = CallOptions::new().cancel_token(&INTERRUPTS).output_buffers(&mut buffers);
    let outputs = session.run_with(method, inputs, options)?;

    let others = outputs.iter().zip(is_lent).filter(|(_, is_lent)| !is_lent);
    let copies = others.map(|(output, _)| Fresh::copy_of(&output)).collect::<Result<Vec<_>>>()?;
    let mut copies = copies.into_iter();
    Ok(results.into_iter().filter_map(|result| result.or_else(|| copies.next())).collect())
}

/// Numbers, strings and `None` are Python's own again.
fn to_python<'py>(py: Python<'py>, output: Fresh, port: &Port) -> Result<Bound<'py, PyAny>> {
    Ok(match &port.kind {
        PortKind::Fixed(value) if value.numel() == 0 => py.None().into_bound(py),
        PortKind::Fixed(value) if !value.shape().is_empty() => {
            PyString::new(py, &String::from_utf8_lossy(value.bytes())).into_any()
        }
        PortKind::Fixed(_) | PortKind::Number(_) => output.into_array(py)?.call_method0("item")?,
        _ => output.into_array(py)?,
    })
}
