//! Changes that leave a file readable, so that they reach what lies behind its parser.
//!
//! Inserting a byte ruins a flatbuffer's offsets, and any change ruins a zip's checksum. The
//! fuzzer's own mutations are still used part of the time, since the parsers need them.

mod archive;
mod program;

use fastrand::Rng;

pub use archive::archive;
pub use program::program;

/// Returns a changed copy of a file, or `None` if it has no change to offer.
pub type Mutator = fn(&[u8], &mut Rng) -> Option<Vec<u8>>;

const EXTREMES: [i64; 12] = [
    255,
    1 << 12,
    1 << 16,
    1 << 20,
    1 << 30,
    (1 << 31) - 1,
    1 << 31,
    (1 << 32) - 1,
    1 << 32,
    1 << 45,
    1 << 62,
    i64::MAX,
];
const FLOATS: [f64; 9] =
    [0.0, -1.0, 0.3, 2.5, 1e-30, 1e30, f64::NAN, f64::INFINITY, f64::NEG_INFINITY];

/// Applies `mutator` to the first `len` bytes of libFuzzer's buffer, and returns their new length.
pub fn in_place(mutator: Mutator, buffer: &mut [u8], len: usize, seed: u32) -> Option<usize> {
    let rng = &mut Rng::with_seed(seed.into());
    if rng.u8(..8) == 0 {
        return None;
    }
    let changed = mutator(&buffer[..len], rng)?;
    buffer.get_mut(..changed.len())?.copy_from_slice(&changed);
    Some(changed.len())
}

/// Changes a few aligned numbers, and keeps the length.
pub fn words(file: &[u8], rng: &mut Rng) -> Option<Vec<u8>> {
    let mut file = file.to_vec();
    let words = file.as_chunks_mut::<4>().0;
    for _ in 0..rng.usize(1..3) {
        // Sizes, counts and ids are small, which tells them from most other words.
        let picks = [(); 3].map(|()| rng.choice(0..words.len()));
        let is_small = |&at: &usize| (1..256).contains(&u32::from_le_bytes(words[at]));
        let at = picks.into_iter().flatten().find(is_small).or(picks[0])?;
        let old = words[at];
        let new = (integer(i32::from_le_bytes(old).into(), rng) as u32).to_le_bytes();
        match rng.u8(..8) {
            0 => words[at][rng.usize(..4)] = rng.u8(..48),
            1 => words[at] = (float(rng) as f32).to_le_bytes(),
            // A size has to agree with its other mentions.
            2 | 3 => words.iter_mut().filter(|word| **word == old).for_each(|word| *word = new),
            _ => words[at] = new,
        }
    }
    Some(file)
}

fn integer(old: i64, rng: &mut Rng) -> i64 {
    let extreme = EXTREMES[rng.usize(..EXTREMES.len())];
    match rng.u8(..10) {
        0 => 0,
        1..=3 => rng.i64(-3..10),
        4 | 5 => old.wrapping_add(rng.i64(-2..3)),
        6 => rng.i64(10..70),
        7 => !extreme,
        _ => extreme,
    }
}

fn float(rng: &mut Rng) -> f64 {
    FLOATS[rng.usize(..FLOATS.len())]
}

/// Removes, repeats or moves an item.
fn list<T: Clone>(items: &mut Vec<T>, rng: &mut Rng) -> Option<()> {
    let (at, other) = (rng.choice(0..items.len())?, rng.usize(..items.len()));
    match rng.u8(..8) {
        0 => items.clear(),
        1 | 2 => drop(items.remove(at)),
        3 | 4 => items.insert(other, items[at].clone()),
        5 => items.extend(vec![items[at].clone(); rng.usize(..18)]),
        _ => items.swap(at, other),
    }
    Some(())
}
