//! What a caller can choose at load.

use unladen_backend_api::{Error, InitContext, OptionValue, Result};
use unladen_kernels::simd::Isa;

/// How the kernels run.
#[derive(Clone, Copy, Debug)]
pub struct Options {
    /// The instruction set.
    pub isa: Isa,
    /// Without it, each node makes its own pass over memory.
    pub fusion: bool,
    /// Whether a linear layer with `bf16` weights may round its input to `bf16`.
    pub bf16_activations: bool,
}

impl Options {
    /// The id under which callers set them, for operators and blobs alike.
    pub const ID: &str = "XnnpackBackend";
    /// Their keys.
    pub const KEYS: &[&str] = &["isa", "fusion", "bf16_activations"];

    /// The caller's choices.
    pub fn read(context: &InitContext<'_>) -> Result<Self> {
        Ok(Self {
            isa: read_isa(context)?,
            fusion: read_switch(context, "fusion", true)?,
            bf16_activations: read_switch(context, "bf16_activations", false)?,
        })
    }
}

fn read_isa(context: &InitContext<'_>) -> Result<Isa> {
    let Some(value) = context.option(Options::ID, "isa") else { return Ok(Isa::best()) };
    let is_named = |isa: &Isa| matches!(value, OptionValue::Text(name) if name == isa.name());
    Isa::available().find(is_named).ok_or_else(|| {
        let names: Vec<_> = Isa::available().map(Isa::name).collect();
        refuse("isa", value, &format!("this CPU runs {}", names.join(", ")))
    })
}

fn read_switch(context: &InitContext<'_>, key: &str, default: bool) -> Result<bool> {
    match context.option(Options::ID, key) {
        None => Ok(default),
        Some(&OptionValue::Bool(is_on)) => Ok(is_on),
        Some(other) => Err(refuse(key, other, "it takes true or false")),
    }
}

fn refuse(key: &str, value: &OptionValue, choices: &str) -> Error {
    Error::unsupported(format!("the option `{key}` is {value:?}, but {choices}"))
}
