//! A program, its weights and its tokenizer, shared by any number of sessions.

use std::sync::Arc;

use unladen_data_map::MemoryMap;
use unladen_runtime::Model;

use crate::convention::{Convention, FORWARD};
use crate::rewind::Caches;
use crate::text::{ChatSettings, TextFiles};
use crate::{Adapter, Result, Session, Tokenizer};

/// A language model, with or without an adapter. Clones share everything.
#[derive(Clone, Debug)]
pub struct LanguageModel {
    foundation: Arc<Foundation>,
    pub(crate) weights: Model,
    tokenizer: Tokenizer,
}

/// What all adapters of one model share.
#[derive(Debug)]
struct Foundation {
    weights: Model,
    tokenizer: Tokenizer,
    convention: Convention,
    caches: Option<Caches>,
}

impl LanguageModel {
    /// A model that carries its own tokenizer, as those exported from a checkpoint do.
    ///
    /// # Errors
    /// [`Error::NotALanguageModel`](crate::Error::NotALanguageModel),
    /// [`Error::NoTokenizer`](crate::Error::NoTokenizer), or
    /// [`Error::Runtime`](crate::Error::Runtime) if its method cannot be prepared.
    pub fn new(model: &Model) -> Result<Self> {
        let convention = Convention::of(model)?;
        let files = TextFiles::in_data(&carried(model)?)?;
        Self::assemble(model, Tokenizer::new(files, model.program().name())?, convention)
    }

    /// A model with this tokenizer. ExecuTorch's own exports need one.
    pub fn with_tokenizer(model: &Model, tokenizer: &Tokenizer) -> Result<Self> {
        let convention = Convention::of(model)?;
        let mut files = TextFiles::in_data(&carried(model)?)?;
        if files.chat == ChatSettings::default() {
            files.chat.stop_ids.clone_from(&convention.stop_tokens);
        }
        Self::assemble(model, tokenizer.completed_by(&files), convention)
    }

    fn assemble(model: &Model, tokenizer: Tokenizer, convention: Convention) -> Result<Self> {
        let caches = Caches::of(model, &convention)?;
        let foundation =
            Foundation { weights: model.clone(), tokenizer: tokenizer.clone(), convention, caches };
        Ok(Self { foundation: Arc::new(foundation), weights: model.clone(), tokenizer })
    }

    /// The same foundation with `adapter` in its slots, in place of any other.
    ///
    /// The two share all the foundation's weights. The adapter's own tokenizer, chat template and
    /// stop tokens replace the foundation's.
    ///
    /// # Errors
    /// [`Error::AdapterMismatch`](crate::Error::AdapterMismatch) if it is for another model, and
    /// [`Error::SlotsTooSmall`](crate::Error::SlotsTooSmall) if the export left no room for it.
    pub fn with_adapter(&self, adapter: &Adapter) -> Result<Self> {
        let foundation = Arc::clone(&self.foundation);
        let weights = adapter.weights_for(&foundation.weights)?;
        let weights = foundation.weights.with_overlay_map(Arc::new(weights))?;
        weights.method(FORWARD)?;
        let tokenizer = foundation.tokenizer.overridden_by(&adapter.text, &adapter.name())?;
        Ok(Self { foundation, weights, tokenizer })
    }

    /// Starts a conversation with an empty cache.
    pub fn session(&self) -> Session {
        Session::new(self.clone())
    }

    /// The tokenizer, which may be the adapter's.
    pub fn tokenizer(&self) -> &Tokenizer {
        &self.tokenizer
    }

    /// How many tokens a session can hold.
    pub fn context(&self) -> usize {
        self.convention().context
    }

    pub(crate) fn convention(&self) -> &Convention {
        &self.foundation.convention
    }

    /// The program's state, if a session can take it back to an earlier token.
    pub(crate) fn caches(&self) -> Option<&Caches> {
        self.foundation.caches.as_ref()
    }
}

/// What an export put beside the program's code. A data file overrides it, as for weights.
pub(crate) fn carried(model: &Model) -> Result<MemoryMap> {
    let mut carried = MemoryMap::new(model.program().name());
    let own = model.program().named_data().keys().map(String::as_str);
    for key in own.chain(model.data().keys()).filter(|key| key.starts_with("unladen.llm.")) {
        if let Some(entry) = model.attachment(key)? {
            carried.insert_entry(key, entry);
        }
    }
    Ok(carried)
}
