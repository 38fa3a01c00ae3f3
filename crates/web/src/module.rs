//! What is behind `Module`.

use unladen::{Limit, Limits, Module, Source, Threads};
use wasm_bindgen::prelude::*;

use crate::error::{Failure, Result};
use crate::file::FileBuffer;
use crate::session::NativeSession;
use crate::signature;
use crate::tensors::{Tensors, to_js};

/// Gathers what a module is opened from.
#[wasm_bindgen]
pub(crate) struct Opener {
    data: Vec<Source>,
    limits: Limits,
    unchecked: bool,
}

#[wasm_bindgen]
impl Opener {
    #[wasm_bindgen(constructor)]
    pub fn new(unchecked: bool) -> Self {
        Self { data: Vec::new(), limits: Limits::default(), unchecked }
    }

    #[wasm_bindgen(js_name = setLimit)]
    pub fn set_limit(&mut self, name: &str, value: f64) -> Result<()> {
        let Some(&limit) = Limit::ALL.iter().find(|limit| limit.name() == name) else {
            let names = Vec::from_iter(Limit::ALL.iter().map(|limit| limit.name()));
            return Err(Failure::input(format!("there is no limit {name:?}, only {names:?}")));
        };
        self.limits.set(limit, value as u64);
        Ok(())
    }

    #[wasm_bindgen(js_name = addData)]
    pub fn add_data(&mut self, file: &mut FileBuffer) {
        self.data.push(file.take());
    }

    pub fn open(&mut self, program: &mut FileBuffer) -> Result<NativeModule> {
        let mut builder = Module::builder(program.take())
            .threads(Threads::serial())
            .limits(self.limits)
            .unchecked(self.unchecked);
        for file in self.data.drain(..) {
            builder = builder.data(file);
        }
        Ok(NativeModule(builder.open()?))
    }
}

#[wasm_bindgen]
pub(crate) struct NativeModule(Module);

impl NativeModule {
    pub(crate) fn module(&self) -> &Module {
        &self.0
    }
}

#[wasm_bindgen]
impl NativeModule {
    /// Another handle to the same module.
    pub fn share(&self) -> NativeModule {
        Self(self.0.clone())
    }

    pub fn methods(&self) -> Vec<String> {
        self.0.method_names().map(String::from).collect()
    }

    /// As JSON.
    pub fn signature(&self, method: &str) -> Result<String> {
        Ok(signature::to_json(&self.0.signature(method)?).to_string())
    }

    pub fn run(&self, method: &str, inputs: &Tensors) -> Result<Vec<JsValue>> {
        let method = self.0.method(method)?;
        let outputs = method.run(inputs.arranged(method.signature())?)?;
        let named = outputs.iter().zip(signature::output_keys(method.signature()));
        named.map(|(output, key)| to_js(&key, &output.view())).collect()
    }

    pub fn session(&self, shares_state: bool) -> NativeSession {
        let module = &self.0;
        let session =
            if shares_state { module.session_with_shared_state() } else { module.session() };
        NativeSession::from(session)
    }

    #[wasm_bindgen(js_name = withOverlay)]
    pub fn with_overlay(&self, overlay: &mut FileBuffer) -> Result<NativeModule> {
        Ok(Self(self.0.with_overlay(overlay.take())?))
    }
}
