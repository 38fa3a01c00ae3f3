//! Builds the C library, and lays it out with its header and the files that find it.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use crate::{capture, cargo, describe, root};

/// Write the C library to a folder: its header, its libraries, and files for pkg-config and CMake
#[derive(clap::Parser)]
#[command(bin_name = "cargo xtask capi")]
pub(crate) struct Capi {
    /// The folder, which gets include/ and lib/
    folder: PathBuf,
    /// Build for another system, whose standard library must be installed
    #[arg(long, value_name = "TRIPLE")]
    target: Option<String>,
    /// Leave out the shared library, so that no linker is needed
    #[arg(long)]
    static_only: bool,
    /// Build without optimisation
    #[arg(long)]
    debug: bool,
}

/// What matters of a line that Cargo prints as JSON.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Event {
    package_id: String,
    filenames: Vec<PathBuf>,
    message: Diagnostic,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Diagnostic {
    message: String,
    rendered: Option<String>,
}

#[derive(Default)]
struct Built {
    files: Vec<PathBuf>,
    /// The linker's flags for what the static library needs of the system.
    native: String,
}

impl Capi {
    pub(crate) fn write(self) -> Result<()> {
        let target = match &self.target {
            Some(target) => target.clone(),
            None => capture(Command::new("rustc").args(["--print", "host-tuple"]))?.trim().into(),
        };
        let built = self.build(&target)?;
        let source = root().join("crates/capi");
        for name in ["unladen.h", "module.modulemap"] {
            self.put(
                &Path::new("include").join(name),
                &fs::read(source.join("include").join(name))?,
            )?;
        }
        for file in &built.files {
            let name = file.file_name().context("Cargo named no file")?;
            self.put(&Path::new("lib").join(name), &fs::read(file)?)?;
        }

        let [fixed, shared] = library_names(&target);
        for (folder, name) in [
            ("lib/pkgconfig", "unladen.pc"),
            ("lib/cmake/unladen", "unladen-config.cmake"),
            ("lib/cmake/unladen", "unladen-config-version.cmake"),
        ] {
            let is_cmake = name.ends_with(".cmake");
            let native = if is_cmake { cmake_list(&built.native) } else { built.native.clone() };
            let text = fs::read_to_string(source.join("package").join(name))?
                .replace("@VERSION@", env!("CARGO_PKG_VERSION"))
                .replace("@NATIVE@", &native)
                .replace("@STATIC@", fixed)
                .replace("@SHARED@", shared);
            self.put(&Path::new(folder).join(name), text.as_bytes())?;
        }
        Ok(())
    }

    fn build(&self, target: &str) -> Result<Built> {
        let kinds = if self.static_only { "staticlib" } else { "staticlib,cdylib" };
        let mut command =
            cargo("rustc --locked -p unladen-capi --message-format json --crate-type");
        command.arg(kinds).args((!self.debug).then_some("--release"));
        command.args(self.target.iter().map(|target| format!("--target={target}")));
        command.args(["--", "--print", "native-static-libs"]);
        // Without a name of its own, a program would look for the library where it was linked.
        if target.contains("apple") {
            command.arg("-Clink-arg=-Wl,-install_name,@rpath/libunladen.dylib");
        } else if !target.contains("windows") {
            command.arg("-Clink-arg=-Wl,-soname,libunladen.so");
        }
        let output = command.stderr(Stdio::inherit()).output()?;

        let mut built = Built::default();
        for line in String::from_utf8(output.stdout)?.lines() {
            let event: Event = serde_json::from_str(line)?;
            if let Some(native) = event.message.message.strip_prefix("native-static-libs: ") {
                built.native = native.to_owned();
            } else if let Some(text) = event.message.rendered {
                eprint!("{text}");
            } else if event.package_id.contains("unladen-capi") {
                built.files = event.filenames;
            }
        }
        ensure!(output.status.success(), "`{}` failed ({})", describe(&command), output.status);
        Ok(built)
    }

    /// A running program may have the old file mapped, so that is removed and not overwritten.
    fn put(&self, name: &Path, contents: &[u8]) -> Result<()> {
        let path = self.folder.join(name);
        let _ = fs::remove_file(&path);
        fs::create_dir_all(path.parent().unwrap_or(&self.folder))
            .and_then(|()| fs::write(&path, contents))
            .with_context(|| format!("cannot write {}", path.display()))
    }
}

/// Of the static library and the shared one.
fn library_names(target: &str) -> [&'static str; 2] {
    if target.contains("msvc") {
        ["unladen.lib", "unladen.dll"]
    } else if target.contains("windows") {
        ["libunladen.a", "unladen.dll"]
    } else if target.contains("apple") {
        ["libunladen.a", "libunladen.dylib"]
    } else {
        ["libunladen.a", "libunladen.so"]
    }
}

/// A framework and its name are one item. CMake would take MSVC's `/defaultlib:` for a path.
fn cmake_list(flags: &str) -> String {
    let items = Vec::from_iter(flags.split_whitespace().filter(|flag| !flag.starts_with('/')));
    items.join(";").replace("-framework;", "-framework ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn linker_flags_become_a_list() {
        assert_eq!(cmake_list("-framework Security -lm"), "-framework Security;-lm");
        assert_eq!(cmake_list("ntdll.lib /defaultlib:msvcrt"), "ntdll.lib");
    }
}
