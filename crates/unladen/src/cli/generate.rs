//! `unladen generate`: streams a language model's reply to a prompt, or holds a chat.

use std::io::{self, IsTerminal, Write};
use std::ops::ControlFlow;
use std::path::PathBuf;

use anyhow::{Result, anyhow, bail};
use unladen::llm::{
    Adapter, Completion, Error, LanguageModel, Message, Options, Prompt, Session, Stop, Tokenizer,
};

use crate::model::ModelArgs;

/// Generate text with a language model
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  \
    unladen generate smol.pte --data smol.ptd --prompt 'What is the capital of France?'\n  \
    unladen generate smol.pte --data smol.ptd --adapter adapters/pirate --temperature 0.7\n  \
    unladen generate llama.pte --tokenizer tokenizer.json --raw --prompt 'Once' --max-tokens 50")]
pub(crate) struct Generate {
    #[command(flatten)]
    model: ModelArgs,
    /// A LoRA adapter, as PEFT saves it, for a program exported with --lora-rank
    #[arg(long, value_name = "PEFT_DIR")]
    adapter: Option<PathBuf>,
    /// A tokenizer.json or its folder, for a program that carries none
    #[arg(long, value_name = "PATH")]
    tokenizer: Option<PathBuf>,
    /// What to answer [default: chat, taking a message from each line of standard input]
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    prompt: Option<String>,
    /// A system message to put before the conversation
    #[arg(long, value_name = "TEXT", conflicts_with = "raw")]
    system: Option<String>,
    /// Continue the text as it is, without the chat template
    #[arg(long)]
    raw: bool,
    /// The most tokens in a reply [default: as many as the context holds]
    #[arg(long, value_name = "N")]
    max_tokens: Option<usize>,
    /// 0 always takes the likeliest token; higher values vary more
    #[arg(long, value_name = "T", default_value_t = 0.0, allow_negative_numbers = true)]
    temperature: f32,
    /// Sample only from the K likeliest tokens; 0 means all
    #[arg(long, value_name = "K", default_value_t = 0)]
    top_k: usize,
    /// Sample only from the likeliest tokens whose probabilities add up to P
    #[arg(long, value_name = "P", default_value_t = 1.0)]
    top_p: f32,
    /// Make sampling repeatable
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// End the reply before this text; repeat for several
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    stop: Vec<String>,
}

impl Generate {
    pub(crate) fn execute(self, out: &mut impl Write) -> Result<()> {
        let options = self.options();
        if let Err(problem) = options.check() {
            crate::wrong_usage(problem);
        }
        let mut session = self.open().map_err(|error| self.with_advice(error))?.session();
        let mut messages = Vec::from_iter(self.system.as_deref().map(Message::system));
        let mut answer = |text: &str| {
            messages.push(Message::user(text));
            let prompt = if self.raw { Prompt::Text(text) } else { Prompt::Messages(&messages) };
            let reply = self.reply(&mut session, prompt, &options, out)?;
            messages.push(Message::assistant(reply.text));
            anyhow::Ok(reply.stop)
        };
        if let Some(prompt) = &self.prompt {
            return answer(prompt).map(drop);
        }
        while let Some(line) = read_message()? {
            if !line.trim().is_empty() && answer(&line)? == Stop::ContextFull && !self.raw {
                break;
            }
        }
        Ok(())
    }

    fn options(&self) -> Options {
        let mut options = Options::default();
        (options.max_tokens, options.stop_strings) = (self.max_tokens, self.stop.clone());
        let sampling = &mut options.sampling;
        (sampling.temperature, sampling.seed) = (self.temperature, self.seed);
        (sampling.top_k, sampling.top_p) = (self.top_k, self.top_p);
        options
    }

    fn open(&self) -> Result<LanguageModel> {
        let module = self.model.open()?;
        let limits = crate::limits::chosen();
        let open = if self.model.no_mmap { Adapter::read } else { Adapter::open_with_limits };
        let adapter = self.adapter.as_ref().map(|folder| open(folder, limits)).transpose()?;
        let model = match &self.tokenizer {
            Some(path) => {
                LanguageModel::with_tokenizer(&module, &Tokenizer::open_with_limits(path, limits)?)?
            }
            None => LanguageModel::new(&module)?,
        };
        Ok(adapter.map_or(Ok(model.clone()), |adapter| model.with_adapter(&adapter))?)
    }

    fn reply(
        &self,
        session: &mut Session,
        prompt: Prompt<'_>,
        options: &Options,
        out: &mut impl Write,
    ) -> Result<Completion> {
        let mut written = Ok(());
        let reply = session.stream(prompt, options, |text| {
            written = out.write_all(text.as_bytes()).and_then(|()| out.flush());
            if written.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        });
        let reply = reply.map_err(|error| self.with_advice(error.into()))?;
        written.and_then(|()| writeln!(out)).and_then(|()| out.flush())?;
        writeln!(io::stderr(), "{}", statistics(&reply, session.model().context()))?;
        Ok(reply)
    }

    /// Says which flag would help.
    fn with_advice(&self, error: anyhow::Error) -> anyhow::Error {
        match error.downcast::<Error>() {
            Ok(Error::Runtime(error)) => self.model.with_advice(error),
            Ok(error @ Error::NoTokenizer) => anyhow!("{error} with --tokenizer"),
            Ok(error @ Error::NoChatTemplate) => anyhow!("{error}, with --raw"),
            Ok(error @ Error::PromptTooLong { .. }) => {
                anyhow!("{error}; shorten it, or export the model with a larger --context")
            }
            Ok(error) => error.into(),
            Err(error) => error,
        }
    }
}

/// The next line of standard input, if there is one.
fn read_message() -> Result<Option<String>> {
    if io::stdin().is_terminal() {
        write!(io::stderr(), "> ")?;
    }
    match io::stdin().lines().next().transpose() {
        Err(error) => bail!("cannot read a message from standard input: {error}"),
        // Some editors and shells put a byte-order mark first.
        Ok(line) => Ok(line.map(|line| line.trim_start_matches('\u{feff}').to_owned())),
    }
}

fn statistics(reply: &Completion, context: usize) -> String {
    let rate = |tokens: usize, time: std::time::Duration| match tokens {
        0 => String::new(),
        _ => format!(" at {:.1} tokens/s", tokens as f64 / time.as_secs_f64()),
    };
    let (read, written) = (reply.prompt_tokens - reply.reused_tokens, reply.tokens.len());
    let ending = match reply.stop {
        Stop::MaxTokens => "; stopped at --max-tokens".to_owned(),
        Stop::ContextFull => format!(
            "\nThe context of {context} tokens is full; export the model with a larger --context"
        ),
        _ => String::new(),
    };
    // The first token comes with the prompt.
    let rates =
        [rate(read, reply.prompt_time), rate(written.saturating_sub(1), reply.generation_time)];
    format!("Read {read} tokens{}, wrote {written}{}{ending}", rates[0], rates[1])
}
