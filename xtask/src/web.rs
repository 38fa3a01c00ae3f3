//! Builds the WebAssembly module, and lays it out with its JavaScript as an npm package.

use std::fs;
use std::path::{Path, PathBuf, absolute};

use anyhow::{Context, Result};

use crate::workspace::Workspace;
use crate::{cargo, root, run};

const TARGET: &str = "wasm32-unknown-unknown";

/// Write the npm package to a folder. Rust's target wasm32-unknown-unknown must be installed
#[derive(clap::Parser)]
#[command(bin_name = "cargo xtask web")]
pub(crate) struct Web {
    /// The folder, which gets package.json, js/ and wasm/
    folder: PathBuf,
}

impl Web {
    pub(crate) fn write(self) -> Result<()> {
        run(cargo("build --locked -p unladen-web --profile web --target").arg(TARGET))?;
        let built = Workspace::published()?.target_directory.join(TARGET);
        run(cargo("run --quiet --locked -p xtask --features bindgen --bin bindgen --")
            .arg(built.join("web/unladen_web.wasm"))
            .arg(absolute(self.folder.join("wasm"))?))?;

        let source = root().join("crates/web");
        let manifest = fs::read_to_string(source.join("package/package.json"))?;
        self.put("package.json", &manifest.replace("@VERSION@", env!("CARGO_PKG_VERSION")))?;
        self.put("README.md", &fs::read_to_string(source.join("package/README.md"))?)?;
        for name in ["LICENSE-APACHE", "LICENSE-MIT"] {
            self.put(name, &fs::read_to_string(root().join(name))?)?;
        }
        for entry in source.join("js").read_dir()? {
            let entry = entry?;
            self.put(Path::new("js").join(entry.file_name()), &fs::read_to_string(entry.path())?)?;
        }
        Ok(())
    }

    fn put(&self, name: impl AsRef<Path>, text: &str) -> Result<()> {
        let path = self.folder.join(name);
        fs::create_dir_all(path.parent().unwrap_or(&self.folder))
            .and_then(|()| fs::write(&path, text))
            .with_context(|| format!("cannot write {}", path.display()))
    }
}
