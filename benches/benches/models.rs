//! Opening files, looking keys up, and the small networks of the corpus.

use std::hint::black_box;
use std::io::Cursor;

use anyhow::Result;
use criterion::Criterion;
use unladen::data::write::PtdWriter;
use unladen::data::{NamedDataMap, PtdMap};
use unladen::{Bytes, Layout, ScalarType};
use unladen_tests::cases;

/// As many as a language model of a few billion parameters has, with its scales.
const KEYS: usize = 1000;

fn data_files(criterion: &mut Criterion) -> Result<()> {
    let keys = Vec::from_iter((0..KEYS).map(|layer| format!("model.layers.{layer}.mlp.weight")));
    let layout = Some(Layout::new(ScalarType::U64, [1, 1])?);
    let file = Cursor::new(Vec::new());
    let mut writer = PtdWriter::new(file, keys.iter().map(|key| (key.len(), layout)))?;
    for (number, key) in (0_u64..).zip(&keys) {
        let segment = writer.append_bytes(&number.to_le_bytes())?;
        writer.insert(key, &segment, layout, [key])?;
    }
    let file = Bytes::from(writer.finish(Default::default())?.into_inner());
    let map = PtdMap::open(file.clone())?;

    let mut group = criterion.benchmark_group(format!("ptd of {KEYS} keys"));
    group.bench_function("open", |bencher| bencher.iter(|| PtdMap::open(file.clone())));
    let mut keys = keys.iter().cycle();
    group.bench_function("look up", |bencher| bencher.iter(|| map.get(black_box(keys.next()?))));
    group.finish();
    Ok(())
}

fn networks(criterion: &mut Criterion) -> Result<()> {
    for case in cases("nets") {
        let (method, inputs) = (&case.runs[0].method, case.first_inputs());
        let open = || case.builder().threads(1).open();
        let mut session = open()?.session();
        // A failure here would otherwise be timed as a very fast call.
        session.run(method, &inputs)?;

        let mut group = criterion.benchmark_group(&case.name);
        group.bench_function("load", |bencher| bencher.iter(|| open()?.method(method)));
        group.bench_function("call", |bencher| {
            bencher.iter(|| session.run(method, &inputs).is_ok())
        });
        group.finish();
    }
    Ok(())
}

fn main() -> Result<()> {
    let mut criterion = Criterion::default().configure_from_args();
    data_files(&mut criterion)?;
    networks(&mut criterion)?;
    criterion.final_summary();
    Ok(())
}
