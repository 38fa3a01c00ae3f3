//! Files round-trip at any alignment, and bad ones are refused for what they are.

#![allow(clippy::unwrap_used)]

use std::collections::{BTreeMap, HashSet};
use std::io::Cursor;

use flatbuffers::FlatBufferBuilder;
use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use unladen_data_map::internal::sha256;
use unladen_data_map::write::{PtdWriter, WriteError, write_safetensors};
use unladen_data_map::{DataError, NamedDataMap, PtdMap, SafetensorsMap, open};
use unladen_schema::{DataHeader, data, legacy_data};
use unladen_tensor::{Bytes, DimOrder, Layout, ScalarType, Source, TensorView};

type Entries = BTreeMap<String, (Vec<u8>, Option<Layout>)>;

fn write_ptd(entries: &Entries) -> Vec<u8> {
    let keys = entries.iter().map(|(key, (_, layout))| (key.len(), *layout));
    let mut writer = PtdWriter::new(Cursor::new(Vec::new()), keys).unwrap();
    for (key, (bytes, layout)) in entries {
        let segment = writer.append_bytes(bytes).unwrap();
        writer.insert(key, &segment, *layout, ["origin"]).unwrap();
    }
    writer.finish([("by".into(), "a test".into())].into()).unwrap().into_inner()
}

fn entries() -> impl Strategy<Value = Entries> {
    let dtype = prop::sample::select(&[ScalarType::U8, ScalarType::F16, ScalarType::I64][..]);
    let order = (0..6_u8).prop_flat_map(|rank| Just(Vec::from_iter(0..rank)).prop_shuffle());
    // Few fill bytes, so that many entries are equal.
    let entry = (dtype, order, vec(0..4_usize, 6), 0..3_u8, any::<bool>());
    let entry = entry.prop_map(|(dtype, order, sizes, fill, typed)| {
        let layout = Layout::new(dtype, &sizes[..order.len()]).unwrap();
        let layout = layout.with_dim_order(DimOrder::new(&order).unwrap()).unwrap();
        (vec![fill; layout.byte_len()], typed.then_some(layout))
    });
    btree_map(".{0,20}", entry, 0..24)
}

proptest! {
    #[test]
    fn a_ptd_round_trips_and_stores_equal_bytes_once(entries in entries(), offset in 0..8_usize) {
        let file = write_ptd(&entries);
        prop_assert_eq!(&file, &write_ptd(&entries));
        let shifted = Bytes::from([vec![0; offset], file.clone()].concat());
        let shifted = shifted.slice(offset, file.len()).unwrap();
        let map = PtdMap::open(shifted.clone()).unwrap();
        let manifest = map.manifest().unwrap().unwrap();
        prop_assert_eq!(map.keys(), Vec::from_iter(entries.keys()));
        prop_assert_eq!(&manifest.metadata["by"], "a test");

        let (mut contents, mut places) = (HashSet::new(), HashSet::new());
        for (key, (bytes, layout)) in &entries {
            let entry = map.require(key).unwrap();
            prop_assert_eq!((&entry.bytes()[..], entry.layout()), (&bytes[..], layout.as_ref()));
            prop_assert_eq!(&manifest.entries[key].sha256, &sha256(bytes));
            let place = entry.bytes().as_ptr().addr() - shifted.as_ptr().addr();
            prop_assert_eq!(place % 128, 0);
            prop_assert_eq!(contents.insert(bytes), places.insert((place, bytes.len())));
        }
    }

    #[test]
    fn a_damaged_ptd_never_panics(entries in entries(), edits in vec((0..900_usize, any::<u8>()), 1..4)) {
        let mut file = write_ptd(&entries);
        let len = file.len();
        edits.into_iter().for_each(|(at, byte)| file[at % len] = byte);
        if let Ok(map) = open(Source::memory(file)) {
            for (_, entry) in map.entries() {
                prop_assert!(entry.layout().is_none_or(|of| of.byte_len() == entry.bytes().len()));
            }
        }
    }
}

#[test]
fn large_chunks_are_hashed_like_small_ones() {
    let bytes = Vec::from_iter((0..3_000_000_u32).map(|i| (i % 251) as u8));
    let mut writer = PtdWriter::new(Cursor::new(Vec::new()), []).unwrap();
    let segment = writer.append(|sink| bytes.chunks(1_400_000).try_for_each(|c| sink.write_all(c)));
    assert_eq!(segment.unwrap().sha256(), sha256(&bytes));
}

#[test]
fn the_writer_refuses_what_a_reader_would() {
    let mut writer = PtdWriter::new(Cursor::new(Vec::new()), []).unwrap();
    let (one, two) = (writer.append_bytes(b"1").unwrap(), writer.append_bytes(b"2").unwrap());
    let floats = Layout::new(ScalarType::F32, [1]).ok();
    writer.insert("w", &one, None, ["a"]).unwrap();
    writer.insert("w", &one, None, ["b"]).unwrap();
    for (key, layout) in [("w", None), ("short", floats), ("unladen.manifest.0", None)] {
        assert!(matches!(writer.insert(key, &two, layout, ["c"]), Err(WriteError::Entry { .. })));
    }
    writer.insert(&"long".repeat(100), &two, None, ["c"]).unwrap();
    assert!(matches!(writer.finish(BTreeMap::new()), Err(WriteError::IndexOverflow { .. })));
}

