//! Calls, and the state that they keep.

use std::ffi::c_char;
use std::mem::MaybeUninit;
use std::sync::Mutex;
use std::{ptr, slice};

use unladen::{CallOptions, OutputBuffer, Result, Session, Tensor, TensorView};

use crate::cancel::UnladenCancelToken;
use crate::module::UnladenModule;
use crate::pointers::{check_list, claim, create, free, list, optional_text, required, text};
use crate::status::{UnladenStatus, refuse, status};
use crate::tensor::{Shown, UnladenBuffer, UnladenTensor, addresses, overlap};

/// A series of calls by one thread at a time. It owns their state, such as a cache.
///
/// A tensor that it gives is valid until the next function is called on it, and can be an argument
/// of that one.
pub struct UnladenSession(Mutex<State>);

struct State {
    session: Session,
    shown: Shown,
}

#[repr(C)]
pub struct UnladenCallOptions {
    /// For any of the outputs. They must overlap neither each other nor an input.
    buffers: *const UnladenBuffer,
    buffer_count: usize,
    /// May be null.
    cancel_token: *const UnladenCancelToken,
}

const DEFAULTS: UnladenCallOptions =
    UnladenCallOptions { buffers: ptr::null(), buffer_count: 0, cancel_token: ptr::null() };

/// With `share_state`, all methods share their buffers. That is only for programs that ExecuTorch
/// exported with `share_mutable_buffers=True`.
#[unsafe(no_mangle)]
pub extern "C" fn unladen_session_new(
    module: Option<&UnladenModule>,
    share_state: bool,
    result: Option<&mut MaybeUninit<*mut UnladenSession>>,
) -> *mut UnladenStatus {
    create(result, || {
        let module = &required(module, "module")?.module;
        let session =
            if share_state { module.session_with_shared_state() } else { module.session() };
        Ok(UnladenSession(Mutex::new(State { session, shown: Shown::default() })))
    })
}

/// Calls a method. The inputs are read in place. `options`, `outputs` and `output_count` may be null.
///
/// After a call that fails or is cancelled, the next one works, on whatever state the failed one had
/// written.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn unladen_session_run(
    session: Option<&UnladenSession>,
    method: *const c_char,
    inputs: *const UnladenTensor,
    input_count: usize,
    options: Option<&UnladenCallOptions>,
    outputs: Option<&mut MaybeUninit<*const UnladenTensor>>,
    output_count: Option<&mut MaybeUninit<usize>>,
) -> *mut UnladenStatus {
    let outputs = outputs.map(|outputs| outputs.write(ptr::null()));
    let output_count = output_count.map(|count| count.write(0));
    status(|| {
        let mut state = claim(&required(session, "session")?.0)?;
        // SAFETY: the crate's contract. The list may be the last call's, which stays until after this.
        state.shown = unsafe {
            let inputs = list(inputs, input_count, "inputs")?;
            state.run(text(method, "method")?, inputs, options.unwrap_or(&DEFAULTS))
        }?;
        if let Some(outputs) = outputs {
            *outputs = state.shown.tensors.as_ptr();
        }
        if let Some(count) = output_count {
            *count = state.shown.tensors.len();
        }
        Ok(())
    })
}

/// Shows one tensor of a method's state, by the name that its signature lists.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn unladen_session_state(
    session: Option<&UnladenSession>,
    method: *const c_char,
    name: *const c_char,
    result: Option<&mut MaybeUninit<*const UnladenTensor>>,
) -> *mut UnladenStatus {
    status(|| {
        let result = required(result, "result")?.write(ptr::null());
        let mut state = claim(&required(session, "session")?.0)?;
        // SAFETY: the crate's contract.
        let view = unsafe { state.session.state(text(method, "method")?, text(name, "name")?) }?;
        let mut shown = Shown::default();
        shown.push(view, false)?;
        state.shown = shown;
        *result = state.shown.tensors.as_ptr();
        Ok(())
    })
}

/// Replaces one tensor of a method's state with a copy of `value`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn unladen_session_set_state(
    session: Option<&UnladenSession>,
    method: *const c_char,
    name: *const c_char,
    value: Option<&UnladenTensor>,
) -> *mut UnladenStatus {
    status(|| {
        let mut state = claim(&required(session, "session")?.0)?;
        // SAFETY: the crate's contract.
        let input = unsafe { state.input(required(value, "value")?) }?;
        // SAFETY: the crate's contract.
        let mut own =
            unsafe { state.session.state_mut(text(method, "method")?, text(name, "name")?) }?;
        own.copy_from(&input.view())
            .map_err(|error| refuse(format!("`value` does not fit: {error}")))
    })
}

/// Puts all state back to what it was before the first call.
#[unsafe(no_mangle)]
pub extern "C" fn unladen_session_reset(session: Option<&UnladenSession>) -> *mut UnladenStatus {
    status(|| {
        let mut state = claim(&required(session, "session")?.0)?;
        state.session.reset();
        state.shown = Shown::default();
        Ok(())
    })
}

