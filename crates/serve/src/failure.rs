//! Why a request failed, in the shape that OpenAI's clients expect.

use hyper::StatusCode;
use hyper::header::{self, HeaderValue};
use serde_json::{Value, json};

use crate::response::{self, Response};

pub(crate) type Outcome<T> = Result<T, Failure>;

#[derive(Debug)]
pub(crate) struct Failure {
    status: StatusCode,
    message: String,
    parameter: Option<String>,
    code: Option<&'static str>,
}

impl Failure {
    pub(crate) fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self { status, message: message.into(), parameter: None, code: None }
    }

    /// `problem` goes on from the parameter's name.
    pub(crate) fn invalid(parameter: &str, problem: impl std::fmt::Display) -> Self {
        let failure = Self::new(StatusCode::BAD_REQUEST, format!("`{parameter}` {problem}"));
        Self { parameter: Some(parameter.to_owned()), ..failure }
    }

    /// The cause may name the server's files, so only the log has it.
    pub(crate) fn internal(what: &str, cause: impl std::fmt::Display) -> Self {
        tracing::warn!("{what}: {cause}");
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, format!("{what}; the server's log says why"))
    }

    pub(crate) fn with_code(self, code: &'static str) -> Self {
        Self { code: Some(code), ..self }
    }

    pub(crate) fn to_json(&self) -> Value {
        let kind = match self.status {
            StatusCode::UNAUTHORIZED => "authentication_error",
            StatusCode::FORBIDDEN => "permission_error",
            StatusCode::TOO_MANY_REQUESTS => "rate_limit_error",
            status if status.is_server_error() => "server_error",
            _ => "invalid_request_error",
        };
        let Self { message, parameter, code, .. } = self;
        json!({ "error": { "message": message, "type": kind, "param": parameter, "code": code } })
    }

    pub(crate) fn to_response(&self) -> Response {
        let mut response = response::json(&self.to_json());
        *response.status_mut() = self.status;
        let (name, value) = match self.status {
            StatusCode::UNAUTHORIZED => (header::WWW_AUTHENTICATE, "Bearer"),
            StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => {
                (header::RETRY_AFTER, "1")
            }
            _ => return response,
        };
        response.headers_mut().insert(name, HeaderValue::from_static(value));
        response
    }
}

impl From<unladen_llm::Error> for Failure {
    fn from(error: unladen_llm::Error) -> Self {
        use unladen_llm::Error::*;
        let refusal = Self::new(StatusCode::BAD_REQUEST, error.to_string());
        match error {
            PromptTooLong { .. } => refusal.with_code("context_length_exceeded"),
            NoChatTemplate | Template(_) | Tokenizer(_) | InvalidArgument(_) => refusal,
            _ => Self::internal("the model failed", error),
        }
    }
}
