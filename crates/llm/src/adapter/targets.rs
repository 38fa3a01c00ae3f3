//! Which modules PEFT wraps for a config. It loads no matrices into any other.

use fancy_regex::Regex;
use serde::Deserialize;

use crate::names::{EMBEDDING, HEAD, is_named, unwrapped};

pub(super) type Matched<T> = Result<T, Box<fancy_regex::Error>>;

/// A field that may hold one value or a list.
#[derive(Deserialize)]
#[serde(untagged, expecting = "one value or a list of them")]
pub(super) enum OneOrList<T> {
    One(T),
    List(Vec<T>),
}

impl<T> OneOrList<T> {
    fn into_vec(field: Option<Self>) -> Vec<T> {
        match field {
            None => Vec::new(),
            Some(Self::One(one)) => vec![one],
            Some(Self::List(all)) => all,
        }
    }
}

/// The fields of a config that pick modules.
pub(super) struct Fields {
    pub(super) target_modules: Option<OneOrList<String>>,
    pub(super) exclude_modules: Option<OneOrList<String>>,
    pub(super) layers_to_transform: Option<OneOrList<usize>>,
    pub(super) layers_pattern: Option<OneOrList<String>>,
}

#[derive(Debug)]
enum Choice {
    /// Whole names, or their endings.
    Names(Vec<String>),
    Pattern(Regex),
    /// Every linear layer but the head.
    AllLinear,
}

impl Choice {
    fn new(field: OneOrList<String>) -> Matched<Self> {
        Ok(match field {
            OneOrList::List(names) => Self::Names(names),
            OneOrList::One(text) if text.eq_ignore_ascii_case("all-linear") => Self::AllLinear,
            OneOrList::One(pattern) => Self::Pattern(Regex::new(&format!("^(?:{pattern})$"))?),
        })
    }

    fn has(&self, module: &str) -> Matched<bool> {
        Ok(match self {
            Self::Names(names) => names.iter().any(|name| is_named(module, name)),
            Self::Pattern(pattern) => pattern.is_match(module)?,
            Self::AllLinear => ![HEAD, EMBEDDING].contains(&unwrapped(module).as_str()),
        })
    }
}

#[derive(Debug)]
pub(super) struct Targets {
    included: Choice,
    excluded: Choice,
    /// The indices of the layers that count. With none, all do.
    layers: Vec<usize>,
    /// Each finds the index in a module's name.
    layer_patterns: Vec<Regex>,
}

impl Targets {
    pub(super) fn new(fields: Fields) -> Matched<Self> {
        let usual = || OneOrList::List(vec!["q_proj".into(), "v_proj".into()]);
        let mut lists = OneOrList::into_vec(fields.layers_pattern);
        lists.retain(|list| !list.is_empty());
        if lists.is_empty() {
            lists.push(r".*?\.[^.]*".into());
        }
        let index_after = |list| Regex::new(&format!(r"^(?:|.*?\.){list}\.(?P<index>\d+)\."));
        Ok(Self {
            included: Choice::new(fields.target_modules.unwrap_or_else(usual))?,
            excluded: Choice::new(fields.exclude_modules.unwrap_or(OneOrList::List(Vec::new())))?,
            layers: OneOrList::into_vec(fields.layers_to_transform),
            layer_patterns: lists.iter().map(index_after).collect::<Result<_, _>>()?,
        })
    }

    pub(super) fn has(&self, module: &str) -> Matched<bool> {
        if self.excluded.has(module)? || !self.included.has(module)? {
            return Ok(false);
        }
        // The list of layers narrows only what an ending picked.
        let is_picked_by_ending =
            matches!(&self.included, Choice::Names(names) if !names.iter().any(|it| it == module));
        if !is_picked_by_ending || self.layers.is_empty() {
            return Ok(true);
        }
        for pattern in &self.layer_patterns {
            if let Some(found) = pattern.captures(module)? {
                let index = found.name("index").and_then(|index| index.as_str().parse().ok());
                return Ok(index.is_some_and(|index| self.layers.contains(&index)));
            }
        }
        Ok(false)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn picked(included: &str, excluded: &str, layers: &str, pattern: &str) -> Vec<usize> {
        let modules = [
            EMBEDDING,
            "model.layers.0.self_attn.q_proj",
            "model.layers.1.self_attn.q_proj",
            "model.layers.1.mlp.up_proj",
            HEAD,
        ];
        let targets = Targets::new(Fields {
            target_modules: serde_json::from_str(included).unwrap(),
            exclude_modules: serde_json::from_str(excluded).unwrap(),
            layers_to_transform: serde_json::from_str(layers).unwrap(),
            layers_pattern: serde_json::from_str(pattern).unwrap(),
        });
        let targets = targets.unwrap();
        (0..modules.len()).filter(|&at| targets.has(modules[at]).unwrap()).collect()
    }

    #[test]
    fn modules_are_picked_as_peft_picks_them() {
        assert_eq!(picked("null", "null", "null", "null"), [1, 2]);
        assert_eq!(picked(r#""all-linear""#, r#"["up_proj"]"#, "null", "null"), [1, 2]);
        assert_eq!(picked(r#"".*\\.(?!q_)\\w+_proj""#, "null", "0", "null"), [3]);
        assert_eq!(picked(r#"["q_proj", "lm_head", "proj"]"#, "null", "[1]", "null"), [2, 4]);
        assert_eq!(picked(r#"["q_proj", "embed_tokens"]"#, "null", "0", r#""layers""#), [1]);
        assert_eq!(picked(r#"["q_proj"]"#, r#"".*\\.0\\..*""#, "[]", "null"), [2]);
    }
}
