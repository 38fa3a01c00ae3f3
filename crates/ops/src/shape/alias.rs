//! The copies that can be left out, because they keep every byte where it is.

use unladen_backend_api::{Args, Kernel, OperatorCall, Result, RunContext};
use unladen_tensor::Shape;

use crate::support::dims::{self, DimSet};

/// A kernel that gives the last of the operator's `parameters` its shape and the first one's bytes.
pub(crate) fn prepare(
    name: &str,
    parameters: usize,
    call: &OperatorCall<'_>,
) -> Option<Box<dyn Kernel>> {
    let out = parameters.checked_sub(1)?;
    let (from, to) = (call.layout(0)?, call.layout(out)?);
    let row_major = from.dim_order().is_identity() && to.dim_order().is_identity();
    let shape: fn(&Args<'_>, Shape) -> Result<Shape> = match name {
        "aten::_to_copy.out"
        | "aten::alias_copy.out"
        | "aten::cat.out"
        | "aten::clone.out"
        | "aten::detach_copy.out"
        | "dim_order_ops::_clone_dim_order.out"
        | "dim_order_ops::_to_dim_order_copy.out"
            if from == to =>
        {
            |_, shape| Ok(shape)
        }
        "aten::expand_copy.out" if from == to => expanded,
        "aten::view_copy.out" if row_major => |args, shape| dims::reshaped(&shape, args.ints(1)?),
        "aten::unsqueeze_copy.out" if row_major => unsqueezed,
        "aten::squeeze_copy.dim_out" if row_major => |args, shape| squeezed(shape, &[args.int(1)?]),
        "aten::squeeze_copy.dims_out" if row_major => |args, shape| squeezed(shape, args.ints(1)?),
        _ => return None,
    };
    Some(Box::new(move |args: &Args<'_>, _: &mut RunContext<'_>| {
        let source = *args.borrow_layout(0)?.shape();
        Ok(args.view(out, &shape(args, source)?)?)
    }))
}

/// Export makes two sizes with one bound equal. Where they are not, the runtime makes the copy.
fn expanded(args: &Args<'_>, shape: Shape) -> Result<Shape> {
    dims::expanded(&shape, args.ints(1)?)
}

fn unsqueezed(args: &Args<'_>, mut shape: Shape) -> Result<Shape> {
    shape.insert(dims::wrap(args.int(1)?, shape.len() + 1)?, 1)?;
    Ok(shape)
}

fn squeezed(mut shape: Shape, dims: &[i64]) -> Result<Shape> {
    let dims = DimSet::new(dims, shape.len())?;
    for dim in (0..shape.len()).rev() {
        if dims.contains(dim) && shape[dim] == 1 {
            shape.remove(dim);
        }
    }
    Ok(shape)
}
