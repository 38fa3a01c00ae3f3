//! Starts a server, and stops it.

use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Notify, Semaphore};
use unladen_llm::{LanguageModel, Scheduler};

use crate::catalog::Catalog;
use crate::guard::Guard;
use crate::metrics::Metrics;
use crate::routes::Service;
use crate::worker::Worker;
use crate::{Error, Result, Settings, connections, reply};

/// The threads that parse requests, read adapters and tokenize prompts.
const PREPARING_THREADS: usize = 8;
/// Templates and schemas are read by recursion, to a depth that their libraries limit.
const STACK_BYTES: usize = 16 << 20;
const SWEEP_PERIOD: Duration = Duration::from_secs(10);
/// Any longer timeout is as good as none, and would overflow a clock.
const LONGEST_TIMEOUT: Duration = Duration::from_secs(u32::MAX as u64);

/// A server that has its port, and answers once it [runs](Self::run).
pub struct Server {
    listener: TcpListener,
    address: SocketAddr,
    batch: usize,
    service: Arc<Service>,
    stopper: Stopper,
}

/// Stops a [`Server`] from another thread.
#[derive(Clone, Debug, Default)]
pub struct Stopper(Arc<Notify>);

impl Stopper {
    /// Closes the port. [`Server::run`] returns once the requests under way have their replies.
    pub fn stop(&self) {
        self.0.notify_one();
    }
}

impl Server {
    /// Takes the port, for `model` and the adapters of its foundation.
    ///
    /// # Errors
    /// [`Error::NeedsKey`], [`Error::Listen`], or why one of [`Settings::adapters`] is unusable.
    pub fn bind(model: &LanguageModel, settings: Settings) -> Result<Self> {
        let guard = Guard::new(settings.address, settings.api_key.clone())?;
        let scheduler = Scheduler::new(model, &settings.capacity)?;
        let batch = scheduler.batch();
        let metrics = Arc::new(Metrics::new());
        let worker = Worker::start(scheduler, Arc::clone(&metrics))?;
        let catalog = Catalog::new(model, &settings, worker.clone(), metrics.adapters.clone())?;
        let places = batch.saturating_add(settings.queue).min(Semaphore::MAX_PERMITS);
        let service = Service {
            guard,
            catalog,
            worker,
            metrics,
            places: Arc::new(Semaphore::new(places)),
            client_timeout: settings.client_timeout.min(LONGEST_TIMEOUT),
            context: model.context(),
            started: reply::unix_time(),
        };

        let failure = |cause| Error::Listen { address: settings.address, cause };
        let listener = TcpListener::bind(settings.address).map_err(failure)?;
        listener.set_nonblocking(true).map_err(failure)?;
        let address = listener.local_addr().map_err(failure)?;
        Ok(Self {
            listener,
            address,
            batch,
            service: Arc::new(service),
            stopper: Stopper::default(),
        })
    }

    /// Where it listens, with the port that the system chose if it was asked to.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// The most replies that it writes at once, which is less than was asked for if memory is short.
    pub fn batch(&self) -> usize {
        self.batch
    }

    /// What stops it.
    pub fn stopper(&self) -> Stopper {
        self.stopper.clone()
    }

    /// Answers requests until it is stopped. This blocks, so do not call it from asynchronous code.
    pub fn run(self) -> Result<()> {
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        runtime.enable_all().max_blocking_threads(PREPARING_THREADS).thread_stack_size(STACK_BYTES);
        runtime.build().map_err(Error::System)?.block_on(async {
            let listener = tokio::net::TcpListener::from_std(self.listener);
            let listener = listener.map_err(Error::System)?;
            tokio::spawn(sweep_adapters(Arc::clone(&self.service)));
            connections::serve(listener, &self.service, self.stopper.0.notified()).await;
            Ok(())
        })
    }
}

async fn sweep_adapters(service: Arc<Service>) {
    loop {
        tokio::time::sleep(SWEEP_PERIOD).await;
        service.catalog.sweep();
    }
}

impl std::fmt::Debug for Server {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Server").field("address", &self.address).finish_non_exhaustive()
    }
}
