//! Adds an operator, exports a program that calls it, and runs that.
//!
//! `cargo run --example custom_operator`

use unladen::backend::{Args, FnOperator, Parameters, RunContext};
use unladen::export::Export;
use unladen::export::graph::{Arg, Builder, CustomOp};
use unladen::{Error, Module, ScalarType, TensorView};

/// `acme::round_to.out(Tensor self, float step, *, Tensor(a!) out)`
fn round_to(args: &Args<'_>, _: &mut RunContext<'_>) -> unladen::Result<()> {
    let (input, step) = (args.tensor(0)?, args.double(1)? as f32);
    if step <= 0.0 {
        return Err(Error::invalid_argument(format!("the step is {step}, but must be above 0")));
    }
    let mut output = args.output(2, input.shape())?;
    for (to, from) in output.as_slice_mut::<f32>()?.iter_mut().zip(input.as_slice::<f32>()?) {
        *to = (from / step).round() * step;
    }
    Ok(())
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let b = Builder::new();
    let x = b.input("x", ScalarType::F32, [3])?;
    let op = CustomOp::new("acme::round_to", "out");
    b.output("y", b.custom(op, vec![Arg::Value(x), Arg::Float(0.5)], vec![b.tensor(x)?])?[0]);
    let folder = tempfile::tempdir()?;
    let program = folder.path().join("model.pte");
    Export::new(b.finish("forward")?).write(&program)?;

    let module = Module::builder(&program)
        .operator("acme::round_to.out", FnOperator::new(Parameters::out(2), round_to))
        .open()?;
    let outputs = module.method("forward")?.run([TensorView::new(&[0.2_f32, 0.7, 1.9], [3])?])?;
    let rounded = outputs[0].as_slice::<f32>()?;
    println!("{rounded:?}");
    assert_eq!(rounded, [0.0, 0.5, 2.0]);
    Ok(())
}

#[test]
fn the_example_runs() {
    main().unwrap();
}
