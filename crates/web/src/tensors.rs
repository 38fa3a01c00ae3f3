//! Copies tensors into and out of the module's memory.

use js_sys::{Array, Uint8Array};
use unladen::{Bytes, Layout, ScalarType, Signature, Tensor, TensorView};
use wasm_bindgen::prelude::*;

use crate::error::{Failure, Result};

/// The inputs of a call, or some state, each under a name or a position.
#[wasm_bindgen]
pub(crate) struct Tensors(Vec<(String, Tensor)>);

#[wasm_bindgen]
impl Tensors {
    #[wasm_bindgen(constructor)]
    pub fn new() -> Self {
        Self(Vec::new())
    }

    /// Copies a row-major tensor, whose sizes are whole numbers.
    pub fn add(
        &mut self,
        key: String,
        dtype: &str,
        shape: &[f64],
        data: &Uint8Array,
    ) -> Result<()> {
        let refuse = |problem: String| Failure::input(format!("tensor {key:?}: {problem}"));
        let dtype = dtype_named(dtype).ok_or_else(|| refuse(format!("{dtype:?} is no type")))?;
        // A size past 32 bits saturates, and so makes the layout too large.
        let sizes = Vec::from_iter(shape.iter().map(|&size| size as usize));
        let layout = Layout::new(dtype, sizes).map_err(|error| refuse(error.to_string()))?;
        // Unlike `length`, this does not wrap at 4 GiB.
        let len = js_sys::Reflect::get(data, &"byteLength".into()).ok().and_then(|it| it.as_f64());
        if len != Some(layout.byte_len() as f64) {
            let given = len.unwrap_or_default() / dtype.size() as f64;
            let needed = layout.numel();
            return Err(refuse(format!("{layout} has {needed} elements, but {given} were given")));
        }
        let bytes = Bytes::build(layout.byte_len(), |room| data.copy_to(room))?;
        self.0.push((key, Tensor::from_bytes(layout, bytes)?));
        Ok(())
    }
}

impl Tensors {
    pub(crate) fn iter(&self) -> impl Iterator<Item = (&str, &Tensor)> {
        self.0.iter().map(|(key, tensor)| (key.as_str(), tensor))
    }

    /// In the order in which a call takes them.
    pub(crate) fn arranged(&self, signature: &Signature) -> Result<Vec<&Tensor>> {
        Ok(signature.arrange(self.iter())?)
    }
}

fn dtype_named(name: &str) -> Option<ScalarType> {
    (0..=i8::MAX.into()).filter_map(ScalarType::from_code).find(|dtype| dtype.name() == name)
}

/// `[key, dtype, shape, bytes]`, where the bytes are a row-major copy that JavaScript owns.
pub(crate) fn to_js(key: &str, tensor: &TensorView<'_>) -> Result<JsValue> {
    let bytes = if tensor.layout().is_row_major() {
        Uint8Array::from(tensor.bytes())
    } else {
        Uint8Array::from(&tensor.to_tensor()?.bytes()[..])
    };
    let shape: Array = tensor.shape().iter().map(|&size| JsValue::from(size as f64)).collect();
    Ok(Array::of4(&key.into(), &tensor.dtype().name().into(), &shape, &bytes).into())
}
