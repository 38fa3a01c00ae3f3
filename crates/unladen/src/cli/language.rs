//! The arguments of every command that runs a language model.

use std::path::PathBuf;

use anyhow::{Result, anyhow};
use unladen::llm::{Error, LanguageModel, Tokenizer};

use crate::cli::limits;
use crate::cli::model::ModelArgs;

#[derive(clap::Args)]
pub(crate) struct LanguageArgs {
    #[command(flatten)]
    pub(crate) model: ModelArgs,
    /// The method to call [default: forward, prefill with decode, or text_decoder]
    #[arg(long, value_name = "NAME")]
    method: Option<String>,
    /// A tokenizer.json or its folder, for a program that carries none
    #[arg(long, value_name = "PATH")]
    tokenizer: Option<PathBuf>,
}

impl LanguageArgs {
    pub(crate) fn open(&self) -> Result<LanguageModel> {
        let module = self.model.open()?;
        let open = |path| Tokenizer::open_with_limits(path, limits::chosen());
        let opened = match (&self.method, self.tokenizer.as_ref().map(open).transpose()?) {
            (Some(method), given) => LanguageModel::with_method(&module, method, given.as_ref()),
            (None, Some(tokenizer)) => LanguageModel::with_tokenizer(&module, &tokenizer),
            (None, None) => LanguageModel::new(&module),
        };
        opened.map_err(|error| match error {
            Error::Runtime(error) => self.model.with_advice(error),
            Error::NoTokenizer => anyhow!("{error} with --tokenizer"),
            Error::SeveralMethods(_) => anyhow!("{error} with --method"),
            _ => error.into(),
        })
    }
}
