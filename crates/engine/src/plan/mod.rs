//! The steps that run a graph on inputs of given shapes, and where each tensor lies.
//!
//! A plan is rebuilt in the same vectors whenever the shapes change.

mod attention;
mod builder;
mod elementwise;
mod memory;
mod moves;
mod passes;
mod view;

use std::ops::Range;

use unladen_backend_api::Result;
use unladen_kernels::elementwise::{Binary, Clamp, Unary};
use unladen_tensor::store::Placer;
use unladen_threads::Threads;

pub(crate) use attention::{AttentionPlan, Weighing};
pub(crate) use memory::{Buffer, Home};
pub(crate) use passes::{MAX_TASKS, Pass, Piece, Share};
pub(crate) use view::View;

use crate::compiled::Compiled;
use crate::graph::Dims;

/// The most elementwise nodes that join one step.
pub(crate) const MAX_LINKS: usize = 8;

#[derive(Default)]
pub(crate) struct Plan {
    pub(crate) steps: Vec<Step>,
    /// What steps and links read.
    pub(crate) operands: Vec<View>,
    pub(crate) links: Vec<Link>,
    pub(crate) attentions: Vec<AttentionPlan>,
    /// In the order of their steps.
    pub(crate) passes: Vec<Pass>,
    pub(crate) pieces: Vec<Piece>,
    pub(crate) buffers: Vec<Buffer>,
    /// The bytes that hold the intermediates.
    pub(crate) arena_len: usize,
    /// The most scratch that one kernel needs.
    pub(crate) scratch_len: usize,
    /// The shape of each of the graph's outputs.
    pub(crate) outputs: Vec<Dims>,
    /// Working space: each value's view, once it is known.
    views: Vec<Option<View>>,
    placer: Placer,
}

pub(crate) struct Step {
    pub(crate) action: Action,
    /// The node that it works for.
    pub(crate) node: usize,
    /// Of [`Plan::operands`].
    pub(crate) inputs: Range<usize>,
    pub(crate) output: View,
    /// Of [`Plan::links`], which are applied to the output after the action.
    pub(crate) links: Range<usize>,
    /// The output's shape as the links see it.
    pub(crate) link_dims: Dims,
    /// Whether a later [`Action::Attention`] does this step's work instead.
    pub(crate) absorbed: bool,
    pub(crate) share: Share,
}

#[derive(Clone, Copy)]
pub(crate) enum Action {
    /// Copies the input. Either view may be strided.
    Copy,
    /// Sets each element of a strided output to the first of these bytes.
    Fill([u8; 4]),
    /// Converts between `f32` and a 16-bit float or a truth value.
    Cast,
    /// Runs the node's kernel. `residual` is one of [`Plan::operands`].
    Kernel { residual: Option<usize>, clamp: Clamp },
    /// One of [`Plan::attentions`], whose values are the input.
    Attention(usize),
    /// Only the links, which start from the input if there is one.
    Links,
}

/// An elementwise node that is applied to the result so far.
#[derive(Clone, Copy)]
pub(crate) struct Link {
    pub(crate) node: usize,
    pub(crate) function: Function,
}

#[derive(Clone, Copy)]
pub(crate) enum Function {
    Unary(Unary),
    Softmax {
        is_guarded: bool,
    },
    /// `affine` is the scale among [`Plan::operands`], which the bias follows.
    LayerNorm {
        affine: Option<usize>,
        epsilon: f32,
    },
    /// `epsilon` is one of [`Plan::operands`].
    RmsNorm {
        epsilon: usize,
    },
    /// `operand` is one of [`Plan::operands`], and is on the left if `swapped`.
    Binary {
        function: Binary,
        operand: usize,
        swapped: bool,
        clamp: Clamp,
    },
}

impl Plan {
    /// Plans for these shapes of the graph's inputs. After an error the plan must not be run.
    pub(crate) fn rebuild(
        &mut self,
        compiled: &Compiled,
        inputs: &[Dims],
        threads: &Threads,
    ) -> Result<()> {
        self.steps.clear();
        self.operands.clear();
        self.links.clear();
        self.attentions.clear();
        self.passes.clear();
        self.pieces.clear();
        self.buffers.clear();
        self.outputs.clear();
        self.views.clear();
        self.views.resize(compiled.graph.values.len(), None);
        self.scratch_len = 0;
        builder::Builder { plan: self, compiled, threads, node: 0 }.build(inputs)?;
        // Whole words, so that a kernel may view all of it as numbers.
        self.scratch_len = self.scratch_len.checked_next_multiple_of(8).unwrap_or(usize::MAX);
        self.arena_len = memory::place(&mut self.buffers, &mut self.placer);
        Ok(())
    }
}
