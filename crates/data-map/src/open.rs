use std::sync::Arc;

use unladen_schema::FileKind;
use unladen_tensor::Source;

use crate::{DataError, NamedDataMap, PtdMap, SafetensorsMap};

/// Opens a `.ptd` or a safetensors file, whichever its first bytes say it is.
///
/// The file's index and manifest are verified, and no weight is read.
///
/// # Errors
/// The file cannot be read, is of neither kind, is truncated or damaged, or is past one of the
/// source's limits.
pub fn open(source: impl Into<Source>) -> Result<Arc<dyn NamedDataMap>, DataError> {
    let file = source.into().open()?;
    Ok(match FileKind::of(&file.bytes) {
        FileKind::Safetensors => Arc::new(SafetensorsMap::open(file)?),
        _ => Arc::new(PtdMap::open(file)?),
    })
}
