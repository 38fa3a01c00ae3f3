//! Many keys, many nodes, and offsets past 32 bits. The benchmark `scaling` has the times.

use std::fs::File;
use std::io::{self, Seek, SeekFrom, Write};
use std::path::Path;

use unladen::data::write::{Destination, PtdWriter, write_safetensors};
use unladen::export::Route;
use unladen::{Module, TensorView};
use unladen_tests::{Lowering, Topology, write_keys};

use crate::*;

/// Exports a graph, runs it, and checks the result.
fn round_trip(topology: Topology, lowering: Lowering, nodes: usize) {
    let folder = tempfile::tempdir().unwrap();
    let [program, data] = ["model.pte", "model.ptd"].map(|name| folder.path().join(name));
    lowering.export(topology.method(nodes)).weights(Route::rest(&data)).write(&program).unwrap();
    let mut session = Module::builder(&program).data(&data).threads(1).open().unwrap().session();
    let outputs =
        session.run("forward", [TensorView::new(&[0.0_f32; 2], [1, 2]).unwrap()]).unwrap();
    let found = outputs.get(0).unwrap().as_slice::<f32>().unwrap()[0];
    assert_eq!(found, (nodes / 2) as f32, "{topology:?}, {lowering:?}");
}

#[test]
fn a_graph_of_20_000_nodes_needs_no_deep_stack() {
    let small_stack = std::thread::Builder::new().stack_size(512 << 10);
    let trip = small_stack.spawn(|| round_trip(Topology::Chain, Lowering::Xnn, 20_000));
    trip.unwrap().join().unwrap();
}

/// All bytes that are ever allocated, which unlike time are the same in each run.
#[test]
fn allocation_grows_in_step_with_any_graph() {
    for topology in Topology::ALL {
        for lowering in [Lowering::Portable, Lowering::XnnThenNested] {
            let [small, large] = [200, 800].map(|nodes| {
                allocation_counter::measure(|| round_trip(topology, lowering, nodes)).bytes_total
            });
            assert!(large < 5 * small, "{topology:?}, {lowering:?}: {small}, then {large} bytes");
        }
    }
}

#[test]
fn a_partition_with_more_arguments_than_a_blob_can_have_is_halved() {
    round_trip(Topology::Fan, Lowering::Xnn, 8400);
}

#[test]
fn a_file_holds_100_000_keys() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("many.ptd");
    write_keys(&path, 100_000);
    let map = unladen::data::open(&path).unwrap();
    assert_eq!(map.keys().len(), 100_000);
    for number in [0, 65_536, 99_999] {
        let tensor = map.tensor(&format!("layers.{number}.weight")).unwrap();
        assert_eq!(tensor.as_slice::<i64>().unwrap(), [number]);
    }
}

/// Leaves a hole for each long write that starts with zeros, since these tests write nothing else so.
struct Sparse(File);

impl Write for Sparse {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match bytes.len() {
            len @ 65_536.. if bytes[..64] == [0; 64] => {
                self.0.seek_relative(len as i64).map(|()| len)
            }
            _ => self.0.write(bytes),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

impl Seek for Sparse {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.0.seek(to)
    }
}

impl Destination for Sparse {
    fn truncate(&mut self, len: u64) -> io::Result<()> {
        self.0.set_len(len)
    }
}

const HUGE: usize = (4 << 30) + (1 << 20);
const LATE: [f32; 2] = [1.5, -2.5];

fn huge_zeros(folder: &Path) -> Bytes {
    File::create(folder.join("zeros")).unwrap().set_len(HUGE as u64).unwrap();
    Source::map(folder.join("zeros")).open().unwrap().bytes
}

/// Runs a method whose output is `late`, copied to an offset past 4 GiB in its arena.
fn assert_late(path: &Path, late: Data, named: BTreeMap<String, Bytes>, data: Option<&Path>) {
    let values = vec![floats(&[2], None, late), Value::None, floats(&[2], Some(HUGE), Data::None)];
    let mut method = calling("aten::clone.out", values, &[0, 1, 2, 2]);
    (method.outputs, method.arena_sizes) = (vec![2], vec![0, HUGE + 64]);
    unladen_program::write(&[method], &named, &mut Sparse(File::create(path).unwrap())).unwrap();
    let builder = data.into_iter().fold(Module::builder(path), |builder, data| builder.data(data));
    let outputs = builder.open().unwrap().method("forward").unwrap().run(no_inputs()).unwrap();
    assert_eq!(outputs[0].as_slice::<f32>().unwrap(), LATE);
}

fn assert_late_in(data: &Path) {
    let map = unladen::data::open(data).unwrap();
    let [huge, late] = ["huge", "late"].map(|key| map.require(key).unwrap().bytes().clone());
    assert!(huge.len() == HUGE && late.as_ptr().addr() >= huge.as_ptr().addr() + HUGE);
    let external = Data::External("late".into());
    assert_late(&data.with_extension("pte"), external, BTreeMap::new(), Some(data));
}

#[test]
fn a_ptd_is_written_and_read_past_4_gib() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("huge.ptd");
    let mut writer = PtdWriter::new(Sparse(File::create(&path).unwrap()), [(4, None); 2]).unwrap();
    let zeros = vec![0; 1 << 20];
    let huge = writer.append(|sink| (0..HUGE >> 20).try_for_each(|_| sink.write_all(&zeros)));
    let late = writer.append_bytes(bytemuck::cast_slice(&LATE));
    for (key, segment) in [("huge", huge.unwrap()), ("late", late.unwrap())] {
        writer.insert(key, &segment, None, [key]).unwrap();
    }
    writer.finish(BTreeMap::new()).unwrap();
    assert_late_in(&path);
}

#[test]
fn a_safetensors_file_is_written_and_read_past_4_gib() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("huge.safetensors");
    let layout = Layout::new(ScalarType::F32, [HUGE / 4]).unwrap();
    let huge = unladen::Tensor::from_bytes(layout, huge_zeros(folder.path())).unwrap();
    let tensors = [("huge", huge.view()), ("late", TensorView::new(&LATE, [2]).unwrap())];
    write_safetensors(Sparse(File::create(&path).unwrap()), tensors, &BTreeMap::new()).unwrap();
    assert_late_in(&path);
}

#[test]
fn a_program_is_written_and_read_past_4_gib() {
    let folder = tempfile::tempdir().unwrap();
    let (path, late) = (folder.path().join("huge.pte"), Bytes::from_vec(LATE.to_vec()));
    let named = [("huge", huge_zeros(folder.path())), ("late", vec![1, 2, 3].into())];
    let named = BTreeMap::from(named.map(|(key, bytes)| (key.to_owned(), bytes)));
    assert_late(&path, Data::Stored(late), named, None);
    let program = unladen::Program::open(&path).unwrap();
    let [huge, late] = ["huge", "late"].map(|key| &program.named_data()[key]);
    assert!(huge.len() == HUGE && late.as_ptr().addr() >= huge.as_ptr().addr() + HUGE);
    assert_eq!(late[..], [1, 2, 3]);
}
