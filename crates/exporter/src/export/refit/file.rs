//! Writes one data file of a refit.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

use unladen_data_map::internal::Origin;
use unladen_data_map::write::PtdWriter;
use unladen_tensor::ScalarType;

use super::gather::Item;
use crate::export::WrittenFile;
use crate::export::progress::Progress;
use crate::{Error, Result};

pub(super) fn write(
    file: File,
    path: &Path,
    items: &[Item],
    origin: Origin,
    progress: &mut Progress,
) -> Result<WrittenFile> {
    let bounds = items.iter().map(|item| (item.key.len(), item.layout));
    let mut writer = PtdWriter::new(file, bounds)?;
    writer.set_origin(origin);
    let mut lengths = HashMap::new();
    let mut problems = Vec::new();
    for Item { key, constant, layout, names, is_new } in items {
        let mut has_nan = false;
        let segment = writer.append(|sink| {
            let dtype = constant.dtype();
            progress.write(constant, &mut NanFinder { sink, dtype, has_nan: &mut has_nan })
        })?;
        if has_nan && *is_new {
            problems.push(format!("`{key}` holds NaN; did the training diverge?"));
        }
        writer.insert(key, &segment, *layout, names)?;
        lengths.insert(segment.sha256().to_owned(), constant.byte_len() as u64);
    }
    if !problems.is_empty() {
        return Err(Error::Misfit { problems });
    }
    let bytes = writer.finish(BTreeMap::new())?.metadata()?.len();
    Ok(WrittenFile::new(path, bytes, lengths.into_values()))
}

/// Looks at a constant on its way to a file. Constants are written in whole elements.
struct NanFinder<'a> {
    sink: &'a mut dyn Write,
    dtype: ScalarType,
    has_nan: &'a mut bool,
}

impl Write for NanFinder<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        *self.has_nan |= self.dtype.has_nan(bytes);
        self.sink.write_all(bytes)?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.sink.flush()
    }
}
