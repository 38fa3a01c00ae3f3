//! Every bound on what a file may ask for.

use std::fmt;

use crate::MAX_RANK;

/// Declares each limit once: as a field of [`Limits`], with its default, and as a [`Limit`].
macro_rules! limits {
    ($($(#[$doc:meta])* $variant:ident, $field:ident: $type:ty = $default:expr;)*) => {
        /// Bounds on what a file may ask for. The defaults are far above what real models need.
        ///
        /// ```
        /// let mut limits = unladen_tensor::Limits::default();
        /// limits.arena_bytes = 256 << 20;
        /// ```
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        pub struct Limits {
            $($(#[$doc])* pub $field: $type,)*
        }

        /// One of the [`Limits`].
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum Limit {
            $(#[doc = concat!("[`Limits::", stringify!($field), "`].")] $variant,)*
        }

        impl Default for Limits {
            fn default() -> Self {
                Self { $($field: saturate($default, <$type>::MAX),)* }
            }
        }

        impl Limits {
            /// The value of one limit.
            pub fn get(&self, limit: Limit) -> u64 {
                match limit {
                    $(Limit::$variant => self.$field as u64,)*
                }
            }

            /// Sets one limit, to at most what its field can hold.
            pub fn set(&mut self, limit: Limit, value: u64) {
                match limit {
                    $(Limit::$variant => self.$field = saturate(value, <$type>::MAX),)*
                }
            }
        }

        impl Limit {
            /// Every limit.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// The name of its field.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => stringify!($field),)*
                }
            }
        }
    };
}

limits! {
    /// Bytes of planned memory in one instance of a method, nested programs included, and
    /// likewise of scratch memory. The default is 16 GiB.
    ArenaBytes, arena_bytes: usize = 16 << 30;
    /// Bytes of derived copies of weights, such as repacked filters, for one prepared method.
    /// Past this, kernels read the weights in place. The default is 32 MiB; zero is allowed.
    DerivedBytes, derived_bytes: usize = 32 << 20;
    /// Records in one file or blob, such as keys, values, instructions and their parts, and
    /// likewise the tensors that one method's instructions name. Whatever is shared counts each
    /// time that it is used. The default is ten million.
    Tables, tables: usize = 10_000_000;
    /// How many more bytes of blobs one method may have parsed than its program's file has, which
    /// happens where many calls share a blob. The default is 32 MiB.
    RepeatedBytes, repeated_bytes: usize = 32 << 20;
    /// Dimensions of a tensor. The default is 16, and a higher value has no effect.
    Rank, rank: usize = MAX_RANK as u64;
    /// How deep programs may be nested in one another. The default is 8.
    Nesting, nesting: usize = 8;
    /// How many nested programs one method may call, at all depths. The default is 10,000.
    NestedPrograms, nested_programs: usize = 10_000;
    /// Instructions in one call, those of nested programs included. The default is ten million.
    Instructions, instructions: u64 = 10_000_000;
    /// The length of a `.pt2` archive, and likewise of its weights once each is laid out in full.
    /// The default is 1 TiB.
    ArchiveBytes, archive_bytes: u64 = 1 << 40;
    /// The length of one JSON text: a graph, a header, an index, a config, a tokenizer or a
    /// manifest. The default is 512 MiB.
    JsonBytes, json_bytes: usize = 512 << 20;
}

fn saturate<T: TryFrom<u64>>(value: u64, max: T) -> T {
    value.try_into().unwrap_or(max)
}

impl Limits {
    /// Refuses `needed` of the things that `what` names, if they are more than `limit` allows.
    pub fn check(&self, limit: Limit, needed: usize, what: &'static str) -> Result<(), LimitError> {
        let needed = needed as u64;
        match self.exceeded(limit, what) {
            error if needed > error.allowed => Err(LimitError { needed: Some(needed), ..error }),
            _ => Ok(()),
        }
    }

    /// The refusal for a count that was given up when it passed `limit`.
    pub fn exceeded(&self, limit: Limit, what: &'static str) -> LimitError {
        let ceiling = if limit == Limit::Rank { MAX_RANK as u64 } else { u64::MAX };
        LimitError { limit, allowed: self.get(limit).min(ceiling), needed: None, what }
    }

    /// Checks the entry under `key` if it is one of unladen's own, all of which are JSON.
    #[doc(hidden)]
    pub fn check_entry(&self, key: &str, len: usize) -> Result<(), LimitError> {
        match key.starts_with("unladen.") {
            true => self.check(Limit::JsonBytes, len, "bytes of JSON in an entry"),
            false => Ok(()),
        }
    }
}

/// A file or a call asked for more than one of the [`Limits`] allows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LimitError {
    limit: Limit,
    allowed: u64,
    needed: Option<u64>,
    what: &'static str,
}

impl LimitError {
    /// The limit that was passed.
    pub fn limit(&self) -> Limit {
        self.limit
    }
}

impl fmt::Display for LimitError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.needed {
            Some(needed) => write!(f, "{needed} {} are more", self.what)?,
            None => write!(f, "there are more {}", self.what)?,
        }
        write!(f, " than the limit `{}` allows ({})", self.limit.name(), self.allowed)
    }
}

impl std::error::Error for LimitError {}
