//! The thread that steps the scheduler. It never waits for a client.

use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, mpsc};
use std::time::Instant;

use tokio::sync::OwnedSemaphorePermit;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use unladen_llm::{Generation, LanguageModel, Progress, Scheduler, Ticket};

use crate::catalog::Loaded;
use crate::metrics::Metrics;
use crate::{Error, Result};

/// The thread ends when the last clone is gone.
#[derive(Clone)]
pub(crate) struct Worker(mpsc::Sender<Command>);

enum Command {
    Start(Box<Generation>, Job),
    Forget(LanguageModel),
}

struct Job {
    model: Arc<Loaded>,
    /// The context bounds what can pile up here for a client that does not read.
    progress: UnboundedSender<Progress>,
    /// Until its first token.
    waits_since: Option<Instant>,
    _place: OwnedSemaphorePermit,
}

impl Worker {
    pub(crate) fn start(scheduler: Scheduler, metrics: Arc<Metrics>) -> Result<Self> {
        let (sender, commands) = mpsc::channel();
        let stepper = Stepper { scheduler, jobs: HashMap::new(), metrics };
        let thread = std::thread::Builder::new().name("scheduler".into());
        thread.spawn(move || stepper.run(&commands)).map_err(Error::System)?;
        Ok(Self(sender))
    }

    /// Dropping the receiver cancels the reply. It closes with no outcome if the reply is lost.
    pub(crate) fn submit(
        &self,
        model: Arc<Loaded>,
        generation: Generation,
        place: OwnedSemaphorePermit,
    ) -> UnboundedReceiver<Progress> {
        let (progress, receiver) = unbounded_channel();
        let job = Job { model, progress, waits_since: Some(Instant::now()), _place: place };
        let _ = self.0.send(Command::Start(Box::new(generation), job));
        receiver
    }

    pub(crate) fn forget(&self, model: &LanguageModel) {
        let _ = self.0.send(Command::Forget(model.clone()));
    }
}

struct Stepper {
    scheduler: Scheduler,
    jobs: HashMap<Ticket, Job>,
    metrics: Arc<Metrics>,
}

impl Stepper {
    fn run(mut self, commands: &mpsc::Receiver<Command>) {
        while let Ok(first) = commands.recv() {
            self.obey(first);
            loop {
                for command in commands.try_iter() {
                    self.obey(command);
                }
                self.cancel_where(|job| job.progress.is_closed(), "cancelled");
                self.metrics.set_load(self.scheduler.load());
                if self.scheduler.is_idle() {
                    break;
                }
                self.step();
            }
        }
    }

    fn obey(&mut self, command: Command) {
        match command {
            Command::Forget(model) => self.scheduler.forget(&model),
            Command::Start(generation, job) => {
                match self.scheduler.submit(&job.model.model, *generation) {
                    Ok(ticket) => drop(self.jobs.insert(ticket, job)),
                    Err(error) => tracing::warn!("a request was not queued: {error}"),
                }
            }
        }
    }

    fn cancel_where(&mut self, is_chosen: impl Fn(&Job) -> bool, outcome: &'static str) {
        for (ticket, _job) in self.jobs.extract_if(|_, job| is_chosen(job)) {
            self.metrics.count_reply(outcome, self.scheduler.cancel(ticket).as_ref());
        }
    }

    fn step(&mut self) {
        self.metrics.steps.inc();
        // A user's own operator may panic, which should not end the service for later requests.
        let Ok(report) = catch_unwind(AssertUnwindSafe(|| self.scheduler.step())) else {
            return self.cancel_where(|_| true, "failed");
        };
        for progress in report {
            self.deliver(progress);
        }
    }

    fn deliver(&mut self, progress: Progress) {
        let Some(job) = self.jobs.get_mut(&progress.ticket) else { return };
        if let Some(start) = job.waits_since.take() {
            self.metrics.first_token.observe(start.elapsed().as_secs_f64());
        }
        let client = job.progress.clone();
        if let Some(outcome) = &progress.outcome {
            let label = if outcome.is_ok() { "finished" } else { "failed" };
            self.metrics.count_reply(label, outcome.as_ref().ok());
            // The place is free before the client can ask again.
            self.jobs.remove(&progress.ticket);
        }
        let _ = client.send(progress);
    }
}
