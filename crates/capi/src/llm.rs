//! Language models and their adapters.

use std::ffi::c_char;
use std::mem::MaybeUninit;

use unladen::llm::{Adapter, LanguageModel, Tokenizer};

use crate::module::UnladenModule;
use crate::pointers::{create, free, optional_text, path, required};
use crate::status::UnladenStatus;

/// A module with its tokenizer, and perhaps an adapter. Any number of threads may use one.
pub struct UnladenLanguageModel {
    pub(crate) model: LanguageModel,
    limits: unladen::Limits,
}

/// `tokenizer` is the path of a tokenizer.json or its folder, for a program that carries none.
/// `method` chooses among several that generate text. Both may be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn unladen_language_model_new(
    module: Option<&UnladenModule>,
    tokenizer: *const c_char,
    method: *const c_char,
    result: Option<&mut MaybeUninit<*mut UnladenLanguageModel>>,
) -> *mut UnladenStatus {
    create(result, || {
        let module = &required(module, "module")?.module;
        let limits = module.settings().limits;
        let mut given = None;
        if !tokenizer.is_null() {
            // SAFETY: the crate's contract.
            given = Some(Tokenizer::open_with_limits(
                unsafe { path(tokenizer, "tokenizer") }?,
                limits,
            )?);
        }
        // SAFETY: the crate's contract.
        let model = match (unsafe { optional_text(method, "method") }?, given) {
            (Some(method), given) => LanguageModel::with_method(module, method, given.as_ref())?,
            (None, Some(tokenizer)) => LanguageModel::with_tokenizer(module, &tokenizer)?,
            (None, None) => LanguageModel::new(module)?,
        };
        Ok(UnladenLanguageModel { model, limits })
    })
}

/// The same foundation with the adapter in `folder`, as PEFT saves it, in place of any other. An
/// adapter that is a .ptd goes to `unladen_module_with_overlay` instead.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn unladen_language_model_with_adapter(
    model: Option<&UnladenLanguageModel>,
    folder: *const c_char,
    result: Option<&mut MaybeUninit<*mut UnladenLanguageModel>>,
) -> *mut UnladenStatus {
    create(result, || {
        let UnladenLanguageModel { model, limits } = required(model, "model")?;
        // SAFETY: the crate's contract.
        let adapter = Adapter::open_with_limits(unsafe { path(folder, "folder") }?, *limits)?;
        Ok(UnladenLanguageModel { model: model.with_adapter(&adapter)?, limits: *limits })
    })
}

/// How many tokens a session can hold, or 0 for null.
#[unsafe(no_mangle)]
pub extern "C" fn unladen_language_model_context(model: Option<&UnladenLanguageModel>) -> usize {
    model.map_or(0, |it| it.model.context())
}

/// Its sessions keep working.
#[unsafe(no_mangle)]
pub extern "C" fn unladen_language_model_free(model: Option<Box<UnladenLanguageModel>>) {
    free(model);
}
