//! Calls in several sessions that run together, and read the weights that they share once.

use std::ops::Range;
use std::sync::{Arc, PoisonError};
use std::time::Instant;
use std::{fmt, mem};

use unladen_backend_api::internal::{ProductKey, Progress, Rows, Turn};
use unladen_backend_api::{Chunks, Result, RunContext, Threads, Work};
use unladen_tensor::{Layout, TensorView};

use crate::instance::Running;
use crate::model::Common;
use crate::{CallOptions, Outputs, Session};

/// Calls in several sessions that run together.
///
/// Each call gives what it would give alone, but for the rounding of sums. Wherever calls multiply
/// rows with the same bytes of weights, those are read once for all of them. So sessions of one
/// model gain, whatever their overlays and the shapes of their inputs, and the program needs no
/// batch dimension.
#[derive(Default)]
pub struct Batch<'a, 'memory> {
    /// A call that could not start has its error.
    lanes: Vec<Result<Lane<'a, 'memory>>>,
    /// That of the first call, whose threads work for all.
    common: Option<Arc<Common>>,
    /// The inputs of the first call, and whether any other has different ones.
    layouts: Vec<Layout>,
    is_uneven: bool,
}

struct Lane<'a, 'memory> {
    call: Running<'a, 'memory>,
    context: RunContext<'a>,
    method: MethodId,
    rows: Rows,
    state: State,
}

enum State {
    /// Takes the next turn, with these bytes of the last product unless it has only begun.
    Ready(Option<Range<usize>>),
    Waiting,
    Ended(Result<()>),
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct MethodId {
    /// The address of what a model shares with its overlays.
    program: usize,
    position: usize,
}

/// Where calls wait. Those that are furthest behind sort first, and go first to catch up.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Meeting {
    method: MethodId,
    step: usize,
    product: ProductKey,
}

impl<'a, 'memory> Batch<'a, 'memory> {
    /// A batch with no calls.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a call, as [`Session::run_with`] takes it, but an output's buffer always gets a copy.
    /// Its errors come from [`run`](Self::run).
    pub fn add<'i: 'a>(
        &mut self,
        session: &'a mut Session,
        method: &str,
        inputs: impl IntoIterator<Item: Into<TensorView<'i>>>,
        options: CallOptions<'a, 'a, 'memory>,
    ) {
        let inputs: Vec<TensorView<'i>> = inputs.into_iter().map(Into::into).collect();
        let layouts = inputs.iter().map(|input| *input.layout());
        if self.lanes.is_empty() {
            self.layouts = layouts.collect();
        } else {
            self.is_uneven |= layouts.ne(self.layouts.iter().copied());
        }
        self.common.get_or_insert_with(|| Arc::clone(session.model().common()));
        self.lanes.push(Lane::begin(session, method, inputs, options));
    }

    /// The result of each call, in the order in which they were added. One that fails or is
    /// cancelled leaves the others to go on.
    pub fn run(mut self) -> Vec<Result<Outputs<'a>>> {
        let mut lanes: Vec<_> = self.lanes.iter_mut().flatten().collect();
        match (&mut lanes[..], &self.common) {
            ([], _) | (_, None) => {}
            ([only], _) => {
                only.state = State::Ended(only.call.proceed(None, &mut only.context).map(drop));
            }
            (lanes, Some(common)) => run_together(lanes, common, self.is_uneven),
        }
        self.lanes.into_iter().map(|lane| lane?.finish()).collect()
    }
}

