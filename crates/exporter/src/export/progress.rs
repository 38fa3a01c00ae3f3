//! Tells the caller how much of the weights has been written.

use std::io::{self, Write};

use crate::{Constant, Result};

#[derive(Default)]
pub(super) struct Progress {
    report: Option<Box<dyn Fn(u64, u64) + Send + Sync>>,
    done: u64,
    total: u64,
}

impl Progress {
    pub(super) fn new(report: impl Fn(u64, u64) + Send + Sync + 'static) -> Self {
        Self { report: Some(Box::new(report)), ..Self::default() }
    }

    /// Adds `constant` to the work that lies ahead.
    pub(super) fn expect(&mut self, constant: &Constant) {
        self.total = self.total.saturating_add(constant.byte_len() as u64);
    }

    pub(super) fn write(&mut self, constant: &Constant, sink: &mut dyn Write) -> Result<()> {
        constant.write_to(&mut Counting { progress: self, sink })
    }
}

struct Counting<'a> {
    progress: &'a mut Progress,
    sink: &'a mut dyn Write,
}

impl Write for Counting<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self.sink.write(bytes)?;
        let Progress { report, done, total } = self.progress;
        *done += written as u64;
        if let Some(report) = report {
            report(*done, *total);
        }
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.sink.flush()
    }
}
