//! Installs the peers and writes the models, outside the checkout. Each step is done once.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::{root, run};

pub(super) struct Peers {
    folder: PathBuf,
}

impl Peers {
    pub(super) fn install(folder: &Path) -> Result<Self> {
        fs::create_dir_all(folder)
            .with_context(|| format!("cannot create {}", folder.display()))?;
        let peers = Self { folder: folder.canonicalize()? };
        if !peers.path("venv/bin/pip").exists() {
            run(Command::new("python3").args(["-m", "venv"]).arg(peers.path("venv")))?;
        }
        run(peers
            .tool("pip")?
            .args(["install", "-q", "-r"])
            .arg(root().join("tests/scripts/requirements.txt")))?;
        // Its dependencies are telemetry, and what is there already.
        run(peers.tool("pip")?.args(["install", "-q", "--no-deps", "openvino==2026.5.1"]))?;
        Ok(peers)
    }

    pub(super) fn path(&self, name: &str) -> PathBuf {
        self.folder.join(name)
    }

    /// A program of the Python environment. ExecuTorch finds `flatc` through `PATH`.
    pub(super) fn tool(&self, name: &str) -> Result<Command> {
        let (tools, path) = (self.path("venv/bin"), std::env::var_os("PATH").unwrap_or_default());
        let mut command = Command::new(tools.join(name));
        let path = std::env::join_paths([tools].into_iter().chain(std::env::split_paths(&path)))?;
        command.env("PATH", path).env("PYTHONDONTWRITEBYTECODE", "1");
        Ok(command)
    }

    /// Runs a script, given from the root of the checkout.
    pub(super) fn python(&self, script: &str) -> Result<Command> {
        let mut command = self.tool("python")?;
        command.arg(root().join(script));
        Ok(command)
    }

    /// The folders of the real models.
    pub(super) fn models(&self) -> Result<Vec<PathBuf>> {
        run(self.python("benches/scripts/export_models.py")?.arg(self.path("models")))?;
        cases(&self.path("models"))
    }

    /// The folders of the pretrained models, as `unladen` exports them now.
    pub(super) fn apps(&self, unladen: &Path) -> Result<Vec<PathBuf>> {
        let mut script = self.python("benches/scripts/apps.py")?;
        run(script.arg(self.path("apps")).arg("--unladen").arg(unladen))?;
        cases(&self.path("apps"))
    }

    /// The folder of MiniLM for any length up to 128.
    pub(super) fn varying_lengths(&self) -> Result<PathBuf> {
        let folder = self.path("varying-lengths");
        if !folder.join("model.ptd").exists() {
            run(self.python("benches/scripts/export_lengths.py")?.arg(&folder))?;
        }
        Ok(folder)
    }

    /// The folders of the architectures that ExecuTorch can lower.
    pub(super) fn zoo(&self) -> Result<Vec<PathBuf>> {
        let done = self.path("zoo/done");
        if !done.exists() {
            // The script also fails when ExecuTorch cannot lower one, as it cannot three.
            let status = self
                .python("tests/scripts/zoo.py")?
                .arg(self.path("zoo"))
                .arg("--lower")
                .status()?;
            anyhow::ensure!(status.code().is_some(), "zoo.py was stopped ({status})");
            cases(&self.path("zoo/lowered"))?;
            fs::write(done, "")?;
        }
        cases(&self.path("zoo/lowered"))
    }
}

fn cases(folder: &Path) -> Result<Vec<PathBuf>> {
    let entries =
        fs::read_dir(folder).with_context(|| format!("cannot list {}", folder.display()))?;
    let mut cases: Vec<_> = entries.map(|entry| Ok(entry?.path())).collect::<Result<_>>()?;
    cases.retain(|case| case.join("case.json").exists());
    cases.sort();
    Ok(cases)
}
