//! Between text and tokens: the tokenizer, the chat template and the stop tokens.

mod assemble;
mod bytes;
mod chat;
mod class;
mod folder;
mod generation_config;
mod methods;
mod python;
mod settings;
mod spaces;
mod stops;
mod stream;
mod template;
mod tokenizer_config;

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use unladen_data_map::NamedDataMap;
use unladen_tensor::{Bytes, Limits};

pub use self::chat::{Chat, Json, Message};
pub(crate) use self::settings::ChatSettings;
pub(crate) use self::stops::StopStrings;
pub(crate) use self::stream::TextStream;
#[cfg(feature = "constrain")]
use crate::constraint::Vocabulary;
use crate::rules::Rules;
use crate::{Error, Result, files};

/// The key under which a program carries its `tokenizer.json`.
const VOCABULARY_KEY: &str = "unladen.llm.tokenizer";
/// The key of its [`ChatSettings`].
const CHAT_KEY: &str = "unladen.llm.chat";

/// What a folder or a program says about text. Any part may be missing.
#[derive(Clone, Debug, Default)]
pub(crate) struct TextFiles {
    /// The contents of `tokenizer.json`.
    vocabulary: Option<Bytes>,
    pub(crate) chat: Box<ChatSettings>,
}

impl TextFiles {
    pub(crate) fn in_folder(folder: &Path, limits: &Limits) -> Result<Self> {
        let vocabulary = files::optional_text(&folder.join("tokenizer.json"), limits)?;
        let vocabulary = vocabulary.map(|text| text.into_bytes().into());
        Ok(Self { vocabulary, chat: ChatSettings::in_folder(folder, limits)?.into() })
    }

    pub(crate) fn in_data(data: &dyn NamedDataMap) -> Result<Self> {
        let chat = data.get(CHAT_KEY).map(|entry| files::parse_json(entry.source(), entry.bytes()));
        let vocabulary = data.get(VOCABULARY_KEY).map(|entry| entry.bytes().clone());
        let vocabulary = vocabulary.filter(|bytes| !bytes.is_empty());
        Ok(Self { vocabulary, chat: chat.transpose()?.unwrap_or_default() })
    }

    pub(crate) fn has_vocabulary(&self) -> bool {
        self.vocabulary.is_some()
    }

    /// The entries that [`in_data`](Self::in_data) reads.
    pub(crate) fn entries(&self) -> Result<[(&'static str, Bytes); 2]> {
        let chat =
            serde_json::to_vec(&self.chat).map_err(|error| Error::malformed(CHAT_KEY, error))?;
        Ok([(VOCABULARY_KEY, self.vocabulary.clone().unwrap_or_default()), (CHAT_KEY, chat.into())])
    }

    /// These files, with whatever `other` has in their place.
    pub(crate) fn overridden_by(&self, other: &Self) -> Self {
        Self {
            vocabulary: other.vocabulary.clone().or_else(|| self.vocabulary.clone()),
            chat: self.chat.overridden_by(&other.chat).into(),
        }
    }
}

/// A model's tokenizer, with its chat template and the tokens that end a reply. Clones are cheap.
#[derive(Clone)]
pub struct Tokenizer {
    files: Arc<TextFiles>,
    inner: Arc<tokenizers::Tokenizer>,
    /// Built for the first constraint.
    #[cfg(feature = "constrain")]
    indexed: Arc<std::sync::OnceLock<Vocabulary>>,
}

impl Tokenizer {
    /// Opens a `tokenizer.json`, or the folder that holds one.
    ///
    /// The chat template and the stop tokens come from the files that transformers saves beside it.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Self::open_with_limits(path, Limits::default())
    }

