//! What is behind `Session`.

use unladen::{Error, Session};
use wasm_bindgen::prelude::*;

use crate::error::{Failure, Result};
use crate::module::NativeModule;
use crate::signature::output_keys;
use crate::tensors::{Tensors, to_js};

#[wasm_bindgen]
pub(crate) struct NativeSession(Session);

impl From<Session> for NativeSession {
    fn from(session: Session) -> Self {
        Self(session)
    }
}

#[wasm_bindgen]
impl NativeSession {
    pub fn run(&mut self, method: &str, inputs: &Tensors) -> Result<Vec<JsValue>> {
        let prepared = self.0.model().method(method)?;
        let outputs = self.0.run(method, inputs.arranged(prepared.signature())?)?;
        let named = outputs.iter().zip(output_keys(prepared.signature()));
        named.map(|(output, key)| to_js(&key, &output)).collect()
    }

    pub fn state(&mut self, method: &str) -> Result<Vec<JsValue>> {
        let prepared = self.0.model().method(method)?;
        if prepared.hides_state() {
            let problem = format!("a delegate holds some of the state of {method:?}");
            return Err(Error::unsupported(problem).into());
        }
        let names = prepared.state().iter().map(|tensor| &tensor.name);
        names.map(|name| to_js(name, &self.0.state(method, name)?)).collect()
    }

    /// If one tensor does not fit, nothing changes.
    #[wasm_bindgen(js_name = setState)]
    pub fn set_state(&mut self, method: &str, state: &Tensors) -> Result<()> {
        for (name, given) in state.iter() {
            let layout = self.0.state(method, name)?.layout().to_row_major();
            if *given.layout() != layout {
                let given = given.layout();
                return Err(Failure::input(format!("state {name:?} is {layout}, not {given}")));
            }
        }
        for (name, given) in state.iter() {
            self.0.state_mut(method, name)?.copy_from(&given.view())?;
        }
        Ok(())
    }

    pub fn reset(&mut self) {
        self.0.reset();
    }

    pub fn rebind(&mut self, module: &NativeModule) -> Result<()> {
        Ok(self.0.rebind(module.module())?)
    }
}
