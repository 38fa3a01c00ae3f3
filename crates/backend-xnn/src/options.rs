//! What a caller can choose at load.

use unladen_backend_api::{Error, InitContext, OptionValue, Result};
use unladen_kernels::simd::Isa;

use crate::XnnBackend;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Options {
    pub(crate) isa: Isa,
    pub(crate) fusion: bool,
    pub(crate) bf16_activations: bool,
}

impl Options {
    pub(crate) fn read(context: &InitContext<'_>) -> Result<Self> {
        let isa = match context.option(XnnBackend::ID, "isa") {
            None => Isa::best(),
            Some(value) => {
                let named =
                    |isa: &Isa| matches!(value, OptionValue::Text(name) if name == isa.name());
                Isa::available().find(named).ok_or_else(|| {
                    let names: Vec<_> = Isa::available().map(Isa::name).collect();
                    refuse("isa", value, &format!("this CPU runs {}", names.join(", ")))
                })?
            }
        };
        let switch = |key, default| match context.option(XnnBackend::ID, key) {
            None => Ok(default),
            Some(&OptionValue::Bool(on)) => Ok(on),
            Some(other) => Err(refuse(key, other, "it takes true or false")),
        };
        let (fusion, bf16_activations) =
            (switch("fusion", true)?, switch("bf16_activations", false)?);
        Ok(Self { isa, fusion, bf16_activations })
    }
}

fn refuse(key: &str, value: &OptionValue, choices: &str) -> Error {
    Error::unsupported(format!("the option `{key}` is {value:?}, but {choices}"))
}
