//! Serves a language model and its adapters over OpenAI's protocol.
//!
//! All requests share one [`Scheduler`](unladen_llm::Scheduler), and each names its adapter as its
//! `model`. This crate knows nothing of kernels or file formats.
//!
//! ```no_run
//! use unladen_serve::{Server, Settings};
//!
//! # fn serve(model: &unladen_llm::LanguageModel) -> unladen_serve::Result<()> {
//! let mut settings = Settings::new("smol");
//! settings.adapter_folder = Some("adapters".into());
//! let server = Server::bind(model, settings)?;
//! println!("Listening on http://{}/v1", server.address());
//! server.run()
//! # }
//! ```

#![forbid(unsafe_code)]

mod catalog;
mod connections;
mod error;
mod failure;
mod guard;
mod limits;
mod metrics;
mod reply;
mod request;
mod response;
mod routes;
mod server;
mod settings;
mod tools;
mod worker;

pub use error::{Error, Result};
pub use server::{Server, Stopper};
pub use settings::Settings;
