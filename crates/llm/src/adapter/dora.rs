//! DoRA, which gives the adapted weights of each output a trained length.

use unladen_tensor::Tensor;

use super::floats;
use super::layer::{Filling, Layer};
use crate::Result;
use crate::names::EMBEDDING;

impl Layer {
    /// All that it does to the layer `name`, whose `weight` it must fit.
    pub(crate) fn filling(
        &self,
        name: &str,
        weight: &Tensor,
        bias: Option<&Tensor>,
    ) -> Result<Filling> {
        let mut filling = self.low_rank()?;
        let Some(magnitude) = &self.magnitude else { return Ok(filling) };
        let squares = if name == EMBEDDING {
            self.column_squares(weight)?
        } else {
            self.row_squares(weight)?
        };
        let mut gain = floats::to_vec(magnitude)?;
        for (gain, square) in gain.iter_mut().zip(squares) {
            *gain /= square.sqrt() as f32;
        }
        if let Some(bias) = bias {
            let mut shift = floats::to_vec(bias)?;
            for (shift, gain) in shift.iter_mut().zip(&gain) {
                *shift *= 1.0 - gain;
            }
            filling.shift = Some(Tensor::new(shift, [gain.len()])?);
        }
        filling.gain = Some(Tensor::new(gain, [magnitude.numel()])?);
        Ok(filling)
    }

    /// The squared length of each row of `weight + scale * B A`.
    fn row_squares(&self, weight: &Tensor) -> Result<Vec<f64>> {
        let mut squares = Vec::new();
        self.for_each_row(weight, &floats::to_vec(&self.b)?, &floats::to_vec(&self.a)?, |row| {
            squares.push(row.iter().map(|&value| f64::from(value * value)).sum());
        })?;
        Ok(squares)
    }

    /// The same for the columns of an embedding, which has a row for each input.
    fn column_squares(&self, table: &Tensor) -> Result<Vec<f64>> {
        let mut squares = vec![0.0; table.shape()[1]];
        self.for_each_row(table, &transposed(&self.a)?, &transposed(&self.b)?, |row| {
            for (square, &value) in squares.iter_mut().zip(row) {
                *square += f64::from(value * value);
            }
        })?;
        Ok(squares)
    }

    /// Visits the rows of `matrix + scale * left right`, without ever holding them all.
    fn for_each_row(
        &self,
        matrix: &Tensor,
        left: &[f32],
        right: &[f32],
        mut visit: impl FnMut(&[f32]),
    ) -> Result<()> {
        let len = matrix.shape()[1];
        let mut row = vec![0.0; len];
        for (index, factors) in left.chunks_exact(self.rank()).enumerate() {
            floats::widen(matrix, index * len..(index + 1) * len, &mut row)?;
            for (factor, terms) in factors.iter().zip(right.chunks_exact(len)) {
                let factor = self.scale * factor;
                for (value, term) in row.iter_mut().zip(terms) {
                    *value += factor * term;
                }
            }
            visit(&row);
        }
        Ok(())
    }
}

fn transposed(matrix: &Tensor) -> Result<Vec<f32>> {
    let values = floats::to_vec(matrix)?;
    let width = matrix.shape()[1];
    Ok((0..width).flat_map(|column| values[column..].iter().step_by(width).copied()).collect())
}
