//! Installs the command as users do, and tries it away from the checkout.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::workspace::Workspace;
use crate::{capture, cargo, package, root, run};

/// Install from the last commit and from the packaged crates, and export and run a model with each
#[derive(clap::Parser)]
pub(crate) struct Install {
    /// Build without optimisation, which is quicker
    #[arg(long)]
    debug: bool,
}

impl Install {
    pub(crate) fn check(self) -> Result<()> {
        let (workspace, scratch) = (Workspace::published()?, tempfile::tempdir()?);
        let url = format!("file://{}", root().canonicalize()?.display());
        self.try_install(&workspace, scratch.path(), &["--git", &url, "unladen"])?;
        let facade = unpack(&workspace, scratch.path())?;
        self.try_install(&workspace, &scratch.path().join(facade), &["--path", "."])
    }

    /// Runs `cargo install` in `folder`, and then what it installed in an empty one.
    fn try_install(&self, workspace: &Workspace, folder: &Path, source: &[&str]) -> Result<()> {
        let home = tempfile::tempdir()?;
        let mut install = cargo("install --locked --config profile.dev.debug=false");
        install.current_dir(folder).args(source).args(self.debug.then_some("--debug"));
        install.arg("--target-dir").arg(&workspace.target_directory);
        run(install.arg("--root").arg(home.path()))?;

        for file in ["digits.pt2", "seven.safetensors"] {
            fs::copy(root().join("examples/digits").join(file), home.path().join(file))?;
        }
        let unladen = |line: &str| {
            let mut command = Command::new(home.path().join("bin/unladen"));
            capture(command.current_dir(home.path()).args(line.split(' ')))
        };
        unladen("export digits.pt2 --output digits.pte --weights digits.ptd")?;
        let scores = unladen("run digits.pte --data digits.ptd --input seven.safetensors")?;
        ensure!(scores.contains("at index 7"), "the model did not read a seven:\n{scores}");
        eprint!("{scores}");
        Ok(())
    }
}

/// Unpacks the packaged crates into `folder`, where Cargo takes them for the registry's. Gives the
/// name of the facade's own folder.
fn unpack(workspace: &Workspace, folder: &Path) -> Result<String> {
    let packaged = package::write(workspace, false)?;
    let (mut patches, mut facade) = (String::from("[patch.crates-io]\n"), None);
    for package in &workspace.packages {
        let name = format!("{}-{}", package.name, package.version);
        // `-m` dates the files now, or Cargo could take an earlier build of them for current.
        let mut tar = Command::new("tar");
        run(tar.current_dir(folder).arg("-xmzf").arg(packaged.join(format!("{name}.crate"))))?;
        match package.name.as_str() {
            "unladen" => facade = Some(name),
            part => patches += &format!("{part}.path = {name:?}\n"),
        }
    }
    fs::create_dir(folder.join(".cargo"))?;
    fs::write(folder.join(".cargo/config.toml"), patches)?;
    let facade = facade.context("the workspace has no package `unladen`")?;
    // This notes the patches in the packaged lock file, and keeps all its versions.
    capture(cargo("tree --depth 0").current_dir(folder.join(&facade)))?;
    Ok(facade)
}
