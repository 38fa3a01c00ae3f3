//! The names of a decoder's modules, whatever transformers wrapped it in.

/// The table that turns tokens into vectors.
pub(crate) const EMBEDDING: &str = "model.embed_tokens";
/// The projection that gives the logits.
pub(crate) const HEAD: &str = "lm_head";
/// The parameters of those two.
pub(crate) const EMBEDDING_TABLE: &str = "model.embed_tokens.weight";
pub(crate) const HEAD_TABLE: &str = "lm_head.weight";

/// How a model that also takes images begins the names of its decoder, and how one for text does.
const WRAPPERS: [(&str, &str); 4] = [
    ("model.language_model.", "model."),
    ("language_model.model.", "model."),
    ("language_model.lm_head", HEAD),
    ("language_model.", "model."),
];

/// Towers for images, and heads that guess several tokens at once.
const OTHER_PARTS: [&str; 4] = ["vision_tower.", "multi_modal_projector.", "visual.", "mtp."];

/// The name that a module or a tensor has in a model for text alone.
pub(crate) fn unwrapped(name: &str) -> String {
    for (wrapped, plain) in WRAPPERS {
        if let Some(rest) = name.strip_prefix(wrapped) {
            return format!("{plain}{rest}");
        }
    }
    name.to_owned()
}

/// Whether `name` is in a part of the model that reading and writing text never runs.
pub(crate) fn is_outside_decoder(name: &str) -> bool {
    let name = name.strip_prefix("model.").unwrap_or(name);
    OTHER_PARTS.iter().any(|part| name.starts_with(part))
}

/// Whether `target` is the name of `module` or its ending, which is how PEFT picks modules.
pub(crate) fn is_named(module: &str, target: &str) -> bool {
    module.strip_suffix(target).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
}

/// The first few of `names`, for a message.
pub(crate) fn some_of<T: AsRef<str>>(names: &[T]) -> String {
    const SHOWN: usize = 6;
    let shown: Vec<String> = names
        .iter()
        .take(SHOWN)
        .map(|name| format!("`{}`", name.as_ref().escape_debug()))
        .collect();
    match names.len() - shown.len() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}