/// Goes on with a module that differs from the session's by overlays, and keeps the state.
#[unsafe(no_mangle)]
pub extern "C" fn unladen_session_rebind(
    session: Option<&UnladenSession>,
    module: Option<&UnladenModule>,
) -> *mut UnladenStatus {
    status(|| {
        let mut state = claim(&required(session, "session")?.0)?;
        state.shown = Shown::default();
        state.session.rebind(&required(module, "module")?.module)
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn unladen_session_free(session: Option<Box<UnladenSession>>) {
    free(session);
}

enum Input<'a> {
    Borrowed(TensorView<'a>),
    /// The original is in the session's own memory.
    Copied(Tensor),
}

impl Input<'_> {
    fn view(&self) -> TensorView<'_> {
        match self {
            Self::Borrowed(view) => *view,
            Self::Copied(tensor) => tensor.view(),
        }
    }
}

impl State {
    /// # Safety
    /// The crate's contract.
    unsafe fn input<'a>(&self, tensor: &UnladenTensor) -> Result<Input<'a>> {
        // SAFETY: as the caller promises. What the session itself could change is copied at once.
        let view = unsafe { tensor.view() }?;
        if self.shown.reaches(&tensor.addresses()) {
            return Ok(Input::Copied(view.to_tensor()?));
        }
        Ok(Input::Borrowed(view))
    }

    /// # Safety
    /// The crate's contract.
    unsafe fn run(
        &mut self,
        method: &str,
        tensors: &[UnladenTensor],
        options: &UnladenCallOptions,
    ) -> Result<Shown> {
        // SAFETY: as the caller promises.
        let given = unsafe { list(options.buffers, options.buffer_count, "buffers") }?;
        // SAFETY: as the caller promises.
        let mut buffers = unsafe { self.buffers(given, tensors) }?;
        // SAFETY: as the caller promises.
        let inputs = unsafe { self.inputs(method, tensors) }?;
        let mut call = CallOptions::new().output_buffers(&mut buffers);
        // SAFETY: as the caller promises.
        if let Some(token) = unsafe { options.cancel_token.as_ref() } {
            call = call.cancel_token(&token.0);
        }
        let outputs = self.session.run_with(method, inputs.iter().map(Input::view), call)?;
        let mut shown = Shown::default();
        for (position, output) in outputs.iter().enumerate() {
            shown.push(output, given.iter().any(|buffer| buffer.output == position))?;
        }
        Ok(shown)
    }

    /// In the order in which the method takes them.
    ///
    /// # Safety
    /// The crate's contract.
    unsafe fn inputs<'a>(&self, method: &str, tensors: &[UnladenTensor]) -> Result<Vec<Input<'a>>> {
        let mut inputs = Vec::new();
        for (position, tensor) in tensors.iter().enumerate() {
            // SAFETY: as the caller promises.
            let input = unsafe { self.input(tensor) };
            inputs.push(input.map_err(|error| error.within(format!("input {position}")))?);
        }
        if tensors.iter().all(|tensor| tensor.name.is_null()) {
            return Ok(inputs);
        }
        let mut names = Vec::new();
        for (position, tensor) in tensors.iter().enumerate() {
            // SAFETY: as the caller promises.
            let name = unsafe { optional_text(tensor.name, "name") }?;
            names.push(name.map_or_else(|| position.to_string(), String::from));
        }
        let prepared = self.session.model().method(method)?;
        prepared.signature().arrange(names.iter().map(String::as_str).zip(inputs))
    }

    /// # Safety
    /// The crate's contract.
    unsafe fn buffers<'a>(
        &self,
        given: &[UnladenBuffer],
        inputs: &[UnladenTensor],
    ) -> Result<Vec<OutputBuffer<'a>>> {
        let memory_of = |buffer: &UnladenBuffer| addresses(buffer.data, buffer.byte_len);
        let mut buffers = Vec::new();
        for (index, buffer) in given.iter().enumerate() {
            let memory = memory_of(buffer);
            let mut others = inputs
                .iter()
                .map(UnladenTensor::addresses)
                .chain(given[..index].iter().map(memory_of));
            if self.shown.reaches(&memory) || others.any(|other| overlap(&other, &memory)) {
                let output = buffer.output;
                return Err(refuse(format!(
                    "the buffer for output {output} overlaps another tensor"
                )));
            }
            let mut bytes: &mut [u8] = &mut [];
            if buffer.byte_len > 0 {
                check_list(buffer.data.cast::<u8>(), buffer.byte_len, "data")?;
                // SAFETY: as the caller promises, and nothing else of this call lies there.
                bytes = unsafe { slice::from_raw_parts_mut(buffer.data.cast(), buffer.byte_len) };
            }
            buffers.push(OutputBuffer::from_bytes(buffer.output, bytes));
        }
        Ok(buffers)
    }
}
