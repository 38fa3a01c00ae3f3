//! Makes the tokenizer that transformers would of a `tokenizer.json` and the settings beside it.

use std::collections::HashSet;

use tokenizers::{AddedToken, ModelWrapper, Tokenizer};

use super::class::Class;
use super::settings::ChatSettings;
use crate::{Error, Result};

/// `file` is what errors call the JSON.
pub(super) fn tokenizer(json: &[u8], settings: &ChatSettings, file: &str) -> Result<Tokenizer> {
    let refuse = |error| Error::malformed(file, format!("not a valid tokenizer.json: {error}"));
    let mut tokenizer = Tokenizer::from_bytes(json).map_err(refuse)?;
    // Trainers save their own limits into the file.
    tokenizer.with_padding(None).with_truncation(None).map_err(refuse)?;
    let class = Class::impose(&mut tokenizer, settings).map_err(refuse)?;
    add_tokens(&mut tokenizer, settings, class).map_err(refuse)?;
    if let Some(switches) = &settings.switches {
        tokenizer.set_encode_special_tokens(switches.split_special_tokens);
        if switches.fix_mistral_regex && needs_mistral_fix(&tokenizer, settings) {
            let feature = "`fix_mistral_regex`, for a file that was saved without that fix,";
            return Err(Error::unsupported(file, feature));
        }
    }
    Ok(tokenizer)
}

fn add_tokens(
    tokenizer: &mut Tokenizer,
    settings: &ChatSettings,
    class: Class,
) -> tokenizers::Result<()> {
    let in_file = tokenizer.get_added_tokens_decoder();
    let mut known = HashSet::<_>::from_iter(in_file.values().map(|token| &token.content));
    let mut tokens = Vec::new();
    for (id, token) in &settings.added_tokens {
        // A class starts with no added tokens, and so adds even those that the file has.
        if class != Class::Plain || in_file.get(id) != Some(token) {
            let is_named = settings.special_tokens.values().any(|named| *named == token.content);
            tokens.push(AddedToken { special: token.special || is_named, ..token.clone() });
        }
        known.insert(&token.content);
    }
    let further = settings.further_tokens.iter().filter(|token| known.insert(&token.content));
    tokens.extend(further.cloned());
    tokens.retain(|token| {
        tokenizer.token_to_id(&token.content).and_then(|id| in_file.get(&id)) != Some(token)
    });
    if !tokens.is_empty() {
        tokenizer.add_tokens(tokens)?;
    }
    Ok(())
}

/// Mistral's larger vocabularies were first published with a pattern that ignores case.
fn needs_mistral_fix(tokenizer: &Tokenizer, settings: &ChatSettings) -> bool {
    let pattern = serde_json::to_string(&tokenizer.get_pre_tokenizer()).unwrap_or_default();
    matches!(settings.model_type.as_deref(), Some("mistral" | "ministral"))
        && tokenizer.get_vocab_size(true) > 100_000
        && !pattern.contains("p{Lu}")
}

/// Whether decoded text loses the spaces before punctuation.
pub(super) fn tidies_spaces(tokenizer: &Tokenizer, settings: &ChatSettings) -> bool {
    let is_bpe = matches!(tokenizer.get_model(), ModelWrapper::BPE(_));
    let switches = settings.switches.as_ref();
    switches.is_some_and(|it| it.tidies_spaces && (!is_bpe || it.tidies_spaces_of_bpe))
}
