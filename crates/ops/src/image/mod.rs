//! Operators that work on each plane of an image: its last two dimensions.

pub(crate) mod pool;
pub(crate) mod resize;
pub(crate) mod sample;

use unladen_backend_api::Result;
use unladen_tensor::Shape;

use crate::support::{Call, View, refuse};

/// Planes that are not empty, with channels and perhaps a batch before them.
struct Planes<'a> {
    view: View<'a>,
    /// Height and width.
    size: [usize; 2],
}

impl<'a> Planes<'a> {
    fn new(call: &Call<'a>, position: usize) -> Result<Self> {
        let view = call.input(position)?;
        match **view.shape() {
            [_, height @ (1..), width @ (1..)] | [_, _, height @ (1..), width @ (1..)] => {
                Ok(Self { view, size: [height, width] })
            }
            _ => refuse!("{view} is not an image with pixels, or a batch of such"),
        }
    }

    fn area(&self) -> usize {
        self.size[0] * self.size[1]
    }

    /// The shape of as many planes of another size.
    fn resized(&self, size: [usize; 2]) -> Shape {
        let mut shape = *self.view.shape();
        shape[self.view.rank() - 2..].copy_from_slice(&size);
        shape
    }
}
