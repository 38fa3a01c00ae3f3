//! Import of `.pt2` archives: results against eager PyTorch, signatures, and bad input.

use std::collections::BTreeSet;
use std::fs;
use std::io::{Cursor, Read, Write};

use serde_json::{Value, json};
use unladen::Source;
use unladen::export::graph::Method;
use unladen::export::pt2::{self, Options, Problem};
use unladen::export::{Export, Route};
use unladen_tests::{Case, assert_each, cases};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

const SOURCES: &str = "../sources";
const GRAPH: &str = "models/model.json";
const WEIGHTS: &str = "model_weights_config.json";

/// An archive's entries, to be changed and zipped again.
#[derive(Clone)]
struct Archive(Vec<(String, Vec<u8>)>);

impl Archive {
    fn of(case: &Case) -> Self {
        let mut zip =
            ZipArchive::new(fs::File::open(case.source.as_ref().unwrap()).unwrap()).unwrap();
        let count = zip.len();
        let entry = |index| {
            let (mut file, mut bytes) = (zip.by_index(index).unwrap(), Vec::new());
            file.read_to_end(&mut bytes).unwrap();
            (file.name().unwrap().into_owned(), bytes)
        };

        Self((0..count).map(entry).collect())
    }

    fn named(name: &str) -> Self {
        Self::of(&Case::load(&format!("{SOURCES}/{name}")))
    }

    fn with_entries(names: &[&str]) -> Self {
        Self(names.iter().map(|&name| (name.into(), b"\x80\x02.".to_vec())).collect())
    }

    fn entry(&mut self, end: &str) -> &mut Vec<u8> {
        &mut self.0.iter_mut().find(|(name, _)| name.ends_with(end)).unwrap().1
    }

    fn json(&mut self, end: &str) -> Value {
        serde_json::from_slice(self.entry(end)).unwrap()
    }

    fn edited(mut self, end: &str, edit: impl FnOnce(&mut Value)) -> Self {
        let mut json = self.json(end);
        edit(&mut json);
        *self.entry(end) = json.to_string().into_bytes();
        self
    }

    fn with_operators(self, targets: &[&str]) -> Self {
        self.edited(GRAPH, |json| {
            for (node, target) in nodes(json).iter_mut().zip(targets) {
                node["target"] = format!("torch.ops.{target}").into();
            }
        })
    }

    fn bytes(&self) -> Vec<u8> {
        let mut zip = ZipWriter::new(Cursor::new(Vec::new()));
        let options = SimpleFileOptions::default().compression_method(CompressionMethod::Stored);
        for (name, bytes) in &self.0 {
            zip.start_file(name, options).unwrap();
            zip.write_all(bytes).unwrap();
        }
        zip.finish().unwrap().into_inner()
    }

    fn import(&self) -> Result<Method, Problem> {
        import(self.bytes(), &Options::default())
    }

    fn refusal(&self) -> Problem {
        self.import().expect_err("it should be refused")
    }
}

fn import(bytes: Vec<u8>, options: &Options) -> Result<Method, Problem> {
    pt2::import(Source::memory(bytes), "forward", options).map_err(|error| error.problem)
}

fn nodes(json: &mut Value) -> &mut Vec<Value> {
    json["graph_module"]["graph"]["nodes"].as_array_mut().unwrap()
}

#[test]
fn every_source_gives_the_results_of_eager_pytorch() {
    assert_each(cases(SOURCES), |case| {
        let folder = tempfile::tempdir()?;
        let (program, data) = (folder.path().join("a.pte"), folder.path().join("a.ptd"));
        let method = pt2::import(case.source.as_ref().unwrap(), "forward", &Options::default())?;
        Export::new(method).weights(Route::rest(&data)).write(&program)?;
        case.with_files(program, [data]).run()
    });
}

#[test]
fn each_core_operator_is_in_a_source_or_is_a_documented_refusal() {
    let mut called = BTreeSet::new();
    for case in cases(SOURCES) {
        let mut json = Archive::of(&case).json(GRAPH);
        called.extend(
            nodes(&mut json).iter().map(|node| node["target"].as_str().unwrap().to_owned()),
        );
    }
    let core: Vec<&str> = include_str!("../../sources/core.txt").lines().collect();
    let refused = core.iter().filter(|name| !called.contains(&format!("torch.ops.{name}")));
    let refused: Vec<&str> = refused.copied().collect();
    assert_eq!((core.len(), refused.len()), (193, 7), "{refused:?}");
    for name in refused {
        let message = Archive::named("weights").with_operators(&[name]).refusal().to_string();
        assert!(message.contains(&format!("{name} (it computes gradients")), "{message}");
        let stem = name.split('.').nth(1).unwrap();
        assert!(include_str!("../../../docs/import.md").contains(&format!("`{stem}`")), "{stem}");
    }
}

#[test]
fn inputs_and_outputs_keep_their_python_names() {
    let method = Archive::named("signature").import().unwrap();
    assert_eq!(method.input_names, ["x", "times", "shift", "extra_bias"]);
    assert_eq!(method.output_names, ["logits", "hidden.0", "hidden.1", "count"]);
}

