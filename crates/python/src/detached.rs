//! Runs Rust without the GIL, and keeps Python's signal handlers and warnings working meanwhile.

use std::cell::RefCell;
use std::io::{self, Write};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use pyo3::prelude::*;
use tracing::{Dispatch, Level};
use unladen::CancelToken;

use crate::error::Result;

/// Each look at the signals takes the GIL, which another thread may keep for 5 ms.
const SIGNAL_INTERVAL: Duration = Duration::from_millis(100);
/// Some steps take hardly longer than reading the clock.
const STEPS_BETWEEN_CLOCKS: u32 = 8;

/// Cancels a call inside [`detached`] once a signal handler raises an exception, as Ctrl-C's does.
pub(crate) static INTERRUPTS: LazyLock<CancelToken> =
    LazyLock::new(|| CancelToken::polling(is_interrupted));

static WARNINGS: LazyLock<Dispatch> = LazyLock::new(|| {
    let format = tracing_subscriber::fmt().without_time().with_target(false).with_level(false);
    format.with_max_level(Level::WARN).with_writer(|| WarningWriter).into()
});

/// What has happened on this thread since it gave up the GIL.
#[derive(Default)]
struct Watch {
    steps: u32,
    /// When to run the signal handlers. There is none on a thread that is known to have none.
    due: Option<Instant>,
    raised: Option<PyErr>,
    warnings: Vec<String>,
}

thread_local! {
    static WATCH: RefCell<Watch> = RefCell::default();
}

/// Does `work` while other Python threads run, and then issues its warnings.
pub(crate) fn detached<T: Send>(
    py: Python<'_>,
    work: impl FnOnce() -> Result<T> + Send,
) -> Result<T> {
    // A signal handler may call in here again.
    let outer = WATCH.replace(Watch { due: Some(next_due()), ..Watch::default() });
    let outcome = py.detach(|| tracing::dispatcher::with_default(&WARNINGS, work));
    let watch = WATCH.replace(outer);
    if let Some(error) = watch.raised {
        return Err(error.into());
    }
    for warning in watch.warnings {
        py.import("warnings")?.call_method1("warn", (warning,))?;
    }
    outcome
}

fn next_due() -> Instant {
    Instant::now() + SIGNAL_INTERVAL
}

fn is_interrupted() -> bool {
    let is_due = WATCH.with_borrow_mut(|watch| {
        watch.steps = (watch.steps + 1) % STEPS_BETWEEN_CLOCKS;
        watch.steps == 0 && watch.due.take_if(|due| *due <= Instant::now()).is_some()
    });
    if is_due {
        let outcome = Python::try_attach(run_signal_handlers).unwrap_or(Ok(false));
        WATCH.with_borrow_mut(|watch| match outcome {
            Ok(has_handlers) => watch.due = has_handlers.then(next_due),
            Err(error) => watch.raised = Some(error),
        });
    }
    WATCH.with_borrow(|watch| watch.raised.is_some())
}

/// Gives whether this is the thread that has them.
fn run_signal_handlers(py: Python<'_>) -> PyResult<bool> {
    py.check_signals()?;
    let threading = py.import("threading")?;
    Ok(threading.call_method0("current_thread")?.is(threading.call_method0("main_thread")?))
}

/// Takes each warning in one write.
struct WarningWriter;

impl Write for WarningWriter {
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        let text = String::from_utf8_lossy(event).trim().to_owned();
        WATCH.with_borrow_mut(|watch| watch.warnings.push(text));
        Ok(event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
