//! `unladen inspect`.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde_json::{Value, json};
use unladen::data::NamedDataMap;
use unladen::{Layout, Module, Port, Source};

/// List what a program needs, or what a file of weights holds
#[derive(clap::Args)]
#[command(after_help = "Example:\n  unladen inspect model.pte model.ptd")]
pub(crate) struct Inspect {
    /// Programs (.pte) and files of weights (.ptd or .safetensors)
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Print a JSON array, with one object for each file
    #[arg(long)]
    json: bool,
}

enum Opened {
    Program(Module),
    Data(std::sync::Arc<dyn NamedDataMap>),
}

impl Inspect {
    pub(crate) fn execute(self, out: &mut dyn Write) -> Result<()> {
        let mut objects = Vec::new();
        for path in &self.files {
            match (open(path)?, self.json) {
                (Opened::Program(module), true) => objects.push(program_json(&module)?),
                (Opened::Program(module), false) => print_program(&module, out)?,
                (Opened::Data(map), true) => objects.push(data_json(path, &*map)),
                (Opened::Data(map), false) => print_data(path, &*map, out)?,
            }
        }
        if self.json {
            writeln!(out, "{:#}", Value::from(objects))?;
        }
        Ok(())
    }
}

fn open(path: &Path) -> Result<Opened> {
    let file = Source::map(path).open()?;
    Ok(match file.bytes.get(4..6) {
        Some(b"ET") => Opened::Program(Module::open(file)?),
        _ => Opened::Data(unladen::data::open(file)?),
    })
}

fn print_program(module: &Module, out: &mut dyn Write) -> Result<()> {
    let (program, registry) = (module.program(), &module.settings().registry);
    writeln!(out, "{}: a program of {} bytes", program.name(), program.file_len())?;
    let remark = |known: bool| if known { "" } else { " (not available)" };
    for name in module.method_names() {
        writeln!(out, "  method {}{}", name.escape_debug(), module.signature(name)?)?;
        let needs = module.requirements(name)?;
        for id in &needs.backends {
            writeln!(
                out,
                "    backend {}{}",
                id.escape_debug(),
                remark(registry.backend(id).is_some())
            )?;
        }
        for name in &needs.operators {
            let remark = remark(registry.operator(name).is_some());
            writeln!(out, "    operator {}{remark}", name.escape_debug())?;
        }
        for (key, required) in &needs.keys {
            writeln!(out, "    needs {}", key_line(key, required.len, required.layout))?;
        }
    }
    for (key, bytes) in program.named_data() {
        writeln!(out, "  holds {}", key_line(key, bytes.len(), None))?;
    }
    Ok(())
}

fn print_data(path: &Path, map: &dyn NamedDataMap, out: &mut dyn Write) -> Result<()> {
    writeln!(out, "{}: weights under {} keys", path.display(), map.keys().len())?;
    for (key, entry) in map.entries() {
        writeln!(out, "  {}", key_line(key, entry.bytes().len(), entry.layout().copied()))?;
    }
    Ok(())
}

fn key_line(key: &str, len: usize, layout: Option<Layout>) -> String {
    let layout = layout.map_or(String::new(), |layout| format!("{layout}, "));
    format!("{}: {layout}{len} bytes", key.escape_debug())
}

fn program_json(module: &Module) -> Result<Value> {
    let ports = |ports: &[Port]| -> Value {
        ports
            .iter()
            .map(|port| json!({ "name": port.name, "type": port.kind.to_string() }))
            .collect()
    };
    let method = |name| {
        let (signature, needs) = (module.signature(name)?, module.requirements(name)?);
        let keys = needs.keys.iter().map(|(key, needed)| key_json(key, needed.len, needed.layout));
        Ok(json!({
            "name": name,
            "inputs": ports(signature.inputs()),
            "outputs": ports(signature.outputs()),
            "operators": needs.operators,
            "backends": needs.backends,
            "keys": keys.collect::<Value>(),
        }))
    };
    let program = module.program();
    let keys = program.named_data().iter().map(|(key, bytes)| key_json(key, bytes.len(), None));
    Ok(json!({
        "file": program.name(),
        "kind": "program",
        "methods": module.method_names().map(method).collect::<Result<Value>>()?,
        "keys": keys.collect::<Value>(),
    }))
}

fn data_json(path: &Path, map: &dyn NamedDataMap) -> Value {
    let entries = map.entries().into_iter();
    let keys =
        entries.map(|(key, entry)| key_json(key, entry.bytes().len(), entry.layout().copied()));
    json!({ "file": path.to_string_lossy(), "kind": "data", "keys": keys.collect::<Value>() })
}

fn key_json(key: &str, len: usize, layout: Option<Layout>) -> Value {
    json!({
        "key": key,
        "bytes": len,
        "dtype": layout.map(|layout| layout.dtype().name()),
        "shape": layout.map(|layout| layout.shape().to_vec()),
    })
}
