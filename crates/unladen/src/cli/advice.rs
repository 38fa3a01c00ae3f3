//! Puts the advice of an error into flags, of which the libraries know nothing.

use std::path::Path;

use unladen::export::{self, pt2};
use unladen::llm::{self, Remedy, Room};

/// What to print under `error`, if any flag would help.
pub(crate) fn for_error(error: &anyhow::Error) -> Option<String> {
    if let Some(llm::Error::SlotsTooSmall { remedy, .. }) = error.downcast_ref() {
        return Some(for_remedy(remedy));
    }
    let advice = if is_wrong_checksum(error) {
        "If it was changed on purpose, --unchecked takes it as it is."
    } else if is_unbounded(error) {
        "--max-dim N bounds every such size."
    } else if is_not_swappable(error) {
        "`unladen export --swappable` writes a program that can be refitted."
    } else {
        return None;
    };
    Some(advice.to_owned())
}

fn is_wrong_checksum(error: &anyhow::Error) -> bool {
    let of_runtime = match error.downcast_ref() {
        Some(llm::Error::Runtime(error)) => Some(error),
        _ => error.downcast_ref::<unladen::Error>(),
    };
    let cause = match error.downcast_ref() {
        Some(export::Error::Data(cause)) => Some(cause),
        _ => of_runtime.and_then(unladen::Error::downcast_ref),
    };
    matches!(cause, Some(unladen::data::DataError::WrongChecksum { .. }))
}

fn is_not_swappable(error: &anyhow::Error) -> bool {
    let of_exporter = match error.downcast_ref() {
        Some(llm::Error::Export(error)) => Some(error),
        _ => error.downcast_ref(),
    };
    matches!(of_exporter, Some(export::Error::NotSwappable { .. }))
}

fn is_unbounded(error: &anyhow::Error) -> bool {
    let refusal = error.downcast_ref::<pt2::ImportError>();
    refusal.is_some_and(|refusal| matches!(refusal.problem, pt2::Problem::Unbounded(_)))
}

/// The command writes only new files, since nothing tells what the present ones are needed for.
fn for_remedy(remedy: &Remedy) -> String {
    // All of this comes from files, which must not get to add a flag that names an output.
    let source = remedy.checkpoint.as_deref().filter(|name| !name.starts_with('-'));
    let [program, weights] = unused_names(&remedy.program);
    let mut words = vec!["unladen".to_owned(), "export".to_owned()];
    words.push(source.unwrap_or("CHECKPOINT").to_owned());
    let choices = remedy.choices.clone().unwrap_or_default();
    words.extend(choices.half_cache.then(|| "--half-cache".to_owned()));
    let mut add = |flag: &str, value: &str| {
        if value.starts_with('-') {
            words.push(format!("{flag}={value}"));
        } else {
            words.extend([flag.to_owned(), value.to_owned()]);
        }
    };
    add("--output", &program);
    add("--weights", &weights);

    if let Some(tokens) = choices.context {
        add("--context", &tokens.to_string());
    }
    let is_quantized = |format: &&String| format.starts_with("8da");
    if let Some(format) = choices.format.as_ref().filter(is_quantized) {
        add("--quantize", format);
    }
    for (glob, format) in &choices.layers {
        let format = format.as_ref().filter(is_quantized).map_or("none", String::as_str);
        add("--quantize", &format!("{glob}={format}"));
    }
    let mut formats = choices.format.iter().chain(choices.layers.iter().flat_map(|it| &it.1));
    if let Some(dtype) = formats.find(|format| !is_quantized(format)) {
        add("--dtype", dtype);
    }
    match &remedy.room {
        Room::Slots { rank, targets, .. } => {
            add("--lora-rank", &rank.to_string());
            add("--lora-targets", &targets.join(","));
        }
        Room::BuiltIn { adapters, .. } => {
            for (folder, weight) in adapters {
                let weight = if *weight == 1.0 { String::new() } else { format!(":{weight}") };
                add("--adapter", &format!("{}{weight}", folder.display()));
            }
        }
        _ => {}
    }
    let lead = match remedy.choices {
        Some(_) => "This would fit it:",
        None => "This would fit it, with any --context, --dtype or --quantize of the first export:",
    };
    format!("{lead}\n  {}", shell_words::join(words))
}

/// Names beside `program` for another program and its weights, neither of which exists.
fn unused_names(program: &str) -> [String; 2] {
    let stem = Path::new(program).with_extension("");
    let mut number = 2;
    loop {
        let names = ["pte", "ptd"].map(|ending| format!("{}-{number}.{ending}", stem.display()));
        if names.iter().all(|name| Path::new(name).symlink_metadata().is_err()) {
            return names;
        }
        number += 1;
    }
}
