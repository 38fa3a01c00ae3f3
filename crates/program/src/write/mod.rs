//! Turns methods into a `.pte` that ExecuTorch loads too.
//!
//! ExecuTorch reads many optional fields without checking, so every list and string is written
//! even if it is empty.

mod method;
mod storage;
mod value;

use std::collections::BTreeMap;
use std::io::{self, BufWriter, Write};

use flatbuffers::{FlatBufferBuilder, ForwardsUOffset, Push, Vector, WIPOffset};
use unladen_data_map::internal::Sealer;
use unladen_schema::{FORMAT_VERSION, ProgramHeader, program as wire};
use unladen_tensor::Bytes;

use crate::model::Method;
use storage::Storage;

type Tables<'a, T> = WIPOffset<Vector<'a, ForwardsUOffset<T>>>;

/// Writes a program to `sink`, from start to end and without copying a constant or a blob.
///
/// Equal bytes are stored once, and equal arguments give an equal file. What the format cannot
/// hold is an [`io::ErrorKind::InvalidInput`].
pub fn write(
    methods: &[Method],
    named_data: &BTreeMap<String, Bytes>,
    sink: impl Write,
) -> io::Result<()> {
    let mut encoder = Encoder { builder: FlatBufferBuilder::new(), storage: Storage::default() };
    let methods = encoder.tables(methods, Encoder::method)?;
    let named_data = encoder.tables(named_data, |encoder, (key, bytes)| {
        let key = Some(encoder.builder.create_string(key));
        let args = wire::NamedSegmentArgs { key, segment: encoder.storage.segment(bytes) };
        Ok(wire::NamedSegment::create(&mut encoder.builder, &args))
    })?;

    let Encoder { mut builder, storage } = encoder;
    let args = wire::ProgramArgs {
        version: FORMAT_VERSION,
        methods: Some(methods),
        named_data: Some(named_data),
        ..storage.describe(&mut builder)
    };
    let root = wire::Program::create(&mut builder, &args);
    wire::finish_program_buffer(&mut builder, root);

    let mut head = ProgramHeader::splice(builder.finished_data(), storage.len());
    let mut sealer = Sealer::default();
    storage.write(&mut sealer)?;
    let sums = sealer.finish(&mut head);

    let mut sink = BufWriter::new(sink);
    sink.write_all(&head)?;
    storage.write(&mut sink)?;
    sink.write_all(&sums)?;
    sink.flush()
}

struct Encoder<'a> {
    builder: FlatBufferBuilder<'a>,
    storage: Storage<'a>,
}

impl<'a> Encoder<'a> {
    fn tables<I, T>(
        &mut self,
        items: impl IntoIterator<Item = I>,
        mut encode: impl FnMut(&mut Self, I) -> io::Result<WIPOffset<T>>,
    ) -> io::Result<Tables<'a, T>> {
        let tables: io::Result<Vec<_>> = items.into_iter().map(|item| encode(self, item)).collect();
        Ok(self.builder.create_vector(&tables?))
    }

    fn numbers<T: TryFrom<usize> + Push>(
        &mut self,
        numbers: &[usize],
    ) -> io::Result<WIPOffset<Vector<'a, T::Output>>> {
        let numbers: io::Result<Vec<T>> = numbers.iter().map(|&number| narrow(number)).collect();
        Ok(self.builder.create_vector(&numbers?))
    }

    fn longs(&mut self, numbers: &[usize]) -> io::Result<WIPOffset<Vector<'a, wire::Long>>> {
        let long = |&number: &usize| narrow(number).map(wire::Long::new);
        let longs: io::Result<Vec<_>> = numbers.iter().map(long).collect();
        Ok(self.builder.create_vector(&longs?))
    }
}

fn narrow<T: TryFrom<usize>>(number: usize) -> io::Result<T> {
    T::try_from(number).map_err(|_| invalid(format!("{number} is too large for a program to hold")))
}

fn invalid(reason: String) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidInput, reason)
}
