//! Random graphs, partitioned at random, against a plain interpreter.

use proptest::prelude::*;
use proptest::sample::Index;
use unladen::export::graph::{Builder, Node, Op, Value};
use unladen::export::{ExecutorPartitioner, Export, Result, XnnPartitioner, sizes};

use crate::support::*;

const SIDE: usize = 4;

/// A matrix, both as a value of the graph and as its elements.
type Both = (Value, Vec<f32>);

fn step(b: &Builder, kind: u8, (x, xs): &Both, (y, ys): &Both) -> Result<Both> {
    let (x, y) = (*x, *y);
    let each = |f: fn(f32, f32) -> f32| xs.iter().zip(ys).map(|(&x, &y)| f(x, y)).collect();
    Ok(match kind {
        0 => (b.add(x, y)?, each(|x, y| x + y)),
        1 => (b.sub(x, y)?, each(|x, y| x - y)),
        2 => (b.mul(x, b.unary(Op::Tanh, y)?)?, each(|x, y| x * y.tanh())),
        3 => (b.unary(Op::Relu, x)?, each(|x, _| x.max(0.0))),
        4 => (
            b.transpose(x, 0, 1)?,
            (0..xs.len()).map(|at| xs[at % SIDE * SIDE + at / SIDE]).collect(),
        ),
        5 => (b.view(b.view(x, sizes![-1])?, sizes![SIDE, SIDE])?, xs.clone()),
        6 => (b.unary(Op::Clone, x)?, xs.clone()),
        _ => {
            let product = plain_linear(xs, ys, &[0.0; SIDE]);
            let squashed = product.into_iter().map(|it| 1.0 / (1.0 + (-it).exp()));
            (b.unary(Op::Sigmoid, b.linear(x, y, None)?)?, squashed.collect())
        }
    })
}

fn picks(mask: u64) -> impl Fn(&Node) -> bool {
    move |node| mask >> (node.results[0].index() % 64) & 1 == 1
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 200, failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_partitioning_computes_the_same(
        steps in prop::collection::vec((0_u8..8, any::<Index>(), any::<Index>()), 1..24),
        outputs in prop::collection::vec(any::<Index>(), 1..5),
        masks: [u64; 3],
        swappable: bool,
    ) {
        let (input, mut expected) = (numbers(0, SIDE * SIDE), Vec::new());
        let graph = method("forward", &[SIDE, SIDE], |b, x| {
            let mut known = vec![(x, input.clone())];
            for (seed, name) in [(1, "first"), (2, "second")] {
                let values = numbers(seed, SIDE * SIDE);
                known.push((b.constant(parameter(name, &values, &[SIDE, SIDE])), values));
            }
            for (kind, x, y) in &steps {
                known.push(step(b, *kind, x.get(&known), y.get(&known))?);
            }
            let chosen = outputs.iter().map(|it| it.get(&known)).chain(known.last());
            let values;
            (values, expected) = chosen.cloned().unzip();
            Ok(values)
        });
        let folder = Folder::new();
        Export::new(graph)
            .partitioner(Only(XnnPartitioner::default(), picks(masks[0])))
            .partitioner(Only(ExecutorPartitioner::default(), picks(masks[1])))
            .partitioner(Only(XnnPartitioner::default(), picks(masks[2])))
            .weights(folder.matching("first", "first.ptd"))
            .weights(folder.rest("rest.ptd"))
            .swappable(swappable)
            .write(folder.path("model.pte"))
            .unwrap();
        let module = folder.open("model.pte", &["first.ptd", "rest.ptd"]);
        let found = call(&mut module.session(), "forward", &[tensor(&input, &[SIDE, SIDE])]);
        assert_within(&found.concat(), &expected.concat(), 1e-3);
    }
}
