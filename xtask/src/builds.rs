//! The published crates type-check with any features, on the oldest Rust, and for other systems.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::workspace::Workspace;
use crate::{capture, cargo, root, run};

const TARGETS: [&str; 5] = [
    "aarch64-unknown-linux-gnu",
    "x86_64-pc-windows-msvc",
    "aarch64-apple-darwin",
    "aarch64-apple-ios",
    "aarch64-linux-android",
];

/// Type-check the published crates on their minimum version of Rust
#[derive(clap::Parser)]
pub(crate) struct Msrv {
    /// An installation of that version, with bin/cargo [default: ask rustup for it]
    #[arg(long, value_name = "DIR")]
    toolchain: Option<PathBuf>,
}

/// Type-check the libraries for other systems, whose standard libraries must be installed
#[derive(clap::Parser)]
pub(crate) struct Targets {
    /// An installation of Rust, with bin/cargo [default: the present one]
    #[arg(long, value_name = "DIR")]
    toolchain: Option<PathBuf>,
    /// The targets
    #[arg(default_values = TARGETS)]
    targets: Vec<String>,
}

/// Lints each crate by itself, since in a workspace build one crate turns on another's features.
pub(crate) fn features() -> Result<()> {
    for package in Workspace::published()?.packages {
        let each = package.features.keys().filter(|feature| *feature != "default");
        let mut choices = vec!["--no-default-features".to_owned()];
        choices.extend(each.map(|feature| format!("--no-default-features --features {feature}")));
        choices.extend((choices.len() > 2).then(|| "--all-features".to_owned()));
        for choice in choices {
            run(&mut cargo(&format!(
                "clippy --locked -p {} {choice} -- -D warnings",
                package.name
            )))?;
        }
    }
    Ok(())
}

impl Msrv {
    pub(crate) fn check(self) -> Result<()> {
        const MINIMUM: &str = env!("CARGO_PKG_RUST_VERSION");
        let toolchain = match self.toolchain {
            Some(folder) => folder,
            None => {
                let mut rustc = Command::new("rustup");
                let sysroot = capture(rustc.args(["run", MINIMUM, "rustc", "--print", "sysroot"]));
                sysroot.context("install that version, or name it with --toolchain")?.trim().into()
            }
        };
        let version = capture(Command::new(toolchain.join("bin/rustc")).arg("--version"))?;
        ensure!(version.contains(&format!(" {MINIMUM}.")), "{} is not {MINIMUM}", version.trim());
        run(type_check(Some(&toolchain))?.arg("--all-features"))
    }
}

impl Targets {
    pub(crate) fn check(self) -> Result<()> {
        let packages = Workspace::resolved()?.packages;
        let ring = packages.iter().find(|package| package.name == "ring");
        let native = ring.and_then(|package| package.field("links").as_str());
        // The command needs a C compiler for its target, so the workflow checks it on each system.
        let mut features = Vec::new();
        for package in Workspace::published()?.packages {
            let own =
                package.features.keys().filter(|it| !["default", "cli"].contains(&it.as_str()));
            features.extend(own.map(|feature| format!("--features={}/{feature}", package.name)));
        }
        for target in &self.targets {
            let mut check = type_check(self.toolchain.as_ref())?;
            check.arg("--no-default-features").args(&features);
            // A target's standard library may be at hand only for an older Rust.
            check.args(["--ignore-rust-version", "--target", target]);
            // Nothing is linked, so this stands in for a build script that needs a C compiler.
            let skip =
                native.map(|name| format!("--config=target.{target}.{name}.rustc-link-lib=[]"));
            run(check.args(skip))?;
        }
        Ok(())
    }
}

fn type_check(toolchain: Option<&PathBuf>) -> Result<Command> {
    let mut command = cargo("check --locked");
    if let Some(folder) = toolchain {
        let (tools, plain) = (std::path::absolute(folder)?.join("bin"), command);
        command = Command::new(tools.join("cargo"));
        command.current_dir(root()).env("RUSTC", tools.join("rustc")).args(plain.get_args());
    }
    command.args(Workspace::published()?.selection());
    Ok(command)
}
