//! Damaged files give an error or the right answer, never another one.

use unladen::data::DataError;
use unladen::export::{Constant, Export};
use unladen::{ErrorKind, Module, Source, Tensor};

use crate::support::*;

/// A weight for the data file, one that stays in the program, a literal, and state.
fn small_model() -> Export {
    Export::new(method("forward", &[2, 3], |b, x| {
        let weight = b.constant(parameter("weight", &numbers(1, 12), &[4, 3]));
        let bias = b.constant(parameter("bias", &numbers(2, 4), &[4]));
        let gain = b.constant(Constant::from_slice(&numbers(3, 4), &[4])?);
        let total = b.state("total", Constant::from_slice(&numbers(4, 8), &[2, 4])?);
        let sum = b.add(total, b.mul(b.linear(x, weight, Some(bias))?, gain)?)?;
        b.update(total, sum)?;
        Ok(vec![sum])
    }))
}

/// The bytes of the program and of its data file.
fn small_files(backend: Backend) -> [Vec<u8>; 2] {
    let folder = Folder::new();
    let export = backend.add_to(small_model()).weights(folder.matching("weight", "model.ptd"));
    export.write(folder.path("model.pte")).unwrap();
    [folder.read("model.pte"), folder.read("model.ptd")]
}

fn open([program, data]: [Vec<u8>; 2], unchecked: bool) -> unladen::Result<Module> {
    let builder = Module::builder(Source::memory(program).named("model.pte"));
    builder.data(Source::memory(data).named("model.ptd")).threads(1).unchecked(unchecked).open()
}

fn first_answer(module: &Module, input: &Tensor) -> unladen::Result<Vec<u8>> {
    let mut session = module.session();
    let outputs = session.run("forward", [input])?;
    Ok(outputs.iter().flat_map(|output| output.bytes().to_vec()).collect())
}

fn flip_start_of(values: &[f32], file: &mut [u8]) {
    let wanted: &[u8] = bytemuck::cast_slice(values);
    let at = file.windows(wanted.len()).position(|bytes| bytes == wanted).unwrap();
    file[at + 2] ^= 0x10;
}

#[test]
fn every_flipped_bit_gives_an_error_or_the_same_answer() {
    let input = tensor(&numbers(5, 6), &[2, 3]);
    let answer = |files| first_answer(&open(files, false)?, &input);
    for backend in Backend::ALL {
        let files = small_files(backend);
        let expected = answer(files.clone()).unwrap();
        for which in 0..2 {
            for bit in 0..files[which].len() * 8 {
                let mut damaged = files.clone();
                damaged[which][bit / 8] ^= 1 << (bit % 8);
                match answer(damaged) {
                    Ok(found) => assert!(found == expected, "{backend:?}, file {which}, bit {bit}"),
                    Err(error) => assert_ne!(error.kind(), ErrorKind::Panic, "{error}"),
                }
            }
        }
    }
}

#[test]
fn a_damaged_weight_is_named_by_each_call_and_not_before() {
    let input = tensor(&numbers(5, 6), &[2, 3]);
    for backend in Backend::ALL {
        let mut files = small_files(backend);
        let expected = first_answer(&open(files.clone(), false).unwrap(), &input).unwrap();
        flip_start_of(&numbers(1, 12), &mut files[1]);

        let module = open(files.clone(), false).unwrap();
        module.method("forward").unwrap();
        for _ in 0..2 {
            let error = first_answer(&module, &input).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Malformed);
            let Some(DataError::WrongChecksum { file, .. }) = error.downcast_ref() else {
                panic!("{error}");
            };
            assert_eq!(file, "model.ptd");
        }
        assert_ne!(first_answer(&open(files, true).unwrap(), &input).unwrap(), expected);
    }
}

#[test]
fn a_file_whose_tail_is_zeros_is_refused_at_open() {
    for backend in Backend::ALL {
        for which in 0..2 {
            let mut files = small_files(backend);
            let len = files[which].len();
            files[which][len / 2..].fill(0);
            assert_eq!(open(files, false).unwrap_err().kind(), ErrorKind::Malformed);
        }
    }
}

#[test]
fn a_table_is_verified_only_where_it_is_looked_up() {
    const ROWS: usize = 256;
    const WIDTH: usize = 1024;
    let values = numbers(1, ROWS * WIDTH);
    let row = |number: usize| &values[number * WIDTH..][..WIDTH];
    for is_tied in [false, true] {
        let folder = Folder::new();
        folder.export(Backend::Xnn.add_to(Export::new(method("forward", &[1], |b, x| {
            let table = b.constant(parameter("table", &values, &[ROWS, WIDTH]));
            let rows = b.embedding(table, x)?;
            Ok(vec![if is_tied { b.linear(rows, table, None)? } else { rows }])
        }))));
        let mut files = [folder.read("model.pte"), folder.read("model.ptd")];
        flip_start_of(&row(200)[..4], &mut files[1]);
        let module = open(files, false).unwrap();
        let look_up = |number: usize| first_answer(&module, &tensor(&[number as f32], &[1]));

        assert_eq!(look_up(200).unwrap_err().kind(), ErrorKind::Malformed);
        match look_up(3) {
            Ok(found) => assert!(!is_tied && found == bytemuck::cast_slice::<_, u8>(row(3))),
            Err(error) => assert!(is_tied, "{error}"),
        }
    }
}
