//! Stopping a call from another thread.

use unladen::CancelToken;

use crate::pointers::free;

/// Stops the calls that are given it. It stays cancelled, so use a new one for each request.
pub struct UnladenCancelToken(pub(crate) CancelToken);

#[unsafe(no_mangle)]
pub extern "C" fn unladen_cancel_token_new() -> Box<UnladenCancelToken> {
    Box::new(UnladenCancelToken(CancelToken::new()))
}

/// Ends the token's calls before their next step. Any thread may call this, and it does not wait.
#[unsafe(no_mangle)]
pub extern "C" fn unladen_cancel(token: Option<&UnladenCancelToken>) {
    if let Some(token) = token {
        token.0.cancel();
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn unladen_cancel_token_free(token: Option<Box<UnladenCancelToken>>) {
    free(token);
}
