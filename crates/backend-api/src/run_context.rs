//! What a kernel or a delegate is given while it runs.

use unladen_tensor::store::Arena;
use unladen_threads::Threads;

use crate::{CancelToken, Error, Limit, Limits, Profile, Result, cancel};

/// One instance's working memory, which is lent to each kernel and delegate in turn.
#[derive(Debug, Default)]
pub struct Scratch {
    arena: Arena,
    /// The most that was asked for. Pages past this are untouched, and cost nothing.
    used: usize,
}

/// The threads and the working memory of one call.
#[derive(Debug)]
pub struct RunContext<'a> {
    threads: &'a Threads,
    scratch: &'a mut Scratch,
    limits: &'a Limits,
    profile: Option<&'a Profile>,
    cancel: &'a CancelToken,
    instructions: u64,
}

impl<'a> RunContext<'a> {
    #[doc(hidden)]
    pub fn new(threads: &'a Threads, scratch: &'a mut Scratch, limits: &'a Limits) -> Self {
        Self { threads, scratch, limits, profile: None, cancel: &cancel::NEVER, instructions: 0 }
    }

    #[doc(hidden)]
    pub fn with_profile(self, profile: Option<&'a Profile>) -> Self {
        Self { profile, ..self }
    }

    #[doc(hidden)]
    pub fn with_cancel_token(self, token: Option<&'a CancelToken>) -> Self {
        Self { cancel: token.unwrap_or(&cancel::NEVER), ..self }
    }

    /// What tells a long step that the caller has given up.
    #[inline]
    pub fn cancel_token(&self) -> &'a CancelToken {
        self.cancel
    }

    /// The threads that the caller allows.
    #[inline]
    pub fn threads(&self) -> &'a Threads {
        self.threads
    }

    /// The caller's limits.
    #[inline]
    pub fn limits(&self) -> &'a Limits {
        self.limits
    }

    /// Where to record the time of each step, if the caller wants that.
    #[inline]
    pub fn profile(&self) -> Option<&'a Profile> {
        self.profile
    }

    /// Lends `len` elements of working memory, aligned to 64 bytes, with arbitrary contents.
    /// Only a request larger than all before it allocates.
    ///
    /// # Errors
    /// [`ErrorKind::Limit`](crate::ErrorKind::Limit) past [`Limits::arena_bytes`], or if memory
    /// runs out.
    #[inline]
    pub fn scratch<T: bytemuck::Pod>(&mut self, len: usize) -> Result<&mut [T]> {
        let [bytes] = self.scratch_parts([len.saturating_mul(size_of::<T>())])?;
        bytemuck::try_cast_slice_mut(bytes)
            .map_err(|_| Error::unsupported("scratch memory is aligned to 64 bytes only"))
    }

    /// Like [`scratch`](Self::scratch), for several pieces of these lengths in bytes.
    #[inline]
    pub fn scratch_parts<const N: usize>(&mut self, lens: [usize; N]) -> Result<[&mut [u8]; N]> {
        let padded = |len: usize| len.checked_next_multiple_of(Arena::ALIGN).unwrap_or(usize::MAX);
        let total = lens.into_iter().map(padded).fold(0, usize::saturating_add);
        if total > self.scratch.used {
            self.grow_scratch(total)?;
        }
        let mut rest = &mut self.scratch.arena[..total];
        Ok(lens.map(|len| {
            let (part, after) = std::mem::take(&mut rest).split_at_mut(padded(len));
            rest = after;
            &mut part[..len]
        }))
    }

    /// How many bytes of working memory can be had without allocating.
    #[inline]
    pub fn scratch_len(&self) -> usize {
        self.scratch.used
    }

    #[cold]
    fn grow_scratch(&mut self, len: usize) -> Result<()> {
        self.limits.check(Limit::ArenaBytes, len, "bytes of scratch memory")?;
        if len > self.scratch.arena.len() {
            (self.scratch.arena, self.scratch.used) = (Arena::default(), 0);
            // Room to spare keeps the pages that were touched when a later step asks for more.
            let spare = len.clamp(4 << 20, 32 << 20);
            self.scratch.arena = Arena::new(len.saturating_add(spare))?;
        }
        self.scratch.arena.expect_use(len);
        self.scratch.used = len;
        Ok(())
    }

    /// Counts instructions against the limit for the call, unless the call is cancelled.
    #[inline]
    pub fn count_instructions(&mut self, count: u64) -> Result<()> {
        self.instructions += count;
        if self.instructions > self.limits.instructions {
            return Err(self
                .limits
                .exceeded(Limit::Instructions, "instructions in the call")
                .into());
        }
        self.cancel.check()
    }
}
