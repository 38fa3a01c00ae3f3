//! The graph as its blob has it, for the shapes on which a rewrite does not hold.

use std::sync::{Arc, OnceLock};

use unladen_backend_api::internal::Budget;
use unladen_backend_api::{InitContext, Result, Settings};
use unladen_data_map::{MemoryMap, NamedDataMap};
use unladen_tensor::Bytes;

use crate::XnnBackend;
use crate::delegate::XnnDelegate;
use crate::graph::Constant;

/// Prepared on first use, since exported programs hardly ever need it.
pub(crate) struct Unfused {
    blob: Bytes,
    delegate: OnceLock<Arc<XnnDelegate>>,
}

impl Unfused {
    pub(crate) fn new(blob: &Bytes) -> Self {
        Self { blob: blob.clone(), delegate: OnceLock::new() }
    }
}

impl XnnDelegate {
    /// The same graph on the same weights, with no rewrites and no derived copies.
    #[cold]
    pub(crate) fn without_fusion(&self) -> Result<Arc<Self>> {
        if let Some(delegate) = self.unfused.delegate.get() {
            return Ok(Arc::clone(delegate));
        }
        let mut weights = MemoryMap::default();
        for (constant, bytes) in self.graph.constants.iter().zip(&self.constants) {
            if let Constant::Named { key, len } = constant
                && weights.get(key).is_none_or(|known| known.bytes().len() < *len)
            {
                weights.insert(key, bytes.clone(), None);
            }
        }
        let (mut settings, budget) = (Settings::default(), Budget::default());
        // The blob has passed the caller's limit already.
        (settings.limits.derived_bytes, settings.limits.tables) = (0, usize::MAX);
        settings.set_option(XnnBackend::ID, "isa", self.options.isa.name());
        settings.set_option(XnnBackend::ID, "fusion", false);
        settings.set_option(XnnBackend::ID, "bf16_activations", self.options.bf16_activations);
        let context = InitContext::new(&settings, &weights, &budget, "");
        let delegate = Arc::new(Self::new(&self.unfused.blob, &context)?);
        Ok(Arc::clone(self.unfused.delegate.get_or_init(|| delegate)))
    }
}
