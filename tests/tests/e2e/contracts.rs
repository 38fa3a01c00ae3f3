//! Inputs are held to what the graph was exported for.

use std::fs;

use serde::Deserialize;
use unladen::export::graph::Builder;
use unladen::export::{Export, pt2, sizes};
use unladen::{ErrorKind, Method, Port, ScalarType, Tensor};
use unladen_tests::{Case, Outcome, assert_each, cases};

use crate::support::*;

/// What PyTorch's exported program did with one call that `scripts/sources/verdicts.py` drew.
#[derive(Debug, Deserialize)]
struct Verdict {
    inputs: Vec<Input>,
    /// The shape of each output and a sum of its elements, unless the call was refused.
    outputs: Option<Vec<(Vec<usize>, Option<f64>)>>,
}

#[derive(Debug, Deserialize)]
#[serde(untagged)]
enum Input {
    Integer(i64),
    Shape(Vec<usize>),
}

fn elements() -> impl Iterator<Item = f32> {
    (0..).map(|index| (index * 7 % 11 - 4) as f32 / 4.0)
}

impl Input {
    fn to_tensor(&self) -> Tensor {
        match self {
            &Self::Integer(number) => Tensor::new(vec![number], []).unwrap(),
            Self::Shape(shape) => {
                tensor(&Vec::from_iter(elements().take(shape.iter().product())), shape)
            }
        }
    }

    /// The one bound that is ours alone: a size starts at 1 unless the archive says 0.
    fn is_too_empty_for(&self, port: &Port) -> bool {
        let Self::Shape(shape) = self else { return false };
        shape.iter().zip(&port.ranges).any(|(&size, range)| size == 0 && *range.start() > 0)
    }
}

fn weighted_sum(output: &Tensor) -> f64 {
    let values: Vec<f64> = match output.dtype() {
        ScalarType::F32 => output.as_slice::<f32>().unwrap().iter().map(|&x| x.into()).collect(),
        ScalarType::F64 => output.as_slice::<f64>().unwrap().to_vec(),
        ScalarType::I64 => output.as_slice::<i64>().unwrap().iter().map(|&x| x as f64).collect(),
        _ => output.bytes().iter().map(|&flag| flag.into()).collect(),
    };
    values.iter().zip(elements()).map(|(value, weight)| value * f64::from(weight)).sum()
}

fn agree(method: &Method, verdict: &Verdict) -> Outcome {
    let inputs: Vec<_> = verdict.inputs.iter().map(Input::to_tensor).collect();
    let mut ports = verdict.inputs.iter().zip(method.signature().inputs());
    let is_within_bounds = !ports.any(|(input, port)| input.is_too_empty_for(port));
    let (found, expected) = match (method.run(&inputs), &verdict.outputs) {
        (Ok(found), Some(expected)) => (found, expected),
        (Ok(_), None) => return Err("it is taken".into()),
        (Err(error), Some(_)) if is_within_bounds => return Err(error.into()),
        (Err(error), _) if error.kind() == ErrorKind::Panic => return Err(error.into()),
        (Err(_), _) => return Ok(()),
    };
    assert_eq!(found.len(), expected.len());
    for (output, (shape, sum)) in found.iter().zip(expected) {
        let own = weighted_sum(output);
        let is_close =
            sum.map_or(!own.is_finite(), |sum| (own - sum).abs() < 1e-3 * (1.0 + sum.abs()));
        if output.shape()[..] != shape[..] || !is_close {
            return Err(format!("an output is {} with the sum {own}", output.layout()).into());
        }
    }
    Ok(())
}

fn export(case: &Case, backend: Backend) -> Method {
    let method = pt2::import(case.source.as_ref().unwrap(), "forward", &pt2::Options::default());
    let export = backend.add_to(Export::new(method.unwrap()));
    Folder::new().export(export).0.method("forward").unwrap()
}

