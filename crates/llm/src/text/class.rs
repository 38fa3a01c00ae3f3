//! The tokenizer classes of transformers that keep only the vocabulary of a `tokenizer.json`, and
//! bring their own ways of splitting and joining text.

use tokenizers::decoders::byte_fallback::ByteFallback;
use tokenizers::decoders::fuse::Fuse;
use tokenizers::decoders::strip::Strip;
use tokenizers::normalizers::{NFC, Replace};
use tokenizers::pre_tokenizers::byte_level::ByteLevel;
use tokenizers::pre_tokenizers::metaspace::{Metaspace, PrependScheme};
use tokenizers::pre_tokenizers::split::{Split, SplitPattern};
use tokenizers::{
    DecoderWrapper, ModelWrapper, NormalizerWrapper, PreTokenizerWrapper, Result,
    SplitDelimiterBehavior, Tokenizer, decoders, pre_tokenizers,
};

use super::settings::{ChatSettings, Switches};

/// How SentencePiece writes a space.
const SPACE: char = '▁';
const END_OF_TEXT: &str = "<|endoftext|>";

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Class {
    /// `tokenizer.json` as it is.
    Plain,
    Llama,
    Gemma,
    Gpt2,
    Qwen2,
    Qwen35,
}

impl Class {
    /// As `AutoTokenizer` chooses. It distrusts what some families' checkpoints declare.
    pub(super) fn choose(declared: Option<&str>, model_type: Option<&str>) -> Self {
        match (model_type.unwrap_or_default(), declared) {
            ("granite" | "mistral" | "ministral" | "mixtral" | "phi3", _) => Self::Plain,
            ("qwen2", _) | ("qwen3", None) => Self::Qwen2,
            ("qwen3_5", _) | ("qwen3_5_text", None) => Self::Qwen35,
            ("gemma3" | "gemma3_text", None) => Self::Gemma,
            ("gpt2", None) | (_, Some("GPT2Tokenizer")) => Self::Gpt2,
            (_, Some("LlamaTokenizer")) => Self::Llama,
            (_, Some("GemmaTokenizer")) => Self::Gemma,
            (_, Some("Qwen2Tokenizer")) => Self::Qwen2,
            (_, Some("Qwen3_5Tokenizer")) => Self::Qwen35,
            _ => Self::Plain,
        }
    }

    /// The special tokens that a config need not name.
    pub(super) fn default_tokens(self) -> &'static [(&'static str, &'static str)] {
        match self {
            Self::Plain => &[],
            Self::Llama => &[("bos_token", "<s>"), ("eos_token", "</s>"), ("unk_token", "<unk>")],
            Self::Gemma => &[
                ("bos_token", "<bos>"),
                ("eos_token", "<eos>"),
                ("unk_token", "<unk>"),
                ("pad_token", "<pad>"),
                ("mask_token", "<mask>"),
            ],
            Self::Gpt2 => &[
                ("bos_token", END_OF_TEXT),
                ("eos_token", END_OF_TEXT),
                ("unk_token", END_OF_TEXT),
            ],
            Self::Qwen2 | Self::Qwen35 => &[
                ("eos_token", END_OF_TEXT),
                ("unk_token", END_OF_TEXT),
                ("pad_token", END_OF_TEXT),
            ],
        }
    }

    /// Gives `tokenizer` the steps of the class that `settings` ask for, and says which that is.
    pub(super) fn impose(tokenizer: &mut Tokenizer, settings: &ChatSettings) -> Result<Self> {
        let switches = settings.switches.clone().unwrap_or_default();
        let class = Self::choose(switches.class.as_deref(), settings.model_type.as_deref());
        if !matches!(tokenizer.get_model(), ModelWrapper::BPE(_)) {
            return Ok(Self::Plain);
        }
        let steps = match class {
            Self::Plain => return Ok(Self::Plain),
            // Many checkpoints in the style of Llama 3 declare the class of Llama 2.
            Self::Llama if is_byte_level(tokenizer) => return Ok(Self::Plain),
            Self::Llama => Steps::llama(&switches)?,
            Self::Gemma => Steps::gemma(settings.special_tokens.get("unk_token"))?,
            Self::Gpt2 => Steps::gpt2(&switches),
            Self::Qwen2 => Steps::qwen(&switches, r"\p{L}")?,
            Self::Qwen35 => Steps::qwen(&switches, r"\p{L}\p{M}")?,
        };
        steps.install(tokenizer)?;
        Ok(class)
    }
}

