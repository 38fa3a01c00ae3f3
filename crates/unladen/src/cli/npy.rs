//! NumPy arrays as inputs.

use anyhow::{Context, Result, bail, ensure};
use npyz::{DType, Endianness, NpyHeader, Order, TypeChar};
use unladen::{DimOrder, Element, Layout, ScalarType, Shape, Tensor, TensorView, bf16, f16};

const MAGIC: &[u8] = b"\x93NUMPY";

/// A row-major, little-endian copy of the array in a `.npy` file.
pub(crate) fn read(mut file: &[u8]) -> Result<Tensor> {
    require_plain_header(file)?;
    let header = NpyHeader::from_reader(&mut file).context("the .npy header is damaged")?;
    let DType::Plain(kind) = header.dtype() else { bail!("an array of records is not a tensor") };
    let dtype = match (kind.type_char(), kind.size_field()) {
        (TypeChar::Bool, 1) => ScalarType::Bool,
        (TypeChar::Int, 1) => ScalarType::I8,
        (TypeChar::Int, 2) => ScalarType::I16,
        (TypeChar::Int, 4) => ScalarType::I32,
        (TypeChar::Int, 8) => ScalarType::I64,
        (TypeChar::Uint, 1) => ScalarType::U8,
        (TypeChar::Uint, 2) => ScalarType::U16,
        (TypeChar::Uint, 4) => ScalarType::U32,
        (TypeChar::Uint, 8) => ScalarType::U64,
        (TypeChar::Float, 2) => ScalarType::F16,
        (TypeChar::Float, 4) => ScalarType::F32,
        (TypeChar::Float, 8) => ScalarType::F64,
        (TypeChar::Complex, 8) => ScalarType::C64,
        (TypeChar::Complex, 16) => ScalarType::C128,
        _ => bail!("no tensor has the NumPy type {kind}; convert it with astype before saving"),
    };
    let mut layout = Layout::new(dtype, Shape::from_sizes(header.shape().iter().copied())?)?;
    if header.order() == Order::Fortran {
        let reversed: Vec<i64> = (0..layout.rank() as i64).rev().collect();
        layout = layout.with_dim_order(DimOrder::new(&reversed)?)?;
    }
    let (needed, available) = (layout.byte_len(), file.len());
    ensure!(needed <= available, "truncated: the array takes {needed} bytes, but has {available}");
    let mut bytes = file[..needed].to_vec();
    if kind.endianness() == Endianness::Big {
        let number = dtype.size() / if dtype.is_complex() { 2 } else { 1 };
        bytes.chunks_mut(number).for_each(<[u8]>::reverse);
    }
    Ok(TensorView::from_bytes(layout, &bytes)?.to_tensor()?)
}

/// The parser allocates whatever length a header claims, multiplies sizes unchecked, and doubles its
/// time with each level of nesting. The header of a plain array is one dictionary with one tuple.
fn require_plain_header(file: &[u8]) -> Result<()> {
    let header = match file.get(MAGIC.len()..) {
        Some(&[1, _, a, b, ref rest @ ..]) => rest.get(..u16::from_le_bytes([a, b]).into()),
        Some(&[_, _, a, b, c, d, ref rest @ ..]) => {
            rest.get(..u32::from_le_bytes([a, b, c, d]) as usize)
        }
        _ => None,
    };
    let header = header.context("truncated: the file ends inside its .npy header")?;
    let openings = header.iter().filter(|byte| b"([{".contains(byte)).count();
    ensure!(openings <= 2, "the .npy header is damaged, or describes records, which are no tensor");
    let numbers = header.split(|byte| !byte.is_ascii_digit());
    let mut sizes = numbers.filter_map(|digits| str::from_utf8(digits).ok()?.parse::<u64>().ok());
    let bytes = sizes.try_fold(1_u64, |product, size| product.checked_mul(size.max(1)));
    ensure!(bytes.is_some(), "the .npy header describes an array too large to address");
    Ok(())
}

/// Gives floats or integers the width that a method wants, since NumPy picks its own and has no
/// `bf16`. Anything else is left for the method to accept or refuse.
pub(crate) fn convert(array: Tensor, wanted: ScalarType) -> Result<Tensor> {
    use ScalarType::{BF16, F16, F32, F64, I8, I16, I32, I64, U8, U16, U32, U64};
    let shape = *array.shape();
    Ok(match (array.dtype(), wanted) {
        (found, _) if found == wanted => array,
        (F16 | F32 | F64, F16) => Tensor::new(floats(&array, f16::from_f64)?, shape)?,
        (F16 | F32 | F64, BF16) => Tensor::new(floats(&array, bf16::from_f64)?, shape)?,
        (F16 | F32 | F64, F32) => Tensor::new(floats(&array, |value| value as f32)?, shape)?,
        (F16 | F32 | F64, F64) => Tensor::new(floats(&array, |value| value)?, shape)?,
        (I8 | I16 | I32 | I64 | U8 | U16 | U32 | U64, _) => match wanted {
            I8 => fitted::<i8>(&array, wanted)?,
            I16 => fitted::<i16>(&array, wanted)?,
            I32 => fitted::<i32>(&array, wanted)?,
            I64 => fitted::<i64>(&array, wanted)?,
            U8 => fitted::<u8>(&array, wanted)?,
            _ => array,
        },
        _ => array,
    })
}

