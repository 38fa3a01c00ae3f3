//! Opens, prepares and runs a program or a bare XNNPACK blob.

use std::sync::Arc;

use fastrand::Rng;
use unladen::backend::Settings;
use unladen::data::MemoryMap;
use unladen::weights::{Options, Package};
use unladen::{Bytes, Layout, Module, PortKind, ScalarType, Tensor, bf16, f16};

use crate::{accept, any_isa, blob, choices, limits};

const MAX_METHODS: usize = 4;

/// Calls each method with weights and inputs that fit it, and has the tools describe the file.
/// Returns how many calls succeeded.
pub fn run_program(input: &[u8]) -> usize {
    let file = Bytes::from(blob::wrap(input).unwrap_or_else(|| input.to_vec()));
    let rng = &mut choices(input);
    if rng.u8(..8) == 0 {
        inspect(&file);
    }
    run(&file, rng)
}

fn inspect(file: &Bytes) {
    let mut settings = Settings::new(unladen::stock_registry());
    settings.limits = limits();
    if let Some(package) = accept(Package::open(file.clone(), [], settings)) {
        accept(package.check(&Options::default()).require_ok());
        accept(package.summary());
        accept(package.dot(None));
    }
}

pub(crate) fn run(file: &Bytes, rng: &mut Rng) -> usize {
    // Most damage has to get past the checksums, as that of a forger would.
    let unchecked = rng.u8(..4) > 0;
    let builder = || Module::builder(file.clone()).threads(1).limits(limits()).unchecked(unchecked);
    let Some(bare) = accept(builder().open()) else { return 0 };
    let builder = builder().data_map(Arc::new(weights(&bare, rng)));
    let module = builder.option(blob::BACKEND, "isa", any_isa(rng)).open().unwrap();
    let (mut session, mut successes) = (module.session(), 0);
    for name in module.method_names().take(MAX_METHODS) {
        let Some(signature) = accept(module.signature(name)) else { continue };
        // The second call meets the first one's state, other shapes and wilder numbers.
        for is_wild in [false, true] {
            let inputs = signature.inputs().iter().map(|port| argument(&port.kind, is_wild, rng));
            let Some(inputs) = inputs.collect::<Option<Vec<_>>>() else { break };
            let outputs = accept(session.run(name, &inputs));
            successes += outputs.and_then(|outputs| accept(outputs.to_tensors())).iter().len();
        }
    }
    successes
}

/// An entry for each key that the program asks for, as far as the limit goes.
fn weights(module: &Module, rng: &mut Rng) -> MemoryMap {
    let (mut map, mut room) = (MemoryMap::new("made-up weights"), limits().arena_bytes);
    let needs = module.method_names().take(MAX_METHODS).map(|name| module.requirements(name));
    for (key, required) in needs.filter_map(accept).flat_map(|needs| needs.keys) {
        let Some(left) = room.checked_sub(required.len) else { continue };
        room = left;
        if !module.program().named_data().contains_key(&key) {
            // Whatever its type is, this byte makes a small positive number, as a scale must be.
            let untyped = || vec![0x3c; required.len];
            let bytes = required.layout.map_or_else(untyped, |it| contents(&it, false, rng));
            map.insert(key, bytes.into(), required.layout);
        }
    }
    map
}

fn argument(port: &PortKind, is_wild: bool, rng: &mut Rng) -> Option<Tensor> {
    let layout = match port {
        PortKind::Bounded(bound) if is_wild => {
            let shrink = |&size| if rng.u8(..3) == 0 { rng.usize(..=size) } else { size };
            Layout::new(bound.dtype(), Vec::from_iter(bound.shape().iter().map(shrink))).ok()?
        }
        PortKind::Tensor(layout) | PortKind::Bounded(layout) => *layout,
        PortKind::Number(dtype) => Layout::new(*dtype, []).ok()?,
        PortKind::Fixed(tensor) => return Some(tensor.clone()),
        _ => return None,
    };
    let fits = layout.byte_len() <= limits().arena_bytes;
    Tensor::from_bytes(layout, fits.then(|| contents(&layout, is_wild, rng))?.into()).ok()
}

/// Numbers that are good indices and scales, or else any bytes.
fn contents(layout: &Layout, is_wild: bool, rng: &mut Rng) -> Vec<u8> {
    let mut period = Vec::new();
    for _ in 0..7 {
        let number = rng.f32() + 0.25;
        match layout.dtype() {
            dtype if is_wild && rng.bool() => {
                period.extend(&rng.u128(..).to_le_bytes()[..dtype.size()])
            }
            ScalarType::F16 => period.extend(f16::from_f32(number).to_le_bytes()),
            ScalarType::BF16 => period.extend(bf16::from_f32(number).to_le_bytes()),
            ScalarType::F32 => period.extend(number.to_le_bytes()),
            ScalarType::F64 => period.extend(f64::from(number).to_le_bytes()),
            dtype => period.extend(&(number as u128).to_le_bytes()[..dtype.size()]),
        }
    }
    let mut bytes = period.repeat(layout.numel().div_ceil(7));
    bytes.truncate(layout.byte_len());
    bytes
}
