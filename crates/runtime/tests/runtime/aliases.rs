//! Copies that are left out.

use proptest::collection::vec;
use proptest::prelude::*;
use unladen_program::model::{Method, Value};
use unladen_tensor::{Layout, ScalarType};

use crate::programs::*;

#[test]
fn a_copy_is_left_out_even_if_its_source_s_slot_is_reused() {
    let values = vec![planned(0), planned(16), planned(0), planned(32)];
    let instructions = vec![call(COPY, &[0, 1]), call(ADD, &[1, 1, 2]), call(COPY, &[2, 3])];
    let mut session = model(&[method("f", values, (&[0], &[1, 2, 3]), instructions)]).session();
    let outputs = session.run("f", [&vector(&[1, 2])]).unwrap();
    assert_eq!(outputs.to_tensors().unwrap(), [[1, 2], [2, 4], [2, 4]].map(|pair| vector(&pair)));
    assert_eq!(outputs.get(1).unwrap().bytes().as_ptr(), outputs.get(2).unwrap().bytes().as_ptr());
}

#[test]
fn a_large_copy_is_left_out_only_if_that_takes_no_more_memory() {
    const LEN: usize = 1 << 17;
    let layout = Layout::new(ScalarType::I64, [LEN / 8]).unwrap();
    let arenas = |last_slot| {
        let values = [0, 1, last_slot].map(|slot| match planned(slot * LEN) {
            Value::Tensor(mut tensor) => {
                tensor.layout = layout;
                Value::Tensor(tensor)
            }
            other => other,
        });
        let instructions = vec![call(COPY, &[0, 1]), call(ADD, &[1, 1, 2])];
        let mut method = method("f", values.into(), (&[0], &[1, 2]), instructions);
        method.arena_sizes = vec![0, 3 * LEN];
        let (model, ones) = (model(&[method]), vector(&[1; LEN / 8]));
        let mut session = model.session();
        let outputs = session.run("f", [&ones]).unwrap().to_tensors().unwrap();
        assert_eq!(outputs, [ones, vector(&[2; LEN / 8])]);
        model.memory_use("f").unwrap().arenas
    };
    assert_eq!([arenas(0), arenas(2)], [3 * LEN; 2]);
}

proptest! {
    /// Values share four slots at random, so that there is state, reuse and aliasing of each kind.
    #[test]
    fn any_program_gives_what_its_slots_say(
        slots in vec(0..4_usize, 12),
        steps in vec((0..3_usize, 0..12_usize, 0..12_usize, 0..12_usize), 0..10),
        outputs in vec(0..12_usize, 1..3),
    ) {
        let steps: Vec<_> = (steps.into_iter())
            .filter(|&(_, a, b, out)| slots[out] != slots[a] && slots[out] != slots[b])
            .collect();
        let instructions = steps.iter().map(|&(kind, a, b, out)| match kind {
            0 => call(COPY, &[a, out]),
            1 => call(ADD, &[a, b, out]),
            _ => call(ACCUMULATE, &[out, a]),
        });
        let values = slots.iter().map(|slot| planned(16 * slot)).collect();
        let random: Method = method("f", values, (&[0], &outputs), instructions.collect());
        let mut session = model(&[random]).session();

        let mut memory = [0_i64; 4];
        for input in [1, 1000] {
            memory[slots[0]] = input;
            for &(kind, a, b, out) in &steps {
                let other = [0, memory[slots[b]], memory[slots[out]]][kind];
                memory[slots[out]] = memory[slots[a]] + other;
            }
            let expected: Vec<_> = outputs.iter().map(|&value| vector(&[memory[slots[value]]; 2])).collect();
            let found = session.run("f", [&vector(&[input; 2])]).unwrap().to_tensors().unwrap();
            prop_assert_eq!(found, expected);
        }
    }
}
