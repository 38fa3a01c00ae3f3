//! Storing once what models have in common.

use std::collections::HashSet;
use std::sync::Arc;

use unladen::data::{MemoryMap, NamedDataMap};
use unladen::weights::share;

use crate::*;

/// Shares `cases`, checks that each still passes, and gives the keys of the common file and then
/// those of each private one.
fn shared(cases: &[Case]) -> Vec<Vec<String>> {
    let folder = Folder::new();
    let (common, out) = (folder.path("out/common.ptd"), folder.path("out"));
    let packages = Vec::from_iter(cases.iter().map(package));
    let models = Vec::from_iter(["a", "b", "c", "d"].into_iter().zip(&packages));
    share(&models, &common, &out, &options()).unwrap();

    let mut all = vec![keys(&common)];
    for (case, (name, _)) in cases.iter().zip(models) {
        let private = out.join(format!("{name}.ptd"));
        case.with_files(out.join(format!("{name}.pte")), [&common, &private]).run().unwrap();
        // ExecuTorch refuses a key that is in two files.
        assert!(keys(&private).iter().all(|key| !all[0].contains(key)));
        all.push(keys(&private));
    }
    all
}

#[test]
fn two_adapters_share_their_foundation() {
    let cases = ["lora_rank2", "lora_rank5"].map(separation);
    let [first, second] = cases
        .each_ref()
        .map(|case| HashSet::<_>::from_iter(case.data.iter().flat_map(|path| keys(path))));
    let files = shared(&cases);
    assert_eq!(HashSet::from_iter(files[0].iter().cloned()), &first & &second);
    assert!(files.iter().all(|keys| !keys.is_empty()));
}

#[test]
fn equal_bytes_are_found_under_different_keys() {
    let (named, folder) = (separation("portable_linear"), Folder::new());
    // The same weights, with other names.
    let merged = folder.merge(&named, "merged").unwrap();
    let mut bytes = std::fs::read(&merged.program).unwrap();
    for key in keys(&named.data[0]) {
        let at = bytes.windows(key.len()).position(|window| window == key.as_bytes()).unwrap();
        bytes[at] = b'_';
    }
    // Without its seal, the edited program is like one that another tool wrote.
    let seal = bytes.windows(8).position(|window| window == b"unladen1").unwrap();
    bytes[seal] = 0;
    std::fs::write(&merged.program, bytes).unwrap();

    let count = keys(&named.data[0]).len();
    assert_eq!(Vec::from_iter(shared(&[named, merged]).iter().map(Vec::len)), [2 * count, 0, 0]);
}

#[test]
fn different_bytes_under_one_key_are_kept_apart() {
    let [before, after] = ["retrained_before", "retrained_after"].map(separation);
    let names = keys(&before.data[0]);
    assert_eq!(shared(&[before.clone(), after.clone()]), [vec![], names.clone(), names.clone()]);

    let files = shared(&[before.clone(), after, before]);
    assert_eq!((files[0].len(), &files[1..]), (names.len(), &[vec![], names, vec![]][..]));
}

#[test]
fn a_failure_leaves_nothing_behind() {
    let (case, folder) = (separation("portable_linear"), Folder::new());
    let whole = package(&case);
    let nothing: Arc<dyn NamedDataMap> = Arc::new(MemoryMap::default());
    let lacking = Package::open(&case.program, [nothing.into()], Settings::default()).unwrap();
    let attempt =
        |models: &[_], common| share(models, folder.path(common), folder.path("out"), &options());
    assert_refused(attempt(&[("a", &whole), ("a", &whole)], "common.ptd"), &["two models"]);
    assert_refused(attempt(&[("../a", &whole)], "common.ptd"), &["../a"]);
    assert_refused(attempt(&[("a", &whole), ("b", &lacking)], "common.ptd"), &["missing key"]);
    assert_refused(
        attempt(&[("a", &whole), ("b", &whole)], "out/b.ptd"),
        &["two different outputs"],
    );
    assert_eq!(folder.file_count(), 0);
}
