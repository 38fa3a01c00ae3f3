//! Applying a patch, one step at a time.

use std::io::{self, BufReader, Read, Seek, SeekFrom, Write};

use miniz_oxide::inflate::decompress_to_vec_with_limit;
use unladen_data_map::write::WriteError;

use crate::format::{ADD, BLOCK_LEN, COPY, Header, INSERT, MAX_PACKED_LEN, WIDTHS};
use crate::hashing::Hashing;
use crate::{Fingerprint, PatchError, planes};

type Result<T> = std::result::Result<T, PatchError>;

/// A patch whose header has been read. The rest is read once and in order, so it may be a download.
#[derive(Debug)]
pub struct Patch<R> {
    header: Header,
    stream: Hashing<BufReader<R>>,
}

impl<R: Read> Patch<R> {
    /// Reads and verifies the header.
    pub fn read(patch: R) -> Result<Self> {
        let mut stream = Hashing::new(BufReader::new(patch));
        let mut start = Vec::new();
        let mut header = stream.by_ref().take(Header::LEN as u64);
        header.read_to_end(&mut start).map_err(PatchError::ReadPatch)?;
        Ok(Self { header: Header::parse(&start)?, stream })
    }

    /// The file that it applies to.
    pub fn base(&self) -> Fingerprint {
        self.header.base
    }

    /// The file that it gives. No more than this length is ever written.
    pub fn result(&self) -> Fingerprint {
        self.header.result
    }

    /// Verifies `base`, and writes the result to `output`.
    ///
    /// # Errors
    /// A wrong base is refused before anything is written. Damage to the patch may show only at its
    /// end, so discard `output` after any error, as [`apply`](crate::apply) does.
    pub fn apply(mut self, mut base: impl Read + Seek, output: impl Write) -> Result<()> {
        self.verify_base(&mut base)?;
        let mut output = Hashing::new(output);
        while output.len() < self.header.result.len {
            let room = self.header.result.len - output.len();
            match self.field()? {
                [COPY] => self.copy(&mut base, room, &mut output)?,
                [ADD] => {
                    let offset = u64::from_le_bytes(self.field()?);
                    let (mut block, width) = self.block(room)?;
                    self.require_in_base(offset, block.len() as u64)?;
                    let old = read_base(&mut base, offset, block.len())?;
                    planes::add(&mut block, &old, width);
                    write(&mut output, &block)?;
                }
                [INSERT] => write(&mut output, &self.block(room)?.0)?,
                _ => return Err(PatchError::Damaged("a step is of no known kind")),
            }
        }
        self.verify_end()?;
        if output.fingerprint() != self.header.result {
            return Err(PatchError::WrongResult);
        }
        Ok(output.flush().map_err(WriteError::Io)?)
    }

    fn verify_base(&self, base: &mut (impl Read + Seek)) -> Result<()> {
        base.rewind().map_err(PatchError::ReadBase)?;
        let mut sink = Hashing::new(io::sink());
        let mut base = BufReader::with_capacity(BLOCK_LEN, base);
        io::copy(&mut base, &mut sink).map_err(PatchError::ReadBase)?;
        match sink.fingerprint() {
            found if found == self.header.base => Ok(()),
            found if found == self.header.result => Err(PatchError::AlreadyApplied),
            found => Err(PatchError::WrongBase { expected: self.header.base, found }),
        }
    }

    fn verify_end(&mut self) -> Result<()> {
        let found = self.stream.fingerprint().sha256;
        if self.field()? != found {
            return Err(PatchError::Damaged("it does not match its checksum"));
        }
        match self.field::<1>() {
            Err(PatchError::Truncated) => Ok(()),
            Err(error) => Err(error),
            Ok(_) => Err(PatchError::Damaged("bytes follow its end")),
        }
    }

    fn copy(
        &mut self,
        base: &mut (impl Read + Seek),
        room: u64,
        output: &mut impl Write,
    ) -> Result<()> {
        let offset = u64::from_le_bytes(self.field()?);
        let len = u64::from_le_bytes(self.field()?);
        require_room(len, room)?;
        self.require_in_base(offset, len)?;
        for done in (0..len).step_by(BLOCK_LEN) {
            let count = (len - done).min(BLOCK_LEN as u64) as usize;
            write(output, &read_base(base, offset + done, count)?)?;
        }
        Ok(())
    }

    /// The elements that the planes of a step hold, and their width.
    fn block(&mut self, room: u64) -> Result<(Vec<u8>, usize)> {
        let len = self.length(BLOCK_LEN)?;
        require_room(len as u64, room)?;
        let width = usize::from(u8::from_le_bytes(self.field()?));
        if !WIDTHS.contains(&width) || !len.is_multiple_of(width) {
            return Err(PatchError::Damaged("a step does not hold whole elements"));
        }
        let count = len / width;
        let mut block = vec![0; len];
        for position in 0..width {
            let mut packed = vec![0; self.length(MAX_PACKED_LEN)?];
            self.fill(&mut packed)?;
            match decompress_to_vec_with_limit(&packed, count) {
                Ok(plane) if plane.len() == count => {
                    planes::set_plane(&mut block, position, width, &plane);
                }
                _ => return Err(PatchError::Damaged("a step cannot be decompressed")),
            }
        }
        Ok((block, width))
    }

    fn require_in_base(&self, offset: u64, len: u64) -> Result<()> {
        match offset.checked_add(len) {
            Some(end) if end <= self.header.base.len => Ok(()),
            _ => Err(PatchError::Damaged("a step reads past the end of the base")),
        }
    }

    fn length(&mut self, most: usize) -> Result<usize> {
        match u32::from_le_bytes(self.field()?) as usize {
            len if len <= most => Ok(len),
            _ => Err(PatchError::Damaged("a step is longer than any that is written")),
        }
    }

    fn field<const LEN: usize>(&mut self) -> Result<[u8; LEN]> {
        let mut bytes = [0; LEN];
        self.fill(&mut bytes)?;
        Ok(bytes)
    }

    fn fill(&mut self, bytes: &mut [u8]) -> Result<()> {
        self.stream.read_exact(bytes).map_err(|error| match error.kind() {
            io::ErrorKind::UnexpectedEof => PatchError::Truncated,
            _ => PatchError::ReadPatch(error),
        })
    }
}

fn require_room(len: u64, room: u64) -> Result<()> {
    if len == 0 || len > room {
        return Err(PatchError::Damaged("a step does not fit in the result"));
    }
    Ok(())
}

fn read_base(base: &mut (impl Read + Seek), offset: u64, len: usize) -> Result<Vec<u8>> {
    let mut bytes = vec![0; len];
    base.seek(SeekFrom::Start(offset)).map_err(PatchError::ReadBase)?;
    base.read_exact(&mut bytes).map_err(PatchError::ReadBase)?;
    Ok(bytes)
}

fn write(output: &mut impl Write, bytes: &[u8]) -> Result<()> {
    Ok(output.write_all(bytes).map_err(WriteError::Io)?)
}
