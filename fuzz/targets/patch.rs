//! Patches. Their checksum comes last, so a mutant's steps are carried out before it is refused.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    unladen_fuzz::apply_patch(input);
});
