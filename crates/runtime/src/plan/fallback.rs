//! The copy behind a view, for the shapes on which the view does not hold.
//!
//! A copy is left out if its source and its result have the same bounds. A dynamic source can still
//! be smaller than the result in one call, as when a dimension of one is expanded.

use unladen_backend_api::{Kernel, Result, RunContext};
use unladen_tensor::store::{Argument, Store};
use unladen_tensor::{Access, Layout};

/// Makes the copy in an arena of its own, and views that. The arena is allocated on first use, since
/// the bounds of all such copies can add up to far more than the program plans.
pub(crate) struct Fallback {
    pub(super) kernel: Box<dyn Kernel>,
    /// The instruction's own, but for the last, which is the spare tensor.
    pub(super) arguments: Vec<Argument>,
    /// The spare tensor, and the instruction's result.
    pub(super) spare: usize,
    pub(super) result: usize,
    /// The bound of both.
    pub(super) layout: Layout,
}

impl Fallback {
    /// `arena` is where the spare tensor lies.
    #[cold]
    pub(crate) fn run(
        &self,
        arena: usize,
        store: &mut Store,
        context: &mut RunContext<'_>,
    ) -> Result<()> {
        let (arenas, len) = (store.arenas_mut(), self.layout.byte_len());
        if arenas[arena].len() < len {
            arenas[arena] = context.spare_arena(len)?;
        }
        self.kernel.run(&store.args(&self.arguments)?, context)?;
        let pair = [(self.spare, Access::Read), (self.result, Access::View)];
        let pair = pair.map(|(value, access)| Argument { value, access });
        let args = store.args(&pair)?;
        Ok(args.view(1, args.layout(0)?.shape())?)
    }
}
