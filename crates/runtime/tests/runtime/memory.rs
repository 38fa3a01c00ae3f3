//! Tensors that lie elsewhere than the program planned.

use proptest::collection::vec;
use proptest::prelude::*;
use unladen_program::model::{Data, Method};
use unladen_runtime::{CallOptions, OutputBuffer};

use crate::programs::*;

#[test]
fn an_output_that_shows_an_input_outlives_it() {
    let values = vec![planned(0), pair(None, Data::None)];
    let mut session =
        model(&[method("f", values, (&[0], &[0, 1]), vec![call(VIEW, &[0, 1])])]).session();
    let input = vector(&[1, 2]);
    let outputs = session.run("f", [&input]).unwrap();
    assert_ne!(outputs.get(0).unwrap().bytes().as_ptr(), input.bytes().as_ptr());
    drop(input);
    assert_eq!(outputs.to_tensors().unwrap(), [vector(&[1, 2]), vector(&[1, 2])]);
}

#[test]
fn an_input_that_is_updated_is_a_copy() {
    let values = vec![planned(0), planned(16), planned(32)];
    let instructions = vec![call(COPY, &[0, 1]), call(ACCUMULATE, &[0, 1]), call(ADD, &[0, 1, 2])];
    let mut session = model(&[method("f", values, (&[0], &[2]), instructions)]).session();
    let input = vector(&[1, 2]);
    assert_eq!(session.run("f", [&input]).unwrap().to_tensors().unwrap(), [vector(&[3, 6])]);
    assert_eq!(input, vector(&[1, 2]));
}

proptest! {
    /// Values share four slots at random, so that there is state, reuse and aliasing of each kind.
    #[test]
    fn any_program_gives_what_its_slots_say(
        slots in vec(0..4_usize, 12),
        steps in vec((0..4_usize, 0..12_usize, 0..12_usize, 0..12_usize), 0..10),
        outputs in vec(0..12_usize, 1..3),
    ) {
        let steps: Vec<_> = (steps.into_iter())
            .filter(|&(_, a, b, out)| slots[out] != slots[a] && slots[out] != slots[b])
            .collect();
        let mut values: Vec<_> = slots.iter().map(|slot| planned(16 * slot)).collect();
        let mut instructions = Vec::new();
        for &(kind, a, b, out) in &steps {
            let view = values.len();
            values.push(pair(None, Data::None));
            instructions.extend(match kind {
                0 => vec![call(COPY, &[a, out])],
                1 => vec![call(ADD, &[a, b, out])],
                2 => vec![call(ACCUMULATE, &[out, a])],
                _ => vec![call(VIEW, &[out, view]), call(ACCUMULATE, &[view, a])],
            });
        }
        let random: Method = method("f", values, (&[0], &outputs), instructions);
        let mut session = model(&[random]).session();

        let mut memory = [0_i64; 4];
        for input in [1, 1000, 7] {
            memory[slots[0]] = input;
            for &(kind, a, b, out) in &steps {
                let other = [0, memory[slots[b]], memory[slots[out]]][kind.min(2)];
                memory[slots[out]] = memory[slots[a]] + other;
            }
            let expected: Vec<_> = outputs.iter().map(|&value| vector(&[memory[slots[value]]; 2])).collect();
            let mut own = [-1_i64; 2];
            let mut buffers = [OutputBuffer::new(0, &mut own)];
            let options = CallOptions::new().output_buffers(&mut buffers[..usize::from(input == 1000)]);
            let found = session.run_with("f", [&vector(&[input; 2])], options).unwrap();
            prop_assert_eq!(found.to_tensors().unwrap(), expected);
        }
    }
}
