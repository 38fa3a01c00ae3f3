//! Describing and drawing files.

use unladen_tests::assert_each;

use crate::*;

#[test]
fn every_byte_of_every_file_is_accounted_for() {
    assert_each(runnable(), |case| {
        let program = package(case).summary()?;
        assert_eq!(program.regions.iter().map(|it| it.bytes).sum::<u64>(), program.bytes);
        assert!(program.methods.iter().flat_map(|it| &it.keys).all(|key| key.file.is_some()));
        for path in &case.data {
            let data = DataFile::open(path)?.summary();
            assert_eq!(data.regions.iter().map(|it| it.bytes).sum::<u64>(), path.metadata()?.len());
        }
        Ok(package(case).dot(None).map(drop)?)
    });
}

#[test]
fn a_summary_says_what_each_backend_runs_and_where_weights_lie() {
    let summary = package(&separation("xnnpack_constants_in_blob")).summary().unwrap();
    let partition = &summary.methods[0].partitions[0];
    assert_eq!(partition.backend.as_deref(), Some("XnnpackBackend"));
    assert!(partition.operations.contains_key("FullyConnected"));
    assert_eq!(summary.regions[0].name, "constants inside blobs");

    let summary = package(&separation("refuse_unknown_backend")).summary().unwrap();
    assert_eq!(summary.methods[0].unavailable, ["AcmeNpuBackend"]);
}

#[test]
fn a_summary_finds_the_state_of_a_program_that_does_not_name_it() {
    let state = |name| {
        let summary = package(&unladen_tests::Case::load(name)).summary().unwrap();
        Vec::from_iter(summary.methods[0].state.iter().map(|tensor| tensor.r#type.clone()))
    };
    assert_eq!(state("llm/cached_attention"), ["f32[2, 8, 2, 8]"; 2]);
    assert_eq!(state("xnn/conv"), [""; 0]);
}

#[test]
fn a_drawing_connects_each_weight_with_its_file() {
    let package = package(&separation("two_files"));
    let dot = package.dot(Some("forward")).unwrap();
    for layer in ["first", "second"] {
        assert!(dot.contains(&format!("{layer}.ptd\\n{layer}.weight: f32[")), "{dot}");
    }
    assert!(dot.contains("m0_in0 -> ") && dot.contains(" -> m0_out0;"), "{dot}");
    assert_refused(package.dot(Some("backward")), &["no method"]);
}
