//! What a caller can choose at load.

use unladen_backend_api::{Error, InitContext, OptionValue, Result};
use unladen_kernels::simd::Isa;

use crate::XnnBackend;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Options {
    pub(crate) isa: Isa,
    pub(crate) fusion: bool,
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
        let fusion = match context.option(XnnBackend::ID, "fusion") {
            None => true,
            Some(&OptionValue::Bool(fusion)) => fusion,
            Some(other) => return Err(refuse("fusion", other, "it takes true or false")),
        };
        Ok(Self { isa, fusion })
    }
}

fn refuse(key: &str, value: &OptionValue, choices: &str) -> Error {
    Error::unsupported(format!("the option `{key}` is {value:?}, but {choices}"))
}
