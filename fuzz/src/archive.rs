//! Imports a `.pt2`, exports it and runs the result.

use unladen::export::{Export, WeightFormat, XnnPartitioner, pt2};
use unladen::{Program, Source};

use crate::{accept, choices, limits, program};

/// Whatever is exported must be a valid program. Returns how many calls of it succeeded.
pub fn import_and_export(input: &[u8]) -> usize {
    let rng = &mut choices(input);
    let options = pt2::Options::default().max_dim(Some(16)).unchecked(rng.bool());
    let source = Source::memory(input.to_vec()).limits(limits());
    let Some(method) = accept(pt2::import(source, "forward", &options)) else { return 0 };

    let format = [WeightFormat::BFloat16, WeightFormat::Int8, WeightFormat::Int4];
    let format = format.get(rng.usize(..9)).copied();
    let mut export = Export::new(method).compress_with(move |_| format).swappable(rng.bool());
    if rng.bool() {
        export = export.partitioner(XnnPartitioner::default());
    }
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("model.pte");
    if accept(export.write(&path)).is_none() {
        return 0;
    }
    Program::open(&path).unwrap();
    program::run(&std::fs::read(path).unwrap().into(), rng)
}
