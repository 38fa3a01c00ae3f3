//! Valid graphs, on both the XNNPACK backend and the portable operators.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| unladen_fuzz::compare_lowerings(input));
