//! Answers one HTTP request.

use std::sync::Arc;
use std::time::Duration;

use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::body::{Body, Bytes, Incoming};
use hyper::http::request::Parts;
use hyper::{Method, Request, StatusCode};
use percent_encoding::percent_decode_str;
use serde_json::{Value, json};
use tokio::sync::Semaphore;
use tokio::time::timeout;

use crate::catalog::{Catalog, unknown_model};
use crate::failure::{Failure, Outcome};
use crate::guard::Guard;
use crate::limits;
use crate::metrics::Metrics;
use crate::reply::Reply;
use crate::request::{self, Endpoint};
use crate::response::{self, Response};
use crate::worker::Worker;

/// How long the body of a refused request is still taken. A client that cannot finish sending
/// often never reads the answer.
const LINGER: Duration = Duration::from_millis(250);

/// What all connections share.
pub(crate) struct Service {
    pub(crate) guard: Guard,
    pub(crate) catalog: Catalog,
    pub(crate) worker: Worker,
    pub(crate) metrics: Arc<Metrics>,
    /// One for each reply that may run or wait.
    pub(crate) places: Arc<Semaphore>,
    pub(crate) client_timeout: Duration,
    pub(crate) context: usize,
    pub(crate) started: u64,
}

enum Route<'a> {
    Health,
    Metrics,
    Models,
    Model(&'a str),
    Generate(Endpoint),
}

impl<'a> Route<'a> {
    fn of(head: &'a Parts) -> Outcome<Self> {
        let path = head.uri.path();
        let (route, method) = match (path, path.strip_prefix("/v1/models/")) {
            ("/health", _) => (Self::Health, Method::GET),
            ("/metrics", _) => (Self::Metrics, Method::GET),
            ("/v1/models", _) => (Self::Models, Method::GET),
            (_, Some(name)) => (Self::Model(name), Method::GET),
            ("/v1/chat/completions", _) => (Self::Generate(Endpoint::Chat), Method::POST),
            ("/v1/completions", _) => (Self::Generate(Endpoint::Text), Method::POST),
            _ => {
                let message = format!("there is no {path}; OpenAI's endpoints begin with /v1");
                return Err(Failure::new(StatusCode::NOT_FOUND, message));
            }
        };
        if head.method != method {
            let message = format!("{path} takes only {method}");
            return Err(Failure::new(StatusCode::METHOD_NOT_ALLOWED, message));
        }
        Ok(route)
    }
}

impl Service {
    /// `has_place` is whether its connection is within the limit.
    pub(crate) async fn answer(
        self: Arc<Self>,
        request: Request<Incoming>,
        has_place: bool,
    ) -> Response {
        let (head, mut body) = request.into_parts();
        let response = match self.route(&head, &mut body, has_place).await {
            Ok(response) => response,
            Err(failure) => {
                let drain = async { while let Some(Ok(_)) = body.frame().await {} };
                let _ = timeout(LINGER, drain).await;
                failure.to_response()
            }
        };
        self.metrics.count_response(response.status());
        response
    }

    async fn route(
        self: &Arc<Self>,
        head: &Parts,
        body: &mut Incoming,
        has_place: bool,
    ) -> Outcome<Response> {
        if !has_place {
            let message = format!("the server has {} connections already", limits::CONNECTIONS);
            return Err(Failure::new(StatusCode::SERVICE_UNAVAILABLE, message));
        }
        self.guard.refuse_web_pages(&head.headers)?;
        let route = Route::of(head)?;
        if !matches!(route, Route::Health) {
            self.guard.require_key(&head.headers)?;
        }
        match route {
            Route::Health => Ok(response::json(&json!({ "status": "ok" }))),
            Route::Metrics => self.metrics.to_response(),
            Route::Models => {
                let names = self.aside(|service| Ok(service.catalog.names())).await?;
                let models = Value::from_iter(names.iter().map(|name| self.describe(name)));
                Ok(response::json(&json!({ "object": "list", "data": models })))
            }
            Route::Model(name) => {
                let name = percent_decode_str(name).decode_utf8_lossy().into_owned();
                let names = self.aside(|service| Ok(service.catalog.names())).await?;
                match names.contains(&name) {
                    true => Ok(response::json(&self.describe(&name))),
                    false => Err(unknown_model(&name)),
                }
            }
            Route::Generate(endpoint) => self.generate(endpoint, self.read(body).await?).await,
        }
    }

    fn describe(&self, name: &str) -> Value {
        let foundation = &self.catalog.foundation_name;
        json!({
            "id": name,
            "object": "model",
            "created": self.started,
            "owned_by": "unladen",
            "parent": (name != foundation).then_some(foundation),
            "max_model_len": self.context,
        })
    }

    async fn read(&self, body: &mut Incoming) -> Outcome<Bytes> {
        let too_large = || {
            let message = format!("a request may have at most {} bytes", limits::BODY_BYTES);
            Failure::new(StatusCode::PAYLOAD_TOO_LARGE, message)
        };
        if body.size_hint().lower() > limits::BODY_BYTES as u64 {
            return Err(too_large());
        }
        match timeout(self.client_timeout, Limited::new(body, limits::BODY_BYTES).collect()).await {
            Ok(Ok(whole)) => Ok(whole.to_bytes()),
            Ok(Err(error)) if error.is::<LengthLimitError>() => Err(too_large()),
            Ok(Err(error)) => Err(Failure::new(StatusCode::BAD_REQUEST, error.to_string())),
            Err(_) => Err(Failure::new(StatusCode::REQUEST_TIMEOUT, "the body came too slowly")),
        }
    }

    async fn generate(self: &Arc<Self>, endpoint: Endpoint, body: Bytes) -> Outcome<Response> {
        let Ok(place) = Arc::clone(&self.places).try_acquire_owned() else {
            let message = "the batch and the queue are full; try again shortly";
            return Err(
                Failure::new(StatusCode::TOO_MANY_REQUESTS, message).with_code("queue_full")
            );
        };
        let begin = move |service: &Self| {
            let begun = request::begin(endpoint, &body, &service.catalog)?;
            let tokenizer = begun.model.model.tokenizer().clone();
            let progress = service.worker.submit(begun.model, begun.generation, place);
            Ok(Reply::new(begun.form, tokenizer, progress))
        };
        self.aside(begin).await?.into_response().await
    }

    /// Does `work` on another thread, since this one serves all connections.
    async fn aside<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> Outcome<T> + Send + 'static,
    ) -> Outcome<T> {
        let service = Arc::clone(self);
        let done = tokio::task::spawn_blocking(move || work(&service)).await;
        done.map_err(|_| Failure::internal("the request could not be read", "a panic"))?
    }
}
