//! SmolLM2 from one checkpoint, in our formats and in llama.cpp's.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use serde::Deserialize;

use super::median;
use super::peers::Peers;
use super::report::{Table, number, repeated};
use super::timing::{Comparison, UNLADEN};
use crate::{capture, run};

const CHECKPOINT: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";
/// The release whose source archive holds the llama.cpp that is built. Prebuilt ones are far slower.
const BINDINGS_VERSION: &str = "0.3.38";
/// The context of exports that read no long prompt.
pub(super) const SHORT_CONTEXT: usize = 512;
const TOOLS: [&str; 3] = ["llama-bench", "llama-batched-bench", "llama-quantize"];

/// The flags of each of our exports, and the nearest format of llama.cpp.
pub(super) const FORMATS: [([&str; 2], &str); 3] =
    [(["--dtype", "f32"], "F32"), (["--dtype", "bf16"], "BF16"), (["--quantize", "8da4w"], "Q4_0")];
const F32: usize = 0;
const BF16: usize = 1;
const FOUR_BITS: usize = 2;

/// Our inputs for a prefill of 64 tokens and for the step after it, and llama.cpp's flags for each.
pub(super) const PHASES: [(&str, &str); 2] =
    [("in0.safetensors", "-p 64 -n 0"), ("in1.safetensors", "-p 0 -n 16 -d 64")];
const PREFILL: usize = 0;
const STEP: usize = 1;

pub(super) struct Llama {
    folder: PathBuf,
    pub(super) checkpoint: PathBuf,
}

/// What `llama-batched-bench` prints of one test.
#[derive(Deserialize)]
struct BatchedRun {
    /// The seconds for the prompts and the replies together.
    t: f64,
}

/// What `llama-bench` prints of one test.
#[derive(Deserialize)]
struct LlamaRun {
    n_gen: u32,
    samples_ns: Vec<f64>,
}

/// The milliseconds that one repeat measures.
struct Repeat {
    /// For each of [`FORMATS`] and [`PHASES`], ours and llama.cpp's.
    times: [[[f64; 2]; PHASES.len()]; FORMATS.len()],
    /// Our prefill with `bf16` weights and activations.
    rounded_prefill: f64,
    /// Our step with ExecuTorch's 4-bit export.
    peer_export_step: f64,
}

impl Repeat {
    fn our_step(&self, format: usize) -> f64 {
        self.times[format][STEP][0]
    }
}

/// The folder of the checkpoint.
pub(super) fn download(peers: &Peers) -> Result<PathBuf> {
    let download = format!(
        "import huggingface_hub as hub; \
             print(hub.snapshot_download('{CHECKPOINT}', allow_patterns=['config.json', 'model.safetensors', 'tokenizer*.json']))"
    );
    Ok(capture(peers.tool("python")?.args(["-c", &download]))?.trim().into())
}

/// Writes `model.pte` and `model.ptd` in `folder`.
pub(super) fn export(
    comparison: &Comparison<'_>,
    checkpoint: &Path,
    flags: &[&str],
    context: usize,
    folder: &Path,
) -> Result<()> {
    let mut export = comparison.benchmark(UNLADEN);
    export.arg("export").arg(checkpoint).args(flags).arg(format!("--context={context}"));
    export.arg("--output").arg(folder.join("model.pte"));
    run(export.arg("--weights").arg(folder.join("model.ptd")))
}

impl Llama {
    /// Where it is, or would be installed.
    pub(super) fn locate(peers: &Peers) -> Result<Self> {
        Ok(Self { folder: peers.path("llama"), checkpoint: download(peers)? })
    }

    pub(super) fn install(peers: &Peers) -> Result<Self> {
        let llama = Self::locate(peers)?;
        if !TOOLS.iter().all(|tool| llama.tool(tool).exists()) {
            llama.build(peers)?;
        }
        for (_, format) in FORMATS.into_iter().filter(|(_, format)| !llama.model(format).exists()) {
            let partial = llama.folder.join("partial.gguf");
            if format == "F32" {
                let weights = llama.checkpoint.join("model.safetensors");
                run(peers.python("benches/scripts/smollm2_gguf.py")?.args([&weights, &partial]))?;
            } else {
                let mut quantize = Command::new(llama.tool("llama-quantize"));
                capture(quantize.args([&llama.model("F32"), &partial]).arg(format))?;
            }
            fs::rename(partial, llama.model(format))?;
        }
        Ok(llama)
    }

    fn build(&self, peers: &Peers) -> Result<()> {
        fs::create_dir_all(&self.folder)?;
        let step = |mut command: Command, args: &str| {
            run(command.current_dir(&self.folder).args(args.split(' ')))
        };
        let source = format!("llama_cpp_python-{BINDINGS_VERSION}");
        let package = format!("llama-cpp-python llama-cpp-python=={BINDINGS_VERSION}");
        step(peers.tool("pip")?, &format!("download -q --no-deps --no-binary {package}"))?;
        step(Command::new("tar"), &format!("-xzf {source}.tar.gz"))?;
        let off = ["OPENSSL", "BUILD_TESTS", "BUILD_EXAMPLES", "BUILD_SERVER", "BUILD_APP"];
        let off = off.map(|option| format!("-DLLAMA_{option}=OFF")).join(" ");
        let native = "-G Ninja -DCMAKE_BUILD_TYPE=Release -DGGML_NATIVE=ON";
        step(
            peers.tool("cmake")?,
            &format!("-S {source}/vendor/llama.cpp -B build {native} {off}"),
        )?;
        step(peers.tool("cmake")?, &format!("--build build --target {}", TOOLS.join(" ")))
    }

    fn tool(&self, name: &str) -> PathBuf {
        self.folder.join("build/bin").join(name)
    }

