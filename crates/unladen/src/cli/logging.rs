//! The libraries' warnings and traces, on standard error.

use std::io::{self, Write};

use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::fmt::format::FmtSpan;
use tracing_subscriber::prelude::*;

use crate::cli::text::one_line;

pub(crate) fn start() {
    let chosen: Option<Targets> =
        std::env::var("RUST_LOG").ok().and_then(|targets| targets.parse().ok());
    let all = tracing_subscriber::registry();
    let log = tracing_subscriber::fmt::layer().with_writer(|| EventLine);
    match chosen {
        Some(targets) => all.with(log.with_span_events(FmtSpan::CLOSE)).with(targets).init(),
        None => all.with(log.without_time().with_target(false)).with(LevelFilter::WARN).init(),
    }
}

/// Takes each event in one write, and keeps it to one line whatever names it quotes.
struct EventLine;

impl Write for EventLine {
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        let line = one_line(String::from_utf8_lossy(event).trim_end());
        // The work goes on, whether or not anyone is there to be told.
        let _ = writeln!(io::stderr(), "{line}");
        Ok(event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
