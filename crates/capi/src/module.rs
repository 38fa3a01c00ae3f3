//! Opening a program with its weights.

use std::ffi::{CString, c_char};
use std::mem::MaybeUninit;
use std::ptr;
use std::sync::OnceLock;

use unladen::{Limit, Limits, Module, Result};

use crate::pointers::{c_string, create, free, list, required, text};
use crate::signature::{Described, UnladenSignature};
use crate::source::UnladenSource;
use crate::status::{UnladenStatus, refuse, status};

/// A program with its weights. Any number of threads may use one.
pub struct UnladenModule {
    pub(crate) module: Module,
    is_mapped: bool,
    /// Each method's name, and its signature once that has been asked for.
    methods: Vec<(CString, OnceLock<Described>)>,
}

/// A bound on what files may ask for, such as "arena_bytes".
#[repr(C)]
pub struct UnladenLimit {
    name: *const c_char,
    value: u64,
}

#[repr(C)]
pub struct UnladenOptions {
    /// How many threads work on one call. Zero gives one for each fast core.
    threads: usize,
    /// Reads the files at paths into memory, instead of mapping them.
    no_mmap: bool,
    /// Skips the files' checksums, which suits files that an app's signature vouches for.
    unchecked: bool,
    /// Those that differ from the defaults.
    limits: *const UnladenLimit,
    limit_count: usize,
}

const DEFAULTS: UnladenOptions = UnladenOptions {
    threads: 0,
    no_mmap: false,
    unchecked: false,
    limits: ptr::null(),
    limit_count: 0,
};

impl UnladenModule {
    fn new(module: Module, is_mapped: bool) -> Self {
        let methods = module.method_names().map(|name| (c_string(name), OnceLock::new())).collect();
        Self { module, is_mapped, methods }
    }
}

/// Opens a program (.pte) with its data files (.ptd or safetensors). `options` may be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn unladen_module_open(
    program: UnladenSource,
    data: *const UnladenSource,
    data_count: usize,
    options: Option<&UnladenOptions>,
    result: Option<&mut MaybeUninit<*mut UnladenModule>>,
) -> *mut UnladenStatus {
    let options = options.unwrap_or(&DEFAULTS);
    let is_mapped = !options.no_mmap;
    // All are taken before any is refused, so that all are released.
    // SAFETY: the crate's contract.
    let take = |source: &UnladenSource| unsafe { source.take(is_mapped) };
    let program = take(&program);
    // SAFETY: the crate's contract.
    let data = unsafe { list(data, data_count, "data") };
    let data = data.map(|data| Vec::from_iter(data.iter().map(take)));
    create(result, || {
        // SAFETY: the crate's contract.
        let limits = unsafe { options.limits() }?;
        let mut builder = Module::builder(program?).unchecked(options.unchecked).limits(limits);
        for file in data? {
            builder = builder.data(file?);
        }
        if options.threads > 0 {
            builder = builder.threads(options.threads);
        }
        Ok(UnladenModule::new(builder.open()?, is_mapped))
    })
}

/// A module whose weights are the overlay's where that has them. It shares all others with `module`,
/// which does not change.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn unladen_module_with_overlay(
    module: Option<&UnladenModule>,
    overlay: UnladenSource,
    result: Option<&mut MaybeUninit<*mut UnladenModule>>,
) -> *mut UnladenStatus {
    let is_mapped = module.is_none_or(|module| module.is_mapped);
    // SAFETY: the crate's contract.
    let overlay = unsafe { overlay.take(is_mapped) };
    create(result, || {
        let module = &required(module, "module")?.module;
        Ok(UnladenModule::new(module.with_overlay(overlay?)?, is_mapped))
    })
}

/// The name of the method at `position`, or null past the last. It lives as long as the module.
#[unsafe(no_mangle)]
pub extern "C" fn unladen_module_method(
    module: Option<&UnladenModule>,
    position: usize,
) -> *const c_char {
    let method = module.and_then(|module| module.methods.get(position));
    method.map_or(ptr::null(), |(name, _)| name.as_ptr())
}

/// Prepares a method ahead of its first call, which finds any weights or operators that it lacks.
/// Unless `result` is null, it gets the method's signature, which lives as long as the module.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn unladen_module_prepare(
    module: Option<&UnladenModule>,
    method: *const c_char,
    result: Option<&mut MaybeUninit<*const UnladenSignature>>,
) -> *mut UnladenStatus {
    let result = result.map(|result| result.write(ptr::null()));
    status(|| {
        let this = required(module, "module")?;
        // SAFETY: the crate's contract.
        let name = unsafe { text(method, "method") }?;
        let prepared = this.module.method(name)?;
        let own = this.module.method_names().zip(&this.methods).find(|(other, _)| *other == name);
        if let (Some(result), Some((_, (_, described)))) = (result, own) {
            *result = &described.get_or_init(|| Described::new(&prepared)).signature;
        }
        Ok(())
    })
}

/// Sessions, overlays and language models that were made from the module keep working.
#[unsafe(no_mangle)]
pub extern "C" fn unladen_module_free(module: Option<Box<UnladenModule>>) {
    free(module);
}

impl UnladenOptions {
    /// # Safety
    /// The crate's contract.
    unsafe fn limits(&self) -> Result<Limits> {
        let mut limits = Limits::default();
        // SAFETY: as the caller promises.
        for chosen in unsafe { list(self.limits, self.limit_count, "limits") }? {
            // SAFETY: as the caller promises.
            let name = unsafe { text(chosen.name, "name") }?;
            let Some(&limit) = Limit::ALL.iter().find(|limit| limit.name() == name) else {
                let names = Vec::from_iter(Limit::ALL.iter().map(|limit| limit.name()));
                return Err(refuse(format!("there is no limit {name:?}, only {names:?}")));
            };
            limits.set(limit, chosen.value);
        }
        Ok(limits)
    }
}
