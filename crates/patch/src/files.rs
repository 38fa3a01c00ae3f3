//! Applying a patch to a file, all or nothing.

use std::fs::File;
use std::io::BufWriter;
use std::path::Path;

use unladen_data_map::internal::Outputs;

use crate::{Fingerprint, Patch, PatchError};

/// Writes what the file `patch` makes of the file `base` to `output`, and returns what that is.
///
/// The result is written beside `output`, verified, and then renamed. So `output` may be `base`
/// itself, and a process that has mapped the old file goes on undisturbed.
///
/// # Errors
/// The base is not the one that the patch names, the patch is cut or damaged, or a file cannot be
/// read or written. No file has changed then.
pub fn apply(
    base: impl AsRef<Path>,
    patch: impl AsRef<Path>,
    output: impl AsRef<Path>,
) -> Result<Fingerprint, PatchError> {
    let (base, patch, output) = (base.as_ref(), patch.as_ref(), output.as_ref());
    let mut outputs = Outputs::new([base, patch]);
    let patch = Patch::read(open(patch)?)?;
    let result = patch.result();
    let old = open(base)?;
    let new = outputs.create_replacing(output, &[base])?;
    patch.apply(old, BufWriter::new(new)).map_err(|error| match error {
        PatchError::Write(cause) => cause.naming(output).into(),
        other => other,
    })?;
    outputs.commit()?;
    Ok(result)
}

fn open(path: &Path) -> Result<File, PatchError> {
    File::open(path).map_err(|cause| PatchError::Open { path: path.into(), cause })
}
