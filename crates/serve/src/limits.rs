//! The limits that no setting changes. `docs/serving.md` states them.

use std::time::Duration;

pub(crate) const CONNECTIONS: usize = 512;
pub(crate) const HEADER_BYTES: usize = 64 << 10;
pub(crate) const BODY_BYTES: usize = 2 << 20;
/// Of one JSON schema or regular expression, and of the schemas of all tools that are enforced.
pub(crate) const SCHEMA_BYTES: usize = 64 << 10;
pub(crate) const TOOLS: usize = 128;
pub(crate) const VARIABLES: usize = 32;
pub(crate) const VARIABLE_NAME_BYTES: usize = 64;
pub(crate) const STOP_STRINGS: usize = 16;
pub(crate) const STOP_STRING_BYTES: usize = 256;
pub(crate) const TOP_LOGPROBS: usize = 20;
/// How many adapters stay in memory between their requests, and for how long.
pub(crate) const IDLE_ADAPTERS: usize = 32;
pub(crate) const ADAPTER_IDLE_TIME: Duration = Duration::from_secs(60);
