//! Files that change while they are mapped.

use std::fs::{self, File};
use std::io::{Seek, SeekFrom, Write};
use std::path::Path;

use unladen::export::{Constant, Export};
use unladen::{ErrorKind, Module, Session, Source};

use crate::support::*;

const FILES: [&str; 2] = ["model.pte", "model.ptd"];

/// `x · weightᵀ + offsets`, where the weight is in the data file and the offsets in the program.
fn export(backend: Backend) -> (Folder, Module) {
    let model = method("forward", &[1, 3], |b, x| {
        let weight = b.constant(parameter("weight", &numbers(1, 12), &[4, 3]));
        let offsets = b.state("offsets", Constant::from_slice(&numbers(2, 4), &[1, 4])?);
        b.update(offsets, b.mul(offsets, 1.0)?)?;
        Ok(vec![b.add(b.linear(x, weight, None)?, offsets)?])
    });
    let folder = Folder::new();
    let (module, _) = folder.export(backend.add_to(Export::new(model)));
    (folder, module)
}

fn try_call(session: &mut Session) -> unladen::Result<()> {
    let x = numbers(3, 3);
    let outputs = session.run("forward", [&tensor(&x, &[1, 3])])?;
    let expected = plain_linear(&x, &numbers(1, 12), &numbers(2, 4));
    assert_close(outputs.get(0).unwrap().as_slice().unwrap(), &expected);
    Ok(())
}

/// Writes a zero over the first of `values`, in place.
fn overwrite(path: &Path, values: &[f32]) -> File {
    let wanted: &[u8] = bytemuck::cast_slice(values);
    let contents = fs::read(path).unwrap();
    let at = contents.windows(wanted.len()).position(|bytes| bytes == wanted).unwrap();
    let mut file = File::options().write(true).open(path).unwrap();
    file.seek(SeekFrom::Start(at as u64)).unwrap();
    file.write_all(&[0; 4]).unwrap();
    file
}

#[track_caller]
fn assert_changed(outcome: unladen::Result<impl Sized>, name: &str) {
    let error = outcome.err().expect("a refusal");
    assert_eq!(error.kind(), ErrorKind::FileChanged, "{error}");
    assert!(error.to_string().contains(name), "{error}");
}

#[test]
fn a_file_that_is_written_to_fails_every_later_call() {
    for backend in Backend::ALL {
        for (name, values) in FILES.into_iter().zip([numbers(2, 4), numbers(1, 12)]) {
            let (folder, module) = export(backend);
            let mut session = module.session();
            try_call(&mut session).unwrap();
            overwrite(&folder.path(name), &values);
            assert_changed(try_call(&mut session), name);
            assert_changed(try_call(&mut module.session()), name);
        }
    }
}

#[cfg(unix)]
#[test]
fn a_file_that_is_cut_is_not_read_at_any_stage() {
    for backend in Backend::ALL {
        for name in FILES {
            let (folder, unprepared) = export(backend);
            let prepared = folder.open("model.pte", &["model.ptd"]);
            let mut session = prepared.session();
            try_call(&mut session).unwrap();

            File::create(folder.path(name)).unwrap();
            assert_changed(unprepared.method("forward"), name);
            assert_changed(unprepared.requirements("forward"), name);
            assert_changed(try_call(&mut prepared.session()), name);
            assert_changed(try_call(&mut session), name);
        }
    }
}

#[cfg(unix)]
#[test]
fn a_write_that_puts_the_old_time_back_is_found_by_the_checksums() {
    let (folder, module) = export(Backend::Xnn);
    let mut session = module.session();
    try_call(&mut session).unwrap();
    let path = folder.path("model.ptd");
    let modified = path.metadata().unwrap().modified().unwrap();
    overwrite(&path, &numbers(1, 12)).set_modified(modified).unwrap();
    assert!(try_call(&mut session).unwrap_err().to_string().contains("model.ptd"));
}

#[cfg(unix)]
#[test]
fn renaming_deleting_and_chmod_are_no_change() {
    use std::os::unix::fs::PermissionsExt;

    let (folder, module) = export(Backend::Xnn);
    let mut session = module.session();
    try_call(&mut session).unwrap();
    for name in FILES {
        let path = folder.path(name);
        let moved = folder.path("moved");
        fs::set_permissions(&path, fs::Permissions::from_mode(0o400)).unwrap();
        try_call(&mut session).unwrap();
        fs::rename(&path, &moved).unwrap();
        fs::write(&path, "another file").unwrap();
        try_call(&mut session).unwrap();
        fs::rename(&path, &moved).unwrap();
        try_call(&mut session).unwrap();
        fs::remove_file(&moved).unwrap();
        try_call(&mut module.session()).unwrap();
    }
}

#[test]
fn a_private_copy_outlives_any_change() {
    let (folder, _) = export(Backend::Xnn);
    let [program, data] = FILES.map(|name| Source::read(folder.path(name)));
    let module = Module::builder(program).data(data).open().unwrap();
    for name in FILES {
        File::create(folder.path(name)).unwrap();
    }
    try_call(&mut module.session()).unwrap();
}
