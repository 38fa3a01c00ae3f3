//! Damaged copies of a case's files.

use std::fs;
use std::path::Path;

use unladen::Source;

use crate::Case;

impl Case {
    /// The program and the data files a dozen times, or `DAMAGE_ROUNDS` times, each with one damaged.
    pub fn damaged_copies(&self) -> impl Iterator<Item = (Source, Vec<Source>)> {
        let rounds = std::env::var("DAMAGE_ROUNDS").map_or(12, |rounds| rounds.parse().unwrap());
        (0..rounds).map(|seed| {
            let rng = &mut fastrand::Rng::with_seed(seed);
            let victim = rng.usize(..self.data.len() + 3);
            let mut source = |path: &Path, hit| if hit { damaged(path, rng) } else { path.into() };
            let program = source(&self.program, victim >= self.data.len());
            let data = self.data.iter().enumerate().map(|(at, path)| source(path, at == victim));
            (program, data.collect())
        })
    }
}

/// The file cut short, or with a few changes where its tables are most likely to be.
fn damaged(path: &Path, rng: &mut fastrand::Rng) -> Source {
    const EXTREMES: [u32; 7] = [0, 1, 0x7f, 0xffff, 0x4000_0000, 0x8000_0000, u32::MAX];
    let mut bytes = fs::read(path).unwrap();
    for _ in 0..rng.usize(1..4) {
        let reach = rng.choice([1 << 10, 1 << 13, 1 << 16]).unwrap();
        let at = rng.usize(..reach.min(bytes.len() - 4));
        match rng.bool() {
            true => bytes[at] ^= 1 << rng.u8(..8),
            false => {
                bytes[at & !3..][..4].copy_from_slice(&rng.choice(EXTREMES).unwrap().to_le_bytes())
            }
        }
    }
    if rng.u8(..10) == 0 {
        bytes.truncate(rng.usize(..bytes.len()));
    }
    Source::memory(bytes)
}
