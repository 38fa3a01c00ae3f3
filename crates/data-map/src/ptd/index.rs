//! Reading the index of a `.ptd`, in the layout of ExecuTorch 0.6 and in that of every later release.

use std::sync::Arc;

use indexmap::IndexMap;
use indexmap::map::Entry as Slot;
use unladen_schema::{DataHeader, FORMAT_VERSION, FormatError, data, legacy_data, verify};
use unladen_tensor::{
    Bytes, DimOrder, Layout, Limit, Limits, OpenSource, ScalarType, Shape, TensorError,
};

use crate::{DataError, Entry, Manifest};

/// Where each entry of a file is.
pub(super) struct Index {
    pub(super) name: Arc<str>,
    pub(super) entries: IndexMap<Box<str>, Entry>,
    /// An intact file has one at most.
    pub(super) manifests: Vec<(Box<str>, Entry)>,
}

impl Index {
    pub(super) fn read(file: &OpenSource) -> Result<Self, DataError> {
        let limits = &file.limits;
        let format_error = |error| match error {
            FormatError::TooManyTables => {
                DataError::limit(&file.name)(limits.exceeded(Limit::Tables, "tables"))
            }
            error => DataError::format(&file.name, error),
        };
        let header = DataHeader::parse(&file.bytes).map_err(format_error)?;
        let tables = &file.bytes[..header.flatbuffer_end];
        let name = file.name.as_str().into();
        let index = Self { name, entries: IndexMap::new(), manifests: Vec::new() };
        let mut reader = Reader { index, file: &file.bytes, limits, header, segments: Vec::new() };
        // The layouts share an identifier and a version. Only the old one has a fourth field.
        match verify::<legacy_data::DataFile>(tables, limits.tables) {
            Ok(root) if root.segments().is_some() => reader.read_legacy(root)?,
            Err(error @ FormatError::TooManyTables) => return Err(format_error(error)),
            _ => reader
                .read(verify::<data::DataFile>(tables, limits.tables).map_err(format_error)?)?,
        }
        Ok(reader.index)
    }
}

struct Reader<'a> {
    index: Index,
    file: &'a Bytes,
    limits: &'a Limits,
    header: DataHeader,
    segments: Vec<Bytes>,
}

