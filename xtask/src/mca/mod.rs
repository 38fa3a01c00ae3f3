//! Estimates how near the hot NEON loops come to the limits of some Arm cores, with `llvm-mca`.

mod assembly;
mod hot;

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use clap::Parser;

use self::assembly::Loop;
use self::hot::{Hot, LOOPS, Multiply};
use crate::arm::TARGET;
use crate::workspace::Workspace;
use crate::{capture, cargo, root, run};

/// Older versions model several of the cores as quite different ones.
const MCA: &str = "llvm-mca-22";
const DEMANGLER: &str = "llvm-cxxfilt-22";
const NEEDS: &str = "this needs `rustup target add aarch64-unknown-linux-gnu` and Debian's llvm-22";

const ITERATIONS: usize = 200;
const PAGE: &str = "docs/kernels.md";

struct Core {
    model: &'static str,
    name: &'static str,
    has_i8mm: bool,
}

const CORES: [Core; 5] = [
    Core { model: "cortex-a55", name: "A55", has_i8mm: false },
    Core { model: "cortex-a510", name: "A510", has_i8mm: true },
    Core { model: "neoverse-n1", name: "N1", has_i8mm: false },
    Core { model: "neoverse-n2", name: "N2", has_i8mm: true },
    Core { model: "neoverse-v2", name: "V2", has_i8mm: true },
];

/// Prints each hot NEON loop's estimated share of the peak on little and big Arm cores.
#[derive(Parser)]
#[command(bin_name = "cargo xtask mca")]
pub(crate) struct Options {
    /// Put the table in docs/kernels.md too
    #[arg(long)]
    write: bool,
}

pub(crate) fn estimate(options: &Options) -> Result<()> {
    let folder = Workspace::published()?.target_directory.join(TARGET).join("mca");
    fs::create_dir_all(&folder)?;
    let assembly = compile(&folder).context(NEEDS)?;
    let loops = assembly::loops(&assembly);

    let header = format!("| Loop | Instruction | {} |\n", CORES.map(|core| core.name).join(" | "));
    let mut table = format!("{header}|---|---|{}\n", "--:|".repeat(CORES.len()));
    for (index, hot) in LOOPS.iter().enumerate() {
        let path = folder.join(format!("loop{}.s", index + 1));
        fs::write(&path, find(hot, &loops)?.source())?;
        table += &format!("| {} | `{}` |", hot.name, hot.multiply.mnemonic());
        for core in &CORES {
            if hot.multiply == Multiply::Smmla && !core.has_i8mm {
                table += " |";
                continue;
            }
            let least = hot.useful as f64 * cycles_at_peak(hot.multiply, core, &folder)?;
            table += &format!(" {:.0}% |", 100.0 * least / cycles(&path, core)?);
        }
        table += "\n";
    }
    print!("{table}");
    eprintln!("The loops are in {}, numbered by row.", folder.display());
    if options.write { publish(&table) } else { Ok(()) }
}

/// The kernels' assembly, with names that show generic arguments.
fn compile(folder: &Path) -> Result<String> {
    let path = folder.join("kernels.s");
    let mut build = cargo(&format!("rustc --locked --release --target {TARGET}"));
    build.args(["-p", "unladen-kernels", "--lib", "--"]);
    build.args(["-Ccodegen-units=1", "-Csymbol-mangling-version=v0"]);
    run(build.arg(format!("--emit=asm={}", path.display())))?;
    let file = fs::File::open(&path).with_context(|| format!("cannot read {}", path.display()))?;
    capture(Command::new(DEMANGLER).stdin(file))
}

/// The shortest loop that fits, since longer ones enclose it.
fn find<'a>(hot: &Hot, loops: &'a [Loop<'a>]) -> Result<&'a Loop<'a>> {
    let fitting = loops.iter().filter(|found| {
        hot.function.iter().all(|part| found.function.contains(part))
            && hot.counts.iter().all(|&(mnemonic, count)| found.count(mnemonic) == count)
    });
    let found = fitting.min_by_key(|found| found.instructions.len()).with_context(|| {
        format!("no loop in {:?} has {:?}; if that is meant, edit hot.rs", hot.function, hot.counts)
    })?;
    ensure!(found.count("bl") == 0, "the loop for `{}` calls a function", hot.name);
    Ok(found)
}

/// The cycles of one multiplication among many that do not depend on each other.
fn cycles_at_peak(multiply: Multiply, core: &Core, folder: &Path) -> Result<f64> {
    const SUMS: usize = 24;
    let mnemonic = multiply.mnemonic();
    let lanes = multiply.operand_lanes();
    let line = |sum| format!("{mnemonic} v{sum}.4s, v30.{lanes}, v31.{lanes}\n");
    let path = folder.join("peak.s");
    fs::write(&path, String::from_iter((0..SUMS).map(line)))?;
    Ok(cycles(&path, core)? / SUMS as f64)
}

/// The cycles of one pass through a loop.
fn cycles(path: &Path, core: &Core) -> Result<f64> {
    let mut mca = Command::new(MCA);
    mca.args(["-mtriple=aarch64", "-all-views=false", "-summary-view"]);
    mca.arg(format!("-mcpu={}", core.model)).arg(format!("-iterations={ITERATIONS}"));
    let report = capture(mca.arg(path))?;
    let total = report.lines().find_map(|line| line.strip_prefix("Total Cycles:"));
    let total: f64 = total.with_context(|| format!("{MCA} gave no total"))?.trim().parse()?;
    Ok(total / ITERATIONS as f64)
}

/// Replaces the page's table.
fn publish(table: &str) -> Result<()> {
    let path = root().join(PAGE);
    let page = fs::read_to_string(&path)?;
    let start = page.find("| Loop |").with_context(|| format!("{PAGE} has no table of loops"))?;
    let end = page[start..].find("\n\n").map_or(page.len(), |len| start + len + 1);
    Ok(fs::write(&path, [&page[..start], table, &page[end..]].concat())?)
}
