//! A bar on standard error for work that is counted in bytes.

use indicatif::{ProgressBar, ProgressStyle};

use crate::cli::text::one_line;

/// Less than this is done before a bar could be read.
const LONG_WORK: u64 = 64 << 20;

/// Shows only on a terminal, and is erased when it is dropped.
pub(crate) struct Progress(ProgressBar);

impl Progress {
    pub(crate) fn new(message: &'static str) -> Self {
        let style = ProgressStyle::with_template("{msg} {wide_bar} {bytes}/{total_bytes} {eta}");
        let style = style.unwrap_or_else(|_| ProgressStyle::default_bar());
        Self(ProgressBar::no_length().with_style(style).with_message(message))
    }

    /// Like [`reporter`](Self::reporter), for work in stages that each have a message.
    pub(crate) fn stage_reporter(&self) -> impl Fn(&str, u64, u64) + Send + Sync + use<> {
        let (bar, report) = (self.0.clone(), self.reporter());
        move |stage, done, total| {
            if total >= LONG_WORK && bar.message() != one_line(stage) {
                bar.set_message(one_line(stage));
                bar.reset_eta();
            }
            report(done, total);
        }
    }

    /// A function to tell how many of how many bytes are done.
    pub(crate) fn reporter(&self) -> impl Fn(u64, u64) + Send + Sync + use<> {
        let bar = self.0.clone();
        move |done, total| {
            if total >= LONG_WORK {
                bar.set_length(total);
                bar.set_position(done);
            }
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.0.finish_and_clear();
    }
}