#[test]
fn parameters_are_read_in_place_and_tied_ones_once() {
    let bytes = unladen::Bytes::from(Archive::named("weights").bytes());
    let parameters = pt2::parameters(bytes.clone()).unwrap();
    let names =
        parameters.iter().map(|constant| constant.as_parameter().unwrap().names().join("="));
    let expected = ["embed.weight=head.weight", "empty", "inner", "spread", "turned"];
    assert_eq!(names.collect::<BTreeSet<_>>(), expected.map(String::from).into());
    let table = parameters.iter().find(|constant| constant.shape() == [6, 4]).unwrap();
    assert!(bytes.as_ptr_range().contains(&table.to_bytes().unwrap().as_ptr()));
}

#[test]
fn a_written_input_is_returned_ahead_of_the_outputs() {
    let in_place = Archive::named("writes_through_views").with_operators(&["aten.neg_.default"]);
    assert_eq!(in_place.import().unwrap().output_names[..2], ["inputs_0.updated", "output_0"]);
}

#[test]
fn an_unbounded_dimension_needs_max_dim() {
    let archive = Archive::named("cond").edited(GRAPH, |json| {
        let ranges = json["range_constraints"].as_object_mut().unwrap();
        ranges.values_mut().for_each(|range| range["max_val"] = Value::Null);
    });
    let message = archive.refusal().to_string();
    assert!(message.contains("dimension 0 of the input \"inputs_0\""), "{message}");
    assert!(message.contains("Dim(name, max=N)"), "{message}");
    let graph = import(archive.bytes(), &Options::default().max_dim(Some(9))).unwrap().graph;
    assert_eq!(graph.tensor(graph.body.inputs[0]).unwrap().upper_shape(), [9, 3]);
}

#[test]
fn a_guard_that_cannot_be_checked_is_refused() {
    for (guard, words) in [
        ("math.cos(L['inputs'][0].size()[0]) > 0", "`math.cos` is not supported"),
        ("L['other'].size()[0] > 1", "no input of the graph"),
        ("L['inputs'][0].size()[7] > 1", "is not a size"),
        ("L['inputs'][0].sum() > 0", "no input of the graph"),
    ] {
        let archive =
            Archive::named("cond").edited(GRAPH, |json| json["guards_code"] = json!([guard]));
        let problem = archive.refusal();
        assert!(matches!(&problem, Problem::Guard { code, .. } if code == guard), "{problem}");
        assert!(problem.to_string().contains(words), "{problem}");
    }
}

#[test]
fn one_error_lists_every_unsupported_operator() {
    let targets = ["aten.linalg_svd.default", "mine.fused.default", "aten.linalg_svd.default"];
    let problem = Archive::named("weights").with_operators(&targets).refusal();
    assert!(
        matches!(&problem, Problem::UnsupportedOperators(all) if *all == targets[..2]),
        "{problem}"
    );
}

#[test]
fn an_unknown_kind_of_quantization_is_told_the_known_ones() {
    let targets = ["mine.fused.default", "aten._weight_int4pack_mm_for_cpu.default"];
    let problem = Archive::named("weights").with_operators(&targets).refusal();
    assert!(matches!(problem, Problem::Quantized(_)));
    assert!(problem.to_string().contains("IntxWeightOnlyConfig"));
}

#[test]
fn other_files_are_named_and_get_the_python_that_makes_an_archive() {
    let program = fs::read(Case::load("separation/portable_linear").program).unwrap();
    for (bytes, kind) in [
        (Archive::with_entries(&["m/data.pkl", "m/data/0"]).bytes(), "torch.save"),
        (Archive::with_entries(&["m/data.pkl", "m/constants.pkl"]).bytes(), "TorchScript"),
        (b"\x80\x02\x8a\x0al\xfc\x9cF".to_vec(), "torch.save"),
        (program, ".pte"),
        (Vec::new(), "empty"),
    ] {
        let message = import(bytes, &Options::default()).unwrap_err().to_string();
        for words in [kind, "torch.export.export(", "torch.export.save("] {
            assert!(message.contains(words), "{message}");
        }
    }
}

#[test]
fn damage_to_the_description_of_a_subclass_is_refused_or_harmless() {
    let intact = Archive::named("quantized_weights_int8");
    let file = intact.clone().entry("weight_0").clone();
    let find = |text: &[u8]| file.windows(text.len()).position(|it| it == text).unwrap();
    let mut refusals = 0;
    for position in find(b"\x80\x02c")..find(b"_is_param") {
        let mut archive = intact.clone();
        archive.entry("weight_0")[position] ^= 0x21;
        refusals += usize::from(archive.import().is_err());
    }
    assert!(refusals > 100, "{refusals}");
}

#[test]
fn pickles_are_refused() {
    let archive = Archive::named("weights")
        .edited(WEIGHTS, |json| json["config"]["inner"]["use_pickle"] = true.into());
    assert!(matches!(archive.refusal(), Problem::Pickled(name) if name == "inner"));
    let old =
        Archive::with_entries(&["serialized_exported_program.json", "serialized_state_dict.pt"]);
    assert!(matches!(old.refusal(), Problem::Version(_)));
}

