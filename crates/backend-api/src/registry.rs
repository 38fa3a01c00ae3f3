//! Operators and backends by name.

use std::borrow::Cow;
use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use crate::compiler::Compiler;
use crate::{Backend, Operator};

type Name = Cow<'static, str>;

/// The operators and backends that a program may use. There is no global one.
#[derive(Clone, Default)]
pub struct Registry {
    operators: HashMap<Name, Arc<dyn Operator>>,
    backends: HashMap<Name, Arc<dyn Backend>>,
    compiler: Option<Arc<dyn Compiler>>,
}

impl Registry {
    /// An empty registry.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds or replaces the operator with this name and overload, such as `aten::add.out`.
    pub fn add_operator(&mut self, name: impl Into<Name>, operator: impl Operator + 'static) {
        self.operators.insert(name.into(), Arc::new(operator));
    }

    /// Adds or replaces the backend with this id, such as `XnnpackBackend`.
    pub fn add_backend(&mut self, id: impl Into<Name>, backend: impl Backend + 'static) {
        self.backends.insert(id.into(), Arc::new(backend));
    }

    /// The operator with this name and overload.
    pub fn operator(&self, name: &str) -> Option<&dyn Operator> {
        self.operators.get(name).map(Arc::as_ref)
    }

    /// The backend with this id.
    pub fn backend(&self, id: &str) -> Option<&dyn Backend> {
        self.backends.get(id).map(Arc::as_ref)
    }

    /// Sets what compiles the instructions that operators and backends lift.
    #[doc(hidden)]
    pub fn set_compiler(&mut self, compiler: impl Compiler + 'static) {
        self.compiler = Some(Arc::new(compiler));
    }

    #[doc(hidden)]
    pub fn compiler(&self) -> Option<&dyn Compiler> {
        self.compiler.as_deref()
    }

    /// The names of the operators, sorted.
    pub fn operator_names(&self) -> Vec<&str> {
        sorted_names(&self.operators)
    }

    /// The ids of the backends, sorted.
    pub fn backend_ids(&self) -> Vec<&str> {
        sorted_names(&self.backends)
    }
}

fn sorted_names<T>(entries: &HashMap<Name, T>) -> Vec<&str> {
    let mut names: Vec<&str> = entries.keys().map(Cow::as_ref).collect();
    names.sort_unstable();
    names
}

impl fmt::Debug for Registry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Registry");
        fields
            .field("operators", &self.operators.len())
            .field("backends", &self.backend_ids())
            .finish()
    }
}
