//! Operators that compute each element from the elements at the same position.

pub(crate) mod activation;
pub(crate) mod arithmetic;
pub(crate) mod compare;
pub(crate) mod division;
pub(crate) mod logic;
pub(crate) mod unary;

use unladen_backend_api::Result;
use unladen_kernels::elementwise::{self, Binary, Clamp, Operand, Unary};
use unladen_tensor::ScalarType;
use unladen_threads::Threads;

use crate::support::{Call, Element, View, ViewMut, promote};

/// Operands, the dtype in which they are combined, and the output that they broadcast to.
struct Operands<'a, const N: usize> {
    inputs: [View<'a>; N],
    dtype: ScalarType,
    out: ViewMut<'a>,
}

impl<'a, const N: usize> Operands<'a, N> {
    /// Leaves the operands as they are, so that a number keeps all the precision of the domain.
    fn new(call: &Call<'a>, inputs: [View<'a>; N], dtype: ScalarType) -> Result<Self> {
        let out = call.broadcast_result(&inputs)?;
        promote::require_fits(dtype, out.dtype)?;
        Ok(Self { inputs, dtype, out })
    }

    /// Promotes the operands, and rounds each to the dtype that this gives.
    fn promoted(call: &Call<'a>, mut inputs: [View<'a>; N]) -> Result<Self> {
        let dtype = round_together(call, &mut inputs)?;
        Self::new(call, inputs, dtype)
    }
}

impl Operands<'_, 2> {
    /// Runs a vector kernel if everything is row-major `f32`, and says whether it did.
    fn try_vector(&mut self, call: &Call<'_>, function: Binary) -> Result<bool> {
        let shape = *self.out.shape();
        let is_ready = |input: &View<'_>| input.rank() == 0 || input.as_slice::<f32>().is_some();
        let is_single = self.dtype == ScalarType::F32 && self.inputs.iter().all(is_ready);
        let Some(target) = self.out.as_slice_mut().filter(|_| is_single) else { return Ok(false) };
        let [a, b] = &self.inputs;
        let a = Operand { data: call.dense(a)?, shape: a.shape() };
        let b = Operand { data: call.dense(b)?, shape: b.shape() };
        elementwise::binary(call.isa, call.threads, function, Clamp::NONE, [a, b], &shape, target);
        Ok(true)
    }
}

/// Rounds `inputs` to their common dtype, and returns it.
fn round_together<'a>(call: &Call<'a>, inputs: &mut [View<'a>]) -> Result<ScalarType> {
    let dtype = promote::common(&*inputs);
    for input in inputs.iter_mut().filter(|input| input.dtype != dtype) {
        *input = call.rounded(input, dtype)?;
    }
    Ok(dtype)
}

/// The first two arguments, each a tensor or a number.
fn pair<'a>(call: &Call<'a>) -> Result<[View<'a>; 2]> {
    Ok([call.operand(0)?, call.operand(1)?])
}

/// Applies a vector kernel, in `f32`, to a tensor of any dtype and dim order.
fn vector(call: &Call<'_>, function: Unary, input: &View<'_>, out: ViewMut<'_>) -> Result<()> {
    let isa = call.isa;
    call.map_blocks(std::array::from_ref(input), out, 3, &|[source], target| {
        elementwise::unary(isa, &Threads::serial(), function, source, target);
    })
}

/// Applies a function that takes as long as some tens of additions.
fn map_slowly<T: Element, const N: usize>(
    call: &Call<'_>,
    inputs: &[View<'_>; N],
    out: ViewMut<'_>,
    function: &(dyn Fn([T; N]) -> T + Sync),
) -> Result<()> {
    call.map_blocks(inputs, out, 40, &|inputs: [&[T]; N], results: &mut [T]| {
        for (index, result) in results.iter_mut().enumerate() {
            *result = function(inputs.map(|input| input[index]));
        }
    })
}
