//! `unladen serve`: answers OpenAI's protocol for a language model and its adapters.

use std::io::Write;
use std::net::ToSocketAddrs;
use std::num::NonZero;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use unladen::serve::{Error, Server, Settings};

use crate::cli::language::LanguageArgs;
use crate::cli::{limits, signals};

const KEY_VARIABLE: &str = "UNLADEN_API_KEY";

/// Serve a language model and its adapters over OpenAI's protocol
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  \
    unladen serve smol.pte --data smol.ptd\n  \
    unladen serve smol.pte --data smol.ptd --adapter pirate=adapters/pirate --port 8080\n  \
    unladen serve smol.pte --data smol.ptd --adapters adapters --host 0.0.0.0 --api-key SECRET")]
pub(crate) struct Serve {
    #[command(flatten)]
    language: LanguageArgs,
    /// The model's name in requests [default: the program's, less its ending]
    #[arg(long)]
    name: Option<String>,
    /// Serve a PEFT folder or an overlay under this name; repeat for several
    #[arg(long, value_name = "NAME=PATH", value_parser = parse_adapter)]
    adapter: Vec<(String, PathBuf)>,
    /// Serve each PEFT folder or overlay in this folder, as they come and go
    #[arg(long, value_name = "DIR", value_hint = clap::ValueHint::DirPath)]
    adapters: Option<PathBuf>,
    /// The address to listen on; any but loopback needs an API key
    #[arg(long, default_value = "127.0.0.1")]
    host: String,
    /// The port to listen on; 0 takes any free one
    #[arg(long, value_name = "N", default_value_t = 8000)]
    port: u16,
    /// The key that clients must send [default: $UNLADEN_API_KEY, which other users cannot see]
    #[arg(long, value_name = "KEY", allow_hyphen_values = true)]
    api_key: Option<String>,
    /// The most replies to write at once [default: 16]
    #[arg(long, value_name = "N")]
    batch: Option<NonZero<usize>>,
    /// The most requests that may wait for a place among those [default: 128]
    #[arg(long, value_name = "N")]
    queue: Option<usize>,
    /// MiB of memory for all caches, each counted as if its context were full [default: 4096]
    #[arg(long, value_name = "N")]
    cache_mib: Option<usize>,
    /// Seconds after which a client that is idle or stalled is dropped [default: 30]
    #[arg(long, value_name = "SECONDS")]
    client_timeout: Option<NonZero<u64>>,
}

impl Serve {
    pub(crate) fn execute(self, out: &mut impl Write) -> Result<()> {
        let settings = self.to_settings()?;
        let name = settings.name.clone();
        let wanted = settings.capacity.batch;
        let server = Server::bind(&self.language.open()?, settings).map_err(with_advice)?;
        let batch = server.batch();
        if batch < wanted {
            tracing::warn!("the caches have room for a batch of {batch}; --cache-mib raises that");
        }
        let stopper = server.stopper();
        signals::stop_gently(move || stopper.stop());
        writeln!(out, "Serving {name} at http://{}/v1", server.address())?;
        out.flush()?;
        Ok(server.run()?)
    }

    fn to_settings(&self) -> Result<Settings> {
        let stem = self.language.model.program.file_stem().unwrap_or_default().to_string_lossy();
        let mut settings = Settings::new(self.name.as_deref().unwrap_or(&stem));
        settings.adapters.clone_from(&self.adapter);
        settings.adapter_folder.clone_from(&self.adapters);
        settings.limits = limits::chosen();

        let unknown = || format!("--host {:?} is no address, and no name of one", self.host);
        let addresses = (self.host.trim_matches(['[', ']']), self.port).to_socket_addrs();
        let addresses = addresses.with_context(unknown)?;
        settings.address = addresses.min_by_key(|it| it.is_ipv6()).with_context(unknown)?;
        let inherited =
            std::env::var_os(KEY_VARIABLE).map(|key| key.to_string_lossy().into_owned());
        settings.api_key = self.api_key.clone().or(inherited);

        if let Some(batch) = self.batch {
            settings.capacity.batch = batch.get();
        }
        if let Some(queue) = self.queue {
            settings.queue = queue;
        }
        settings.capacity.cache_bytes = self.cache_mib.map(|mib| mib.saturating_mul(1 << 20));
        if let Some(seconds) = self.client_timeout {
            settings.client_timeout = Duration::from_secs(seconds.get());
        }
        Ok(settings)
    }
}

fn with_advice(error: Error) -> anyhow::Error {
    match error {
        Error::NeedsKey(_) => anyhow!("{error}; give it one with --api-key or {KEY_VARIABLE}"),
        Error::Listen { .. } => anyhow!("{error}; choose another --host or --port"),
        Error::Model(error) => error.into(),
        _ => error.into(),
    }
}

fn parse_adapter(text: &str) -> Result<(String, PathBuf), &'static str> {
    let parts = text.split_once('=').filter(|(name, path)| !name.is_empty() && !path.is_empty());
    let (name, path) = parts.ok_or("expected NAME=PATH, as in pirate=adapters/pirate")?;
    Ok((name.to_owned(), path.into()))
}
