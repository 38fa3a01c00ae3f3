//! How time and memory grow when a file has ten times the keys or a graph ten times the nodes.
//!
//! It fails if the heap grows more than 15 times. An argument picks the groups whose names have it.

use std::fs::File;
use std::hint::black_box;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Result, ensure};
use serde_json::{Map, json};
use unladen::export::{Refit, Route, pt2};
use unladen::weights::{Convert, DataFile, Options, Package, share};
use unladen::{Module, Program, Settings, TensorView, stock_registry};
use unladen_tests::{Lowering, Topology, write_keys};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};

const NODES: usize = 20_000;
const KEYS: usize = 100_000;
const MAX_RATIO: f64 = 15.0;
/// Each size is timed this often, in turns, and the best time counts.
const ROUNDS: usize = 9;

/// The seconds and the peak of the calling thread's heap for each stage of one group.
#[derive(Default)]
struct Costs(Vec<(&'static str, f64, u64)>);

impl Costs {
    fn measure<T, E>(
        &mut self,
        stage: &'static str,
        job: impl FnOnce() -> Result<T, E>,
    ) -> Result<T>
    where
        anyhow::Error: From<E>,
    {
        let (start, mut outcome) = (Instant::now(), None);
        let heap = allocation_counter::measure(|| outcome = Some(black_box(job()))).bytes_max;
        let seconds = start.elapsed().as_secs_f64();
        match self.0.iter_mut().find(|known| known.0 == stage) {
            Some(known) => known.1 = known.1.min(seconds),
            None => self.0.push((stage, seconds, heap)),
        }
        Ok(outcome.expect("the job has run")?)
    }
}

type Group = Box<dyn Fn(&mut Costs, &Path, usize) -> Result<()>>;

fn main() -> Result<()> {
    let filter = std::env::args().skip(1).find(|arg| !arg.starts_with('-')).unwrap_or_default();
    let mut groups: Vec<(String, usize, Group)> =
        vec![("Keys".into(), KEYS, Box::new(keys)), ("Archive".into(), NODES, Box::new(archive))];
    for topology in Topology::ALL {
        for lowering in Lowering::ALL {
            let group = move |costs: &mut _, folder: &_, nodes| {
                graph(costs, folder, lowering, || topology.method(nodes))
            };
            groups.push((format!("{topology:?}, {lowering:?}"), NODES, Box::new(group)));
        }
    }
    for (topology, lowering) in [Topology::Chain, Topology::Broken].into_iter().zip(Lowering::ALL) {
        let group = move |costs: &mut _, folder: &_, nodes| {
            tools(costs, folder, lowering, topology.method(nodes))
        };
        groups.push((format!("Tools, {topology:?}, {lowering:?}"), NODES, Box::new(group)));
    }

    println!("| Group | Stage | Small, ms | Large, ms | Time ratio | Heap ratio |");
    println!("|---|---|--:|--:|--:|--:|");
    let mut worst = 0.0_f64;
    for (name, size, group) in groups.iter().filter(|group| group.0.contains(&filter)) {
        let (mut small, mut large) = Default::default();
        for _ in 0..ROUNDS {
            group(&mut small, tempfile::tempdir()?.path(), size / 10)?;
            group(&mut large, tempfile::tempdir()?.path(), *size)?;
        }
        for ((stage, short, few), (_, long, many)) in small.0.into_iter().zip(large.0) {
            let (time, heap) = (long / short, many as f64 / few.max(1) as f64);
            let [short, long] = [short, long].map(|seconds| 1e3 * seconds);
            println!("| {name} | {stage} | {short:.2} | {long:.2} | {time:.1} | {heap:.1} |");
            worst = worst.max(heap);
        }
    }
    ensure!(worst <= MAX_RATIO, "the heap grew {worst:.1} times, which is more than {MAX_RATIO}");
    Ok(())
}

fn keys(costs: &mut Costs, folder: &Path, count: usize) -> Result<()> {
    let [ptd, safetensors] = ["a.ptd", "a.safetensors"].map(|name| folder.join(name));
    let options = Options::default();
    costs.measure("write", || {
        write_keys(&ptd, count);
        anyhow::Ok(())
    })?;
    costs.measure("open .ptd", || unladen::data::open(&ptd))?;
    costs.measure("convert", || Convert::new(&ptd).write(&safetensors, &options))?;
    costs.measure("open safetensors", || unladen::data::open(&safetensors))?;
    let (a, b) = (DataFile::open(&ptd)?, DataFile::open(&safetensors)?);
    costs.measure("inspect", || anyhow::Ok(a.summary()))?;
    costs.measure("diff", || a.diff(&b, None).map(drop))
}

fn paths(folder: &Path) -> [PathBuf; 2] {
    ["model.pte", "model.ptd"].map(|name| folder.join(name))
}

fn graph(
    costs: &mut Costs,
    folder: &Path,
    lowering: Lowering,
    build: impl FnOnce() -> unladen::export::graph::Method,
) -> Result<()> {
    let [program, data] = paths(folder);
    let export = || lowering.export(build()).weights(Route::rest(&data)).write(&program);
    costs.measure("export", export)?;
    let module =
        costs.measure("open", || Module::builder(&program).data(&data).threads(1).open())?;
    costs.measure("prepare", || module.method("forward"))?;
    let input = TensorView::new(&[0.0_f32; 2], [1, 2])?;
    costs.measure("first call", || module.session().run("forward", [input]).map(drop))
}

fn tools(
    costs: &mut Costs,
    folder: &Path,
    lowering: Lowering,
    method: unladen::export::graph::Method,
) -> Result<()> {
    let ([program, data], at) = (paths(folder), |name| folder.join(name));
    lowering.export(method).swappable(true).weights(Route::rest(&data)).write(&program)?;
    let (settings, options) = (Settings::new(stock_registry()), Options::default());
    let open = || Package::open(&program, [DataFile::open(&data)?], settings.clone());
    let package = costs.measure("open", open)?;
    costs.measure("check", || package.check(&options).require_ok())?;
    costs.measure("inspect", || package.summary())?;
    costs.measure("draw", || package.dot(None))?;
    costs.measure("diff", || anyhow::Ok(package.diff(&package)))?;
    costs.measure("merge", || package.merge(at("whole.pte"), &options))?;
    let whole = Package::open(at("whole.pte"), [], settings.clone())?;
    costs.measure("split", || whole.split(at("a.pte"), [Route::rest(at("a.ptd"))], &options))?;
    let models = [("a", &package), ("b", &whole)];
    costs.measure("share", || share(&models, at("common.ptd"), at("shared"), &options))?;
    let refit = || {
        let refit = Refit::from_file(&Program::open(&program)?, &data)?;
        anyhow::Ok(refit.weights(Route::rest(at("new.ptd"))).write()?)
    };
    costs.measure("refit", refit).map(drop)
}

/// A `.pt2` that adds a parameter and then rectifies in place, over and over.
fn archive(costs: &mut Costs, folder: &Path, nodes: usize) -> Result<()> {
    let path = folder.join("model.pt2");
    let mut zip = ZipWriter::new(std::io::BufWriter::new(File::create(&path)?));
    let mut add = |name: &str, bytes: &[u8]| {
        let stored = SimpleFileOptions::default().compression_method(CompressionMethod::Stored);
        zip.start_file(format!("model/{name}"), stored)?;
        anyhow::Ok(zip.write_all(bytes)?)
    };
    let tensor = |name: &str| json!({"as_tensor": {"name": name}});
    let int = |value: i64| json!({"as_int": value});
    let meta =
        json!({"dtype": 7, "sizes": [int(2)], "strides": [int(1)], "storage_offset": int(0)});
    let (mut calls, mut inputs, mut specs) = (Vec::new(), Vec::new(), Vec::new());
    let (mut types, mut weights, mut x) = (Map::new(), Map::new(), "x".to_owned());
    types.insert(x.clone(), meta.clone());
    for layer in 0..nodes / 2 {
        let [weight, sum, result] = ["w", "sum", "x"].map(|name| format!("{name}{layer}"));
        add(&format!("data/weights/{weight}"), &(layer as u64).to_le_bytes())?;
        let payload = json!({"path_name": weight, "use_pickle": false, "tensor_meta": meta});
        weights.insert(weight.clone(), payload);
        inputs.push(tensor(&weight));
        specs.push(json!({"parameter": {"parameter_name": weight}}));
        let arg = |name: &str, value: &str| json!({"name": name, "arg": tensor(value)});
        for (target, inputs, output) in [
            ("add.Tensor", vec![arg("self", &x), arg("other", &weight)], &sum),
            ("relu_.default", vec![arg("self", &sum)], &result),
        ] {
            let target = format!("torch.ops.aten.{target}");
            calls.push(json!({"target": target, "inputs": inputs, "outputs": [tensor(output)]}));
        }
        types.extend([weight, sum, result.clone()].map(|name| (name, meta.clone())));
        x = result;
    }
    inputs.push(tensor("x"));
    specs.push(json!({"user_input": {"arg": tensor("x")}}));
    let graph = json!({
        "inputs": inputs, "outputs": [tensor(&x)], "nodes": calls, "tensor_values": types,
        "sym_int_values": {},
    });
    let signature = json!({"input_specs": specs, "output_specs": [{"user_output": {}}]});
    let program = json!({
        "graph_module": {"graph": graph, "signature": signature, "module_call_graph": []},
        "range_constraints": {}, "schema_version": {"major": 8},
    });
    add("models/model.json", &serde_json::to_vec(&program)?)?;
    add(
        "data/weights/model_weights_config.json",
        &serde_json::to_vec(&json!({"config": weights}))?,
    )?;
    add("data/constants/model_constants_config.json", br#"{"config": {}}"#)?;
    add("archive_format", b"pt2")?;
    zip.finish()?.flush()?;
    costs.measure("import", || pt2::import(&path, "forward", &pt2::Options::default())).map(drop)
}
