//! Generates text with language models, and exports them from Hugging Face checkpoints.
//!
//! A [`LanguageModel`] is shared, and each of its [`Session`]s has its own cache and may have its
//! own LoRA [`Adapter`]. A [`Scheduler`] writes many replies at once. This crate knows no backend by
//! name, and nothing of the command line.
//!
//! ```no_run
//! use unladen_llm::{Adapter, LanguageModel, Message, Options};
//!
//! # fn chat(module: &unladen_runtime::Model) -> unladen_llm::Result<()> {
//! let model = LanguageModel::new(module)?;
//! let mut session = model.session();
//! let question = [Message::user("What is the capital of France?")];
//! println!("{}", session.generate(&question, &Options::default())?.text);
//!
//! let pirate = model.with_adapter(&Adapter::open("adapters/pirate")?)?;
//! session.switch(&pirate)?;
//! println!("{}", session.generate(&question, &Options::default())?.text);
//! # Ok(())
//! # }
//! ```
//!
//! A [`Tokenizer`] also works alone:
//!
//! ```
//! # std::env::set_current_dir("../../tests/checkpoints")?;
//! let tokenizer = unladen_llm::Tokenizer::open("llama")?;
//! assert_eq!(tokenizer.decode(&tokenizer.encode("Où?")?)?, "Où?");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! | Feature | Adds |
//! |---|---|
//! | `constrain` | [`Constraint`], which holds a reply to a JSON schema or a regular expression |
//! | `export` | [`Checkpoint`], which turns a folder that transformers saved into an export |
//! | `download` | [`Hub`], which fetches such a folder by name. Its TLS needs a C compiler |

#![forbid(unsafe_code)]

mod adapter;
#[cfg(feature = "constrain")]
mod constraint;
mod convention;
mod error;
#[cfg(feature = "export")]
mod export;
mod files;
mod fitting;
mod generation;
#[cfg(feature = "download")]
mod hub;
mod model;
mod names;
mod options;
mod reader;
mod rewind;
mod rules;
mod sampling;
mod scheduler;
mod session;
mod text;

#[doc(hidden)]
pub use adapter::Choices;
pub use adapter::{Adapter, Remedy, Room};
#[cfg(feature = "constrain")]
pub use constraint::Constraint;
pub use error::{Error, Result};
#[cfg(feature = "export")]
pub use export::{Checkpoint, Lora};
pub use generation::Generation;
#[cfg(feature = "download")]
pub use hub::{Hub, Transfer};
pub use model::LanguageModel;
pub use options::{Completion, Options, Prompt, Stop};
pub use sampling::{Candidate, Choice, Sampling};
pub use scheduler::{Capacity, Load, Progress, Scheduler, Ticket};
pub use session::Session;
pub use text::{Chat, Json, Message, Tokenizer};
pub use unladen_backend_api::{CancelToken, Limits};
