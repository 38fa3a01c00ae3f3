//! The perplexity of language models over the first tokens of a text.
//!
//! The text is cut into windows that fit the context of ExecuTorch's SmolLM2 exports, and each is
//! read a token at a time, since a program gives logits only for its last position.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use unladen::Module;
use unladen::llm::{LanguageModel, Tokenizer};

#[derive(Parser)]
struct Arguments {
    /// A plain text
    text: PathBuf,
    /// A tokenizer.json or its folder
    tokenizer: PathBuf,
    /// Programs, each with a .ptd of the same name beside it
    #[arg(required = true)]
    programs: Vec<PathBuf>,
    /// How many windows to score
    #[arg(long, default_value_t = 4)]
    windows: usize,
    /// The tokens in each
    #[arg(long, default_value_t = 512)]
    window: usize,
}

fn main() -> Result<()> {
    let Arguments { text, tokenizer, programs, windows, window } = Arguments::parse();
    let tokenizer = Tokenizer::open(tokenizer)?;
    let tokens =
        tokenizer.encode(&std::fs::read_to_string(text).context("cannot read the text")?)?;
    ensure!(
        window > 1 && tokens.len() / window >= windows,
        "the text has only {} tokens",
        tokens.len()
    );
    for program in programs {
        let module = Module::builder(&program).data(program.with_extension("ptd")).open()?;
        let mut session = LanguageModel::with_tokenizer(&module, &tokenizer)?.session();
        let mut total = 0.0;
        for tokens in tokens.chunks_exact(window).take(windows) {
            for next in 1..window {
                total += surprise(session.logits(&tokens[..next])?, tokens[next])?;
            }
        }
        let count = windows * (window - 1);
        println!("{:8.3}  {} ({count} tokens)", (total / count as f64).exp(), program.display());
    }
    Ok(())
}

/// The negative logarithm of the probability of `token`.
fn surprise(logits: &[f32], token: u32) -> Result<f64> {
    let own = *logits.get(token as usize).context("the tokenizer is another model's")?;
    Ok(logits.iter().map(|&logit| f64::from(logit - own).exp()).sum::<f64>().ln())
}
