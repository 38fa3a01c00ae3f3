//! `export` and `refit`.

use crate::Folder;

const RUN: &str = "run new.pte --input in0.safetensors";

fn convolution() -> Folder {
    Folder::copy_of("tests/corpus/xnn/conv_batch_norm")
}

#[test]
fn an_export_ends_with_a_table_and_needs_its_data_file() {
    let folder = Folder::copy_of("tests/corpus/separation/xnnpack_portable_xnnpack");
    let (table, _) = folder.run("export model.pt2 --output new.pte --weights new.ptd", 0);
    for words in ["new.pte (", "new.ptd (", "Delegated to XnnpackBackend", "Not delegated:"] {
        assert!(table.contains(words), "{table}");
    }
    folder.run(&format!("{RUN} --data new.ptd"), 0);
    folder.refuses(RUN, "--data new.ptd");
}

#[test]
fn sources_become_methods_even_if_a_path_has_an_equals_sign() {
    let folder = convolution();
    std::fs::copy(folder.path("model.pt2"), folder.path("lr=1.pt2")).unwrap();
    folder.run("export lr=1.pt2 other=model.pt2 --output new.pte", 0);
    assert_eq!(folder.run(RUN, 0).0, folder.run(&format!("{RUN} --method other"), 0).0);
    let (_, error) = folder.run("export lr=1.pt2 model.pt2 --output new.pte", 2);
    assert!(error.contains("both the method `forward`"), "{error}");
}

#[test]
fn a_refused_export_writes_nothing() {
    let folder = convolution();
    let source = std::fs::read(folder.path("model.pt2")).unwrap();
    folder.refuses("export model.pt2 --output ./model.pt2", "is an input");
    folder.refuses("export model.pt2 --output new.pte --weights new.pte", "two different outputs");
    folder.refuses("export model.pt2 --output new.pte --weights nope*=new.ptd", "running_mean");
    folder.refuses("export model.pt2 --output absent/new.pte --weights new.ptd", "does not exist");
    assert!(!folder.path("new.pte").exists() && !folder.path("new.ptd").exists());
    assert_eq!(std::fs::read(folder.path("model.pt2")).unwrap(), source);
}

#[test]
fn only_a_swappable_program_is_refitted_and_only_from_weights_that_fit() {
    let folder = convolution();
    let export = "export model.pt2 --output new.pte --weights new.ptd";
    let refit = "refit new.pte --weights again.ptd --from";
    folder.run(export, 0);
    folder.refuses(&format!("{refit} model.pt2"), "--swappable");

    assert!(folder.run(&format!("{export} --swappable"), 0).1.contains("weight cache"));
    folder.refuses(&format!("{refit} in0.safetensors"), "no names match");
    folder.run(&format!("{refit} model.pt2"), 0);
    let [first, again] =
        ["new", "again"].map(|it| folder.run(&format!("{RUN} --data {it}.ptd"), 0).0);
    assert_eq!(first, again);
}
