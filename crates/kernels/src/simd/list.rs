//! The one list of instruction sets.

/// Calls the macro in brackets with `arguments`, and then every instruction set, slowest first.
///
/// An entry has its module, which is also its name, and its token. The module in `simd` implements
/// `Simd`, and the one of that name in `quantized::packed` implements `Packed`. In brackets are the
/// further `Multiplier`s of that second module, slowest first too.
#[doc(hidden)]
#[macro_export]
macro_rules! instruction_sets {
    ([$($then:tt)*] $($arguments:tt)*) => {
        $($then)*! {
            $($arguments)*
            "Plain Rust, which the compiler vectorises for the target's baseline."
            cfg(not(target_feature = "simd128")) portable::Portable [];
            "AVX2 with FMA and F16C."
            cfg(target_arch = "x86_64") avx2::Avx2 [];
            "AVX-512 F, BW, DQ and VL."
            cfg(target_arch = "x86_64") avx512::Avx512 [Vnni];
            "NEON."
            cfg(target_arch = "aarch64") neon::Neon [DotProduct, MatrixProduct];
            "WebAssembly's 128-bit vectors. A build with them has no use for plain Rust."
            cfg(target_feature = "simd128") simd128::Simd128 [];
        }
    };
}
