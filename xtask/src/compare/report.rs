//! Turns figures into Markdown, and puts that between the markers of the page.

use std::fmt::{self, Display};
use std::fs;

use anyhow::{Context, Result};

use super::timing::{
    CACHED, EXECUTORCH, Figures, NO_COPIES, ONNX_RUNTIME, OPENVINO, Results, UNLADEN, Workload,
};
use super::{Options, median};
use crate::root;

pub(super) struct Page {
    /// Says how the figures above it were taken.
    caption: String,
}

impl Page {
    pub(super) fn new(Options { repeats, rounds, .. }: &Options) -> Result<Self> {
        // The peers' scripts need Linux too.
        let cpus = fs::read_to_string("/proc/cpuinfo").context("cannot read /proc/cpuinfo")?;
        let field = |name: &str| {
            let line = cpus.lines().find(|line| line.starts_with(name));
            line.and_then(|line| line.split_once(": ")).map_or("unknown", |(_, value)| value)
        };
        let [name, family, model] = ["model name", "cpu family", "model\t"].map(field);
        let vectors = if field("flags").contains("avx512f") { "with" } else { "without" };
        let cpu = format!("{name} (family {family}, model {model}, {vectors} AVX-512)");
        let cores = std::thread::available_parallelism()?;
        let flags = format!("--repeats {repeats} --rounds {rounds}");
        Ok(Self { caption: format!("Measured on {cores} cores of {cpu}, with `{flags}`.") })
    }

    pub(super) fn replace(&self, part: &str, markdown: &str) -> Result<()> {
        println!("{markdown}");
        let (path, body) =
            (root().join("docs/performance.md"), format!("{markdown}\n{}", self.caption));
        let page = splice(&fs::read_to_string(&path)?, part, &body);
        Ok(fs::write(path, page.with_context(|| format!("the page has no markers for `{part}`"))?)?)
    }

    pub(super) fn write_chart(&self, svg: &str) -> Result<()> {
        Ok(fs::write(root().join("docs/performance.svg"), svg)?)
    }
}

fn splice(page: &str, part: &str, body: &str) -> Option<String> {
    let (begin, end) = (format!("<!-- begin {part} -->"), format!("<!-- end {part} -->"));
    let (before, rest) = page.split_once(&begin)?;
    let (_, after) = rest.split_once(&end)?;
    Some(format!("{before}{begin}\n{body}\n{end}{after}"))
}

/// A column of names, and columns of figures.
pub(super) struct Table(Vec<Vec<String>>);

impl Table {
    pub(super) fn new(headings: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let headings: Vec<String> = headings.into_iter().map(Into::into).collect();
        let rule =
            (0..headings.len()).map(|at| if at == 0 { "---" } else { "--:" }.into()).collect();
        Self(vec![headings, rule])
    }

    pub(super) fn row(&mut self, name: impl Display, cells: impl IntoIterator<Item = String>) {
        self.0.push([name.to_string()].into_iter().chain(cells).collect());
    }
}

impl Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|row| writeln!(f, "| {} |", row.join(" | ")))
    }
}

/// About three significant digits.
pub(super) fn number(value: f64) -> String {
    let decimals = [100.0, 10.0].into_iter().filter(|&bound| value < bound).count();
    format!("{value:.decimals$}")
}

/// One figure of each of `runtimes` that runs the workload.
fn figures(workload: &Workload, runtimes: &[&str], pick: fn(&Figures) -> f64) -> String {
    let found = runtimes.iter().filter_map(|runtime| workload.figure(runtime, pick));
    found.map(number).collect::<Vec<_>>().join(" / ")
}

/// The median of one figure from each repeat, and those figures.
pub(super) fn repeated(figures: impl IntoIterator<Item = f64>) -> String {
    let figures: Vec<_> = figures.into_iter().collect();
    let each: Vec<_> = figures.iter().copied().map(number).collect();
    let each = if each.len() > 1 { format!(" ({})", each.join(", ")) } else { String::new() };
    format!("**{}**{each}", number(median(figures)))
}

fn speed(workload: &Workload) -> String {
    repeated(workload.speeds(UNLADEN))
}

const ALL_RUNTIMES: [&str; 4] = [UNLADEN, EXECUTORCH, ONNX_RUNTIME, OPENVINO];

