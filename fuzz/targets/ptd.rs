//! `.ptd` and safetensors files.

#![no_main]

use libfuzzer_sys::{fuzz_mutator, fuzz_target, fuzzer_mutate};
use unladen_fuzz::mutate;

fuzz_target!(|input: &[u8]| {
    unladen_fuzz::read_data(input);
});

fuzz_mutator!(|buffer: &mut [u8], len: usize, max_len: usize, seed: u32| {
    let changed = mutate::in_place(mutate::words, buffer, len, seed).filter(|&len| len <= max_len);
    changed.unwrap_or_else(|| fuzzer_mutate(buffer, len, max_len))
});
