//! No tool panics on a damaged file.

use unladen_tests::assert_each;

use crate::*;

#[test]
fn every_tool_takes_or_refuses_damaged_files() {
    let (folder, mut limits) = (Folder::new(), unladen::Limits::default());
    limits.arena_bytes = 16 << 20;
    let mut settings = Settings::new(unladen::stock_registry());
    settings.limits = limits;
    let cases = ["separation", "refit"].into_iter().flat_map(cases);
    assert_each(cases, |case| {
        let (sound, options) = (package(case), options().unchecked(true));
        for (program, data) in case.damaged_copies() {
            let Ok(data) = data.into_iter().map(DataFile::open).collect::<Result<Vec<_>, _>>()
            else {
                continue;
            };
            let damaged = match Package::open(program, data, settings.clone()) {
                Ok(damaged) => damaged,
                Err(error) if error.kind() == unladen::ErrorKind::Panic => return Err(error.into()),
                Err(_) => continue,
            };
            let routes = || [Route::rest(folder.path("model.ptd"))];
            // Each may succeed, since damage can leave a file that is merely another.
            let _ = (
                damaged.check(&options),
                damaged.summary(),
                damaged.dot(None),
                damaged.diff(&sound),
            );
            let _ = damaged.refit(&sound, routes(), &options);
            if damaged.split(folder.path("model.pte"), routes(), &options).is_ok() {
                let data = DataFile::open(folder.path("model.ptd"))?;
                Package::open(folder.path("model.pte"), [data], settings.clone())?;
            }
        }
        Ok(())
    });
}
