//! State, dynamic sizes, and methods that only give constants.

use unladen::export::graph::{Builder, Method, Model, Op};
use unladen::export::{Constant, Error, Export, args, pt2, sizes};
use unladen::{ErrorKind, ScalarType, Tensor};
use unladen_tests::Case;

use crate::support::*;

#[test]
fn states_are_updated_together_and_an_old_one_can_be_an_output() {
    for backend in Backend::ALL {
        let fibonacci = method("forward", &[1], |b, x| {
            let older = b.zeroed_state("older", ScalarType::F32, &[1])?;
            let newer = b.state("newer", Constant::from_slice(&[1.0_f32], &[1])?);
            b.update(newer, b.add(b.add(older, newer)?, x)?)?;
            b.update(older, newer)?;
            Ok(vec![b.view(older, sizes![1, 1])?])
        });
        let mut session = Folder::new().export(backend.add_to(Export::new(fibonacci))).0.session();
        let mut next = || call(&mut session, "forward", &[tensor(&[0.0], &[1])])[0][0];
        assert_eq!([(); 7].map(|()| next()), [0.0, 1.0, 1.0, 2.0, 3.0, 5.0, 8.0], "{backend:?}");
    }
}

#[test]
fn a_cache_is_written_in_place_after_all_that_read_it() {
    for backend in Backend::ALL {
        let b = Builder::new();
        let row = b.input("row", ScalarType::F32, [1, 2]).unwrap();
        let position = b.input("position", ScalarType::I64, [1]).unwrap();
        let cache = b.zeroed_state("cache", ScalarType::F32, &[2, 2]).unwrap();
        let (flat, shifted) = (b.view(cache, sizes![4]).unwrap(), b.add(cache, row).unwrap());
        let next = b.call(Op::IndexPut, args![cache, vec![Some(position)], row]).unwrap();
        b.update(cache, next).unwrap();
        b.output("before", flat);
        b.output("sum", b.add(shifted, next).unwrap());
        let export = backend.add_to(Export::new(b.finish("forward").unwrap()));
        let module = Folder::new().export(export).0;
        if matches!(backend, Backend::Portable) {
            assert!(module.requirements("forward").unwrap().operators.contains("aten::index_put_"));
        }
        let mut session = module.session();
        let mut put = |row: [f32; 2], position: i64| {
            let inputs = [tensor(&row, &[1, 2]), Tensor::new(vec![position], [1]).unwrap()];
            call(&mut session, "forward", &inputs)
        };
        assert_eq!(put([1.0, 2.0], 1), [[0.0; 4], [1.0, 2.0, 2.0, 4.0]]);
        assert_eq!(put([5.0, 6.0], 0), [[0.0, 0.0, 1.0, 2.0], [10.0, 12.0, 7.0, 10.0]]);
    }
}

#[test]
fn methods_share_state_of_one_name() {
    let total = |b: &Builder| b.zeroed_state("total", ScalarType::F32, &[2]);
    let add = method("add", &[2], |b, x| {
        let (calls, total) = (b.zeroed_state("calls", ScalarType::F32, &[])?, total(b)?);
        b.update(calls, b.add(calls, 1.0)?)?;
        b.update(total, b.add(total, x)?)?;
        Ok(vec![calls])
    });
    let scale = method("scale", &[2], |b, x| Ok(vec![b.mul(total(b)?, x)?]));
    let module = Folder::new().export(Export::new(Model::from_iter([add, scale]))).0;
    let (mut session, x) = (module.session(), [tensor(&[2.0, 3.0], &[2])]);
    assert_eq!([(); 2].map(|()| call(&mut session, "add", &x)), [[[0.0]], [[1.0]]]);
    assert_eq!(call(&mut session, "scale", &x), [[8.0, 18.0]]);
}

fn imported(source: &str, name: &str) -> Method {
    let case = Case::load(&format!("../sources/{source}"));
    pt2::import(case.source.unwrap(), name, &pt2::Options::default()).unwrap()
}

