//! Finds the buffers that methods have in common.
//!
//! Each method of a PyTorch module is exported by itself. One that only reads a buffer therefore
//! has it as a constant, though another method writes it.

use std::collections::{BTreeSet, HashSet};

use indexmap::IndexMap;

use super::{Method, Model, Origin, State, TensorType, Value};
use crate::{Error, Result};

/// One method's use of a buffer.
struct Use {
    method: usize,
    value: Value,
}

impl Model {
    /// Makes a buffer that is state in any method state in all that read it, and gives the names
    /// of the methods that then share some.
    ///
    /// Buffers of one name and type are one buffer if they were saved with the same contents.
    pub(crate) fn share_state(&mut self) -> Result<BTreeSet<String>> {
        let mut agreed = Vec::new();
        let mut disputed = Vec::new();
        for (name, uses) in self.common_buffers() {
            match self.dissenter(&uses)? {
                Some(other) => disputed.push((name, uses, other)),
                None => agreed.push(uses),
            }
        }
        for (name, uses, other) in disputed {
            let methods = [&uses[0], &uses[other]].map(|it| self.methods[it.method].name.clone());
            let error = Error::AmbiguousState { name, methods };
            // Methods that each write their own and agree on nothing may well be unrelated.
            if !agreed.is_empty() || uses.iter().any(|it| self.state_of(it).is_none()) {
                return Err(error);
            }
            tracing::warn!("each method keeps its own state, since {error}");
        }

        let mut sharing = BTreeSet::new();
        for uses in agreed {
            let Some(state) = self.state_of(&uses[0]).cloned() else { continue };
            for Use { method, value } in uses {
                let method = &mut self.methods[method];
                method.graph.values[value.0].1 = Origin::State(state.clone());
                sharing.insert(method.name.clone());
            }
        }
        Ok(sharing)
    }

    /// The uses of each buffer that several methods have, starting with one as state.
    fn common_buffers(&self) -> Vec<(String, Vec<Use>)> {
        if self.methods.iter().all(|method| method.graph.states().next().is_none()) {
            return Vec::new();
        }
        let mut buffers: IndexMap<(&str, &TensorType), Vec<Use>> = IndexMap::new();
        let used: Vec<_> = self.methods.iter().map(|method| method.graph.free_values()).collect();
        for (method, Method { graph, .. }) in self.methods.iter().enumerate() {
            for &value in &used[method] {
                if let Some((state, ty)) = graph.state(value).zip(graph.tensor(value)) {
                    buffers.entry((&state.name, ty)).or_default().push(Use { method, value });
                }
            }
        }
        for (method, Method { graph, source, .. }) in self.methods.iter().enumerate() {
            let used: HashSet<_> = used[method].iter().collect();
            for (name, value) in source.unwritten.iter().filter(|(_, it)| used.contains(it)) {
                let uses = graph.tensor(*value).and_then(|ty| buffers.get_mut(&(&name[..], ty)));
                if let Some(uses) = uses {
                    uses.push(Use { method, value: *value });
                }
            }
        }
        let common = buffers.into_iter().filter(|(_, uses)| uses.len() > 1);
        common.map(|((name, _), uses)| (name.to_owned(), uses)).collect()
    }

    /// The position of a use that starts with other contents than the first.
    fn dissenter(&self, uses: &[Use]) -> Result<Option<usize>> {
        let contents = |it: &Use| {
            let constant = match self.state_of(it) {
                Some(state) => state.initial.as_ref(),
                None => self.methods[it.method].graph.constant(it.value),
            };
            let bytes = constant.map(|constant| constant.to_bytes()).transpose()?;
            Ok::<_, Error>(bytes.filter(|bytes| bytes.iter().any(|&byte| byte != 0)))
        };
        let first = contents(&uses[0])?;
        for (position, other) in uses.iter().enumerate().skip(1) {
            if contents(other)? != first {
                return Ok(Some(position));
            }
        }
        Ok(None)
    }

    fn state_of(&self, it: &Use) -> Option<&State> {
        self.methods[it.method].graph.state(it.value)
    }
}