    /// Like [`open`](Self::open), under other limits than the default ones.
    pub fn open_with_limits(path: impl AsRef<Path>, limits: Limits) -> Result<Self> {
        let path = path.as_ref();
        // Reading the older format gives the error that says how to convert it.
        let names = ["tokenizer.json", "tokenizer.model"].map(|name| path.join(name));
        let file = names.into_iter().find(|file| file.exists()).unwrap_or_else(|| path.to_owned());
        if file.is_dir() {
            return Err(Error::malformed(path.display(), "the folder has no tokenizer.json"));
        }
        let vocabulary = files::text(&file, &limits)?.into_bytes();
        let chat = ChatSettings::in_folder(file.parent().unwrap_or(path), &limits)?.into();
        Self::new(TextFiles { vocabulary: Some(vocabulary.into()), chat }, file.display())
    }

    pub(crate) fn new(files: TextFiles, name: impl fmt::Display) -> Result<Self> {
        let vocabulary = files.vocabulary.as_ref().ok_or(Error::NoTokenizer)?;
        let inner = assemble::tokenizer(vocabulary, &files.chat, &name.to_string())?;
        Ok(Self {
            files: Arc::new(files),
            inner: Arc::new(inner),
            #[cfg(feature = "constrain")]
            indexed: Arc::default(),
        })
    }

    /// This tokenizer, with whatever the folder `name` has in its place.
    pub(crate) fn overridden_by(&self, other: &TextFiles, name: &str) -> Result<Self> {
        let mut files = self.files.overridden_by(other);
        if files.vocabulary != self.files.vocabulary || !files.chat.builds_like(&self.files.chat) {
            return Self::new(files, name);
        }
        files.vocabulary.clone_from(&self.files.vocabulary);
        Ok(Self { files: Arc::new(files), ..self.clone() })
    }

    /// This tokenizer, with whatever it lacks taken from a program, whose stop tokens always count.
    pub(crate) fn completed_by(&self, program: &TextFiles) -> Self {
        let mut files = program.overridden_by(&self.files);
        files.chat.stop_ids.extend(&program.chat.stop_ids);
        Self { files: Arc::new(files), ..self.clone() }
    }

    /// The tokens of plain text, with those that the model expects around it, such as a start token.
    pub fn encode(&self, text: &str) -> Result<Vec<u32>> {
        let chat = &self.files.chat;
        let Some(ends) = chat.added_ends else { return self.tokens(text, true) };
        let token = |is_added: bool, name: &str| {
            self.inner.token_to_id(chat.special_tokens.get(name).filter(|_| is_added)?)
        };
        let start = token(ends.start, "bos_token").into_iter();
        Ok(start.chain(self.tokens(text, false)?).chain(token(ends.end, "eos_token")).collect())
    }

    /// The tokens of a conversation, up to where the assistant's reply begins.
    pub fn encode_chat(&self, messages: &[Message]) -> Result<Vec<u32>> {
        self.encode_rendered(&Chat::new(messages))
    }

    /// The text that the chat template makes of a conversation.
    pub fn render_chat(&self, messages: &[Message]) -> Result<String> {
        self.render(&Chat::new(messages))
    }

    /// Like [`render_chat`](Self::render_chat), with tools and variables.
    ///
    /// # Errors
    /// [`Error::NoChatTemplate`], or [`Error::Template`] if it refuses the chat or has no place for
    /// its tools.
    pub fn render(&self, chat: &Chat) -> Result<String> {
        template::render(&self.files.chat, chat)
    }

    pub(crate) fn encode_rendered(&self, chat: &Chat) -> Result<Vec<u32>> {
        self.tokens(&self.render(chat)?, false)
    }

    /// The text of `tokens`, less the special ones.
    pub fn decode(&self, tokens: &[u32]) -> Result<String> {
        let text = self.join(tokens)?;
        Ok(if self.tidies_spaces() { spaces::tidy(&text) } else { text })
    }

