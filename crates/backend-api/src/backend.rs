//! Backends: what runs a part of a program that was compiled into a blob.

use std::sync::Arc;

use unladen_tensor::{Args, Bytes};

use crate::compiler::{Lift, LiftCall};
use crate::stacking::{Progress, Rows, Turn};
use crate::{Contents, Error, InitContext, Limits, Requirements, Result, RunContext};

/// What the exporter left for a backend.
#[derive(Clone, Copy, Debug)]
pub struct Blob<'a> {
    bytes: &'a Bytes,
    compile_specs: &'a [(String, Vec<u8>)],
}

impl<'a> Blob<'a> {
    /// A blob with its compile specs, as keys and values.
    pub fn new(bytes: &'a Bytes, compile_specs: &'a [(String, Vec<u8>)]) -> Self {
        Self { bytes, compile_specs }
    }

    /// The bytes, which are untrusted and may have any alignment.
    pub fn bytes(&self) -> &'a Bytes {
        self.bytes
    }

    /// The value of the compile spec with this key.
    pub fn compile_spec(&self, key: &str) -> Option<&'a [u8]> {
        self.compile_specs.iter().find(|spec| spec.0 == key).map(|spec| spec.1.as_slice())
    }
}

/// Turns blobs of one kind into delegates.
pub trait Backend: Send + Sync {
    /// Verifies `blob` and takes its weights from `context`, which is the only chance to do so.
    ///
    /// Keep handles to the weights and leave their bytes unread, so that loading stays quick.
    fn init(&self, blob: Blob<'_>, context: &InitContext<'_>) -> Result<Arc<dyn Delegate>>;

    /// In place of [`init`](Self::init), the blob in a form that the registry's compiler takes.
    #[doc(hidden)]
    fn lift(
        &self,
        _blob: Blob<'_>,
        _call: &LiftCall<'_>,
        _context: &InitContext<'_>,
    ) -> Result<Option<Lift>> {
        Ok(None)
    }

    /// Adds what `blob` needs from outside itself, so that one error can list all that is missing.
    /// The context's data map may be empty.
    fn requirements(
        &self,
        blob: Blob<'_>,
        context: &InitContext<'_>,
        requirements: &mut Requirements,
    ) -> Result<()>;

    /// Opens `blob` for tools such as `inspect` and `split`. Running a program never calls this.
    fn contents(&self, _blob: Blob<'_>, _limits: &Limits) -> Result<Contents> {
        Ok(Contents::Opaque)
    }

    /// How many of the blob's bytes the methods above read, which is all but its weights. Where
    /// calls share a blob, these count against [`Limits::repeated_bytes`].
    fn parsed_len(&self, blob: Blob<'_>) -> usize {
        blob.bytes().len()
    }

    /// The keys of the options that it reads. A caller who sets another gets an error.
    fn option_keys(&self) -> &[&str] {
        &[]
    }
}

/// A prepared blob. It never changes, and all instances of the method share it.
pub trait Delegate: Send + Sync {
    /// Whether the argument at `position` is an output. A program does not record that.
    fn writes(&self, position: usize) -> bool;

    /// Whether a call can depend on the calls before it, so that the method needs a session.
    fn keeps_state(&self) -> bool {
        false
    }

    /// What one instance of the method calls.
    fn instantiate(self: Arc<Self>) -> Result<Box<dyn DelegateInstance>>;
}

/// The little that a delegate keeps between calls, such as its last shapes and its plan for them.
pub trait DelegateInstance: Send {
    /// Reads the inputs, and resizes and writes the outputs. Intermediates belong in the context's
    /// scratch memory, and a call with the same shapes as the last should not allocate.
    fn run(&mut self, args: &Args<'_>, context: &mut RunContext<'_>) -> Result<()>;

    /// In a batch, runs as far as the next product that other calls may share.
    #[doc(hidden)]
    fn take_turn(
        &mut self,
        args: &Args<'_>,
        _turn: Turn<'_>,
        context: &mut RunContext<'_>,
    ) -> Result<Progress> {
        self.run(args, context).map(|()| Progress::Finished)
    }

    /// Multiplies the rows of all `parts`, of which the first are its own, in the context's scratch.
    #[doc(hidden)]
    fn multiply_stacked<'c>(
        &self,
        _parts: &[&Rows],
        _context: &'c mut RunContext<'_>,
    ) -> Result<&'c [u8]> {
        Err(Error::unsupported("the delegate stacks no rows"))
    }
}
