//! What `/metrics` reports. No label comes from a request, so their number is bounded.

use hyper::StatusCode;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::{Metric, Registry};
use unladen_llm::{Completion, Load};

use crate::failure::{Failure, Outcome};
use crate::response::{self, Response};

const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub(crate) struct Metrics {
    responses: Family<[(&'static str, u16); 1], Counter>,
    replies: Family<[(&'static str, &'static str); 1], Counter>,
    prompt_tokens: Counter,
    cached_tokens: Counter,
    generated_tokens: Counter,
    pub(crate) steps: Counter,
    pub(crate) first_token: Histogram,
    running: Gauge,
    waiting: Gauge,
    cache_bytes: Gauge,
    pub(crate) adapters: Gauge,
    registry: Registry,
}

impl Metrics {
    pub(crate) fn new() -> Self {
        let mut registry = Registry::with_prefix("unladen");
        let all = &mut registry;
        let delays = Histogram::new(exponential_buckets(0.01, 2.0, 14));
        all.register("time_to_first_token_seconds", "Waiting and reading a prompt", delays.clone());
        Self {
            responses: add(all, "responses", "HTTP responses, by status"),
            replies: add(all, "replies", "Replies that were finished, cancelled or failed"),
            prompt_tokens: add(all, "prompt_tokens", "Tokens of prompts"),
            cached_tokens: add(all, "cached_tokens", "Tokens of prompts that a cache held"),
            generated_tokens: add(all, "generated_tokens", "Tokens of replies"),
            steps: add(all, "steps", "Steps of the batch"),
            first_token: delays,
            running: add(all, "requests_running", "Replies in the batch"),
            waiting: add(all, "requests_waiting", "Replies that wait for a place in the batch"),
            cache_bytes: add(all, "cache_bytes", "What counts against the budget for caches"),
            adapters: add(all, "adapters_loaded", "Adapters in memory"),
            registry,
        }
    }

    pub(crate) fn count_response(&self, status: StatusCode) {
        self.responses.get_or_create(&[("status", status.as_u16())]).inc();
    }

    pub(crate) fn count_reply(&self, outcome: &'static str, reply: Option<&Completion>) {
        self.replies.get_or_create(&[("outcome", outcome)]).inc();
        if let Some(reply) = reply {
            self.prompt_tokens.inc_by(reply.prompt_tokens as u64);
            self.cached_tokens.inc_by(reply.reused_tokens as u64);
            self.generated_tokens.inc_by(reply.tokens.len() as u64);
        }
    }

    pub(crate) fn set_load(&self, load: Load) {
        self.running.set(load.running as i64);
        self.waiting.set(load.waiting as i64);
        self.cache_bytes.set(load.cache_bytes as i64);
    }

    pub(crate) fn to_response(&self) -> Outcome<Response> {
        let mut text = String::new();
        let written = prometheus_client::encoding::text::encode(&mut text, &self.registry);
        written.map_err(|error| Failure::internal("the metrics cannot be written", error))?;
        Ok(response::text(CONTENT_TYPE, text))
    }
}

fn add<M: Metric + Clone + Default>(registry: &mut Registry, name: &str, help: &str) -> M {
    let metric = M::default();
    registry.register(name, help, metric.clone());
    metric
}
