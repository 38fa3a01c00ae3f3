//! Files that ask for too much are refused by a process that could not give it.

use std::io::Write;
use std::path::Path;
use std::process::Command;

use unladen::backend::{Args, FnOperator, Parameters, RunContext};
use unladen::data::DataError;
use unladen::export::pt2::{self, Problem};
use unladen::llm::{Adapter, Checkpoint, Tokenizer};
use unladen::weights::Package;
use unladen::{ErrorKind, Limit, Limits, Module, Program, Result, Settings, stock_registry};
use unladen_tests::{Case, Lowering, Topology, write_keys};

use crate::*;

/// The memory that a capped test may write to. Mapped files do not count.
const CAP_KIB: usize = 128 << 10;

/// Runs the calling test again in a process with little memory, and there calls `test`.
fn under_a_cap(test: impl FnOnce()) {
    if cfg!(not(target_os = "linux")) {
        return test();
    }
    if std::env::var_os("UNDER_A_CAP").is_some() {
        assert!(Bytes::build(CAP_KIB << 10, |_| ()).is_err(), "the cap has no effect");
        return test();
    }
    let mut child = Command::new("sh");
    child.arg("-c").arg(format!("ulimit -d {CAP_KIB} && exec \"$0\" --exact \"$1\""));
    child.arg(std::env::current_exe().unwrap()).arg(std::thread::current().name().unwrap());
    let done = child.env("UNDER_A_CAP", "1").output().unwrap();
    let said = String::from_utf8_lossy(&[done.stdout, done.stderr].concat()).into_owned();
    assert!(done.status.success() && said.contains("1 passed"), "{said}");
}

fn with(limit: Limit, value: u64) -> Limits {
    let mut limits = Limits::default();
    limits.set(limit, value);
    limits
}

fn never(args: &Args<'_>, _: &mut RunContext<'_>) -> Result<()> {
    Ok(args.assign(0, false)?)
}

fn hoard(_: &Args<'_>, context: &mut RunContext<'_>) -> Result<()> {
    context.scratch::<u8>(1 << 40).map(drop)
}

fn run(program: impl Into<Source>, limits: Limits) -> Result<()> {
    let builder = Module::builder(program).limits(limits).threads(1);
    let builder = builder.operator("never", FnOperator::new(Parameters::new().assign(), never));
    let builder = builder.operator("hoard", FnOperator::new(Parameters::new().read(1), hoard));
    builder.open()?.session().run("forward", no_inputs()).map(drop)
}

#[track_caller]
fn assert_past<T>(limit: Limit, outcome: Result<T>) {
    let error = outcome.err().expect("it should be refused");
    assert_eq!((error.kind(), error.limit()), (ErrorKind::Limit, Some(limit)), "{error}");
    assert!(error.to_string().contains(limit.name()), "{error}");
}

/// A program with an arena of 1 KiB that calls the next one `calls` times, `depth` levels down.
fn nest(depth: usize, calls: usize) -> Bytes {
    let method = match depth {
        0 => forward(),
        _ => delegating(NESTED, nest(depth - 1, calls), calls),
    };
    to_bytes(Method { arena_sizes: vec![0, 1024], ..method })
}

/// A file of `len` bytes that starts with `start`, and takes no more room than that.
fn sparse(folder: &Path, name: &str, start: &[u8], len: u64) -> std::path::PathBuf {
    let mut file = std::fs::File::create(folder.join(name)).unwrap();
    file.write_all(start).and_then(|()| file.set_len(len)).unwrap();
    folder.join(name)
}

fn import(source: Source) -> Result<()> {
    match pt2::import(source, "forward", &pt2::Options::default()).map_err(|error| error.problem) {
        Err(Problem::Limit(error)) => Err(error.into()),
        Err(other) => panic!("{other:?}"),
        Ok(_) => Ok(()),
    }
}

fn digits(name: &str) -> Source {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../examples/digits").join(name).into()
}

#[test]
fn arena_bytes_under_a_cap() {
    under_a_cap(|| {
        let arena = |len| program(Method { arena_sizes: vec![0, 0, len], ..forward() });
        assert_past(Limit::ArenaBytes, run(arena(1 << 40), Limits::default()));
        assert_past(Limit::ArenaBytes, run(arena(1 << 30), with(Limit::ArenaBytes, 1 << 29)));
        let scratch = program(calling("hoard", vec![Value::None], &[0]));
        assert_past(Limit::ArenaBytes, run(scratch, Limits::default()));
        // Nested programs share the limit of their method.
        run(nest(2, 2), with(Limit::ArenaBytes, 7 << 10)).unwrap();
        assert_past(Limit::ArenaBytes, run(nest(2, 2), with(Limit::ArenaBytes, 6 << 10)));
        if cfg!(target_os = "linux") {
            let error = run(arena(1 << 30), Limits::default()).unwrap_err();
            assert_eq!((error.kind(), error.limit()), (ErrorKind::Limit, None));
        }
    });
}

