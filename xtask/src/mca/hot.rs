//! The loops that are estimated, and how to tell each from the others.

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Multiply {
    Fmla,
    Sdot,
    Smmla,
}

impl Multiply {
    pub(super) fn mnemonic(self) -> &'static str {
        match self {
            Self::Fmla => "fmla",
            Self::Sdot => "sdot",
            Self::Smmla => "smmla",
        }
    }

    pub(super) fn operand_lanes(self) -> &'static str {
        if self == Self::Fmla { "4s" } else { "16b" }
    }
}

pub(super) struct Hot {
    pub(super) name: &'static str,
    /// Parts of the name of the function that it is in.
    pub(super) function: &'static [&'static str],
    /// How often it has some instructions.
    pub(super) counts: &'static [(&'static str, usize)],
    pub(super) multiply: Multiply,
    /// How many of those multiply inputs by weights. Others take off zero points.
    pub(super) useful: usize,
}

pub(super) const LOOPS: &[Hot] = &[
    Hot {
        name: "`f32`, blocked",
        function: &["Area>::fill<", "Neon, 6, 4>"],
        counts: &[("fmla", 96)],
        multiply: Multiply::Fmla,
        useful: 96,
    },
    Hot {
        name: "`f32`, one row",
        function: &["Neon", "by_dots"],
        counts: &[("fmla", 16), ("prfm", 4), ("fcvtl", 0), ("shll", 0)],
        multiply: Multiply::Fmla,
        useful: 16,
    },
    Hot {
        name: "`f32`, five rows",
        function: &["Neon", "by_dots"],
        counts: &[("fmla", 80), ("prfm", 4), ("fcvtl", 0), ("shll", 0)],
        multiply: Multiply::Fmla,
        useful: 80,
    },
    Hot {
        name: "`f16`, one row",
        function: &["Neon", "by_dots"],
        counts: &[("fmla", 32), ("prfm", 4), ("fcvtl", 32)],
        multiply: Multiply::Fmla,
        useful: 32,
    },
    Hot {
        name: "`bf16`, one row",
        function: &["Neon", "by_dots"],
        counts: &[("fmla", 32), ("prfm", 4), ("shll", 32)],
        multiply: Multiply::Fmla,
        useful: 32,
    },
    Hot {
        name: "`f32`, scaled rows",
        function: &["scaled_rows::Sweep<f32>", "Neon, 4>"],
        counts: &[("fmla", 24)],
        multiply: Multiply::Fmla,
        useful: 24,
    },
    Hot {
        name: "8 bits, convolution",
        function: &["DotProduct", "tile::Quads, 8>"],
        counts: &[("sdot", 64)],
        multiply: Multiply::Sdot,
        useful: 64,
    },
    Hot {
        name: "8 bits, convolution",
        function: &["MatrixProduct", "tile::Quads, 8>"],
        counts: &[("smmla", 32)],
        multiply: Multiply::Smmla,
        useful: 32,
    },
    Hot {
        name: "8 bits, strips",
        function: &["DotProduct", "coding::Quads, false>"],
        counts: &[("sdot", 64)],
        multiply: Multiply::Sdot,
        useful: 64,
    },
    Hot {
        name: "8 bits, strips",
        function: &["MatrixProduct", "coding::Quads, false>"],
        counts: &[("smmla", 32)],
        multiply: Multiply::Smmla,
        useful: 32,
    },
    Hot {
        name: "4 bits in groups, strips",
        function: &["DotProduct", "coding::Nibbles, true>"],
        counts: &[("sdot", 64)],
        multiply: Multiply::Sdot,
        useful: 64,
    },
    Hot {
        name: "4 bits in groups, strips",
        function: &["MatrixProduct", "coding::Nibbles, true>"],
        counts: &[("smmla", 32)],
        multiply: Multiply::Smmla,
        useful: 32,
    },
    Hot {
        name: "8 bits, one row",
        function: &["DotProduct", "product::few_rows"],
        counts: &[("sdot", 32), ("ushr", 0)],
        multiply: Multiply::Sdot,
        useful: 16,
    },
    Hot {
        name: "4 bits in groups, one row",
        function: &["DotProduct", "product::few_rows"],
        counts: &[("sdot", 48), ("fmla", 16)],
        multiply: Multiply::Sdot,
        useful: 32,
    },
];
