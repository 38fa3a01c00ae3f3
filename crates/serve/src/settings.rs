//! What a server offers, where, and to whom.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use unladen_llm::{Capacity, Limits};

/// What a server offers, where, and to whom.
#[derive(Clone)]
#[non_exhaustive]
pub struct Settings {
    /// The `model` that names the foundation.
    pub name: String,
    /// Names, each with a PEFT folder or an overlay. These are checked before the server starts.
    pub adapters: Vec<(String, PathBuf)>,
    /// A folder in which each PEFT folder or overlay is served under its own name.
    pub adapter_folder: Option<PathBuf>,
    /// Where to listen. The default is 127.0.0.1:8000, and port 0 takes any free one.
    pub address: SocketAddr,
    /// What clients must send as a bearer token. Any address but loopback needs one.
    pub api_key: Option<String>,
    /// The size of the batch, and the memory for caches.
    pub capacity: Capacity,
    /// How many requests may wait for a place in the batch. The default is 128.
    pub queue: usize,
    /// How long a client may take to send its headers, to send its body, or to read on. The default
    /// is 30 seconds.
    pub client_timeout: Duration,
    /// The limits under which PEFT folders are read.
    pub limits: Limits,
}

impl Settings {
    /// The defaults, for a foundation of this name with no adapters.
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            adapters: Vec::new(),
            adapter_folder: None,
            address: (Ipv4Addr::LOCALHOST, 8000).into(),
            api_key: None,
            capacity: Capacity::default(),
            queue: 128,
            client_timeout: Duration::from_secs(30),
            limits: Limits::default(),
        }
    }
}

/// Leaves out the key.
impl std::fmt::Debug for Settings {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let mut settings = f.debug_struct("Settings");
        settings.field("name", &self.name).field("address", &self.address).finish_non_exhaustive()
    }
}