pub(super) fn apps(all: &[Results]) -> String {
    let mut table = Table::new([
        "Workload",
        "Threads",
        "Speed over the fastest peer's",
        "Call, ms: unladen / ET / ORT / OV",
        "First result, ms, likewise",
        "Private MiB, likewise",
    ]);
    for results in all {
        let threads = results.threads.to_string();
        for (name, workload) in &results.workloads {
            let cells = [
                threads.clone(),
                repeated(workload.leads()),
                figures(workload, &ALL_RUNTIMES, |run| run.median_ms),
                figures(workload, &ALL_RUNTIMES, |run| run.load_ms + run.first_ms),
                figures(workload, &ALL_RUNTIMES, |run| run.private_mib),
            ];
            table.row(name, cells);
        }
        table.row("**Geometric mean**", [threads, format!("**{}**", number(results.mean_lead()))]);
    }
    table.to_string()
}

pub(super) fn models(all: &[Results]) -> String {
    let mut table = Table::new([
        "Workload",
        "Threads",
        "Speed",
        "With no copies",
        "Over the fastest peer's",
        "Call, ms: unladen / ET / ORT / OV",
        "Load, ms: unladen / ET / cached",
        "First result, ms: unladen / ET",
        "Private MiB: unladen / no copies / ET / cached",
    ]);
    for results in all {
        let threads = results.threads.to_string();
        for (name, workload) in &results.workloads {
            let cells = [
                threads.clone(),
                speed(workload),
                number(workload.speed(NO_COPIES)),
                repeated(workload.leads()),
                figures(workload, &ALL_RUNTIMES, |run| run.median_ms),
                figures(workload, &[UNLADEN, EXECUTORCH, CACHED], |run| run.load_ms),
                figures(workload, &[UNLADEN, EXECUTORCH], |run| run.load_ms + run.first_ms),
                figures(workload, &[UNLADEN, NO_COPIES, EXECUTORCH, CACHED], |run| run.private_mib),
            ];
            table.row(name, cells);
        }
        let [mean, no_copies] = [UNLADEN, NO_COPIES].map(|name| number(results.mean_speed(name)));
        let lead = format!("**{}**", number(results.mean_lead()));
        table.row("**Geometric mean**", [threads, format!("**{mean}**"), no_copies, lead]);
    }
    table.to_string()
}

pub(super) fn zoo(all: &[Results]) -> String {
    let headings = all.iter().flat_map(|results| {
        [format!("Speed, {}", results.label()), "Call, ms: unladen / ET".to_owned()]
    });
    let mut table = Table::new(["Architecture".to_owned()].into_iter().chain(headings));
    for name in all.iter().take(1).flat_map(|results| results.workloads.keys()) {
        let cells = all.iter().map(|results| &results.workloads[name]).flat_map(|workload| {
            [speed(workload), figures(workload, &[UNLADEN, EXECUTORCH], |run| run.median_ms)]
        });
        table.row(name, cells);
    }
    let mean =
        |results: &Results| [format!("**{}**", number(results.mean_speed(UNLADEN))), String::new()];
    table.row("**Geometric mean**", all.iter().flat_map(mean));
    table.to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_named_part_is_replaced() {
        let page = "a\n<!-- begin zoo -->\nold\n<!-- end zoo -->\nb\n";
        assert_eq!(splice(page, "zoo", "new").unwrap(), page.replace("old", "new"));
        assert_eq!(splice(page, "llm", "new"), None);
    }

    #[test]
    fn a_speed_is_the_median_of_ratios_within_each_repeat() {
        let repeat = |times: [f64; 2]| {
            let run =
                |median_ms| Figures { load_ms: 0.0, first_ms: 0.0, median_ms, private_mib: 0.0 };
            [UNLADEN, EXECUTORCH].map(String::from).into_iter().zip(times.map(run)).collect()
        };
        let workload = Workload([[1.0, 4.0], [10.0, 5.0], [100.0, 200.0]].map(repeat).into());
        let results = Results { threads: 1, workloads: [("net".to_owned(), workload)].into() };
        let table = zoo(&[results]);
        assert!(table.contains("| net | **2.00** (4.00, 0.50, 2.00) | 10.0 / 5.00 |"), "{table}");
        assert!(table.contains("| **Geometric mean** | **2.00** |"), "{table}");
    }

    #[test]
    fn a_lead_is_over_whichever_peer_is_fastest_in_its_repeat() {
        let repeat = |times: [f64; 4]| {
            let run =
                |median_ms| Figures { load_ms: 0.0, first_ms: 0.0, median_ms, private_mib: 0.0 };
            ALL_RUNTIMES.map(String::from).into_iter().zip(times.map(run)).collect()
        };
        let workload = Workload([[2.0, 8.0, 3.0, 9.0], [2.0, 8.0, 3.0, 1.0]].map(repeat).into());
        assert_eq!(workload.leads(), [1.5, 0.5]);
    }
}
