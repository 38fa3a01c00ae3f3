//! Runs XNNPACK-format graphs with the weights read in place.
//!
//! A blob is verified into a graph once, and shared. Each instance infers shapes and plans its
//! steps when its inputs' shapes change, and keeps intermediates in the scratch memory that it is
//! lent. This crate knows nothing of the interpreter, and contains no code of XNNPACK's.
//!
//! ```
//! use unladen_backend_api::{Registry, Settings};
//! use unladen_backend_xnn::XnnBackend;
//!
//! let mut registry = Registry::default();
//! registry.add_backend(XnnBackend::ID, XnnBackend::default());
//! let mut settings = Settings::new(registry);
//! settings.set_option(XnnBackend::ID, "isa", "portable");
//! assert_eq!(settings.registry.backend_ids(), ["XnnpackBackend"]);
//! ```

mod blob;
mod contents;
mod delegate;
#[cfg(feature = "export")]
mod export;
mod float;
mod graph;
mod instance;
mod kernel;
mod options;
mod plan;
mod profile;
mod quantized;
mod rewrite;
mod run;
#[cfg(test)]
mod tests;
mod unfused;
mod weights;

use std::sync::Arc;

use unladen_backend_api::{
    Backend, Blob, Contents, Delegate, InitContext, Limits, Requirements, Result,
};

use crate::contents::OpenBlob;
use crate::delegate::XnnDelegate;
#[cfg(feature = "export")]
pub use crate::export::XnnPartitioner;
use crate::graph::Constant;

/// The backend for what ExecuTorch lowers to XNNPACK.
///
/// | Option | Default | Meaning |
/// |---|---|---|
/// | `isa` | The fastest that the CPU runs | An instruction set by name, such as `portable` or `avx2` |
/// | `fusion` | `true` | With `false`, each node makes its own pass over memory |
/// | `bf16_activations` | `false` | With `true`, a linear layer with `bf16` weights may round its input to `bf16` where that is faster |
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct XnnBackend;

impl XnnBackend {
    /// The id under which programs ask for this backend.
    pub const ID: &str = "XnnpackBackend";
}

impl Backend for XnnBackend {
    fn init(&self, blob: Blob<'_>, context: &InitContext<'_>) -> Result<Arc<dyn Delegate>> {
        Ok(Arc::new(XnnDelegate::new(blob.bytes(), context)?))
    }

    fn requirements(
        &self,
        blob: Blob<'_>,
        context: &InitContext<'_>,
        requirements: &mut Requirements,
    ) -> Result<()> {
        for constant in blob::read(blob.bytes(), &context.settings().limits)?.constants {
            if let Constant::Named { key, len } = constant {
                requirements.add_key(&key, len);
            }
        }
        Ok(())
    }

    fn contents(&self, blob: Blob<'_>, limits: &Limits) -> Result<Contents> {
        Ok(Contents::Graph(Box::new(OpenBlob::new(blob.bytes(), limits)?)))
    }

    fn parsed_len(&self, blob: Blob<'_>) -> usize {
        blob::tables_len(blob.bytes())
    }

    fn option_keys(&self) -> &[&str] {
        &["isa", "fusion", "bf16_activations"]
    }
}