fn run_together(lanes: &mut [&mut Lane<'_, '_>], common: &Common, is_uneven: bool) {
    let spare = || common.batch_scratch.lock().unwrap_or_else(PoisonError::into_inner);
    let mut scratch = mem::take(&mut *spare());
    let mut context = RunContext::new(&common.threads, &mut scratch, &common.settings.limits);
    // Equal calls take a thread each. A larger one would hold the others up, so it takes them all.
    let threads = if is_uneven { &Threads::serial() } else { &common.threads };

    take_turns(lanes, &[], threads);
    while let Some(first) = lanes.iter().filter_map(|lane| lane.meeting()).min() {
        lanes.sort_by_key(|lane| lane.meeting() != Some(first));
        let count = lanes.partition_point(|lane| lane.meeting() == Some(first));
        serve(&mut lanes[..count], &mut context, threads);
    }
    *spare() = scratch;
}

/// Takes lanes that wait for one product past it, and on to their next.
fn serve(group: &mut [&mut Lane<'_, '_>], context: &mut RunContext<'_>, threads: &Threads) {
    match multiply(group, context) {
        Ok(result) => take_turns(group, result, threads),
        Err(error) if group.len() == 1 => group[0].state = State::Ended(Err(error)),
        // All the rows together may pass a limit that those of each call keep to.
        Err(_) => {
            let (first, second) = group.split_at_mut(group.len() / 2);
            serve(first, context, threads);
            serve(second, context, threads);
        }
    }
}

/// Multiplies the rows of `group`, and makes each lane ready for its part of the result.
fn multiply<'c>(
    group: &mut [&mut Lane<'_, '_>],
    context: &'c mut RunContext<'_>,
) -> Result<&'c [u8]> {
    let start = Instant::now();
    let parts: Vec<&Rows> = group.iter().map(|lane| &lane.rows).collect();
    let rows: usize = parts.iter().map(|part| part.count).sum();
    let result = group[0].call.multiply(&parts, context)?;
    let calls = group.len();
    let mut offset = 0;
    for lane in group {
        let len = result.len() / rows * lane.rows.count;
        lane.state = State::Ready(Some(offset..offset + len));
        offset += len;
        if let Some(profile) = lane.context.profile() {
            let describe = || ("Stacked product".into(), format!("{rows} rows of {calls} calls"));
            profile.record(start, Work::default(), describe);
        }
    }
    Ok(result)
}

fn take_turns(lanes: &mut [&mut Lane<'_, '_>], result: &[u8], threads: &Threads) {
    threads.for_each(Chunks::new(lanes, 1), |_, lane| lane[0].take_turn(result));
}

impl<'a, 'memory> Lane<'a, 'memory> {
    fn begin<'i: 'a>(
        session: &'a mut Session,
        method: &str,
        inputs: Vec<TensorView<'i>>,
        options: CallOptions<'a, 'a, 'memory>,
    ) -> Result<Self> {
        let model = session.model();
        let program = Arc::as_ptr(model.common()).addr();
        let identity = MethodId { program, position: model.position(method)? };
        let (instance, context) = session.prepare_call(method, options.token, options.profile)?;
        let call = instance.begin(&mut inputs.into_iter(), options.buffers, &context)?;
        Ok(Self {
            call,
            context,
            method: identity,
            rows: Rows::default(),
            state: State::Ready(None),
        })
    }

    fn meeting(&self) -> Option<Meeting> {
        let is_waiting = matches!(self.state, State::Waiting);
        is_waiting.then_some(Meeting {
            method: self.method,
            step: self.call.position(),
            product: self.rows.key,
        })
    }

    fn take_turn(&mut self, result: &[u8]) {
        let State::Ready(part) = &self.state else { return };
        let turn = Turn { rows: &mut self.rows, result: part.clone().map(|part| &result[part]) };
        self.state = match self.call.proceed(Some(turn), &mut self.context) {
            Ok(Progress::Waiting) => State::Waiting,
            outcome => State::Ended(outcome.map(drop)),
        };
    }

    fn finish(self) -> Result<Outputs<'a>> {
        let State::Ended(outcome) = self.state else { unreachable!("a batch ends every call") };
        self.call.finish(outcome, &self.context)
    }
}

impl fmt::Debug for Batch<'_, '_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Batch({} calls)", self.lanes.len())
    }
}
