//! The caller's memory: inputs that are read in place, buffers for outputs, and state by name.

use std::sync::Mutex;

use unladen::backend::{Args, FnOperator, Parameters, Profile, RunContext};
use unladen::data::NamedDataMap;
use unladen::export::graph::{Builder, Op};
use unladen::export::{Export, XnnPartitioner, sizes};
use unladen::{
    CallOptions, CancelToken, ErrorKind, Layout, Module, ModuleBuilder, OutputBuffer, Result,
    ScalarType, Source, Tensor, TensorView,
};
use unladen_tests::{Case, assert_each, cases};

/// `(atan(x), 2x + total)` for up to four pairs, where the state `total` adds up their sums.
fn accumulator(keeps_state: bool) -> ModuleBuilder {
    let b = Builder::new();
    let x = b.input("x", ScalarType::F32, sizes![b.dynamic(1..=4), 2]).unwrap();
    b.output("angles", b.unary(Op::Atan, x).unwrap());
    let mut y = b.mul(x, 2.0).unwrap();
    if keeps_state {
        let total = b.zeroed_state("total", ScalarType::F32, &[2]).unwrap();
        b.update(total, b.add(total, b.sum(x, &[0], false).unwrap()).unwrap()).unwrap();
        y = b.add(y, total).unwrap();
    }
    b.output("y", y);
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("model.pte");
    let export = Export::new(b.finish("forward").unwrap()).partitioner(XnnPartitioner::default());
    export.write(&path).unwrap();
    Module::builder(Source::memory(std::fs::read(path).unwrap()))
}

fn pairs(values: &[f32]) -> TensorView<'_> {
    TensorView::new(values, [values.len() / 2, 2]).unwrap()
}

#[test]
fn steps_read_the_caller_s_input_and_write_the_caller_s_output() {
    static SEEN: Mutex<Vec<[usize; 2]>> = Mutex::new(Vec::new());
    fn spy(args: &Args<'_>, _: &mut RunContext<'_>) -> Result<()> {
        let input = args.tensor(0)?;
        let mut output = args.output(1, input.shape())?;
        output.copy_from(&input)?;
        SEEN.lock()
            .unwrap()
            .push([input.bytes().as_ptr().addr(), output.bytes_mut().as_ptr().addr()]);
        Ok(())
    }
    let builder =
        accumulator(false).operator("aten::atan.out", FnOperator::new(Parameters::out(1), spy));
    let mut session = builder.open().unwrap().session();
    let input = [1.0, 2.0, 3.0, 4.0];
    let mut call = |input: TensorView<'_>, memory: &mut [f32]| {
        let mut buffers = [OutputBuffer::new(0, memory)];
        let options = CallOptions::new().output_buffers(&mut buffers);
        let outputs = session.run_with("forward", [input], options).unwrap();
        assert_eq!(outputs.get(0).unwrap().as_slice::<f32>().unwrap(), [1.0, 2.0, 3.0, 4.0]);
        assert_eq!(outputs.get(1).unwrap().as_slice::<f32>().unwrap(), [2.0, 4.0, 6.0, 8.0]);
        assert_eq!(memory[..4], [1.0, 2.0, 3.0, 4.0]);
        let [read, written] = SEEN.lock().unwrap().pop().unwrap();
        [read == input.bytes().as_ptr().addr(), written == memory.as_ptr().addr()]
    };
    assert_eq!(call(pairs(&input), &mut [0.0; 8]), [true, true]);

    // A misaligned input is copied in, and an output without room for its bound is copied out.
    let mut words = [0_u32; 5];
    let bytes = &mut bytemuck::cast_slice_mut::<u32, u8>(&mut words)[1..17];
    bytes.copy_from_slice(bytemuck::cast_slice(&input));
    let misaligned = TensorView::from_bytes(Layout::new(ScalarType::F32, [2, 2]).unwrap(), bytes);
    assert_eq!(call(misaligned.unwrap(), &mut [0.0; 4]), [false, false]);
}

#[test]
fn a_buffer_that_does_not_suit_is_refused() {
    let method = accumulator(false).open().unwrap().method("forward").unwrap();
    let refusal = |buffers: &mut [OutputBuffer<'_>]| {
        let options = CallOptions::new().output_buffers(buffers);
        let error = method.run_with([pairs(&[1.0; 4])], options).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidInput);
        error.to_string()
    };
    let short = refusal(&mut [OutputBuffer::new(1, &mut [0.0_f32; 3])]);
    assert!(short.ends_with("output 1 has 12 bytes, but f32[2, 2] takes 16"), "{short}");
    assert!(refusal(&mut [OutputBuffer::new(1, &mut [0_i32; 8])]).contains("holds i32"));
    assert!(refusal(&mut [OutputBuffer::new(2, &mut [0.0_f32; 8])]).contains("is too many"));
    let mut memory = [[0.0_f32; 8]; 2];
    assert!(refusal(&mut memory.each_mut().map(|it| OutputBuffer::new(0, it))).contains("twice"));
}