/// A file around a finished flatbuffer, with 16 bytes of segments that count up from 0.
fn wrap(builder: &FlatBufferBuilder<'_>) -> Source {
    let mut file = DataHeader::splice(builder.finished_data(), 512, 16);
    file.resize(512, 0);
    file.extend(0..16);
    Source::memory(file).named("w.ptd")
}

/// A file whose one entry is `floats` numbers in a segment of 16 bytes.
fn handmade(version: u32, floats: i32, segment: u32) -> Source {
    let builder = &mut FlatBufferBuilder::new();
    let sizes = Some(builder.create_vector(&[floats]));
    let args = data::LayoutArgs { scalar_type: 6, sizes, dim_order: None };
    let layout = Some(data::Layout::create(builder, &args));
    let key = Some(builder.create_string("w"));
    let entry = data::Entry::create(builder, &data::EntryArgs { key, segment, layout });
    let segment = data::Segment::create(builder, &data::SegmentArgs { offset: 0, size: 16 });
    let segments = Some(builder.create_vector(&[segment]));
    let entries = Some(builder.create_vector(&[entry]));
    let root = data::DataFile::create(builder, &data::DataFileArgs { version, segments, entries });
    data::finish_data_file_buffer(builder, root);
    wrap(builder)
}

#[test]
fn the_layout_of_executorch_0_6_is_read() {
    let builder = &mut FlatBufferBuilder::new();
    let args = legacy_data::TensorArgs {
        key: Some(builder.create_string("w")),
        sizes: Some(builder.create_vector(&[3])),
        offset: 8,
        ..Default::default()
    };
    let tensor = legacy_data::Tensor::create(builder, &args);
    let args = legacy_data::SegmentArgs { offset: 0, size: 16 };
    let segment = legacy_data::Segment::create(builder, &args);
    let args = legacy_data::DataFileArgs {
        alignment: 16,
        tensors: Some(builder.create_vector(&[tensor])),
        segments: Some(builder.create_vector(&[segment])),
        ..Default::default()
    };
    let root = legacy_data::DataFile::create(builder, &args);
    legacy_data::finish_data_file_buffer(builder, root);
    assert_eq!(open(wrap(builder)).unwrap().require("w").unwrap().bytes()[..], [8, 9, 10]);
}

#[test]
fn bad_files_are_refused_for_what_they_are() {
    assert!(open(handmade(0, 4, 0)).is_ok());
    let named = |bytes: &[u8]| Source::memory(bytes.to_vec()).named("w.ptd");
    for (source, reason) in [
        (handmade(1, 4, 0), "format version is 1"),
        (handmade(0, 5, 0), "f32[5] needs 20 bytes, but there are 16"),
        (handmade(0, -1, 0), "size -1 is negative"),
        (handmade(0, 4, 1), "in segment 1, but there are only 1"),
        (named(b"\x1c\0\0\0ET12"), "this is a program"),
        (named(b"version https://git-lfs.github.com/spec/v1\n"), "git lfs pull"),
        (named(b"\x02\0\0\0\0\0\0\0{]"), "header is invalid"),
        (named(b"\x02\0\0\0\0\0\0\0{}x"), "1 bytes follow"),
        (named(b""), "empty file"),
    ] {
        let message = open(source).unwrap_err().to_string();
        assert!(message.starts_with("w.ptd") && message.contains(reason), "{message}");
    }
}

fn safetensors() -> Vec<u8> {
    let image = TensorView::new(&[1.0_f32, 10.0, 2.0, 20.0], [1, 2, 1, 2]).unwrap();
    let image = image.with_dim_order(DimOrder::CHANNELS_LAST).unwrap();
    let tensors = [("odd", TensorView::new(&[7_u8], [1]).unwrap()), ("image", image)];
    let mut file = Vec::new();
    write_safetensors(&mut file, tensors, &[("tied".into(), "odd".into())].into()).unwrap();
    file
}

#[test]
fn safetensors_are_written_row_major_and_found_by_tied_names() {
    let map = SafetensorsMap::open(Source::memory(safetensors())).unwrap();
    assert_eq!(map.keys(), ["image", "odd"]);
    let image = map.require("image").unwrap();
    assert_eq!(*image.bytes(), Bytes::from_vec(vec![1.0_f32, 2.0, 10.0, 20.0]));
    assert_eq!(image.layout(), Layout::new(ScalarType::F32, [1, 2, 1, 2]).ok().as_ref());
    assert_eq!(map.require("tied").unwrap().bytes()[..], [7]);
}

#[test]
fn a_cut_file_is_refused_with_both_sizes() {
    for file in [write_ptd(&[("w".into(), (vec![1; 9], None))].into()), safetensors()] {
        for len in 9..file.len() {
            match open(Source::memory(file[..len].to_vec())) {
                Err(DataError::Truncated { needed, available, .. }) => {
                    assert!(available == len as u64 && needed > available);
                }
                other => panic!("{len} bytes: {other:?}"),
            }
        }
    }
}