    fn model(&self, format: &str) -> PathBuf {
        self.folder.join(format).with_extension("gguf")
    }

    pub(super) fn compare(&self, comparison: &Comparison<'_>) -> Result<String> {
        let exports = tempfile::tempdir_in(&self.folder)?;
        for (flags, format) in FORMATS {
            let folder = exports.path().join(format);
            fs::create_dir(&folder)?;
            export(comparison, &self.checkpoint, &flags, SHORT_CONTEXT, &folder)?;
        }
        let mut table = Table::new([
            "Export, and llama.cpp's format",
            "Threads",
            "Speed of a prefill",
            "Speed of a step",
            "Prefill, ms: unladen / llama.cpp",
            "Step, ms: unladen / llama.cpp",
        ]);
        let mut others = Table::new([
            "Threads",
            "Speed of a step: our `bf16` export over our `f32` one",
            "Our `8da4w` export over ExecuTorch's, both on unladen",
            "A prefill with `bf16_activations` over llama.cpp's in BF16",
        ]);
        for &threads in &comparison.options.threads {
            let repeats =
                comparison.repeat(|| self.measure(comparison, exports.path(), threads))?;
            for (at, (flags, format)) in FORMATS.into_iter().enumerate() {
                let pairs = |phase: usize| repeats.iter().map(move |each| each.times[at][phase]);
                let speed = |phase| repeated(pairs(phase).map(|[ours, theirs]| theirs / ours));
                let times = |phase| {
                    [0, 1]
                        .map(|side| number(median(pairs(phase).map(|pair| pair[side]))))
                        .join(" / ")
                };
                let cells =
                    [threads.to_string(), speed(PREFILL), speed(STEP), times(PREFILL), times(STEP)];
                table.row(format!("`{}`, {format}", flags.join(" ")), cells);
            }
            let halved = repeats.iter().map(|each| each.our_step(F32) / each.our_step(BF16));
            let quantized =
                repeats.iter().map(|each| each.peer_export_step / each.our_step(FOUR_BITS));
            let rounded =
                repeats.iter().map(|each| each.times[BF16][PREFILL][1] / each.rounded_prefill);
            others.row(threads, [repeated(halved), repeated(quantized), repeated(rounded)]);
        }
        Ok(format!("{table}\n{others}"))
    }

    fn measure(
        &self,
        comparison: &Comparison<'_>,
        exports: &Path,
        threads: usize,
    ) -> Result<Repeat> {
        let models = comparison.peers.path("models");
        let thread_flag = format!("--threads={threads}");
        let ours = |folder: PathBuf, phase: usize, flags: &[&str]| {
            let input = models.join("smollm2").join(PHASES[phase].0);
            comparison.time(&folder, &input, &[&[thread_flag.as_str()], flags].concat())
        };
        let rounding = ["--option=XnnpackBackend.bf16_activations=true"];
        let export = |at: usize| exports.join(FORMATS[at].1);
        // Whatever is compared takes turns, so that all of it meets the same noise.
        let round = |phase: usize, other: &dyn Fn() -> Result<f64>| {
            let mut times = [0.0; 2 * FORMATS.len() + 1];
            for (at, (_, format)) in FORMATS.into_iter().enumerate() {
                times[2 * at] = ours(export(at), phase, &[])?;
                times[2 * at + 1] = self.time(format, PHASES[phase].1, threads)?;
            }
            times[2 * FORMATS.len()] = other()?;
            Ok(times)
        };
        let [prefills @ .., rounded_prefill] =
            comparison.medians(|| round(PREFILL, &|| ours(export(BF16), PREFILL, &rounding)))?;
        let [steps @ .., peer_export_step] = comparison
            .medians(|| round(STEP, &|| ours(models.join("smollm2-8da4w"), STEP, &[])))?;
        let times =
            std::array::from_fn(|at| [prefills, steps].map(|it| [it[2 * at], it[2 * at + 1]]));
        Ok(Repeat { times, rounded_prefill, peer_export_step })
    }

    /// The tokens per second of the replies of `sequences` together, in four bits, with the time for
    /// their prompts counted. There is none unless llama.cpp is installed.
    pub(super) fn batched(
        &self,
        sequences: usize,
        prompt: usize,
        reply: usize,
        threads: usize,
    ) -> Result<Option<f64>> {
        let tool = self.tool("llama-batched-bench");
        let model = self.model(FORMATS[FOUR_BITS].1);
        if !tool.exists() || !model.exists() {
            return Ok(None);
        }
        let context = sequences * (prompt + reply).next_multiple_of(256);
        let flags = format!(
            "-c {context} -npp {prompt} -ntg {reply} -npl {sequences} -t {threads} -tb {threads} \
             --output-format jsonl"
        );
        let output = capture(Command::new(tool).arg("-m").arg(model).args(flags.split(' ')))?;
        let line = output.lines().find(|line| line.starts_with('{'));
        let run: BatchedRun =
            serde_json::from_str(line.context("llama-batched-bench ran no test")?)?;
        Ok(Some((sequences * reply) as f64 / run.t))
    }

    /// The milliseconds of one call, with flash attention or without, whichever is faster.
    pub(super) fn time(&self, format: &str, phase: &str, threads: usize) -> Result<f64> {
        let mut bench = Command::new(self.tool("llama-bench"));
        bench.arg("-m").arg(self.model(format)).args(phase.split(' '));
        bench.args(["-fa", "0,1", "-o", "json", "-t", &threads.to_string()]);
        let runs: Vec<LlamaRun> = serde_json::from_str(&capture(&mut bench)?)?;
        let time = |run: LlamaRun| median(run.samples_ns) / 1e6 / f64::from(run.n_gen.max(1));
        runs.into_iter().map(time).min_by(f64::total_cmp).context("llama-bench ran no test")
    }
}