    /// The text of one token, special or not. Bytes that are only part of a character give `�`.
    pub fn token_text(&self, token: u32) -> Result<String> {
        // After another token, a leading space is kept.
        let once = self.inner.decode(&[token], false).map_err(failure)?;
        let twice = self.inner.decode(&[token, token], false).map_err(failure)?;
        Ok(twice.strip_prefix(&once).filter(|it| !it.is_empty()).unwrap_or(&once).to_owned())
    }

    /// The bytes of one token, special or not, which may be only part of a character.
    pub fn token_bytes(&self, token: u32) -> Result<Vec<u8>> {
        let text = self.token_text(token)?;
        let spelling = self.inner.id_to_token(token);
        let partial = spelling.filter(|_| text.contains(char::REPLACEMENT_CHARACTER));
        Ok(partial.as_deref().and_then(bytes::spelled_by).unwrap_or_else(|| text.into_bytes()))
    }

    /// The token that the vocabulary spells like this, if it has one.
    pub fn token_id(&self, spelling: &str) -> Option<u32> {
        self.inner.token_to_id(spelling)
    }

    /// Whether a reply's text leaves this token out.
    pub fn is_special(&self, token: u32) -> bool {
        let added = self.inner.get_added_vocabulary();
        self.inner.id_to_token(token).is_some_and(|spelling| added.is_special_token(&spelling))
    }

    #[cfg(feature = "constrain")]
    pub(crate) fn token_count(&self) -> u32 {
        self.inner.get_vocab_size(true) as u32
    }

    #[cfg(feature = "constrain")]
    pub(crate) fn indexed(&self) -> Result<&Vocabulary> {
        if let Some(vocabulary) = self.indexed.get() {
            return Ok(vocabulary);
        }
        let vocabulary = Vocabulary::of(self)?;
        Ok(self.indexed.get_or_init(|| vocabulary))
    }

    fn join(&self, tokens: &[u32]) -> Result<String> {
        self.inner.decode(tokens, true).map_err(failure)
    }

    fn tidies_spaces(&self) -> bool {
        assemble::tidies_spaces(&self.inner, &self.files.chat)
    }

    pub(crate) fn rules(&self) -> &Rules {
        &self.files.chat.rules
    }

    /// Warns if this cannot be the tokenizer of a model that chooses from `vocabulary` tokens.
    ///
    /// A model often has some hundred rows to spare, and may lack those of a few added tokens.
    pub(crate) fn warn_unless_it_fits(&self, vocabulary: usize) {
        const USUAL_PADDING: usize = 256;
        let own = self.inner.get_vocab_size(true);
        let is_larger = self.inner.get_vocab_size(false) > vocabulary;
        let is_smaller = vocabulary.saturating_sub(own) > USUAL_PADDING.max(vocabulary / 20);
        if is_larger || is_smaller {
            tracing::warn!(
                "the tokenizer has {own} tokens and the model {vocabulary}; is it another model's?"
            );
        }
    }

    /// A mistyped name would otherwise have no effect and give no sign.
    pub(crate) fn warn_of_unused_variables(&self, chat: &Chat) {
        let Some(source) = template::source(&self.files.chat, chat) else { return };
        for name in chat.variables.keys().filter(|name| !source.contains(*name)) {
            tracing::warn!("the chat template has no variable {name:?}");
        }
    }

    fn tokens(&self, text: &str, add_special: bool) -> Result<Vec<u32>> {
        Ok(self.inner.encode_fast(text, add_special).map_err(failure)?.get_ids().to_vec())
    }

    /// The tokens that end a reply.
    pub(crate) fn stop_tokens(&self) -> Vec<u32> {
        let chat = &self.files.chat;
        let named = chat.stop_token.as_deref().and_then(|token| self.inner.token_to_id(token));
        chat.stop_ids.iter().copied().chain(named).collect()
    }
}

fn failure(error: tokenizers::Error) -> Error {
    Error::Tokenizer(error.to_string())
}

impl fmt::Debug for Tokenizer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tokenizer").finish_non_exhaustive()
    }
}
