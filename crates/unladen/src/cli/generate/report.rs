//! What is said about a finished reply.

use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json};
use unladen::llm::{Candidate, Completion, Options, Stop, Tokenizer};

pub(super) fn statistics(reply: &Completion, options: &Options, context: usize) -> String {
    let read = reply.prompt_tokens - reply.reused_tokens;
    let written = reply.tokens.len();
    let reading = rate(read, reply.prompt_time);
    // The first token comes with the prompt.
    let writing = rate(written.saturating_sub(1), reply.generation_time);
    let ending = match reply.stop {
        Stop::MaxTokens if options.max_tokens.is_some() => "; stopped at --max-tokens".to_owned(),
        Stop::MaxTokens => "; stopped at the checkpoint's limit, which --max-tokens raises".into(),
        Stop::ContextFull => format!(
            "\nThe context of {context} tokens is full; export the model with a larger --context"
        ),
        _ => String::new(),
    };
    format!("Read {read} tokens{reading}, wrote {written}{writing}{ending}")
}

fn rate(tokens: usize, time: Duration) -> String {
    match tokens {
        0 => String::new(),
        _ => format!(" at {:.1} tokens/s", tokens as f64 / time.as_secs_f64()),
    }
}

pub(super) fn to_json(
    reply: &Completion,
    options: &Options,
    tokenizer: &Tokenizer,
) -> Result<Value> {
    let stop = match reply.stop {
        Stop::EndToken => "end_token",
        Stop::StopString => "stop_string",
        Stop::MaxTokens => "max_tokens",
        Stop::ContextFull => "context_full",
        _ => "cancelled",
    };
    let mut object = json!({
        "text": reply.text,
        "tokens": reply.tokens,
        "stop": stop,
        "prompt_tokens": reply.prompt_tokens,
    });
    if options.log_probabilities.is_some() {
        let describe = |candidate: &Candidate| -> Result<Value> {
            let text = tokenizer.token_text(candidate.token)?;
            Ok(
                json!({ "id": candidate.token, "token": text, "logprob": candidate.log_probability }),
            )
        };
        let mut choices = Vec::new();
        for choice in &reply.choices {
            let mut chosen = describe(&choice.chosen)?;
            chosen["top_logprobs"] =
                choice.likeliest.iter().map(describe).collect::<Result<_>>()?;
            choices.push(chosen);
        }
        object["logprobs"] = choices.into();
    }
    Ok(object)
}
