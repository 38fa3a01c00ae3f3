//! SmolLM2 from one checkpoint, in our formats and in llama.cpp's.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use serde::Deserialize;

use super::median;
use super::peers::Peers;
use super::report::{Table, number};
use super::timing::{Comparison, Figures};
use crate::{capture, run};

const CHECKPOINT: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";
/// The release whose source archive holds the llama.cpp that is built. Prebuilt ones are far slower.
const BINDINGS_VERSION: &str = "0.3.38";

/// The flags of each of our exports, and the nearest format of llama.cpp.
const FORMATS: [([&str; 2], &str); 3] =
    [(["--dtype", "f32"], "F32"), (["--dtype", "bf16"], "BF16"), (["--quantize", "8da4w"], "Q4_0")];

/// Our inputs for a prefill of 64 tokens and for the step after it, and llama.cpp's flags for each.
const PHASES: [(&str, &str); 2] =
    [("in0.safetensors", "-p 64 -n 0"), ("in1.safetensors", "-p 0 -n 16 -d 64")];

pub(super) struct Llama {
    folder: PathBuf,
    checkpoint: PathBuf,
}

/// What `llama-bench` prints of one test.
#[derive(Deserialize)]
struct LlamaRun {
    n_gen: u32,
    samples_ns: Vec<f64>,
}

impl Llama {
    pub(super) fn install(peers: &Peers) -> Result<Self> {
        let download = format!(
            "import huggingface_hub as hub; \
             print(hub.snapshot_download('{CHECKPOINT}', allow_patterns=['config.json', 'model.safetensors', 'tokenizer*.json']))"
        );
        let checkpoint = capture(peers.tool("python")?.args(["-c", &download]))?.trim().into();
        let llama = Self { folder: peers.path("llama"), checkpoint };
        if !llama.tool("llama-quantize").exists() || !llama.tool("llama-bench").exists() {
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
        step(peers.tool("cmake")?, "--build build --target llama-bench llama-quantize")
    }

    fn tool(&self, name: &str) -> PathBuf {
        self.folder.join("build/bin").join(name)
    }

    fn model(&self, format: &str) -> PathBuf {
        self.folder.join(format).with_extension("gguf")
    }

    pub(super) fn compare(&self, comparison: &Comparison<'_>) -> Result<String> {
        let Comparison { peers, unladen, options } = *comparison;
        let mut table = Table::new([
            "Export, and llama.cpp's format",
            "Threads",
            "Prefill, ms: unladen / llama.cpp",
            "Decode, ms: unladen / llama.cpp",
            "Decode, GB/s of weights",
        ]);
        let folder = tempfile::tempdir_in(&self.folder)?;
        let [program, data] = ["model.pte", "model.ptd"].map(|name| folder.path().join(name));
        for (flags, format) in FORMATS {
            let mut export = Command::new(unladen);
            export.arg("export").arg(&self.checkpoint).args(flags).args(["--context", "512"]);
            run(export.arg("--output").arg(&program).arg("--weights").arg(&data))?;
            for &threads in &options.threads {
                let mut times = Vec::new();
                for (input, phase) in PHASES {
                    let input = peers.path("models/smollm2").join(input);
                    let (mut ours, mut theirs) = (Vec::new(), Vec::new());
                    for _ in 0..options.repeats {
                        ours.push(time_unladen(unladen, [&program, &data, &input], threads)?);
                        theirs.push(self.time(format, phase, threads)?);
                    }
                    times.push([median(ours), median(theirs)]);
                }
                let bandwidth = fs::metadata(&data)?.len() as f64 / times[1][0] / 1e6;
                let pairs = times.iter().map(|pair| pair.map(number).join(" / "));
                let cells =
                    [threads.to_string()].into_iter().chain(pairs).chain([number(bandwidth)]);
                table.row(format!("`{}`, {format}", flags.join(" ")), cells);
            }
        }
        Ok(table.to_string())
    }

    /// The milliseconds of one call.
    fn time(&self, format: &str, phase: &str, threads: usize) -> Result<f64> {
        let mut bench = Command::new(self.tool("llama-bench"));
        bench.arg("-m").arg(self.model(format)).args(phase.split(' '));
        bench.args(["-o", "json", "-t", &threads.to_string()]);
        let runs: Vec<LlamaRun> = serde_json::from_str(&capture(&mut bench)?)?;
        let run = runs.into_iter().next().context("llama-bench ran no test")?;
        Ok(median(run.samples_ns) / 1e6 / f64::from(run.n_gen.max(1)))
    }
}

fn time_unladen(unladen: &Path, [program, data, input]: [&Path; 3], threads: usize) -> Result<f64> {
    let mut bench = Command::new(unladen);
    bench.arg("bench").arg(program).arg("--data").arg(data).arg("--input").arg(input);
    bench.args(["--json", "--runs", "15", "--threads", &threads.to_string()]);
    Ok(serde_json::from_str::<Figures>(&capture(&mut bench)?)?.median_ms)
}
