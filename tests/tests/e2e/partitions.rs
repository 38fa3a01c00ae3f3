//! Partitions in a row, where the second reads several results of the first.

use unladen::export::graph::{Method, Model, Node, Op};
use unladen::export::{ExecutorPartitioner, Export, XnnPartitioner};

use crate::support::*;

const LEN: usize = 64;

/// Three subtractions, their product with a weight, and additions of all those and the weight.
fn sandwich(name: &str, shift: f64) -> Method {
    method(name, &[LEN], |b, x| {
        let weight = b.constant(parameter("weight", &numbers(1, LEN), &[LEN]));
        let first = b.sub(x, shift)?;
        let second = b.sub(2.0, first)?;
        let third = b.sub(second, x)?;
        let product = b.mul(third, weight)?;
        Ok(vec![b.add(b.add(b.add(product, first)?, second)?, weight)?, third])
    })
}

fn assert_computes_sandwich(module: &unladen::Module, name: &str, shift: f32) {
    let x = numbers(2, LEN);
    let plain = |(x, weight): (&f32, f32)| {
        let third = 2.0 - (x - shift) - x;
        (third * weight + 2.0 + weight, third)
    };
    let (sums, thirds): (Vec<_>, Vec<_>) = x.iter().zip(numbers(1, LEN)).map(plain).unzip();
    let outputs = call(&mut module.session(), name, &[tensor(&x, &[LEN])]);
    assert_close(&outputs[0], &sums);
    assert_close(&outputs[1], &thirds);
}

fn is(op: Op) -> impl Fn(&Node) -> bool {
    move |node| node.op == op
}

/// Exports one method and then two, and checks the partitions that each backend gets per method.
fn check(partition: impl Fn(Export) -> Export, expected: &[(&str, usize)]) {
    let methods = [("forward", 1.0), ("other", 3.0)];
    for methods in [&methods[..1], &methods] {
        let model: Model = methods.iter().map(|&(name, shift)| sandwich(name, shift)).collect();
        let (module, report) = Folder::new().export(partition(Export::new(model)));
        for &(name, shift) in methods {
            assert_computes_sandwich(&module, name, shift as f32);
        }
        let found = report.delegated.iter().map(|it| (&*it.backend, it.partitions / methods.len()));
        assert_eq!(found.collect::<Vec<_>>(), expected);
        assert_eq!(report.data[0].constant_bytes, 4 * LEN as u64, "the weight is stored once");
        let left = &report.portable[0];
        assert_eq!(
            (&*left.operator, &*left.reason, left.nodes),
            ("aten::mul", "not picked", methods.len())
        );
    }
}

#[test]
fn one_backend_takes_both_partitions() {
    let both = |node: &Node| node.op != Op::Mul;
    check(|it| it.partitioner(Only(XnnPartitioner::default(), both)), &[("XnnpackBackend", 2)]);
    check(
        |it| it.partitioner(Only(ExecutorPartitioner::default(), both)),
        &[("ExecutorBackend", 2)],
    );
}

#[test]
fn two_backends_take_one_each_in_either_order() {
    for (xnn, executor) in [(Op::Sub, Op::Add), (Op::Add, Op::Sub)] {
        let partition = |export: Export| {
            let export = export.partitioner(Only(XnnPartitioner::default(), is(xnn.clone())));
            export.partitioner(Only(ExecutorPartitioner::default(), is(executor.clone())))
        };
        check(partition, &[("ExecutorBackend", 1), ("XnnpackBackend", 1)]);
    }
}

#[test]
fn parallel_branches_share_their_partitions() {
    let branches = method("forward", &[4], |b, x| {
        let branch = |shift| b.add(b.unary(Op::Sin, b.add(x, shift)?)?, x);
        Ok([1.0, 2.0, 3.0].into_iter().map(branch).collect::<Result<_, _>>()?)
    });
    let export =
        Export::new(branches).partitioner(Only(ExecutorPartitioner::default(), is(Op::Add)));
    let (module, report) = Folder::new().export(export);
    assert_eq!((report.delegated[0].partitions, report.delegated[0].nodes), (2, 6));
    let outputs = call(&mut module.session(), "forward", &[tensor(&[0.5; 4], &[4])]);
    assert_close(&outputs[2], &[3.5_f32.sin() + 0.5; 4]);
}
