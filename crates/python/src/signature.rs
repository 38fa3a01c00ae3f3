//! `unladen.Signature` and `unladen.Port`.

use pyo3::prelude::*;
use pyo3::types::{PyRange, PyTuple};
use unladen::PortKind;

use crate::dtype::Dtype;
use crate::error::Result;

/// What a method takes and gives.
#[pyclass(frozen, module = "unladen")]
pub(crate) struct Signature(pub(crate) unladen::Signature);

#[pymethods]
impl Signature {
    /// The inputs, in order.
    #[getter]
    fn inputs(&self) -> Vec<Port> {
        self.0.inputs().iter().cloned().map(Port).collect()
    }

    /// The outputs, in order.
    #[getter]
    fn outputs(&self) -> Vec<Port> {
        self.0.outputs().iter().cloned().map(Port).collect()
    }

    /// What else a call must meet, such as "mask.shape[1] == ids.shape[1]".
    #[getter]
    fn conditions(&self) -> Vec<String> {
        self.0.conditions().collect()
    }

    fn __repr__(&self) -> String {
        self.0.to_string()
    }
}

/// One input or output.
#[pyclass(frozen, module = "unladen")]
pub(crate) struct Port(unladen::Port);

#[pymethods]
impl Port {
    /// Its name, if the exporter recorded one.
    #[getter]
    fn name(&self) -> Option<&str> {
        self.0.name.as_deref()
    }

    /// The name of its type, such as "float32", or None for a value that was fixed at export.
    #[getter]
    fn dtype(&self) -> Result<Option<&'static str>> {
        Ok(match &self.0.kind {
            PortKind::Tensor(layout) | PortKind::Bounded(layout) => {
                Some(Dtype::of(layout.dtype())?.name)
            }
            PortKind::Number(dtype) => Some(Dtype::of(*dtype)?.name),
            _ => None,
        })
    }

    /// The size of each dimension, or the range of its sizes. It is None for anything but a tensor.
    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyTuple>>> {
        let bounds = match &self.0.kind {
            PortKind::Tensor(layout) => return PyTuple::new(py, layout.shape().iter()).map(Some),
            PortKind::Bounded(layout) => layout.shape(),
            _ => return Ok(None),
        };
        let mut sizes = Vec::new();
        for (dim, &bound) in bounds.iter().enumerate() {
            let range = self.0.ranges.get(dim).cloned().unwrap_or(0..=bound as i64);
            let least = *range.start() as isize;
            let most = (*range.end()).min(bound as i64) as isize;
            sizes.push(if least == most {
                least.into_pyobject(py)?.into_any()
            } else {
                PyRange::new(py, least, most + 1)?.into_any()
            });
        }
        PyTuple::new(py, sizes).map(Some)
    }

    fn __repr__(&self) -> String {
        self.0.to_string()
    }
}
