//! `unladen.Session`.

use std::sync::Arc;

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyMapping, PyTuple};

use crate::call::{Arguments, call};
use crate::detached::detached;
use crate::error::{Failure, Result};
use crate::exclusive::Exclusive;
use crate::input::Input;
use crate::module::{Module, Opened};
use crate::tensor::Fresh;

struct State {
    opened: Arc<Opened>,
    session: unladen::Session,
}

/// A series of calls by one thread at a time. It owns their state, such as a cache.
#[pyclass(frozen, module = "unladen")]
pub(crate) struct Session(Exclusive<State>);

impl Session {
    pub(crate) fn new(opened: Arc<Opened>, shares_state: bool) -> Self {
        let module = &opened.module;
        let session =
            if shares_state { module.session_with_shared_state() } else { module.session() };
        Self(Exclusive::new("session", State { opened, session }))
    }
}

#[pymethods]
impl Session {
    /// Calls a method, and gives a tuple of its outputs.
    #[pyo3(signature = (method, /, *inputs, **named))]
    fn run<'py>(
        &self,
        method: &str,
        inputs: &Bound<'py, PyTuple>,
        named: Option<&Bound<'py, PyDict>>,
    ) -> Result<Bound<'py, PyTuple>> {
        self.0.with(|State { opened, session }| {
            let prepared = opened.method(inputs.py(), method)?;
            call(session, method, prepared.signature(), Arguments { inputs, named })
        })
    }

    /// A copy of all that a method keeps between calls, by name.
    #[pyo3(signature = (method="forward"))]
    fn state<'py>(&self, py: Python<'py>, method: &str) -> Result<Bound<'py, PyDict>> {
        self.0.with(|State { opened, session }| {
            let prepared = opened.method(py, method)?;
            if prepared.hides_state() {
                let problem = format!("a delegate holds some of the state of {method:?}");
                return Err(unladen::Error::unsupported(problem).into());
            }
            let state = PyDict::new(py);
            for name in prepared.state().iter().map(|tensor| &tensor.name) {
                let copy = detached(py, || Fresh::copy_of(&session.state(method, name)?))?;
                state.set_item(name, copy.into_array(py)?)?;
            }
            Ok(state)
        })
    }

    /// Replaces the named parts of a method's state. If one does not fit, nothing changes.
    #[pyo3(signature = (state, method="forward"))]
    fn set_state(&self, py: Python<'_>, state: &Bound<'_, PyMapping>, method: &str) -> Result<()> {
        let items: Vec<(String, Bound<'_, PyAny>)> = state.items()?.extract()?;
        self.0.with(|State { session, .. }| {
            let mut inputs = Vec::new();
            for (name, value) in &items {
                let layout = detached(py, || Ok(*session.state(method, name)?.layout()))?;
                let input = Input::new(value, Some(layout.dtype()), || format!("state {name:?}"))?;
                let given = input.view()?.layout().to_row_major();
                if given != layout.to_row_major() {
                    return Err(Failure::input(format!("state {name:?} is {layout}, not {given}")));
                }
                inputs.push((name, input));
            }
            for (name, input) in &inputs {
                let view = input.view()?;
                py.detach(|| -> Result<()> {
                    Ok(session.state_mut(method, name)?.copy_from(&view)?)
                })?;
            }
            Ok(())
        })
    }

    /// Puts all state back to what it was before the first call.
    fn reset(&self) -> Result<()> {
        self.0.with(|state| {
            state.session.reset();
            Ok(())
        })
    }

    /// Goes on with a module that differs from this session's by overlays, and keeps the state.
    fn rebind(&self, py: Python<'_>, module: &Module) -> Result<()> {
        let opened = module.opened()?;
        self.0.with(|state| {
            detached(py, || {
                state.session.rebind(&opened.module)?;
                state.opened = opened;
                Ok(())
            })
        })
    }

    /// Frees the state.
    fn close(&self) -> Result<()> {
        self.0.close()
    }

    fn __enter__(this: Bound<'_, Self>) -> Bound<'_, Self> {
        this
    }

    #[pyo3(signature = (*_exception))]
    fn __exit__(&self, _exception: &Bound<'_, PyTuple>) -> Result<()> {
        self.close()
    }
}
