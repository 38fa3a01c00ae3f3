//! Comparing data files, and programs.

use unladen::Module;
use unladen::weights::Change;
use unladen_tests::read_tensors;

use crate::*;

fn open(path: &Path) -> DataFile {
    DataFile::open(path).unwrap()
}

#[test]
fn changed_entries_have_their_largest_difference_and_make_an_overlay() {
    let (old, new) = (digits("digits.ptd"), digits("retrained.safetensors"));
    let (files, folder) = ([open(&old), open(&new)], Folder::new());
    let diff = files[0].diff(&files[1], None).unwrap();
    assert_eq!((diff.entries().len(), diff.unchanged()), (2, 4));
    for entry in diff.entries() {
        let [a, b] = [&old, &new].map(|path| {
            let entry = unladen::data::open(path).unwrap().require(&entry.key).unwrap();
            bytemuck::pod_collect_to_vec::<u8, f32>(entry.bytes())
        });
        let expected =
            a.iter().zip(b).map(|(&a, b)| (f64::from(a) - f64::from(b)).abs()).fold(0.0, f64::max);
        assert!(
            matches!(entry.change, Change::Changed { largest_difference, .. } if largest_difference == Some(expected))
        );
    }

    diff.write_overlay(folder.path("head.ptd"), &options()).unwrap();
    assert_eq!(keys(&folder.path("head.ptd")), ["head.bias", "head.weight"]);
    let module = |weights| Module::builder(digits("digits.pte")).data(weights).open().unwrap();
    let image = read_tensors(digits("seven.safetensors"));
    let result =
        |module: Module| module.method("forward").unwrap().run(&image).unwrap()[0].bytes().clone();
    assert_eq!(
        result(module(&old).with_overlay(folder.path("head.ptd")).unwrap()),
        result(module(&new))
    );
}

#[test]
fn what_no_overlay_can_express_is_listed_and_refused() {
    let folder = Folder::new();
    let data = |name| open(&Case::load(name).data[0]);
    let (shape, dtype) =
        (data("separation/refuse_wrong_shape"), data("separation/refuse_wrong_dtype"));
    let diff = shape.diff(&dtype, None).unwrap();
    let Change::Reshaped { from, to, .. } = &diff.entries()[0].change else { panic!("{diff:?}") };
    assert_eq!([from, to], ["f32[11, 5]", "f64[5, 11]"]);
    assert_refused(diff.write_overlay(folder.path("a.ptd"), &options()), &["proj.weight"]);

    let (before, after) = (data("refit/float_before"), data("refit/float_after"));
    let diff = before.diff(&after, None).unwrap();
    let added = diff.entries().iter().filter(|entry| matches!(entry.change, Change::Added { .. }));
    assert_eq!((added.count(), diff.entries().len()), (4, 8));
    assert_refused(
        diff.write_overlay(folder.path("a.ptd"), &options()),
        &["a refit matches them up"],
    );
}

#[test]
fn programs_differ_where_their_graphs_or_constants_do() {
    let diff = |a, b| package(&Case::load(a)).diff(&package(&Case::load(b)));
    assert_eq!(diff("separation/retrained_before", "separation/retrained_after"), []);

    let keys = diff("refit/float_before", "refit/float_after");
    assert!(
        keys.len() == 8 && keys.iter().all(|it| it.place.contains("delegate 0, constant")),
        "{keys:?}"
    );

    let methods = diff("refit/float_before", "separation/xnnpack_linear");
    assert!(methods.iter().any(|it| it.place == "method \"encode\"" && it.to.is_none()));
    assert!(methods.iter().any(|it| it.place.starts_with("method \"forward\", delegate 0, node")));
}
