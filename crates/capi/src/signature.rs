//! What a method takes, gives and keeps.

use std::ffi::{CString, c_char};
use std::ptr;

use unladen::{Layout, Method, Port, PortKind, ScalarType};

use crate::dtype::UnladenDtype;
use crate::pointers::c_string;
use crate::tensor::code;

/// One input, output or tensor of state. A number has rank 0, and a string is its UTF-8 bytes.
#[repr(C)]
pub struct UnladenPort {
    /// Null unless the exporter recorded one.
    name: *const c_char,
    dtype: UnladenDtype,
    /// The sizes, or the largest sizes if `is_dynamic`.
    shape: *const usize,
    rank: usize,
    /// How many bytes a tensor of that shape takes.
    byte_len: usize,
    is_dynamic: bool,
}

#[repr(C)]
pub struct UnladenSignature {
    /// For people, with each dimension's range and any further conditions.
    text: *const c_char,
    inputs: *const UnladenPort,
    input_count: usize,
    outputs: *const UnladenPort,
    output_count: usize,
    /// What a session keeps for the method between calls.
    state: *const UnladenPort,
    state_count: usize,
}

/// A signature with all that it points to, which is on the heap and so stays put.
pub(crate) struct Described {
    pub(crate) signature: UnladenSignature,
    _ports: [Vec<UnladenPort>; 3],
    _storage: Storage,
}

#[derive(Default)]
struct Storage {
    texts: Vec<CString>,
    shapes: Vec<Vec<usize>>,
}

impl Described {
    pub(crate) fn new(method: &Method) -> Self {
        let mut storage = Storage::default();
        let own = method.signature();
        let inputs = Vec::from_iter(own.inputs().iter().map(|port| storage.port(port)));
        let outputs = Vec::from_iter(own.outputs().iter().map(|port| storage.port(port)));
        let state = method.state().iter().map(|it| storage.tensor(Some(&it.name), &it.layout));
        let state = Vec::from_iter(state);
        let signature = UnladenSignature {
            text: storage.text(&own.to_string()),
            inputs: inputs.as_ptr(),
            input_count: inputs.len(),
            outputs: outputs.as_ptr(),
            output_count: outputs.len(),
            state: state.as_ptr(),
            state_count: state.len(),
        };
        Self { signature, _ports: [inputs, outputs, state], _storage: storage }
    }
}

impl Storage {
    fn port(&mut self, port: &Port) -> UnladenPort {
        let name = port.name.as_deref();
        match &port.kind {
            PortKind::Tensor(layout) => self.tensor(name, layout),
            PortKind::Bounded(layout) => {
                UnladenPort { is_dynamic: true, ..self.tensor(name, layout) }
            }
            PortKind::Fixed(value) => self.tensor(name, value.layout()),
            PortKind::Number(dtype) => self.describe(name, *dtype, &[], dtype.size()),
            _ => self.describe(name, ScalarType::U8, &[0], 0),
        }
    }

    fn tensor(&mut self, name: Option<&str>, layout: &Layout) -> UnladenPort {
        self.describe(name, layout.dtype(), layout.shape(), layout.byte_len())
    }

    fn describe(
        &mut self,
        name: Option<&str>,
        dtype: ScalarType,
        shape: &[usize],
        byte_len: usize,
    ) -> UnladenPort {
        let shape = shape.to_vec();
        let port = UnladenPort {
            name: name.map_or(ptr::null(), |name| self.text(name)),
            dtype: code(dtype),
            shape: shape.as_ptr(),
            rank: shape.len(),
            byte_len,
            is_dynamic: false,
        };
        self.shapes.push(shape);
        port
    }

    fn text(&mut self, text: &str) -> *const c_char {
        self.texts.push(c_string(text));
        self.texts[self.texts.len() - 1].as_ptr()
    }
}
