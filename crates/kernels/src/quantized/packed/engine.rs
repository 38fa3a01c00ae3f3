//! Choosing how products multiply bytes.

use std::convert::Infallible;

use super::{ByLane, Matrices, Packed};
use crate::simd::{Isa, Simd};

/// The integer vector of a [`Multiplier`].
pub(in crate::quantized) type Vector<M> = <<M as Multiplier>::Simd as Simd>::I32;

/// Multiplies a quad of inputs by a quad of weights in each lane, as [`Packed::dot_bytes`] reads them.
pub(in crate::quantized) trait Multiplier: Copy {
    type Simd: Packed;

    /// Whether partial sums hold any number of any products. Otherwise they hold eight quads, one
    /// of whose operands must lie in `-8..8`.
    const FULL_RANGE: bool;
    /// How much longer a product of halves takes than the best product of two `i8`.
    const PAIR_COST: f32 = 1.0;

    fn simd(self) -> Self::Simd;
    /// Like [`Simd::vectorize`].
    fn enter<R>(self, body: impl FnOnce() -> R) -> R;
    /// Adds to a partial sum, which starts as zero.
    fn add_quads(
        self,
        partial: Vector<Self>,
        inputs: Vector<Self>,
        weights: Vector<Self>,
    ) -> Vector<Self>;
    /// The value of a partial sum.
    fn total(self, partial: Vector<Self>) -> Vector<Self>;

    /// Adds [`Packed::dot_pairs`] to a sum.
    #[inline(always)]
    fn add_pairs(self, sum: Vector<Self>, a: Vector<Self>, b: Vector<Self>) -> Vector<Self> {
        sum + self.simd().dot_pairs(a, b)
    }

    /// The instructions that take their inputs from one lane, if it has them.
    #[inline(always)]
    fn by_lane(self) -> Option<impl ByLane<Self::Simd>> {
        None::<Infallible>
    }

    /// The instructions that multiply small matrices, if it has them.
    #[inline(always)]
    fn matrices(self) -> Option<impl Matrices<Self::Simd>> {
        None::<Infallible>
    }
}

/// Without an instruction for quads, partial sums are pairs.
impl<S: Packed> Multiplier for S {
    type Simd = S;

    const FULL_RANGE: bool = false;

    #[inline(always)]
    fn simd(self) -> S {
        self
    }

    #[inline(always)]
    fn enter<R>(self, body: impl FnOnce() -> R) -> R {
        self.vectorize(body)
    }

    #[inline(always)]
    fn add_quads(self, partial: S::I32, inputs: S::I32, weights: S::I32) -> S::I32 {
        self.settle(self.add_halves(partial, self.dot_bytes(inputs, weights)))
    }

    #[inline(always)]
    fn total(self, partial: S::I32) -> S::I32 {
        self.sum_pairs(partial)
    }
}

/// The instructions that products use: those of an [`Isa`], and its dot products if it has any.
#[derive(Clone, Copy, Debug)]
pub struct Engine(pub(in crate::quantized) Choice);

macro_rules! define_choice {
    ($($doc:literal cfg $cfg:tt $module:ident::$token:ident [$($multiplier:ident),*];)*) => {
        #[derive(Clone, Copy, Debug)]
        pub(in crate::quantized) enum Choice {$(
            #[cfg $cfg] $token(crate::simd::$token),
            $(#[cfg $cfg] $multiplier(super::$module::$multiplier),)*
        )*}

        impl Engine {
            /// Calls `visit` with each engine of `isa` that this CPU runs, slowest first.
            fn for_each(isa: Isa, mut visit: impl FnMut(Self)) {
                match isa {$(
                    #[cfg $cfg]
                    Isa::$token(simd) => {
                        visit(Self(Choice::$token(simd)));
                        $(if let Some(found) = super::$module::$multiplier::detect(simd) {
                            visit(Self(Choice::$multiplier(found)));
                        })*
                    }
                )*}
            }

            fn facts(self) -> Facts {
                match self.0 {$(
                    #[cfg $cfg] Choice::$token(by) => Facts::of(by),
                    $(#[cfg $cfg] Choice::$multiplier(by) => Facts::of(by),)*
                )*}
            }
        }
    };
}
crate::instruction_sets!([define_choice]);

/// Like [`crate::dispatch`], with the [`Multiplier`] of an [`Engine`].
macro_rules! engage {
    (@ $engine:expr, $by:ident, $body:expr;
        $($doc:literal cfg $cfg:tt $module:ident::$token:ident [$($multiplier:ident),*];)*
    ) => {{
        use $crate::quantized::packed::{self, Choice};
        match $engine.0 {$(
            #[cfg $cfg]
            Choice::$token($by) => packed::Multiplier::enter($by, #[inline(always)] || $body),
            $(#[cfg $cfg]
            Choice::$multiplier($by) => packed::Multiplier::enter($by, #[inline(always)] || $body),)*
        )*}
    }};
    ($engine:expr, |$by:ident| $body:expr) => {
        $crate::instruction_sets!([engage] @ $engine, $by, $body;)
    };
}
pub(in crate::quantized) use engage;

impl Engine {
    /// The fastest engine that goes with `isa`.
    pub fn best(isa: Isa) -> Self {
        let mut best = None;
        Self::for_each(isa, |engine| best = Some(engine));
        best.expect("every instruction set is an engine itself")
    }

    /// Every engine that this CPU runs.
    #[cfg(test)]
    pub(in crate::quantized) fn available() -> Vec<Self> {
        let mut engines = Vec::new();
        for isa in Isa::available() {
            Self::for_each(isa, |engine| engines.push(engine));
        }
        engines
    }

    /// [`Multiplier::FULL_RANGE`].
    pub(in crate::quantized) fn full_range(self) -> bool {
        self.facts().full_range
    }

    /// [`Multiplier::PAIR_COST`].
    pub(in crate::quantized) fn pair_cost(self) -> f32 {
        self.facts().pair_cost
    }

    /// Whether it has [`Multiplier::matrices`].
    pub(in crate::quantized) fn has_matrices(self) -> bool {
        self.facts().has_matrices
    }

    /// [`Simd::LANES`].
    pub(in crate::quantized) fn lanes(self) -> usize {
        self.facts().lanes
    }

    /// [`Packed::INPUT_OFFSET`].
    pub(in crate::quantized) fn input_offset(self) -> u8 {
        self.facts().input_offset
    }
}

/// The constants of a [`Multiplier`].
struct Facts {
    full_range: bool,
    pair_cost: f32,
    has_matrices: bool,
    lanes: usize,
    input_offset: u8,
}

impl Facts {
    fn of<M: Multiplier>(by: M) -> Self {
        Self {
            full_range: M::FULL_RANGE,
            pair_cost: M::PAIR_COST,
            has_matrices: by.matrices().is_some(),
            lanes: M::Simd::LANES,
            input_offset: M::Simd::INPUT_OFFSET,
        }
    }
}