#[test]
fn calls_around_the_bounds_are_taken_and_refused_as_by_pytorch() {
    let verdicts = |case: &Case| case.program.with_file_name("verdicts.jsonl");
    let dynamic: Vec<_> =
        cases("../sources").into_iter().filter(|it| verdicts(it).exists()).collect();
    assert_eq!(dynamic.len(), 9);
    assert_each(dynamic, |case| {
        let mut faults = Vec::new();
        for backend in Backend::ALL {
            let method = export(case, backend);
            for line in fs::read_to_string(verdicts(case))?.lines() {
                if let Err(fault) = agree(&method, &serde_json::from_str(line)?) {
                    faults.push(format!("{backend:?}, {line}: {fault}"));
                }
            }
        }
        if faults.is_empty() { Ok(()) } else { Err(faults.join("\n").into()) }
    });
}

#[track_caller]
fn assert_refuses(method: &Method, inputs: &[Input], words: &str) {
    let inputs: Vec<_> = inputs.iter().map(Input::to_tensor).collect();
    let error = method.run(&inputs).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidInput);
    assert!(error.to_string().contains(words), "{error}");
}

fn shape(sizes: &[usize]) -> Input {
    Input::Shape(sizes.into())
}

#[test]
fn a_refusal_names_the_input_and_the_condition() {
    let source = |name| export(&Case::load(&format!("../sources/{name}")), Backend::Xnn);
    let shared = source("shared_sizes");
    let words = r#"input 0 ("inputs_0"): dimension 2 must be 4; expected f32[0..=4, 3..=7, 4]"#;
    assert_refuses(&shared, &[shape(&[2, 5, 2]), shape(&[2, 5])], words);
    assert_refuses(&shared, &[shape(&[2, 2, 4]), shape(&[2, 2])], "1 must be from 3 to 7");
    let words = "only where inputs_1.shape[1] == inputs_0.shape[1], \
        but inputs_0.shape[1] is 5 and inputs_1.shape[1] is 3";
    assert_refuses(&shared, &[shape(&[2, 5, 4]), shape(&[2, 3])], words);

    let integers = [shape(&[8]), Input::Integer(4), Input::Integer(7)];
    let words = r#"input 2 ("inputs_2"): it must be from 3 to 6, but is 7"#;
    assert_refuses(&source("dynamic_integers"), &integers, words);

    let asserting = source("assertions");
    for (count, words) in [(6, "u0 <= 5"), (3, "Ne(u0, 3)"), (4, "the count is not four")] {
        let inputs = [shape(&[3]), Input::Integer(count), Input::Integer(3)];
        let words = format!(r#"input 1 ("inputs_1"): an assertion of the model fails: {words}"#);
        assert_refuses(&asserting, &inputs, &words);
    }
}

#[test]
fn a_built_graph_has_a_contract_too() {
    let b = Builder::new();
    let (half, width) = (b.dynamic(1..=4), b.dynamic(2..=3));
    let x = b.input("x", ScalarType::F32, sizes![&half * 2 + 1, &width]).unwrap();
    b.input("flat", ScalarType::F32, sizes![&half * &width]).unwrap();
    b.output("y", b.add(x, 1.0).unwrap());
    let module = Folder::new().export(Export::new(b.finish("forward").unwrap())).0;
    let method = module.method("forward").unwrap();
    assert_eq!(
        method.signature().to_string(),
        "(x: f32[3..=9, 2..=3], flat: f32[2..=12]) -> (y: f32[9, 3] at most) \
         where (x.shape[0] - 1) % 2 == 0, flat.shape[0] == (x.shape[0] - 1) // 2 * x.shape[1]"
    );
    assert!(method.run(&[shape(&[5, 3]).to_tensor(), shape(&[6]).to_tensor()]).is_ok());
    assert_refuses(&method, &[shape(&[4, 3]), shape(&[3])], "% 2 == 0, but x.shape[0] is 4");
    assert_refuses(&method, &[shape(&[5, 3]), shape(&[4])], "flat.shape[0] is 4");
}

#[test]
fn a_program_without_a_contract_holds_each_dimension_to_its_bound() {
    let module = Case::load("xnn/dynamic_batch").builder().open().unwrap();
    let method = module.method("forward").unwrap();
    let unladen::PortKind::Bounded(bound) = method.signature().inputs()[0].kind else { panic!() };
    let mut sizes = bound.shape().to_vec();
    sizes[0] = 1;
    sizes[1] += 1;
    assert_refuses(&method, &[shape(&sizes)], "dimension 1 must be at most");
}
