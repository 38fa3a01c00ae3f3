//! A program, its weights and its tokenizer, shared by any number of sessions.

use std::sync::Arc;

use unladen_data_map::MemoryMap;
use unladen_runtime::Model;
use unladen_tensor::Source;

use crate::convention::Convention;
use crate::text::{ChatSettings, TextFiles};
use crate::{Adapter, Generation, Options, Prompt, Result, Session, Tokenizer};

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
}

impl LanguageModel {
    /// A model that carries its own tokenizer, as those exported from a checkpoint do.
    ///
    /// It calls `forward`, or else `prefill` and `decode`, or `token_embedding` and `text_decoder`,
    /// or the only method that takes tokens and gives logits.
    ///
    /// # Errors
    /// [`Error::NotALanguageModel`](crate::Error::NotALanguageModel),
    /// [`Error::SeveralMethods`](crate::Error::SeveralMethods),
    /// [`Error::NoTokenizer`](crate::Error::NoTokenizer), or
    /// [`Error::Runtime`](crate::Error::Runtime) if a method cannot be prepared.
    pub fn new(model: &Model) -> Result<Self> {
        Self::assemble(model, None, None)
    }

    /// A model with this tokenizer. ExecuTorch's own exports need one.
    pub fn with_tokenizer(model: &Model, tokenizer: &Tokenizer) -> Result<Self> {
        Self::assemble(model, None, Some(tokenizer))
    }

    /// A model that calls this method, with `tokenizer` or else the program's own. ExecuTorch's
    /// exports may have a method for each adapter.
    pub fn with_method(model: &Model, method: &str, tokenizer: Option<&Tokenizer>) -> Result<Self> {
        Self::assemble(model, Some(method), tokenizer)
    }

    fn assemble(model: &Model, method: Option<&str>, given: Option<&Tokenizer>) -> Result<Self> {
        let convention = Convention::of(model, method)?;
        let mut files = TextFiles::in_data(&carried(model)?)?;
        let tokenizer = match given {
            Some(tokenizer) => {
                if *files.chat == ChatSettings::default() {
                    files.chat.stop_ids.clone_from(&convention.stop_tokens);
                }
                tokenizer.completed_by(&files)
            }
            None => Tokenizer::new(files, model.program().name())?,
        };
        tokenizer.warn_unless_it_fits(convention.vocabulary());
        let foundation =
            Foundation { weights: model.clone(), tokenizer: tokenizer.clone(), convention };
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
        let weights = adapter.weights_for(&self.foundation.weights)?;
        let weights = self.foundation.weights.with_overlay_map(Arc::new(weights))?;
        self.variant(weights, &adapter.text, &adapter.name())
    }

    /// As [`with_adapter`](Self::with_adapter), for a data file whose weights replace those under
    /// the same keys, such as an adapter that was [written](Adapter::write) as one.
    pub fn with_overlay(&self, overlay: impl Into<Source>) -> Result<Self> {
        let settings = self.foundation.weights.settings();
        let overlay = overlay.into().or_limits(settings.limits).lenient(settings.unchecked);
        let overlay = overlay.open().map_err(unladen_data_map::DataError::from)?;
        let name = overlay.name.clone();
        let overlay = unladen_data_map::open(overlay)?;
        let weights = self.foundation.weights.with_overlay_map(Arc::clone(&overlay))?;
        let text = TextFiles::in_data(&attachments(&weights, overlay.keys())?)?;
        self.variant(weights, &text, &name)
    }

    /// The foundation with other `weights`, and with the `text` of the file or folder `name`.
    fn variant(&self, weights: Model, text: &TextFiles, name: &str) -> Result<Self> {
        let foundation = Arc::clone(&self.foundation);
        foundation.convention.prepare(&weights)?;
        let tokenizer = foundation.tokenizer.overridden_by(text, name)?;
        if text.has_vocabulary() {
            tokenizer.warn_unless_it_fits(self.vocabulary());
        }
        Ok(Self { foundation, weights, tokenizer })
    }

    /// Starts a conversation with an empty cache.
    pub fn session(&self) -> Session {
        Session::new(self.clone())
    }

    /// Sets up a reply to `prompt`, for [`Session::step`] to write. The model is not called yet.
    ///
    /// # Errors
    /// [`Error::PromptTooLong`](crate::Error::PromptTooLong),
    /// [`Error::NoChatTemplate`](crate::Error::NoChatTemplate) for messages, or
    /// [`Error::InvalidArgument`](crate::Error::InvalidArgument) for options out of range.
    pub fn begin<'a>(
        &self,
        prompt: impl Into<Prompt<'a>>,
        options: &Options,
    ) -> Result<Generation> {
        options.check()?;
        let tokens = self.tokens(prompt.into())?;
        self.convention().check_length(tokens.len())?;
        Generation::new(self, tokens, options)
    }

    /// The tokenizer, which may be the adapter's.
    pub fn tokenizer(&self) -> &Tokenizer {
        &self.tokenizer
    }

    /// How many tokens a session can hold.
    pub fn context(&self) -> usize {
        self.convention().context
    }

    pub(crate) fn shares_foundation_with(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.foundation, &other.foundation)
    }

    /// Whether what one computes is sure to be what the other would.
    pub(crate) fn has_weights_of(&self, other: &Self) -> bool {
        self.shares_foundation_with(other) && Arc::ptr_eq(self.weights.data(), other.weights.data())
    }

    pub(crate) fn convention(&self) -> &Convention {
        &self.foundation.convention
    }

    /// How many tokens the model chooses from.
    pub(crate) fn vocabulary(&self) -> usize {
        self.convention().vocabulary()
    }

    pub(crate) fn tokens(&self, prompt: Prompt<'_>) -> Result<Vec<u32>> {
        match prompt {
            Prompt::Messages(messages) => self.tokenizer.encode_chat(messages),
            Prompt::Chat(chat) => {
                self.tokenizer.warn_of_unused_variables(chat);
                self.tokenizer.encode_rendered(chat)
            }
            Prompt::Text(text) => self.tokenizer.encode(text),
            Prompt::Tokens(tokens) => Ok(tokens.to_vec()),
        }
    }
}

/// What an export put beside the program's code. A data file overrides it, as for weights.
pub(crate) fn carried(model: &Model) -> Result<MemoryMap> {
    let own = model.program().named_data().keys().map(String::as_str);
    attachments(model, own.chain(model.data().keys()))
}

/// The entries of those `keys` that are about text.
fn attachments<'a>(model: &Model, keys: impl IntoIterator<Item = &'a str>) -> Result<MemoryMap> {
    let mut carried = MemoryMap::new(model.program().name());
    for key in keys.into_iter().filter(|key| key.starts_with("unladen.llm.")) {
        if let Some(entry) = model.attachment(key)? {
            carried.insert_entry(key, entry);
        }
    }
    Ok(carried)
}