#[test]
fn derived_bytes_under_a_cap() {
    under_a_cap(|| {
        let derived = |case: &Case, budget| {
            let module = case.builder().threads(1).limits(with(Limit::DerivedBytes, budget));
            let module = module.open().unwrap();
            case.check(&module).unwrap();
            module.memory_use(&case.runs[0].method).unwrap().derived as u64
        };
        let mut cases = unladen_tests::cases("").into_iter().filter(|case| case.refuse.is_none());
        let claims = |case: &Case| {
            case.builder().open().unwrap().memory_use(&case.runs[0].method).unwrap().derived > 0
        };
        // Which kernels want a copy depends on the CPU.
        let Some(case) = cases.find(claims) else { return };
        let wanted = derived(&case, u64::MAX);
        assert!(derived(&case, wanted - 1) < wanted);
        assert_eq!(derived(&case, 0), 0);
    });
}

#[test]
fn tables_under_a_cap() {
    under_a_cap(|| {
        let (folder, few) = (tempfile::tempdir().unwrap(), with(Limit::Tables, 10));
        let [ptd, safetensors] = ["a.ptd", "a.safetensors"].map(|name| folder.path().join(name));
        write_keys(&ptd, 1000);
        unladen::weights::Convert::new(&ptd).write(&safetensors, &Default::default()).unwrap();
        let empty = || Module::builder(program(forward())).limits(few);
        assert_past(Limit::Tables, empty().data(&safetensors).open());
        assert_past(Limit::Tables, empty().open().unwrap().with_overlay(&ptd));
        let open = || unladen::data::open(Source::map(&ptd).limits(few));
        let allocated = allocation_counter::measure(|| {
            assert!(matches!(open(), Err(DataError::Limit { .. })));
        });
        assert!(allocated.bytes_total < 4096, "{allocated:?}");
        assert_past(Limit::Tables, run(digits("digits.pte"), few));
        assert_past(Limit::Tables, import(digits("digits.pt2").limits(few)));
        let blob = program(delegating("XnnpackBackend", xnn_blob(100), 1));
        assert_past(Limit::Tables, run(blob, with(Limit::Tables, 50)));

        // One list, which each of many calls names.
        let values = vec![Value::Tensors(vec![1; 10_000]), floats(&[1], None, Data::None)];
        let mut method = calling("hoard", values, &[0]);
        method.instructions = vec![method.instructions[0].clone(); 10_000];
        assert_past(Limit::Tables, run(program(method), with(Limit::Tables, 100_000)));
    });
}

fn xnn_blob(nodes: usize) -> Bytes {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("model.pte");
    Lowering::Xnn.export(Topology::Fan.method(nodes)).write(&path).unwrap();
    Program::open(Source::read(&path)).unwrap().methods()[0].delegates[0].blob.clone()
}

#[test]
fn repeated_bytes_under_a_cap() {
    under_a_cap(|| {
        let values = vec![floats(&[1], None, Data::None); 1000];
        let nested = to_bytes(Method { values, ..forward() });
        let limits = with(Limit::RepeatedBytes, 1 << 20);
        for (backend, blob) in [("XnnpackBackend", xnn_blob(400)), (NESTED, nested)] {
            // Prepared once for each call, these would take gigabytes.
            let mut method = delegating(backend, blob, 9000);
            assert_past(Limit::RepeatedBytes, run(program(method.clone()), limits));

            method.delegates = vec![method.delegates[0].clone(); 1000];
            let (file, mut settings) = (to_bytes(method), Settings::new(stock_registry()));
            settings.limits = limits;
            let module = Module::builder(file.clone()).limits(limits).open().unwrap();
            assert_past(Limit::RepeatedBytes, module.requirements("forward"));
            assert_past(Limit::RepeatedBytes, Package::open(file, [], settings));
        }
    });
}

