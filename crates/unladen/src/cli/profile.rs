//! Where the time of a call goes, as a table or as a trace.

use std::collections::BTreeMap;
use std::io::Write;
use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json};
use unladen::backend::{ProfileEvent, Work};

use crate::cli::text::one_line;

/// All the steps of one call that have one name and the same shapes.
pub(crate) struct Row<'a> {
    name: &'a str,
    shapes: &'a str,
    count: f64,
    /// The median time of one step, less that of the steps inside it.
    each_ms: f64,
    work: Work,
}

impl Row<'_> {
    fn total_ms(&self) -> f64 {
        self.count * self.each_ms
    }

    /// Billions a second, if the amount is known.
    fn rate(&self, amount: u64) -> Option<f64> {
        (amount > 0).then(|| amount as f64 / self.each_ms / 1e6)
    }

    pub(crate) fn to_json(&self) -> Value {
        json!({
            "name": self.name,
            "shapes": self.shapes,
            "count": self.count,
            "ms": self.total_ms(),
            "gflops": self.rate(self.work.operations),
            "gb_per_s": self.rate(self.work.bytes),
        })
    }
}

/// The middle of one or more values.
pub(crate) fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[(values.len() - 1) / 2].midpoint(values[values.len() / 2])
}

/// The costliest first.
pub(crate) fn rows(events: &[ProfileEvent], calls: usize) -> Vec<Row<'_>> {
    let mut groups: BTreeMap<(&str, &str), (Work, Vec<f64>)> = BTreeMap::new();
    // Events come in the order in which they ended, so a step follows the ones inside it.
    let mut outermost: Vec<&ProfileEvent> = Vec::new();
    for event in events {
        let inside = outermost.partition_point(|earlier| earlier.start < event.start);
        let nested: Duration = outermost.drain(inside..).map(|inner| inner.duration).sum();
        outermost.push(event);
        let group = groups.entry((&event.name, &event.detail)).or_insert((event.work, Vec::new()));
        group.1.push(event.duration.saturating_sub(nested).as_secs_f64() * 1e3);
    }
    let mut rows = Vec::from_iter(groups.into_iter().map(|((name, shapes), (work, times))| Row {
        name,
        shapes,
        count: times.len() as f64 / calls as f64,
        each_ms: median(times),
        work,
    }));
    rows.sort_by(|a, b| b.total_ms().total_cmp(&a.total_ms()));
    rows
}

pub(crate) fn print(rows: &[Row<'_>], out: &mut dyn Write) -> Result<()> {
    let total_ms: f64 = rows.iter().map(Row::total_ms).sum();
    writeln!(out, "\n       ms  share  count  GFLOP/s    GB/s  step")?;
    for row in rows {
        let rate = |amount| row.rate(amount).map_or(String::new(), |rate| format!("{rate:.1}"));
        writeln!(
            out,
            "{:9.3} {:5.1}% {:6.0} {:>8} {:>7}  {}",
            row.total_ms(),
            100.0 * row.total_ms() / total_ms,
            row.count,
            rate(row.work.operations),
            rate(row.work.bytes),
            one_line(&format!("{} {}", row.name, row.shapes)),
        )?;
    }
    Ok(())
}

/// The events in Chrome's trace format.
pub(crate) fn trace(events: &[ProfileEvent]) -> Value {
    let origin = events.iter().map(|event| event.start).min();
    let microseconds = |duration: Duration| duration.as_secs_f64() * 1e6;
    let slice = |event: &ProfileEvent| {
        json!({
            "name": event.name,
            "ph": "X",
            "pid": 1,
            "tid": 1,
            "ts": origin.map(|origin| microseconds(event.start - origin)),
            "dur": microseconds(event.duration),
            "args": { "shapes": event.detail },
        })
    };
    json!({ "traceEvents": events.iter().map(slice).collect::<Value>() })
}
