//! A call that is under way, and that a batch takes on turn by turn.

use std::mem;

use unladen_backend_api::internal::{Progress, Rows, Turn, contain_panic};
use unladen_backend_api::{Result, RunContext};
use unladen_tensor::TensorView;
use unladen_tensor::store::Loans;

use super::Instance;
use crate::plan::{Call, Step, Target};
use crate::{OutputBuffer, Outputs};

pub(crate) struct Running<'a, 'memory> {
    instance: &'a mut Instance,
    loans: Loans<'a>,
    buffers: &'a mut [OutputBuffer<'memory>],
    /// The step that comes next, or that waits.
    position: usize,
}

impl Instance {
    /// Takes the inputs of a call. Its `buffers` get copies once it has finished.
    pub(crate) fn begin<'a, 'i: 'a, 'memory>(
        &'a mut self,
        inputs: &mut dyn Iterator<Item = TensorView<'i>>,
        buffers: &'a mut [OutputBuffer<'memory>],
        context: &RunContext<'_>,
    ) -> Result<Running<'a, 'memory>> {
        self.get_ready(buffers, context)?;
        let mut loans = mem::take(&mut self.loans).end();
        let bound = self.machine.start(&self.plan, inputs, &mut loans);
        bound.map_err(|error| error.within(&self.plan.label))?;
        Ok(Running { instance: self, loans, buffers, position: 0 })
    }
}

impl<'a> Running<'a, '_> {
    pub(crate) fn position(&self) -> usize {
        self.position
    }

    /// Runs to the end or, with a `turn`, to the next product that other calls may share.
    pub(crate) fn proceed(
        &mut self,
        turn: Option<Turn<'_>>,
        context: &mut RunContext<'_>,
    ) -> Result<Progress> {
        let Instance { plan, machine, .. } = &mut *self.instance;
        machine.proceed(plan, &mut self.position, turn, &mut self.loans, context)
    }

    /// Carries out the product at which the call waits, for all of `parts`.
    pub(crate) fn multiply<'c>(
        &self,
        parts: &[&Rows],
        context: &'c mut RunContext<'_>,
    ) -> Result<&'c [u8]> {
        let Instance { plan, machine, .. } = &*self.instance;
        let (Step::Call(Call { target: Target::Delegate(number), .. }), _) =
            plan.steps.list[self.position]
        else {
            unreachable!("only a delegate waits")
        };
        contain_panic(move || machine.delegates[number].multiply_stacked(parts, context))
            .map_err(|error| plan.steps.blame(self.position, error))
    }

    pub(crate) fn finish(
        self,
        outcome: Result<()>,
        context: &RunContext<'_>,
    ) -> Result<Outputs<'a>> {
        self.instance.loans = self.loans.end();
        self.instance.conclude(outcome, self.buffers, context)
    }
}
