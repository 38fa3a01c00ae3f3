//! What an adapter does to one layer.

use unladen_tensor::Tensor;

use crate::Result;

/// Adds `scale * B(A x)` to a projection. For the embedding, `x` marks a token.
#[derive(Clone, Debug)]
pub(crate) struct Layer {
    /// `[rank, inputs]`
    pub(super) a: Tensor,
    /// `[outputs, rank]`
    pub(super) b: Tensor,
    pub(super) scale: f32,
    /// For DoRA, the length to which each output's adapted weights are brought.
    pub(super) magnitude: Option<Tensor>,
}

/// A layer as a program holds it: `(y + B(scale * A x)) * gain + shift`.
#[derive(Clone)]
pub(crate) struct Filling {
    pub(crate) a: Tensor,
    pub(crate) b: Tensor,
    pub(crate) scale: Tensor,
    pub(crate) gain: Option<Tensor>,
    /// Keeps the gain from scaling the layer's own bias.
    pub(crate) shift: Option<Tensor>,
}

/// One of the tensors of a [`Filling`].
#[derive(Clone, Copy)]
pub(crate) enum Part {
    A,
    B,
    Scale,
    Gain,
    Shift,
}

impl Part {
    /// Its name as a parameter of `layer`.
    pub(crate) fn name(self, layer: &str) -> String {
        let part = match self {
            Self::A => "lora_A.weight",
            Self::B => "lora_B.weight",
            Self::Scale => "lora_scale",
            Self::Gain => "lora_gain",
            Self::Shift => "lora_shift",
        };
        format!("{layer}.{part}")
    }
}

impl Layer {
    pub(super) fn rank(&self) -> usize {
        self.a.shape()[0]
    }

    /// The outputs and inputs of the projection that it fits.
    pub(crate) fn sizes(&self) -> [usize; 2] {
        [self.b.shape()[0], self.a.shape()[1]]
    }

    /// Its matrices and its scale, which are all of it unless it has a magnitude.
    pub(super) fn low_rank(&self) -> Result<Filling> {
        let scale = Tensor::new(vec![self.scale], [1])?;
        Ok(Filling { a: self.a.clone(), b: self.b.clone(), scale, gain: None, shift: None })
    }
}

impl Filling {
    pub(super) fn into_parts(self) -> impl Iterator<Item = (Part, Tensor)> {
        let always = [(Part::A, self.a), (Part::B, self.b), (Part::Scale, self.scale)];
        let gain = self.gain.map(|gain| (Part::Gain, gain));
        always.into_iter().chain(gain).chain(self.shift.map(|shift| (Part::Shift, shift)))
    }
}