impl Reader<'_> {
    fn read(&mut self, root: data::DataFile<'_>) -> Result<(), DataError> {
        self.require_version(root.version())?;
        let (Some(segments), Some(entries)) = (root.segments(), root.entries()) else {
            return Err(self.damaged("it lacks the list of segments or of entries"));
        };
        for segment in segments {
            self.add_segment(segment.offset(), segment.size())?;
        }
        self.index.entries.reserve(entries.len());
        for entry in entries {
            let key = self.key(entry.key())?;
            let layout = entry.layout().map(|layout| {
                let (sizes, dim_order) = (layout.sizes(), layout.dim_order().map(|v| v.bytes()));
                self.layout(key, layout.scalar_type(), sizes.unwrap_or_default().iter(), dim_order)
            });
            self.add_entry(key, entry.segment(), 0, layout.transpose()?)?;
        }
        Ok(())
    }

    fn read_legacy(&mut self, root: legacy_data::DataFile<'_>) -> Result<(), DataError> {
        self.require_version(root.version())?;
        for segment in root.segments().into_iter().flatten() {
            self.add_segment(segment.offset(), segment.size())?;
        }
        for tensor in root.tensors().into_iter().flatten() {
            let key = self.key(tensor.key())?;
            let (sizes, dim_order) = (tensor.sizes(), tensor.dim_order().map(|v| v.bytes()));
            let sizes = sizes.unwrap_or_default().iter();
            let layout = self.layout(key, tensor.scalar_type(), sizes, dim_order)?;
            self.add_entry(key, tensor.segment(), tensor.offset(), Some(layout))?;
        }
        for blob in root.blobs().into_iter().flatten() {
            self.add_entry(self.key(blob.key())?, blob.segment(), 0, None)?;
        }
        Ok(())
    }

    fn require_version(&self, version: u32) -> Result<(), DataError> {
        if version > FORMAT_VERSION {
            let reason = format!(
                "its format version is {version}, which is newer than the supported version \
                 {FORMAT_VERSION}; update unladen"
            );
            return Err(DataError::unsupported(&self.index.name, reason));
        }
        Ok(())
    }

    fn add_segment(&mut self, offset: u64, len: u64) -> Result<(), DataError> {
        // An empty segment may lie past the end, since the last padding is not written.
        let start = if len == 0 { 0 } else { self.header.segment_base.saturating_add(offset) };
        let number = self.segments.len();
        if len > 0 && start < self.header.flatbuffer_end as u64 {
            return Err(self.damaged(format!("segment {number} overlaps the file's index")));
        }
        let bytes = slice(self.file, start, len).ok_or_else(|| DataError::Truncated {
            file: self.index.name.to_string(),
            needed: start.saturating_add(len),
            available: self.file.len() as u64,
        })?;
        self.segments.push(bytes);
        Ok(())
    }

    fn key<'k>(&self, key: Option<&'k str>) -> Result<&'k str, DataError> {
        key.ok_or_else(|| self.damaged("an entry has no key"))
    }

    fn layout(
        &self,
        key: &str,
        code: i8,
        sizes: impl ExactSizeIterator<Item = i32>,
        dim_order: Option<&[u8]>,
    ) -> Result<Layout, DataError> {
        let rank = self.limits.check(Limit::Rank, sizes.len(), "dimensions");
        rank.map_err(DataError::limit(&self.index.name))?;
        let dtype = ScalarType::from_code(code.into()).ok_or_else(|| {
            let reason = format!("`{key}` has the unknown scalar type {code}");
            DataError::unsupported(&self.index.name, reason)
        })?;
        let layout = || -> Result<Layout, TensorError> {
            let layout = Layout::new(dtype, Shape::from_sizes(sizes)?)?;
            match dim_order {
                Some(order) => layout.with_dim_order(DimOrder::new(order)?),
                None => Ok(layout),
            }
        };
        layout().map_err(|error| self.damaged(format!("the layout of `{key}` is invalid: {error}")))
    }

    fn add_entry(
        &mut self,
        key: &str,
        segment: u32,
        offset: u64,
        layout: Option<Layout>,
    ) -> Result<(), DataError> {
        let whole = self.segments.get(segment as usize).ok_or_else(|| {
            let count = self.segments.len();
            self.damaged(format!("`{key}` is in segment {segment}, but there are only {count}"))
        })?;
        let bytes = match &layout {
            None => whole.clone(),
            Some(layout) => slice(whole, offset, layout.byte_len() as u64).ok_or_else(|| {
                let (needed, found) =
                    (layout.byte_len(), (whole.len() as u64).saturating_sub(offset));
                self.damaged(format!(
                    "the segment of `{key}` is shorter than its tensor: \
                     {layout} needs {needed} bytes, but there are {found}"
                ))
            })?,
        };
        self.limits.check_entry(key, bytes.len()).map_err(DataError::limit(&self.index.name))?;
        let entry = Entry::new(Arc::clone(&self.index.name), bytes, layout);
        if key.starts_with(Manifest::KEY_PREFIX) {
            self.index.manifests.push((key.into(), entry));
            return Ok(());
        }
        match self.index.entries.entry(key.into()) {
            Slot::Vacant(slot) => drop(slot.insert(entry)),
            Slot::Occupied(first) if first.get().difference(&entry).is_none() => {}
            Slot::Occupied(_) => {
                return Err(self.damaged(format!("it has two different entries named `{key}`")));
            }
        }
        Ok(())
    }

    fn damaged(&self, reason: impl ToString) -> DataError {
        DataError::damaged(&self.index.name, reason)
    }
}

fn slice(bytes: &Bytes, start: u64, len: u64) -> Option<Bytes> {
    bytes.slice(start.try_into().ok()?, len.try_into().ok()?)
}
