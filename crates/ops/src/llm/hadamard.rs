//! The Hadamard transform with which SpinQuant models rotate their activations.

use unladen_backend_api::Result;

use crate::support::{Call, ensure};

/// The one order other than a power of two: Llama 3's hidden size is 28 times 512.
const ORDER: usize = 28;

/// The Hadamard matrix of that order, by Williamson's construction from four circulant blocks.
const SIGNS: [[f32; ORDER]; ORDER] = {
    const FIRST_ROWS: [&[u8; 7]; 4] = [b"+------", b"--++++-", b"-+-++-+", b"-++--++"];
    const BLOCKS: [[i8; 4]; 4] = [[1, 2, 3, 4], [-2, 1, -4, 3], [-3, 4, 1, -2], [-4, -3, 2, 1]];
    let mut signs = [[0.0; ORDER]; ORDER];
    let mut at = 0;
    while at < ORDER * ORDER {
        let (row, column) = (at / ORDER, at % ORDER);
        let block = BLOCKS[row / 7][column / 7];
        let plus =
            FIRST_ROWS[block.unsigned_abs() as usize - 1][(ORDER + column - row) % 7] == b'+';
        signs[row][column] = if plus == (block > 0) { 1.0 } else { -1.0 };
        at += 1;
    }
    signs
};

/// `(mat, out)`: transforms along the last dimension, whose size is `2^k` or `28 * 2^k`.
///
/// As in ExecuTorch, the result is divided by the root of `2^k` in both cases.
pub(super) fn fast_hadamard_transform(call: &Call<'_>) -> Result<()> {
    let input = call.input(0)?;
    let len = input.shape().last().copied().unwrap_or(1);
    let run = if len.is_multiple_of(ORDER) { len / ORDER } else { len };
    call.produce::<f32>(call.result(input.shape())?, |output| {
        ensure!(
            run.is_power_of_two(),
            "the last size of {input} is no power of two, or 28 times one"
        );
        output.copy_from_slice(call.dense(&input)?);
        call.for_each_row(output, len, len * len.ilog2() as usize, |_, row| {
            if run < len {
                mix_runs(row, run);
            }
            row.chunks_exact_mut(run).for_each(walsh);
        });
        Ok(())
    })
}

/// Replaces each of a row's 28 runs with a signed sum of them all.
fn mix_runs(row: &mut [f32], run: usize) {
    for offset in 0..run {
        let mut sums = [0.0; ORDER];
        for (signs, value) in SIGNS.iter().zip(row[offset..].iter().step_by(run)) {
            sums.iter_mut().zip(signs).for_each(|(sum, sign)| *sum += sign * value);
        }
        row[offset..].iter_mut().step_by(run).zip(sums).for_each(|(value, sum)| *value = sum);
    }
}

/// The orthonormal Walsh-Hadamard transform.
fn walsh(values: &mut [f32]) {
    for half in (0..values.len().ilog2()).map(|level| 1 << level) {
        for pair in values.chunks_exact_mut(2 * half) {
            let (low, high) = pair.split_at_mut(half);
            low.iter_mut().zip(high).for_each(|(a, b)| (*a, *b) = (*a + *b, *a - *b));
        }
    }
    let factor = (values.len() as f32).sqrt().recip();
    values.iter_mut().for_each(|value| *value *= factor);
}