#[test]
fn options_go_together() {
    let method = accumulator(false).open().unwrap().method("forward").unwrap();
    let (token, profile) = (CancelToken::new(), Profile::default());
    let mut memory = [0.0_f32; 8];
    let mut buffers = [OutputBuffer::new(1, &mut memory)];
    let call = |buffers: &mut [OutputBuffer<'_>]| {
        let options = CallOptions::new().cancel_token(&token).profile(&profile);
        method.run_with([pairs(&[0.0, 3.0])], options.output_buffers(buffers))
    };
    assert_eq!(call(&mut buffers).unwrap().len(), 1);
    assert_eq!(buffers[0].view().unwrap().as_slice::<f32>().unwrap(), [0.0, 6.0]);
    token.cancel();
    assert_eq!(call(&mut buffers).unwrap_err().kind(), ErrorKind::Cancelled);
    assert!(buffers[0].view().is_none());
    let names: Vec<_> = profile.into_events().into_iter().map(|event| event.name).collect();
    assert!(
        ["aten::atan.out", "engine::Multiply"].iter().all(|it| names.contains(&it.to_string()))
    );
}

#[test]
fn every_case_gives_its_outputs_in_the_caller_s_buffers() {
    let cases = ["flow", "nets"].into_iter().flat_map(cases).filter(|case| case.refuse.is_none());
    assert_each(cases, |case: &Case| {
        let module = case.builder().open()?;
        let run = &case.runs[0];
        let mut memory = vec![vec![0_u64; 1 << 16]; module.signature(&run.method)?.outputs().len()];
        let mut buffers: Vec<_> = (memory.iter_mut().enumerate())
            .map(|(position, it)| OutputBuffer::from_bytes(position, bytemuck::cast_slice_mut(it)))
            .collect();
        let options = CallOptions::new().output_buffers(&mut buffers);
        module.session().run_with(&run.method, &case.first_inputs(), options)?;
        let outputs: Vec<Tensor> =
            buffers.iter().map(|it| it.view().unwrap().to_tensor().unwrap()).collect();
        case.check_outputs(&run.calls[0], &outputs)
    });
}

#[test]
fn state_is_read_written_saved_and_restored_by_name() -> Result<()> {
    let module = accumulator(true).open()?;
    let state = module.method("forward")?.state().to_vec();
    assert_eq!(Vec::from_iter(state.iter().map(|it| &*it.name)), ["total"]);
    let mut session = module.session();
    assert_eq!(session.state("forward", "total")?.as_slice::<f32>()?, [0.0, 0.0]);
    session.run("forward", [pairs(&[1.0, 2.0, 3.0, 4.0])])?;
    assert_eq!(session.state("forward", "total")?.as_slice::<f32>()?, [4.0, 6.0]);

    let saved = session.save_state("forward")?;
    assert_eq!(saved.keys(), ["total"]);
    session.state_mut("forward", "total")?.as_slice_mut::<f32>()?.fill(100.0);
    let y = |session: &mut unladen::Session| -> Result<Vec<f32>> {
        Ok(session.run("forward", [pairs(&[0.0, 0.0])])?.to_tensors()?[1].as_slice()?.to_vec())
    };
    assert_eq!(y(&mut session)?, [100.0, 100.0]);
    let mut other = module.session();
    other.restore_state("forward", &saved)?;
    assert_eq!(y(&mut other)?, [4.0, 6.0]);

    let error = other.state("forward", "sum").unwrap_err();
    assert!(error.to_string().ends_with(r#"it has no state "sum", only ["total"]"#), "{error}");
    let mut wrong = unladen::data::MemoryMap::new("wrong");
    assert!(other.restore_state("forward", &wrong).is_err());
    wrong.insert_tensor("total", Tensor::new(vec![1.0_f32; 3], [3])?);
    assert_eq!(other.restore_state("forward", &wrong).unwrap_err().kind(), ErrorKind::DataMismatch);
    assert_eq!(y(&mut other)?, [4.0, 6.0]);
    Ok(())
}

#[test]
fn state_that_its_exporter_did_not_name_is_saved_too() {
    assert_each(["flow/kv_cache", "flow/buffer_initialized"].map(Case::load), |case| {
        let module = case.builder().open()?;
        let run = &case.runs[0];
        let mut saved = module.session().save_state(&run.method)?;
        for call in &run.calls {
            let mut session = module.session();
            session.restore_state(&run.method, &saved)?;
            let inputs = unladen_tests::read_tensors(&call.input);
            case.check_outputs(call, &session.run(&run.method, &inputs)?.to_tensors()?)?;
            saved = session.save_state(&run.method)?;
        }
        Ok(())
    });
}