#[test]
fn a_buffer_that_one_archive_writes_is_state_in_another_that_reads_it() {
    for backend in Backend::ALL {
        let methods = [imported("buffer_reader", "read"), imported("buffer_writer", "write")];
        let module = Folder::new().export(backend.add_to(Export::new(Model::from_iter(methods)))).0;
        let (zeros, ones) = ([tensor(&[0.0; 3], &[3])], [tensor(&[1.0; 3], &[3])]);
        let mut session = module.session();
        assert_eq!(call(&mut session, "read", &zeros), [[0.0, 2.0, 4.0]]);
        call(&mut session, "write", &ones);
        assert_eq!(call(&mut session, "read", &zeros), [[102.0, 104.0, 106.0]]);

        session.reset();
        call(&mut session, "write", &ones);
        assert_eq!(call(&mut session, "read", &zeros), [[102.0, 104.0, 106.0]]);
        assert_eq!(call(&mut module.session(), "read", &zeros), [[0.0, 2.0, 4.0]]);
        let alone = module.method("read").unwrap().run(&zeros);
        assert_eq!(alone.unwrap_err().kind(), ErrorKind::NeedsSession);
    }
}

#[test]
fn a_buffer_that_was_saved_with_two_contents_is_refused() {
    // Both have a `total` of three floats.
    let methods = [imported("state", "write"), imported("buffer_reader", "read")];
    let folder = Folder::new();
    let error = Export::new(Model::from_iter(methods)).write(folder.path("a.pte")).unwrap_err();
    assert!(matches!(&error, Error::AmbiguousState { name, .. } if name == "total"), "{error}");
}

#[test]
fn sizes_follow_the_input() {
    for backend in Backend::ALL {
        let b = Builder::new();
        let rows = b.dynamic(1..=6);
        let x = b.input("x", ScalarType::F32, sizes![&rows, 2]).unwrap();
        let positions = b.arange(&rows * 2, ScalarType::F32).unwrap();
        let sum = b.add(b.view(x, sizes![-1]).unwrap(), positions).unwrap();
        b.output("y", b.view(sum, sizes![2, &rows]).unwrap());
        let export = backend.add_to(Export::new(b.finish("forward").unwrap()));
        let method = Folder::new().export(export).0.method("forward").unwrap();
        for rows in [3, 6, 1] {
            let outputs = method.run([tensor(&vec![1.0; 2 * rows], &[rows, 2]).view()]).unwrap();
            let expected: Vec<f32> = (1..=2 * rows).map(|at| at as f32).collect();
            assert_eq!(outputs[0].shape()[..], [2, rows]);
            assert_eq!(outputs[0].as_slice::<f32>().unwrap(), expected);
        }
    }
}

#[test]
fn a_method_of_constants_has_no_instructions() {
    let b = Builder::new();
    b.output("count", b.call(Op::ScalarAdd, args![7, 0]).unwrap());
    b.output("ratio", b.call(Op::ScalarToFloat, args![0.5]).unwrap());
    b.output("table", b.arange(3, ScalarType::I64).unwrap());
    let module = Folder::new().export(Export::new(b.finish("facts").unwrap())).0;
    assert!(module.requirements("facts").unwrap().operators.is_empty());
    let mut session = module.session();
    let outputs = session.run("facts", [] as [unladen::TensorView<'_>; 0]).unwrap();
    assert_eq!(outputs.named("count").unwrap().as_slice::<i64>().unwrap(), [7]);
    assert_eq!(outputs.named("ratio").unwrap().as_slice::<f64>().unwrap(), [0.5]);
    assert_eq!(outputs.named("table").unwrap().as_slice::<i64>().unwrap(), [0, 1, 2]);
}

#[test]
fn unrelated_methods_may_have_state_of_one_name() {
    let counter = |(name, initial): (&str, &[f32])| {
        method(name, &[1], |b, x| {
            let count = b.state("count", Constant::from_slice(initial, &[initial.len()])?);
            b.update(count, b.add(count, x)?)?;
            Ok(vec![count])
        })
    };
    let counters = [("a", &[1.0][..]), ("b", &[5.0]), ("c", &[7.0, 8.0])];
    let module = Folder::new().export(Export::new(Model::from_iter(counters.map(counter)))).0;
    let mut session = module.session();
    for (name, initial) in counters {
        assert_eq!(call(&mut session, name, &[tensor(&[1.0], &[1])]), [initial]);
    }
}
