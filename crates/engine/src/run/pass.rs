//! Carries out a [`Pass`]: several products of one row, in one loop of the threads.

use std::sync::OnceLock;

use unladen_backend_api::Result;
use unladen_kernels::elementwise::Clamp;
use unladen_threads::{Chunks, Threads};

use super::frame::Frame;
use crate::graph::Dims;
use crate::kernel::Call;
use crate::plan::{MAX_TASKS, Pass, Piece};

impl Frame<'_, '_> {
    pub(super) fn run_pass(
        &self,
        pass: &Pass,
        mut results: &mut [u8],
        scratch: &mut [u8],
    ) -> Result<()> {
        let mut tasks: [(&[Piece], &mut [u8]); MAX_TASKS] = Default::default();
        let mut count = 0;
        for pieces in self.plan.pieces[pass.pieces.clone()].chunk_by(|a, b| a.task == b.task).rev()
        {
            let (earlier, own) = results.split_at_mut(pieces[0].offset);
            results = earlier;
            tasks[count] = (pieces, own);
            count += 1;
        }
        let tasks = &mut tasks[..count];
        tasks.reverse();

        let [between_len, kernel_len] = pass.scratch;
        let scratch = &mut scratch[..(between_len + kernel_len) * self.threads.count()];
        let failure = OnceLock::new();
        self.threads.for_each_with(Chunks::new(tasks, 1), scratch, |_, task, scratch| {
            let (pieces, results) = &mut task[0];
            let (between, scratch) = scratch.split_at_mut(between_len);
            let frame = Frame { threads: &Threads::serial(), ..*self };
            for piece in *pieces {
                let output = &mut results[piece.offset - pieces[0].offset..];
                if let Err(error) = frame.run_piece(piece, output, between, scratch) {
                    failure.get_or_init(|| error);
                }
            }
        });
        failure.into_inner().map_or(Ok(()), Err)
    }

    fn run_piece(
        &self,
        piece: &Piece,
        output: &mut [u8],
        between: &mut [u8],
        scratch: &mut [u8],
    ) -> Result<()> {
        let step = &self.plan.steps[piece.step];
        let mut inputs = self.inputs(step);
        if let Some(feeder) = piece.feeder.map(|feeder| &self.plan.steps[feeder]) {
            let between = &mut between[..feeder.output.len];
            self.run(feeder, None, between, scratch)?;
            inputs[0].bytes = between;
        }
        let kernel = self.compiled.kernels[step.node].as_ref().and_then(|it| it.divisible());
        let call = Call {
            inputs: &inputs[..step.inputs.len()],
            output: &mut output[..piece.outputs.len() * size_of::<f32>()],
            dims: &Dims::from([1, piece.outputs.len()]),
            residual: None,
            clamp: Clamp::NONE,
            scratch,
            threads: self.threads,
        };
        kernel.expect("the pass was planned for this kernel").run_from(piece.outputs.start, call)
    }
}
