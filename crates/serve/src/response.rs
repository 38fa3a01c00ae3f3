//! The kinds of body that the server sends.

use std::convert::Infallible;

use futures_util::{Stream, StreamExt};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Bytes, Frame};
use hyper::header::{self, HeaderValue};
use serde_json::Value;

type Body = UnsyncBoxBody<Bytes, Infallible>;
pub(crate) type Response = hyper::Response<Body>;

pub(crate) fn json(value: &Value) -> Response {
    text("application/json", value.to_string())
}

pub(crate) fn text(content_type: &'static str, text: String) -> Response {
    typed(content_type, Full::from(text).boxed_unsync())
}

/// Server-sent events. Each item is what [`event`] gives, any number of times.
pub(crate) fn events(items: impl Stream<Item = String> + Send + 'static) -> Response {
    let frames = items.map(|text| Ok(Frame::data(Bytes::from(text))));
    typed("text/event-stream", StreamBody::new(frames).boxed_unsync())
}

pub(crate) fn event(data: impl std::fmt::Display) -> String {
    format!("data: {data}\n\n")
}

fn typed(content_type: &'static str, body: Body) -> Response {
    let mut response = Response::new(body);
    let headers = response.headers_mut();
    headers.insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    response
}
