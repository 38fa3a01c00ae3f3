//! What goes into a generation, and what comes out.

use std::time::Duration;

use unladen_backend_api::CancelToken;

use crate::{Chat, Choice, Error, Message, Result, Sampling};

/// All that the model should continue, earlier turns included.
///
/// Slices, arrays and vectors of messages or of tokens, strings and chats convert into one.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Prompt<'a> {
    /// A conversation, for the chat template.
    Messages(&'a [Message]),
    /// A conversation with tools or variables, for the chat template.
    Chat(&'a Chat),
    /// Text, with no template.
    Text(&'a str),
    /// Token ids, with nothing added.
    Tokens(&'a [u32]),
}

macro_rules! conversions {
    ($($item:ty => $variant:ident),*) => {$(
        impl<'a> From<&'a [$item]> for Prompt<'a> {
            fn from(items: &'a [$item]) -> Self {
                Self::$variant(items)
            }
        }

        impl<'a> From<&'a Vec<$item>> for Prompt<'a> {
            fn from(items: &'a Vec<$item>) -> Self {
                Self::$variant(items)
            }
        }

        impl<'a, const N: usize> From<&'a [$item; N]> for Prompt<'a> {
            fn from(items: &'a [$item; N]) -> Self {
                Self::$variant(items)
            }
        }
    )*};
}
conversions!(Message => Messages, u32 => Tokens);

impl<'a> From<&'a Chat> for Prompt<'a> {
    fn from(chat: &'a Chat) -> Self {
        Self::Chat(chat)
    }
}

impl<'a> From<&'a str> for Prompt<'a> {
    fn from(text: &'a str) -> Self {
        Self::Text(text)
    }
}

/// How to generate. The default is greedy, and goes on until the model ends its reply.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Options {
    /// How each token is chosen.
    pub sampling: Sampling,
    /// The most tokens to generate. `None` takes the checkpoint's limit, if it has one.
    pub max_tokens: Option<usize>,
    /// The reply ends before the first of these.
    pub stop_strings: Vec<String>,
    /// Fills [`Completion::choices`], with this many of the likeliest tokens for each.
    pub log_probabilities: Option<usize>,
    /// Lets another thread end the reply with [`Stop::Cancelled`], even in the middle of the prompt.
    pub cancel_token: Option<CancelToken>,
    /// Goes on past the model's stop tokens, as a benchmark may want.
    pub ignores_end: bool,
    /// Special tokens that the text shows and does not leave out, such as one that opens a tool call.
    pub shown_tokens: Vec<u32>,
    /// The form that the reply must have.
    #[cfg(feature = "constrain")]
    pub constraint: Option<crate::Constraint>,
}

impl Options {
    /// Refuses settings that are out of range, as generating with them would.
    pub fn check(&self) -> Result<()> {
        if self.stop_strings.iter().any(String::is_empty) {
            return Err(Error::InvalidArgument("a stop string cannot be empty".into()));
        }
        #[cfg(feature = "constrain")]
        if self.ignores_end && self.constraint.is_some() {
            let problem = "a reply cannot both have a given form and go on past its end";
            return Err(Error::InvalidArgument(problem.into()));
        }
        self.sampling.check()
    }
}

/// Why a reply ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Stop {
    /// The model chose one of its stop tokens, or a constraint lets nothing follow.
    EndToken,
    /// The text reached one of [`Options::stop_strings`], or of the checkpoint's.
    StopString,
    /// It has [`Options::max_tokens`] tokens, or as many as the checkpoint allows.
    MaxTokens,
    /// The context has no room for more.
    ContextFull,
    /// The caller broke off the stream, or cancelled [`Options::cancel_token`].
    Cancelled,
}

/// A finished reply.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Completion {
    /// The text, less special tokens and any stop string.
    pub text: String,
    /// Every token that was chosen, a stop token included.
    pub tokens: Vec<u32>,
    /// One for each token, if [`Options::log_probabilities`] asks for them.
    pub choices: Vec<Choice>,
    /// Why it ended.
    pub stop: Stop,
    /// The length of the prompt.
    pub prompt_tokens: usize,
    /// How many of the prompt's tokens the cache already held.
    pub reused_tokens: usize,
    /// The time for the rest of the prompt, which also gives the first token.
    pub prompt_time: Duration,
    /// The time for all later tokens.
    pub generation_time: Duration,
}
