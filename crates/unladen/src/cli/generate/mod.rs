//! `unladen generate`: streams a language model's reply to a prompt, or holds a chat.

mod chat;
mod choosing;
mod report;

use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, bail};
use unladen::llm::{
    Adapter, Chat, Completion, Constraint, Error, Json, LanguageModel, Message, Options, Prompt,
    Session,
};

use self::chat::ChatArgs;
use self::choosing::ChoosingArgs;
use crate::cli::adapters::{self, Weighted};
use crate::cli::language::LanguageArgs;
use crate::cli::text::counted;

/// Generate text with a language model
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  \
    unladen generate smol.pte --data smol.ptd --prompt 'What is the capital of France?'\n  \
    unladen generate smol.pte --data smol.ptd --adapter adapters/pirate --temperature 0.7\n  \
    unladen generate qwen.pte --tools tools.json --template-var enable_thinking=false\n  \
    unladen generate llama.pte --tokenizer tokenizer.json --raw --prompt 'Once' --max-tokens 50")]
pub(crate) struct Generate {
    #[command(flatten)]
    language: LanguageArgs,
    /// A LoRA adapter, as PEFT saves it, for a program exported with --lora-rank; repeat to mix
    /// several
    #[arg(long, value_name = "PEFT_DIR[:WEIGHT]", value_parser = adapters::parser(), value_hint = clap::ValueHint::DirPath)]
    adapter: Vec<Weighted>,
    /// What to answer [default: chat, taking a message from each line of standard input]
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    prompt: Option<String>,
    /// Continue the text as it is, without the chat template
    #[arg(long)]
    raw: bool,
    /// Print each reply as one line of JSON, with its tokens and why it ended
    #[arg(long)]
    json: bool,
    /// As --json, with each token's log-probability and the N likeliest tokens in its place
    #[arg(long, value_name = "N")]
    logprobs: Option<usize>,
    /// Hold the reply to the JSON schema in this file
    #[arg(long, value_name = "FILE")]
    json_schema: Option<PathBuf>,
    /// Hold the reply to this regular expression, which must match all of it
    #[arg(
        long,
        value_name = "PATTERN",
        conflicts_with = "json_schema",
        allow_hyphen_values = true
    )]
    regex: Option<String>,
    #[command(flatten)]
    chat: ChatArgs,
    #[command(flatten)]
    choosing: ChoosingArgs,
}

impl Generate {
    pub(crate) fn execute(self, out: &mut impl Write) -> Result<()> {
        let mut options = self.choosing.to_options();
        options.log_probabilities = self.logprobs;
        if let Err(problem) = options.check() {
            crate::cli::wrong_usage(problem);
        }
        self.answer(options, out).map_err(|error| self.with_advice(error))
    }

    fn answer(&self, mut options: Options, out: &mut impl Write) -> Result<()> {
        options.constraint = self.constraint()?;
        let mut chat = self.chat.to_chat()?;
        let session = self.open()?.session();
        let as_json = self.json || self.logprobs.is_some();
        let mut speaker = Speaker { session, options, as_json, out };
        if self.raw {
            if let Some(prompt) = &self.prompt {
                return speaker.reply(Prompt::Text(prompt)).map(drop);
            }
            while let Some(line) = read_message()? {
                speaker.reply(Prompt::Text(&line))?;
            }
            return Ok(());
        }

        chat.messages.extend(self.prompt.as_deref().map(Message::user));
        if chat.messages.last().is_some_and(awaits_reply) {
            return speaker.reply(Prompt::Chat(&chat)).map(drop);
        }
        while let Some(line) = read_message()? {
            chat.messages.push(Message::user(line));
            speaker.make_room(&mut chat)?;
            let reply = speaker.reply(Prompt::Chat(&chat))?;
            chat.messages.push(Message::assistant(reply.text));
        }
        Ok(())
    }

    fn constraint(&self) -> Result<Option<Constraint>> {
        let Some(path) = &self.json_schema else {
            return Ok(self.regex.as_deref().map(Constraint::regex));
        };
        let schema = Json::read(path, &crate::cli::limits::chosen())?;
        Constraint::json_schema(&schema).map(Some).with_context(|| path.display().to_string())
    }

    fn open(&self) -> Result<LanguageModel> {
        let no_mmap = self.language.model.no_mmap;
        let open = if no_mmap { Adapter::read } else { Adapter::open_with_limits };
        let adapter = adapters::mix(&self.adapter, open)?;
        let model = self.language.open()?;
        Ok(adapter.map_or(Ok(model.clone()), |adapter| model.with_adapter(&adapter))?)
    }

    /// Says which flag would help.
    fn with_advice(&self, error: anyhow::Error) -> anyhow::Error {
        // Taking the cause out of an error would lose what was said around it.
        if error.chain().next().is_none_or(|outermost| !outermost.is::<Error>()) {
            return error;
        }
        match error.downcast::<Error>() {
            Ok(Error::Runtime(error)) => self.language.model.with_advice(error),
            Ok(error @ Error::NoChatTemplate) => anyhow!("{error}, with --raw"),
            Ok(error @ Error::PromptTooLong { .. }) => {
                anyhow!("{error}; shorten it, or export the model with a larger --context")
            }
            Ok(error) => error.into(),
            Err(error) => error,
        }
    }
}

/// Writes a session's replies.
struct Speaker<'a, W> {
    session: Session,
    options: Options,
    as_json: bool,
    out: &'a mut W,
}

impl<W: Write> Speaker<'_, W> {
    fn reply(&mut self, prompt: Prompt<'_>) -> Result<Completion> {
        let model = self.session.model().clone();
        let mut generation = model.begin(prompt, &self.options)?;
        while !generation.has_ended() {
            let text = self.session.step(&mut generation)?;
            if !self.as_json {
                self.out.write_all(text.as_bytes())?;
                self.out.flush()?;
            }
        }
        let reply = generation.into_reply();
        if self.as_json {
            write!(self.out, "{}", report::to_json(&reply, &self.options, model.tokenizer())?)?;
        }
        writeln!(self.out)?;
        self.out.flush()?;
        writeln!(io::stderr(), "{}", report::statistics(&reply, &self.options, model.context()))?;
        Ok(reply)
    }

    /// Keeps room for --max-tokens, up to half the context, or else a quarter of the context.
    fn make_room(&self, chat: &mut Chat) -> Result<()> {
        let model = self.session.model();
        let context = model.context();
        let room = self.options.max_tokens.map_or(context / 4, |tokens| tokens.min(context / 2));
        let dropped = model.make_room(chat, room)?;
        if dropped > 0 {
            let turns = counted(dropped, "turn");
            tracing::warn!("dropped the oldest {turns}, as the context holds {context} tokens");
        }
        Ok(())
    }
}

fn awaits_reply(message: &Message) -> bool {
    !matches!(message.role.as_str(), "assistant" | "developer" | "system")
}

/// The next line of standard input that is not blank, if there is one.
fn read_message() -> Result<Option<String>> {
    loop {
        if io::stdin().is_terminal() {
            write!(io::stderr(), "> ")?;
        }
        let line = match io::stdin().lines().next() {
            None => return Ok(None),
            Some(Err(error)) => bail!("cannot read a message from standard input: {error}"),
            Some(Ok(line)) => line,
        };
        // Some editors and shells put a byte-order mark first.
        let line = line.trim_start_matches('\u{feff}');
        if !line.trim().is_empty() {
            return Ok(Some(line.to_owned()));
        }
    }
}
