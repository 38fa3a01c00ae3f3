//! Import of the archives that `torch.export.save` writes.
//!
//! Weights stay in the mapped file, and no pickle is run. In-place operators and writes through
//! views become ordinary values, and a buffer that the graph writes becomes state.
//!
//! ```no_run
//! use unladen_exporter::pt2::{self, Options};
//!
//! let method = pt2::import("model.pt2", "forward", &Options::default().max_dim(Some(512)))?;
//! println!("{:?} -> {:?}", method.input_names, method.output_names);
//! # Ok::<(), pt2::ImportError>(())
//! ```

mod alias;
mod archive;
mod arguments;
mod complex;
mod convert;
mod crc;
mod error;
mod expression;
mod guards;
mod higher_order;
mod identity;
mod interpreter;
mod names;
mod pickle;
mod quantized;
mod schema;
mod signature;
mod subclass;
mod support;
mod symbols;
mod weights;

use unladen_tensor::Source;

use crate::Constant;
use crate::graph::Method;
use archive::Archive;
pub use archive::is_archive;
pub(crate) use crc::Crcs;
pub use error::{ImportError, Problem};
pub(crate) use identity::Spelling;
use weights::Weights;

/// Choices that an archive leaves open.
#[derive(Clone, Debug, Default)]
pub struct Options {
    max_dim: Option<u32>,
    unchecked: bool,
}

impl Options {
    /// Bounds each dynamic size that has no bound of its own, since memory is planned ahead.
    pub fn max_dim(mut self, max_dim: impl Into<Option<u32>>) -> Self {
        self.max_dim = max_dim.into();
        self
    }

    /// Whether to take the weights without verifying the archive's checksums.
    pub fn unchecked(mut self, unchecked: bool) -> Self {
        self.unchecked = unchecked;
        self
    }
}

/// Reads the graph and the weights of an archive as the method `name`.
///
/// # Errors
/// The archive cannot be read, or holds what a program cannot express. [`Problem`] says which.
pub fn import(
    source: impl Into<Source>,
    name: &str,
    options: &Options,
) -> Result<Method, ImportError> {
    let _span = tracing::debug_span!("import", method = name).entered();
    with_archive(source.into(), |archive| {
        let program = archive.program()?;
        support::check(&program.graph_module.graph)?;
        let weights = Weights::read(archive, &program.graph_module.signature)?;
        if !options.unchecked {
            archive.crcs.verify()?;
        }
        let mut method = signature::convert(&program, &weights, name, options)?;
        quantized::find_layers(&mut method).map_err(Problem::damaged)?;
        method.literals.extend(weights.literals());
        method.source.graph = Some(Spelling::of(&program.graph_module).record());
        Ok(method)
    })
}

/// The parameters and persistent buffers of an archive, whatever operators its graph has. Tied ones
/// appear once, with all their names.
pub fn parameters(source: impl Into<Source>) -> Result<Vec<Constant>, ImportError> {
    with_archive(source.into(), |archive| {
        let program = archive.program()?;
        let weights = Weights::read(archive, &program.graph_module.signature)?;
        archive.crcs.verify()?;
        Ok(weights.into_parameters())
    })
}

/// What a refit takes from an archive.
pub(crate) struct Checkpoint {
    /// Its [`parameters`], and its other tensors as if they were parameters too.
    pub(crate) tensors: Vec<Constant>,
    pub(crate) graph: Spelling,
    /// These have not been verified yet.
    pub(crate) crcs: Crcs,
}

impl Checkpoint {
    pub(crate) fn read(source: impl Into<Source>) -> crate::Result<Self> {
        let (weights, graph, crcs) = with_archive(source.into(), |archive| {
            let module = archive.program()?.graph_module;
            let weights = Weights::read(archive, &module.signature)?;
            Ok((weights, Spelling::of(&module), std::mem::take(&mut archive.crcs)))
        })?;
        let literals = weights.literals().map(|(name, literal)| literal.named(&name));
        let literals = literals.collect::<crate::Result<_>>()?;
        Ok(Self { tensors: [weights.into_parameters(), literals].concat(), graph, crcs })
    }
}

fn with_archive<T>(
    source: Source,
    read: impl FnOnce(&mut Archive) -> Result<T, Problem>,
) -> Result<T, ImportError> {
    let source = source
        .open()
        .map_err(|error| ImportError { file: error.name, problem: Problem::Open(error.cause) })?;
    Archive::open(source.bytes, source.limits)
        .and_then(|mut archive| read(&mut archive))
        .map_err(|problem| ImportError { file: source.name, problem })
}