fn is_byte_level(tokenizer: &Tokenizer) -> bool {
    let steps = [
        serde_json::to_string(&tokenizer.get_pre_tokenizer()),
        serde_json::to_string(&tokenizer.get_decoder()),
    ];
    steps.iter().flatten().any(|json| json.contains(r#""type":"ByteLevel""#))
}

struct Steps {
    normalizer: Option<NormalizerWrapper>,
    pre_tokenizer: PreTokenizerWrapper,
    decoder: DecoderWrapper,
    /// Whether a character that has no token becomes tokens such as `<0xC3>`.
    falls_back_to_bytes: bool,
    unknown_token: Option<String>,
}

impl Steps {
    fn llama(switches: &Switches) -> Result<Self> {
        let adds_space = switches.add_prefix_space.unwrap_or(true);
        let scheme = match (adds_space, switches.legacy) {
            (false, _) => PrependScheme::Never,
            (true, false) => PrependScheme::First,
            // After each special token too.
            (true, true) => PrependScheme::Always,
        };
        Ok(Self {
            normalizer: None,
            pre_tokenizer: Metaspace::new(SPACE, scheme, false).into(),
            decoder: sentence_piece_decoder(adds_space)?,
            falls_back_to_bytes: true,
            unknown_token: None,
        })
    }

    fn gemma(unknown_token: Option<&String>) -> Result<Self> {
        let split = Split::new(" ", SplitDelimiterBehavior::MergedWithPrevious, false)?;
        Ok(Self {
            normalizer: Some(Replace::new(" ", SPACE)?.into()),
            pre_tokenizer: split.into(),
            decoder: sentence_piece_decoder(false)?,
            falls_back_to_bytes: true,
            unknown_token: unknown_token.cloned(),
        })
    }

    fn gpt2(switches: &Switches) -> Self {
        Self {
            normalizer: None,
            pre_tokenizer: byte_level(switches).into(),
            decoder: ByteLevel::default().into(),
            falls_back_to_bytes: false,
            unknown_token: None,
        }
    }

    /// `letters` are the classes of character that words are made of.
    fn qwen(switches: &Switches, letters: &str) -> Result<Self> {
        let pieces = [
            r"(?i:'s|'t|'re|'ve|'m|'ll|'d)",
            &format!(r"[^\r\n\p{{L}}\p{{N}}]?[{letters}]+"),
            r"\p{N}",
            &format!(r" ?[^\s{letters}\p{{N}}]+[\r\n]*"),
            r"\s*[\r\n]+",
            r"\s+(?!\S)",
            r"\s+",
        ];
        let pattern = SplitPattern::Regex(pieces.join("|"));
        let split = Split::new(pattern, SplitDelimiterBehavior::Isolated, false)?;
        let steps = vec![split.into(), byte_level(switches).use_regex(false).into()];
        Ok(Self {
            normalizer: Some(NFC.into()),
            pre_tokenizer: pre_tokenizers::sequence::Sequence::new(steps).into(),
            ..Self::gpt2(switches)
        })
    }

    fn install(self, tokenizer: &mut Tokenizer) -> Result<()> {
        // Changing the model means copying its vocabulary, which most files give no cause for.
        if let ModelWrapper::BPE(model) = tokenizer.get_model()
            && (model.dropout.is_some()
                || model.ignore_merges
                || model.byte_fallback != self.falls_back_to_bytes
                || model.fuse_unk != self.falls_back_to_bytes
                || model.unk_token != self.unknown_token)
        {
            let mut model = model.clone();
            model.dropout = None;
            model.ignore_merges = false;
            model.byte_fallback = self.falls_back_to_bytes;
            model.fuse_unk = self.falls_back_to_bytes;
            model.unk_token = self.unknown_token;
            tokenizer.with_model(model);
        }
        tokenizer.with_normalizer(self.normalizer)?;
        tokenizer.with_pre_tokenizer(Some(self.pre_tokenizer));
        tokenizer.with_decoder(Some(self.decoder));
        Ok(())
    }
}

fn byte_level(switches: &Switches) -> ByteLevel {
    ByteLevel::default().add_prefix_space(switches.add_prefix_space.unwrap_or(false))
}

fn sentence_piece_decoder(drops_first_space: bool) -> Result<DecoderWrapper> {
    let mut steps: Vec<DecoderWrapper> = vec![
        Replace::new(SPACE.to_string(), " ")?.into(),
        ByteFallback::new().into(),
        Fuse::new().into(),
    ];
    if drops_first_space {
        steps.push(Strip::new(' ', 1, 0).into());
    }
    Ok(decoders::sequence::Sequence::new(steps).into())
}
