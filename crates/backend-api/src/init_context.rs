//! What a backend or an operator is given while a method is prepared.

use std::cell::RefCell;
use std::collections::HashSet;

use unladen_data_map::{Entry, NamedDataMap};
use unladen_tensor::{Bytes, Derived};

use crate::reads::Reads;
use crate::{Backend, Blob, Limit, Limits, OptionValue, Result, Settings};

/// What one method has claimed, together with the programs nested in it.
#[derive(Debug, Default)]
pub struct Budget {
    claims: RefCell<Claims>,
    reads: Reads,
}

impl Budget {
    /// The budget of a method whose program has `file_len` bytes.
    pub fn new(file_len: usize) -> Self {
        let claims = RefCell::new(Claims { file_len, ..Claims::default() });
        Self { claims, reads: Reads::default() }
    }

    /// What the method has taken from its files.
    pub fn reads(&self) -> &Reads {
        &self.reads
    }

    /// Counts a blob that `backend` is about to parse. Blobs that are each parsed once fit in the
    /// file, so only what goes beyond its length is a repetition.
    pub fn count_blob(&self, backend: &dyn Backend, blob: Blob<'_>, limits: &Limits) -> Result<()> {
        let len = backend.parsed_len(blob);
        let mut claims = self.claims.borrow_mut();
        claims.parsed_bytes = claims.parsed_bytes.saturating_add(len);
        let repeated = claims.parsed_bytes.saturating_sub(claims.file_len);
        Ok(limits.check(Limit::RepeatedBytes, repeated, "bytes of repeated blobs")?)
    }

    /// The length of all derived copies.
    pub fn derived_bytes(&self) -> usize {
        self.claims.borrow().derived_bytes
    }

    /// The length of all arenas of one instance.
    pub fn arena_bytes(&self) -> usize {
        self.claims.borrow().arena_bytes
    }
}

#[derive(Debug, Default)]
struct Claims {
    derived_bytes: usize,
    arena_bytes: usize,
    nested_programs: usize,
    file_len: usize,
    parsed_bytes: usize,
    operands: usize,
    /// The source's address and length, and the form.
    copies: HashSet<(usize, usize, String)>,
}

/// The weights, settings and budget of the method being prepared.
#[derive(Clone, Copy, Debug)]
pub struct InitContext<'a> {
    settings: &'a Settings,
    data: &'a dyn NamedDataMap,
    unnoted: &'a dyn NamedDataMap,
    budget: &'a Budget,
    method: &'a str,
    depth: usize,
}

impl<'a> InitContext<'a> {
    #[doc(hidden)]
    pub fn new(
        settings: &'a Settings,
        data: &'a dyn NamedDataMap,
        budget: &'a Budget,
        method: &'a str,
    ) -> Self {
        Self { settings, data, unnoted: data, budget, method, depth: 0 }
    }

    /// The caller's data files, laid over the program's own named data. Each entry that is taken
    /// from here is verified before the method's first call.
    pub fn data(&self) -> &'a dyn NamedDataMap {
        self.data
    }

    /// The entry under `key`, or an error that names the files searched.
    pub fn require(&self, key: &str) -> Result<Entry> {
        Ok(self.data.require(key)?)
    }

    /// The same context over other data, such as these weights plus a nested program's own. `data`
    /// gives the entries of `unnoted`, and notes each among the [`reads`](Self::reads).
    #[doc(hidden)]
    pub fn with_data<'b>(
        &self,
        data: &'b dyn NamedDataMap,
        unnoted: &'b dyn NamedDataMap,
    ) -> InitContext<'b>
    where
        'a: 'b,
    {
        InitContext { data, unnoted, ..*self }
    }

    /// The data, for a caller that notes its own [`reads`](Self::reads).
    #[doc(hidden)]
    pub fn unnoted_data(&self) -> &'a dyn NamedDataMap {
        self.unnoted
    }

    /// What the method has taken from its files.
    #[doc(hidden)]
    pub fn reads(&self) -> &'a Reads {
        self.budget.reads()
    }

    /// The name of the method that the caller asked for.
    pub fn method(&self) -> &'a str {
        self.method
    }

    /// The caller's registry, limits and options.
    pub fn settings(&self) -> &'a Settings {
        self.settings
    }

    /// An option that the caller set for the backend with this id.
    pub fn option(&self, backend: &str, key: &str) -> Option<&'a OptionValue> {
        self.settings.option(backend, key)
    }

    /// How many programs enclose the one being prepared.
    pub fn depth(&self) -> usize {
        self.depth
    }

    /// The context for a program inside the current blob, unless they nest too deep or are too many.
    pub fn nested(&self) -> Result<Self> {
        let (mut claims, limits) = (self.budget.claims.borrow_mut(), &self.settings.limits);
        limits.check(Limit::Nesting, self.depth + 1, "levels of nested programs")?;
        limits.check(Limit::NestedPrograms, claims.nested_programs + 1, "nested programs")?;
        claims.nested_programs += 1;
        Ok(Self { depth: self.depth + 1, ..*self })
    }

    /// Counts a program's arenas against the limit for the whole method.
    pub fn reserve_arenas(&self, len: usize) -> Result<()> {
        let mut claims = self.budget.claims.borrow_mut();
        claims.arena_bytes = claims.arena_bytes.saturating_add(len);
        let limits = &self.settings.limits;
        Ok(limits.check(Limit::ArenaBytes, claims.arena_bytes, "bytes of planned memory")?)
    }

    /// Counts what one instruction names, the items of its lists included, against the limit for
    /// the whole method.
    pub fn count_operands(&self, count: usize) -> Result<()> {
        let mut claims = self.budget.claims.borrow_mut();
        claims.operands = claims.operands.saturating_add(count);
        Ok(self.settings.limits.check(Limit::Tables, claims.operands, "operands")?)
    }

    /// Counts a blob that `backend` is about to parse against [`Limits::repeated_bytes`].
    pub fn count_blob(&self, backend: &dyn Backend, blob: Blob<'_>) -> Result<()> {
        self.budget.count_blob(backend, blob, &self.settings.limits)
    }

    /// Reserves a copy of `len` bytes to be computed from `source`, if the budget has room.
    /// Otherwise the caller has to read `source` in place.
    ///
    /// Whoever claims the same bytes and `form` gets the same copy, so `form` must name the
    /// computation with all that it depends on, as in `"acme.panels/8x384"`.
    pub fn claim(&self, source: &Bytes, form: &str, len: usize) -> Option<Derived> {
        let mut claims = self.budget.claims.borrow_mut();
        let copy = (source.as_ptr().addr(), source.len(), form.to_owned());
        if !claims.copies.contains(&copy) {
            let limit = self.settings.limits.derived_bytes;
            claims.derived_bytes =
                claims.derived_bytes.checked_add(len).filter(|&total| total <= limit)?;
            claims.copies.insert(copy);
        }
        Some(source.derive(form, len))
    }
}
