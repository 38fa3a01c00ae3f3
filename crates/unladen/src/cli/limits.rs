//! The limits under which every command opens its files.

use std::path::Path;
use std::sync::OnceLock;

use unladen::backend::Settings;
use unladen::{Limit, Limits, Source, stock_registry};

const UNITS: [(&str, u32); 4] = [("KiB", 10), ("MiB", 20), ("GiB", 30), ("TiB", 40)];

static CHOSEN: OnceLock<Limits> = OnceLock::new();

#[derive(clap::Args)]
pub(crate) struct LimitArgs {
    /// Raise or lower a bound on what files may ask for, such as arena_bytes=2GiB
    #[arg(long, global = true, value_name = "NAME=N", value_parser = parse, display_order = 900)]
    limit: Vec<(Limit, u64)>,
}

impl LimitArgs {
    /// Makes these the limits of the process.
    pub(crate) fn choose(self) {
        let mut limits = Limits::default();
        self.limit.into_iter().for_each(|(limit, value)| limits.set(limit, value));
        CHOSEN.get_or_init(|| limits);
    }
}

pub(crate) fn chosen() -> Limits {
    CHOSEN.get().copied().unwrap_or_default()
}

pub(crate) fn source(path: impl AsRef<Path>) -> Source {
    Source::map(path.as_ref()).limits(chosen())
}

pub(crate) fn settings() -> Settings {
    let mut settings = Settings::new(stock_registry());
    settings.limits = chosen();
    settings
}

fn parse(text: &str) -> Result<(Limit, u64), String> {
    let (name, number) = text.split_once('=').ok_or("expected NAME=N")?;
    let limit = Limit::ALL.iter().find(|limit| limit.name() == name.replace('-', "_"));
    let limit = limit.ok_or_else(|| {
        let names = Vec::from_iter(Limit::ALL.iter().map(|limit| limit.name()));
        format!("NAME must be one of {}", names.join(", "))
    })?;
    let scaled = UNITS.iter().find_map(|&(unit, bits)| Some((number.strip_suffix(unit)?, bits)));
    let (number, bits) = scaled.unwrap_or((number, 0));
    let number: u64 = (number.parse())
        .map_err(|_| "N must be a whole number, which may end in KiB, MiB, GiB or TiB")?;
    Ok((*limit, number.saturating_mul(1 << bits)))
}
