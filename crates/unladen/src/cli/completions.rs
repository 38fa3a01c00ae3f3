//! `unladen completions`.

use std::io::Write;

use anyhow::Result;
use clap::CommandFactory;
use clap_complete::Shell;

/// Print the script that completes commands and flags in a shell
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  \
    unladen completions bash > ~/.local/share/bash-completion/completions/unladen\n  \
    unladen completions zsh > ~/.zfunc/_unladen\n  \
    unladen completions fish > ~/.config/fish/completions/unladen.fish")]
pub(crate) struct Completions {
    /// The shell that will read the script
    shell: Shell,
}

impl Completions {
    pub(crate) fn execute(self, out: &mut dyn Write) -> Result<()> {
        // The generator panics if it cannot write.
        let mut script = Vec::new();
        clap_complete::generate(
            self.shell,
            &mut crate::cli::Cli::command(),
            "unladen",
            &mut script,
        );
        Ok(out.write_all(&script)?)
    }
}
