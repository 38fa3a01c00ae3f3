//! Branches and loops, with their bodies delegated and not.

use unladen::export::graph::{GraphError, Node, Op};
use unladen::export::{ExecutorPartitioner, Export};

use crate::support::*;

/// Each backend, and one that takes the bodies but not the nodes that hold them.
fn exports(export: impl Fn() -> Export) -> Vec<Export> {
    let bodies = Only(ExecutorPartitioner::default(), |node: &Node| node.bodies.is_empty());
    let whole = Backend::ALL.map(|backend| backend.add_to(export()));
    whole.into_iter().chain([export().partitioner(bodies)]).collect()
}

#[test]
fn a_condition_picks_its_branch() {
    let model = || {
        Export::new(method("forward", &[1, 2], |b, x| {
            let weight = b.constant(parameter("weight", &[1.0, 2.0, 3.0, 4.0], &[2, 2]));
            let is_positive = b.binary(Op::Gt, b.sum(x, &[0, 1], false)?, 0.0)?;
            let branch = |yes| Ok(vec![if yes { b.linear(x, weight, None)? } else { x }]);
            Ok(vec![b.add(b.cond::<GraphError>(is_positive, branch)?[0], x)?])
        }))
    };
    for export in exports(model) {
        let module = Folder::new().export(export).0;
        assert_eq!(forward(&module, tensor(&[1.0, 1.0], &[1, 2])), [4.0, 8.0]);
        assert_eq!(forward(&module, tensor(&[1.0, -3.0], &[1, 2])), [2.0, -6.0]);
    }
}

#[test]
fn a_loop_swaps_its_carries_and_keeps_what_it_captures() {
    let model = || {
        Export::new(method("forward", &[3, 1], |b, x| {
            let total = b.sum(x, &[0], false)?;
            let carries = [b.mul(total, 2.0)?, b.mul(total, 3.0)?];
            Ok(b.scan::<GraphError>(&carries, &[x], |step| {
                let &[first, second, row] = step else { unreachable!() };
                let stacked = b.mul(b.add(b.add(b.add(row, total)?, first)?, 1.0)?, 2.0)?;
                Ok(vec![b.add(second, row)?, first, stacked])
            })?)
        }))
    };
    for export in exports(model) {
        let mut session = Folder::new().export(export).0.session();
        for _ in 0..2 {
            let outputs = call(&mut session, "forward", &[tensor(&[1.0, 2.0, 3.0], &[3, 1])]);
            assert_eq!(outputs, [&[22.0][..], &[14.0], &[40.0, 56.0, 48.0]]);
        }
    }
}
