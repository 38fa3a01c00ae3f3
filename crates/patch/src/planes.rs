//! Makes weights compressible: subtracts them as integers, and splits the differences by byte.
//!
//! Floats that are near each other have bits that are near each other as integers. Their
//! difference is folded so that a small one of either sign has high bytes of zero. *Plane* `i` then
//! holds byte `i` of every difference, which keeps the noisy low bytes apart from the quiet high ones.

/// Calls `function::<WIDTH>`, so that the loops know the size of an element.
macro_rules! for_width {
    ($width:expr, $function:ident $arguments:tt) => {
        match $width {
            2 => $function::<2> $arguments,
            4 => $function::<4> $arguments,
            8 => $function::<8> $arguments,
            _ => $function::<1> $arguments,
        }
    };
}

/// The differences of `new` from `old`, which is as long, in whole elements of `width` bytes.
pub(crate) fn subtract(new: &[u8], old: &[u8], width: usize) -> Vec<u8> {
    let mut differences = new.to_vec();
    for_width!(width, subtract_each(&mut differences, old));
    differences
}

/// Turns `differences` from `old` back into the new elements.
pub(crate) fn add(differences: &mut [u8], old: &[u8], width: usize) {
    for_width!(width, add_each(differences, old));
}

/// Byte `position` of each element.
pub(crate) fn plane(elements: &[u8], position: usize, width: usize) -> Vec<u8> {
    elements.chunks_exact(width).map(|element| element[position]).collect()
}

/// The inverse of [`plane`].
pub(crate) fn set_plane(elements: &mut [u8], position: usize, width: usize, plane: &[u8]) {
    for (element, &byte) in elements.chunks_exact_mut(width).zip(plane) {
        element[position] = byte;
    }
}

fn subtract_each<const WIDTH: usize>(new: &mut [u8], old: &[u8]) {
    let unused_bits = 64 - 8 * WIDTH;
    for (new, old) in new.as_chunks_mut::<WIDTH>().0.iter_mut().zip(old.as_chunks().0) {
        let difference = load(new).wrapping_sub(load::<WIDTH>(old));
        let signed = (difference << unused_bits).cast_signed() >> unused_bits;
        store(new, ((signed << 1) ^ (signed >> 63)).cast_unsigned());
    }
}

fn add_each<const WIDTH: usize>(differences: &mut [u8], old: &[u8]) {
    for (element, old) in differences.as_chunks_mut::<WIDTH>().0.iter_mut().zip(old.as_chunks().0) {
        let folded = load(element);
        let difference = (folded >> 1) ^ (folded & 1).wrapping_neg();
        store(element, load::<WIDTH>(old).wrapping_add(difference));
    }
}

fn load<const WIDTH: usize>(element: &[u8; WIDTH]) -> u64 {
    let mut bytes = [0; 8];
    bytes[..WIDTH].copy_from_slice(element);
    u64::from_le_bytes(bytes)
}

fn store<const WIDTH: usize>(element: &mut [u8; WIDTH], value: u64) {
    element.copy_from_slice(&value.to_le_bytes()[..WIDTH]);
}