#[test]
fn overlapping_misaligned_tensors_under_a_cap() {
    under_a_cap(|| {
        let file = Bytes::build(2 << 20, |_| ()).unwrap();
        let mut map = unladen::data::MemoryMap::default();
        let values = (0..1000).map(|number| {
            map.insert(number.to_string(), file.slice(4 * number + 1, 1 << 20).unwrap(), None);
            floats(&[1 << 18], None, Data::External(number.to_string()))
        });
        let builder = Module::builder(program(Method { values: values.collect(), ..forward() }));
        let module = builder.data_map(std::sync::Arc::new(map)).open().unwrap();
        let error = module.method("forward").unwrap_err();
        assert!(error.kind() == ErrorKind::Malformed && error.to_string().contains("overlap"));
    });
}

#[test]
fn rank_under_a_cap() {
    under_a_cap(|| {
        let low = with(Limit::Rank, 3);
        assert_past(Limit::Rank, run(digits("digits.pte"), low));
        assert_past(Limit::Rank, import(digits("digits.pt2").limits(low)));
        let header =
            format!(r#"{{"w":{{"dtype":"U8","shape":{:?},"data_offsets":[0,1]}}}}"#, [1; 17]);
        let file = [&(header.len() as u64).to_le_bytes(), header.as_bytes(), &[0]].concat();
        let builder = Module::builder(program(forward())).limits(with(Limit::Rank, 100));
        assert_past(Limit::Rank, builder.data(Source::memory(file)).open());
    });
}

#[test]
fn nesting_under_a_cap() {
    under_a_cap(|| {
        assert_past(Limit::Nesting, run(nest(9, 1), Limits::default()));
        assert_past(Limit::Nesting, Package::open(nest(9, 1), [], Settings::new(stock_registry())));
        run(nest(9, 1), with(Limit::Nesting, 9)).unwrap();
    });
}

#[test]
fn nested_programs_under_a_cap() {
    under_a_cap(|| assert_past(Limit::NestedPrograms, run(nest(8, 20), Limits::default())));
}

#[test]
fn instructions_under_a_cap() {
    under_a_cap(|| {
        let limits = with(Limit::Instructions, 10_000);
        assert_past(Limit::Instructions, run(program(endless("never")), limits));
        let nested = delegating(NESTED, to_bytes(endless("never")), 1);
        assert_past(Limit::Instructions, run(program(nested), limits));
    });
}

#[test]
fn archive_bytes_under_a_cap() {
    under_a_cap(|| {
        let folder = tempfile::tempdir().unwrap();
        let archive = Source::map(sparse(folder.path(), "a.pt2", b"PK\x03\x04", 2 << 30));
        assert_past(
            Limit::ArchiveBytes,
            import(archive.limits(with(Limit::ArchiveBytes, 1 << 30))),
        );
    });
}

#[test]
fn json_bytes_under_a_cap() {
    under_a_cap(|| {
        let folder = tempfile::tempdir().unwrap();
        let start = [&(1_u64 << 30).to_le_bytes()[..], b"{\"w\":"].concat();
        let header = sparse(folder.path(), "a.safetensors", &start, 2 << 30);
        assert_past(Limit::JsonBytes, Module::builder(program(forward())).data(header).open());

        let index = sparse(folder.path(), "a.safetensors.index.json", b"{", 1 << 30);
        let convert = unladen::weights::Convert::new(index);
        assert_past(
            Limit::JsonBytes,
            convert.write(folder.path().join("a.ptd"), &Default::default()),
        );
        for name in ["config.json", "adapter_config.json", "tokenizer.json"] {
            sparse(folder.path(), name, b"{", 1 << 30);
        }
        let at = folder.path();
        for error in
            [Checkpoint::open(at).err(), Adapter::open(at).err(), Tokenizer::open(at).err()]
        {
            let Some(unladen::llm::Error::Runtime(error)) = error else { panic!("{error:?}") };
            assert_past(Limit::JsonBytes, Err::<(), _>(error));
        }

        let short = with(Limit::JsonBytes, 20);
        assert_past(Limit::JsonBytes, import(digits("digits.pt2").limits(short)));
        let described = folder.path().join("model.pte");
        Lowering::Portable.export(Topology::Chain.method(2)).write(&described).unwrap();
        assert_past(Limit::JsonBytes, run(described, short));
        write_keys(&folder.path().join("a.ptd"), 1);
        let manifest = Module::builder(program(forward())).data(folder.path().join("a.ptd"));
        assert_past(Limit::JsonBytes, manifest.limits(short).open());
    });
}