/// An array of integers as `T`, which is `wanted`, if all of them fit.
fn fitted<T: Element + TryFrom<i128>>(array: &Tensor, wanted: ScalarType) -> Result<Tensor> {
    fn wide<N: Element + Into<i128>>(array: &Tensor) -> Result<Vec<i128>> {
        Ok(array.as_slice::<N>()?.iter().map(|&n| n.into()).collect())
    }
    let numbers = match array.dtype() {
        ScalarType::I8 => wide::<i8>(array),
        ScalarType::I16 => wide::<i16>(array),
        ScalarType::I32 => wide::<i32>(array),
        ScalarType::I64 => wide::<i64>(array),
        ScalarType::U8 => wide::<u8>(array),
        ScalarType::U16 => wide::<u16>(array),
        ScalarType::U32 => wide::<u32>(array),
        _ => wide::<u64>(array),
    };
    let fit = |n| {
        T::try_from(n).ok().with_context(|| format!("the method takes {wanted}, but {n} is given"))
    };
    Ok(Tensor::new(numbers?.into_iter().map(fit).collect::<Result<_>>()?, *array.shape())?)
}

fn floats<T>(array: &Tensor, narrow: fn(f64) -> T) -> Result<Vec<T>> {
    Ok(match array.dtype() {
        ScalarType::F16 => array.as_slice::<f16>()?.iter().map(|&x| narrow(x.into())).collect(),
        ScalarType::F32 => array.as_slice::<f32>()?.iter().map(|&x| narrow(x.into())).collect(),
        _ => array.as_slice::<f64>()?.iter().map(|&x| narrow(x)).collect(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn file(descr: &str, fortran: &str, shape: &str, data: &[u8]) -> Vec<u8> {
        let header =
            format!("{{'descr': '{descr}', 'fortran_order': {fortran}, 'shape': {shape}, }}\n");
        [MAGIC, &[1, 0], &(header.len() as u16).to_le_bytes(), header.as_bytes(), data].concat()
    }

    #[test]
    fn big_endian_doubles_in_fortran_order_become_row_major_floats() {
        let columns = [1.0_f64, 4.0, 2.0, 5.0, 3.0, 6.0].map(f64::to_be_bytes).concat();
        let array = read(&file(">f8", "True", "(2, 3)", &columns)).unwrap();
        let tensor = convert(array, ScalarType::F32).unwrap();
        assert_eq!(tensor, Tensor::new(vec![1.0_f32, 2.0, 3.0, 4.0, 5.0, 6.0], [2, 3]).unwrap());
    }

    #[test]
    fn scalars_and_empty_arrays_keep_their_shapes() {
        for fortran in ["False", "True"] {
            let scalar = read(&file(">i2", fortran, "()", &[1, 2])).unwrap();
            let expected = Tensor::new(vec![258_i64], [0; 0]).unwrap();
            assert_eq!(convert(scalar, ScalarType::I64).unwrap(), expected);
            let empty = read(&file("<f8", fortran, "(2, 0, 3)", &[])).unwrap();
            let expected = Tensor::new(Vec::<f32>::new(), [2, 0, 3]).unwrap();
            assert_eq!(convert(empty, ScalarType::F32).unwrap(), expected);
        }
    }

    #[test]
    fn what_is_no_tensor_is_refused_with_its_cause() {
        let refusal = |file: Vec<u8>| format!("{:#}", read(&file).unwrap_err());
        assert!(refusal(file("<f4", "False", "(3,)", &[0; 8])).contains("12 bytes, but has 8"));
        assert!(refusal(file("<f16", "False", "(1,)", &[0; 16])).contains("<f16; convert it"));
        assert!(refusal(file("<U3", "False", "(1,)", &[0; 12])).contains("<U3"));
        assert!(refusal(file("<f4", "Maybe", "(1,)", &[0; 4])).contains("header is damaged"));
        assert!(refusal(file("<f4", "False", &"[".repeat(40), &[])).contains("header is damaged"));
        assert!(refusal([MAGIC, &[2, 0, 255, 255, 255, 255]].concat()).contains("ends inside"));
        let huge = "(4611686018427387904, 4611686018427387904)";
        assert!(refusal(file("<f4", "False", huge, &[])).contains("too large"));
    }

    #[test]
    fn an_integer_that_does_not_fit_is_refused() {
        let array = Tensor::new(vec![1_i64 << 40], [1]).unwrap();
        assert!(convert(array, ScalarType::I32).unwrap_err().to_string().contains("1099511627776"));
    }
}
