//! Writing replies.

use std::ffi::{c_char, c_void};
use std::mem::MaybeUninit;
use std::ops::ControlFlow;
use std::ptr;
use std::sync::Mutex;

use unladen::llm::{self, Completion, Session, Stop};

use crate::llm::UnladenLanguageModel;
use crate::pointers::{claim, create, free, required};
use crate::request::{Prompt, UnladenRequest};
use crate::status::{UnladenStatus, status};

/// A language model's cache, for one thread at a time. Each request has the whole prompt, and only
/// what the cache lacks is read.
pub struct UnladenTextSession(Mutex<State>);

struct State {
    session: Session,
    last: Option<Finished>,
}

/// A reply with all that it points to, which is on the heap and so stays put.
struct Finished {
    reply: UnladenReply,
    _completion: Completion,
}

/// Why a reply ended.
#[repr(C)]
pub enum UnladenStop {
    EndToken,
    StopString,
    MaxTokens,
    ContextFull,
    /// By the callback or the token.
    Cancelled,
}

#[repr(C)]
pub struct UnladenReply {
    /// A zero follows it.
    text: *const c_char,
    text_len: usize,
    /// Every token that was chosen, a stop token included.
    tokens: *const u32,
    token_count: usize,
    stop: UnladenStop,
    prompt_tokens: usize,
    /// How many of the oldest turns were left out to make room.
    dropped_turns: usize,
}

#[unsafe(no_mangle)]
pub extern "C" fn unladen_text_session_new(
    model: Option<&UnladenLanguageModel>,
    result: Option<&mut MaybeUninit<*mut UnladenTextSession>>,
) -> *mut UnladenStatus {
    create(result, || {
        let session = required(model, "model")?.model.session();
        Ok(UnladenTextSession(Mutex::new(State { session, last: None })))
    })
}

/// Writes a reply, which is valid until the session has written another or is freed.
///
/// `receive` gets each piece of text on the calling thread, in whole characters and followed by a
/// zero, and returns whether to go on. It must not throw. It may be null, and so may `result`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn unladen_generate(
    session: Option<&UnladenTextSession>,
    request: Option<&UnladenRequest>,
    receive: Option<
        unsafe extern "C" fn(text: *const c_char, len: usize, context: *mut c_void) -> bool,
    >,
    context: *mut c_void,
    result: Option<&mut MaybeUninit<*const UnladenReply>>,
) -> *mut UnladenStatus {
    let result = result.map(|result| result.write(ptr::null()));
    let pass_on = |text: &str| {
        let ended = format!("{text}\0");
        // SAFETY: the caller gave this function for this context.
        match receive.is_none_or(|it| unsafe { it(ended.as_ptr().cast(), text.len(), context) }) {
            true => ControlFlow::Continue(()),
            false => ControlFlow::Break(()),
        }
    };
    status(|| {
        let mut state = claim(&required(session, "session")?.0)?;
        let request = required(request, "request")?;
        // SAFETY: the crate's contract.
        let mut prompt = unsafe { request.prompt() }?;
        // SAFETY: the crate's contract.
        let options = unsafe { request.options() }?;
        let mut dropped_turns = 0;
        let prompt = match &mut prompt {
            Prompt::Text(text) => llm::Prompt::Text(text),
            Prompt::Chat(chat) => {
                if request.room > 0 {
                    dropped_turns = state.session.model().make_room(chat, request.room)?;
                }
                llm::Prompt::Chat(chat)
            }
        };
        let completion = state.session.stream(prompt, &options, pass_on)?;
        let finished = state.last.insert(Finished::new(completion, dropped_turns));
        if let Some(result) = result {
            *result = &finished.reply;
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn unladen_text_session_free(session: Option<Box<UnladenTextSession>>) {
    free(session);
}

impl Finished {
    fn new(mut completion: Completion, dropped_turns: usize) -> Self {
        let text_len = completion.text.len();
        completion.text.push('\0');
        let reply = UnladenReply {
            text: completion.text.as_ptr().cast(),
            text_len,
            tokens: completion.tokens.as_ptr(),
            token_count: completion.tokens.len(),
            stop: match completion.stop {
                Stop::EndToken => UnladenStop::EndToken,
                Stop::StopString => UnladenStop::StopString,
                Stop::MaxTokens => UnladenStop::MaxTokens,
                Stop::ContextFull => UnladenStop::ContextFull,
                _ => UnladenStop::Cancelled,
            },
            prompt_tokens: completion.prompt_tokens,
            dropped_turns,
        };
        Self { reply, _completion: completion }
    }
}