#[test]
fn a_weight_that_reaches_past_its_entry_is_damage() {
    let archive = Archive::named("weights").edited(WEIGHTS, |json| {
        json["config"]["inner"]["tensor_meta"]["storage_offset"] = json!({"as_int": 14});
    });
    assert!(matches!(archive.refusal(), Problem::Damaged(text) if text.contains("\"inner\"")));
}

#[test]
fn a_result_that_differs_from_its_record_is_refused() {
    let archive = Archive::named("weights").edited(GRAPH, |json| {
        json["graph_module"]["graph"]["tensor_values"]["linear"]["sizes"][1] = json!({"as_int": 7});
    });
    let message = archive.refusal().to_string();
    assert!(message.contains("\"linear\"") && message.contains("[2, 6]"), "{message}");
}

#[test]
fn an_argument_that_is_not_understood_is_refused() {
    let archive = Archive::named("weights").edited(GRAPH, |json| {
        let inputs = nodes(json)[0]["inputs"].as_array_mut().unwrap();
        inputs.push(json!({"name": "novelty", "arg": {"as_int": 2}}));
    });
    assert!(
        matches!(archive.refusal(), Problem::Node { reason, .. } if reason.contains("novelty"))
    );
}

#[test]
fn a_truncated_archive_is_refused() {
    let bytes = Archive::named("weights").bytes();
    for len in (0..bytes.len()).step_by(97) {
        assert!(import(bytes[..len].to_vec(), &Options::default()).is_err(), "{len}");
    }
}

/// The JSON pointers of everything in `json`.
fn places(json: &Value, at: String, found: &mut Vec<String>) {
    match json {
        Value::Array(items) => {
            items
                .iter()
                .enumerate()
                .for_each(|(key, item)| places(item, format!("{at}/{key}"), found));
        }
        Value::Object(fields) => {
            fields.iter().for_each(|(key, item)| places(item, format!("{at}/{key}"), found));
        }
        _ => {}
    }
    found.push(at);
}

/// Changes one thing, in a way that keeps the JSON well formed and so gets past the parser.
fn damage(json: &mut Value, places: &[String], random: &mut fastrand::Rng) {
    const NUMBERS: [i64; 10] = [0, 1, 2, 3, -1, -5, 17, i32::MAX as i64, i64::MAX, i64::MIN];
    let place = random.choice(places).unwrap();
    let field = place.rsplit('/').next().unwrap();
    let alike: Vec<&String> = places.iter().filter(|other| other.ends_with(field)).collect();
    let other = json.pointer(random.choice(alike).unwrap()).cloned().unwrap_or_default();
    match json.pointer_mut(place) {
        Some(Value::Number(number)) => *number = random.choice(NUMBERS).unwrap().into(),
        Some(Value::Bool(flag)) => *flag = !*flag,
        Some(Value::Array(items)) if random.bool() => drop(items.pop()),
        Some(value) => *value = other,
        None => {}
    }
}

#[test]
fn one_large_number_cannot_ask_for_endless_nodes() {
    let order = serde_json::json!({ "name": "n", "arg": { "as_int": 1 << 30 } });
    let archive = Archive::named("weights").with_operators(&["aten.diff.default"]);
    let archive = archive.edited(GRAPH, |json| {
        nodes(json)[0]["inputs"][0]["name"] = "self".into();
        nodes(json)[0]["inputs"][1] = order;
    });
    let message = archive.refusal().to_string();
    assert!(message.contains("the order is 1073741824, but at most 4096"), "{message}");
}

#[test]
fn a_weight_that_repeats_one_element_counts_in_full() {
    let archive = Archive::named("weights").edited("weights_config.json", |json| {
        let meta = &mut json["config"]["turned"]["tensor_meta"];
        meta["sizes"] = vec![serde_json::json!({ "as_int": 1 << 24 }); 2].into();
        meta["strides"] = vec![serde_json::json!({ "as_int": 0 }); 2].into();
    });
    assert!(matches!(archive.refusal(), Problem::Limit(_)));
}

#[test]
fn damaged_graphs_are_imported_or_refused_without_a_panic() {
    let rounds = std::env::var("UNLADEN_DAMAGE_ROUNDS").map_or(8, |text| text.parse().unwrap());
    assert_each(cases(SOURCES), |case| {
        let mut archive = Archive::of(case);
        let (intact, mut all, mut random) =
            (archive.json(GRAPH), Vec::new(), fastrand::Rng::with_seed(7));
        places(&intact, String::new(), &mut all);
        // Most of the text is records of types, but most of the code reads nodes.
        all.retain(|place| place.contains("/nodes/") || random.usize(..8) == 0);
        for _ in 0..rounds {
            let mut json = intact.clone();
            (0..3).for_each(|_| damage(&mut json, &all, &mut random));
            *archive.entry(GRAPH) = json.to_string().into_bytes();
            archive.import().map_or(Ok(()), |method| method.validate())?;
        }
        Ok(())
    });
}
