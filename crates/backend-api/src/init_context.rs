//! What a backend or an operator is given while a method is prepared.

use std::cell::RefCell;
use std::collections::HashSet;

use unladen_data_map::{Entry, NamedDataMap};
use unladen_tensor::{Bytes, Derived};

use crate::{Error, ErrorKind, OptionValue, Result, Settings};

/// What one method has claimed, together with the programs nested in it.
#[doc(hidden)]
#[derive(Debug, Default)]
pub struct Budget(RefCell<Claims>);

impl Budget {
    /// The length of all derived copies.
    pub fn derived_bytes(&self) -> usize {
        self.0.borrow().derived_bytes
    }

    /// The length of all arenas of one instance.
    pub fn arena_bytes(&self) -> usize {
        self.0.borrow().arena_bytes
    }
}

#[derive(Debug, Default)]
struct Claims {
    derived_bytes: usize,
    arena_bytes: usize,
    nested_programs: usize,
    /// The source's address and length, and the form.
    copies: HashSet<(usize, usize, String)>,
}

/// The weights, settings and budget of the method being prepared.
#[derive(Clone, Copy, Debug)]
pub struct InitContext<'a> {
    settings: &'a Settings,
    data: &'a dyn NamedDataMap,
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
        Self { settings, data, budget, method, depth: 0 }
    }

    /// The caller's data files, laid over the program's own named data.
    pub fn data(&self) -> &'a dyn NamedDataMap {
        self.data
    }

    /// The entry under `key`, or an error that names the files searched.
    pub fn require(&self, key: &str) -> Result<Entry> {
        Ok(self.data.require(key)?)
    }

    /// The same context over other data, such as these weights plus a nested program's own.
    pub fn with_data<'b>(&self, data: &'b dyn NamedDataMap) -> InitContext<'b>
    where
        'a: 'b,
    {
        InitContext { data, ..*self }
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
        let limit = self.settings.limits.nesting;
        if self.depth >= limit {
            let message = format!("programs are nested more than {limit} deep, which is the limit");
            return Err(Error::new(ErrorKind::Limit, message));
        }
        let (mut claims, limit) =
            (self.budget.0.borrow_mut(), self.settings.limits.nested_programs);
        if claims.nested_programs >= limit {
            let message =
                format!("there are more than {limit} nested programs, which is the limit");
            return Err(Error::new(ErrorKind::Limit, message));
        }
        claims.nested_programs += 1;
        Ok(Self { depth: self.depth + 1, ..*self })
    }

    /// Counts a program's arenas against the limit for the whole method.
    #[doc(hidden)]
    pub fn reserve_arenas(&self, len: usize) -> Result<()> {
        let mut claims = self.budget.0.borrow_mut();
        claims.arena_bytes = claims.arena_bytes.saturating_add(len);
        self.settings.limits.allow_arena("planned memory", claims.arena_bytes)
    }

    /// Reserves a copy of `len` bytes to be computed from `source`, if the budget has room.
    /// Otherwise the caller has to read `source` in place.
    ///
    /// Whoever claims the same bytes and `form` gets the same copy, so `form` must name the
    /// computation with all that it depends on, as in `"acme.panels/8x384"`.
    pub fn claim(&self, source: &Bytes, form: &str, len: usize) -> Option<Derived> {
        let mut claims = self.budget.0.borrow_mut();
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
