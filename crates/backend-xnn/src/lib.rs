//! Runs XNNPACK-format graphs with the weights read in place.
//!
//! A blob is only a file format here. This crate verifies one into a graph of `unladen-engine`, and
//! writes one for the exporter. It does not know how a graph is planned, and contains no code of
//! XNNPACK's.
//!
//! To add a node, start in `blob/read_node.rs`. `blob/write.rs` writes it, and `export/step.rs`
//! lowers an operator to it.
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
#[cfg(feature = "export")]
mod export;
mod lift;
#[cfg(test)]
mod tests;
mod weights;

use std::sync::Arc;

use unladen_backend_api::internal::{Lift, LiftCall};
use unladen_backend_api::{
    Backend, Blob, Contents, Delegate, InitContext, Limits, Requirements, Result,
};
use unladen_engine::{Fragment, Options, graph};

use crate::contents::OpenBlob;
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
    pub const ID: &str = Options::ID;
}

impl Backend for XnnBackend {
    fn init(&self, blob: Blob<'_>, context: &InitContext<'_>) -> Result<Arc<dyn Delegate>> {
        load(blob, context)?.compile(context)
    }

    fn lift(
        &self,
        blob: Blob<'_>,
        call: &LiftCall<'_>,
        context: &InitContext<'_>,
    ) -> Result<Option<Lift>> {
        if !Options::read(context)?.fusion {
            return Ok(None);
        }
        Ok(Some(lift::lift(load(blob, context)?, call)))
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
        Options::KEYS
    }
}

fn load(blob: Blob<'_>, context: &InitContext<'_>) -> Result<Fragment> {
    let graph = blob::read(blob.bytes(), &context.settings().limits)?;
    let weights = weights::resolve(&graph, context)?;
    Ok(Fragment { graph, weights })
}
