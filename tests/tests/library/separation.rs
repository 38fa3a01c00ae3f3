//! Weights that live apart from their program are found, read in place and shared.

use std::fs::{self, File};
use std::path::Path;
use std::sync::{Arc, Barrier, Mutex};

use rayon::prelude::*;
use unladen::backend::{Args, FnOperator, Parameters, RunContext};
use unladen::data::{MemoryMap, NamedDataMap};
use unladen::{Bytes, Method, Module, Source, Tensor};
use unladen_tests::{Case, assert_each, cases};

fn runnable() -> impl Iterator<Item = Case> {
    cases("separation").into_iter().filter(|case| case.refuse.is_none())
}

fn first_method(case: &Case, module: &Module) -> Method {
    module.method(&case.runs[0].method).unwrap()
}

fn bytes_of(tensors: Vec<Tensor>) -> Vec<Bytes> {
    tensors.iter().map(|tensor| tensor.bytes().clone()).collect()
}

#[test]
fn every_way_to_place_weights_runs_or_is_refused() {
    assert_each(cases("separation"), Case::run);
}

#[test]
fn an_operator_reads_its_weight_inside_the_mapped_file() {
    static SEEN: Mutex<Vec<usize>> = Mutex::new(Vec::new());
    fn spy(args: &Args<'_>, _: &mut RunContext<'_>) -> unladen::Result<()> {
        SEEN.lock().unwrap().push(args.tensor(0)?.bytes().as_ptr().addr());
        Ok(())
    }
    let case = Case::load("separation/portable_linear");
    let file = Source::map(&case.data[0]).open().unwrap();
    let mapping = file.bytes.as_ptr_range();
    // The program transposes its weight before it multiplies.
    let module = Module::builder(&case.program).data(file.clone());
    let module =
        module.operator("aten::permute_copy.out", FnOperator::new(Parameters::out(2), spy));
    first_method(&case, &module.open().unwrap()).run(&case.first_inputs()).unwrap();

    let seen = SEEN.lock().unwrap();
    assert!(!seen.is_empty());
    assert!(seen.iter().all(|at| (mapping.start.addr()..mapping.end.addr()).contains(at)));
}

/// Writing to a mapped file is what users are told never to do, and here shows that nothing copied it.
#[cfg(unix)]
#[test]
fn a_delegate_reads_its_weights_inside_the_mapped_file() {
    use std::os::unix::fs::FileExt;

    let (case, folder) = (Case::load("separation/xnnpack_linear"), tempfile::tempdir().unwrap());
    let path = folder.path().join("model.ptd");
    fs::write(&path, fs::read(&case.data[0]).unwrap()).unwrap();
    let file = Source::map(&path).open().unwrap();
    let mut limits = unladen::Limits::default();
    limits.derived_bytes = 0;
    let builder = Module::builder(&case.program).data(file.clone()).limits(limits);
    let module = builder.unchecked(true).open().unwrap();
    case.check(&module).unwrap();

    let writable = File::options().write(true).open(&path).unwrap();
    let modified = writable.metadata().unwrap().modified().unwrap();
    for (_, entry) in module.data().entries() {
        let offset = entry.bytes().as_ptr().addr() - file.bytes.as_ptr().addr();
        writable.write_all_at(&vec![0; entry.bytes().len()], offset as u64).unwrap();
    }
    // This, and skipping the checksums, hides the write from the runtime.
    writable.set_modified(modified).unwrap();
    let outputs = first_method(&case, &module).run(&case.first_inputs()).unwrap();
    assert!(outputs[0].as_slice::<f32>().unwrap().iter().all(|&value| value == 0.0));
}

#[test]
fn eight_threads_share_a_method_and_agree_with_a_serial_run() {
    let names = ["nets/resnet", "nets/bert", "separation/two_backends"];
    assert_each(names.map(Case::load), |case| {
        let inputs = case.first_inputs();
        let call = |module: &Module| bytes_of(first_method(case, module).run(&inputs).unwrap());
        let serial = call(&case.builder().threads(2).open()?);

        // Each module is fresh, so the callers race to prepare it and to build its derived copies.
        let (module, start) = (case.builder().threads(2).open()?, Barrier::new(8));
        std::thread::scope(|scope| {
            for _ in 0..8 {
                scope.spawn(|| {
                    start.wait();
                    assert_eq!(call(&module), serial);
                });
            }
        });

        let pool = Arc::new(rayon::ThreadPoolBuilder::new().num_threads(2).build()?);
        for module in [case.builder().threads(2), case.builder().threads(pool.clone())] {
            let module = module.open()?;
            pool.install(|| (0..8).into_par_iter().for_each(|_| assert_eq!(call(&module), serial)));
        }
        Ok(())
    });
}

#[test]
fn a_method_outlives_its_module_and_data_maps() {
    assert_each(runnable(), |case| {
        let maps = Vec::from_iter(case.data.iter().map(|path| unladen::data::open(path).unwrap()));
        let builder =
            maps.iter().cloned().fold(Module::builder(&case.program), |b, map| b.data_map(map));
        let module = builder.open()?;
        let method = first_method(case, &module);
        drop((module, maps));
        if method.keeps_state() {
            return Ok(());
        }
        case.check_outputs(&case.runs[0].calls[0], &method.run(&case.first_inputs())?)
    });
}

#[test]
fn files_run_from_any_offset_of_a_larger_file() {
    let embedded = |path: &Path, offset: usize| {
        let (bytes, archive) = (fs::read(path).unwrap(), tempfile::NamedTempFile::new().unwrap());
        fs::write(&archive, [&vec![0xff; offset], &bytes[..], b"the next asset"].concat()).unwrap();
        Source::file_range(archive.into_file(), offset as u64, bytes.len() as u64)
    };
    let quantized = ["quant/linear_8da4w_group32", "quant/conv_per_channel"].map(Case::load);
    assert_each(runnable().chain(quantized), |case| {
        [1, 4].into_iter().try_for_each(|offset| {
            let builder = Module::builder(embedded(&case.program, offset));
            let builder = case.data.iter().fold(builder, |b, path| b.data(embedded(path, offset)));
            case.check(&*builder.open()?)
        })
    });
}

#[test]
fn files_run_from_memory_and_weights_from_a_map_of_ones_own() {
    assert_each(runnable(), |case| {
        let mut copies = MemoryMap::new("copies");
        for path in &case.data {
            for (key, entry) in unladen::data::open(Source::read(path))?.entries() {
                copies.insert(key, entry.bytes().to_vec().into(), entry.layout().copied());
            }
        }
        let program = Source::memory(fs::read(&case.program)?);
        case.check(&*Module::builder(program).data_map(Arc::new(copies)).open()?)
    });
}

#[test]
fn the_digits_example_reads_a_seven_with_either_set_of_weights() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../examples/digits");
    let image = unladen_tests::read_tensors(folder.join("seven.safetensors"));
    let [first, retrained] = ["digits.ptd", "retrained.safetensors"].map(|weights| {
        let module = Module::builder(folder.join("digits.pte")).data(folder.join(weights));
        let outputs = module.open().unwrap().method("forward").unwrap().run(&image).unwrap();
        assert_eq!(outputs[1].as_slice::<i64>().unwrap(), [7]);
        bytes_of(outputs)
    });
    assert_ne!(first, retrained);
}
