//! Reads the fields of a config, and notes each that decides what the model computes.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::path::Path;

use serde::Deserialize;
use unladen_tensor::Limits;

use crate::{Error, Result, files};

/// Far above any width or vocabulary.
const MAX_SIZE: usize = 1 << 24;
/// Far above any count of layers or heads, and any head's width. Products of two cannot overflow.
const MAX_COUNT: usize = 1 << 12;

/// JSON as Python writes it. The usual type has no room for `NaN`, which must not pass for `null`.
#[derive(Clone, Debug, Deserialize)]
#[serde(untagged)]
pub(super) enum Json {
    Null,
    Bool(bool),
    Number(f64),
    Text(String),
    List(Vec<Json>),
    Object(BTreeMap<String, Json>),
}

impl Display for Json {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Null => f.write_str("null"),
            Self::Bool(flag) => flag.fmt(f),
            Self::Number(number) => number.fmt(f),
            Self::Text(text) => write!(f, "{text:?}"),
            Self::List(_) => f.write_str("this list"),
            Self::Object(_) => f.write_str("an object"),
        }
    }
}

/// A type that a field can have.
pub(super) trait Field: Sized {
    /// What a value of it is called in an error.
    fn expected() -> String;
    fn from_json(json: &Json) -> Option<Self>;
}

impl Field for bool {
    fn expected() -> String {
        "true or false".into()
    }

    fn from_json(json: &Json) -> Option<Self> {
        if let Json::Bool(flag) = json { Some(*flag) } else { None }
    }
}

impl Field for f64 {
    fn expected() -> String {
        "a finite number".into()
    }

    fn from_json(json: &Json) -> Option<Self> {
        if let Json::Number(number) = json { number.is_finite().then_some(*number) } else { None }
    }
}

impl Field for usize {
    fn expected() -> String {
        "a whole number that is not negative".into()
    }

    fn from_json(json: &Json) -> Option<Self> {
        let number = f64::from_json(json)?;
        (number >= 0.0 && number.fract() == 0.0).then_some(number as usize)
    }
}

impl Field for String {
    fn expected() -> String {
        "text".into()
    }

    fn from_json(json: &Json) -> Option<Self> {
        if let Json::Text(text) = json { Some(text.clone()) } else { None }
    }
}

impl<T: Field> Field for Vec<T> {
    fn expected() -> String {
        format!("a list, each item {}", T::expected())
    }

    fn from_json(json: &Json) -> Option<Self> {
        if let Json::List(items) = json { items.iter().map(T::from_json).collect() } else { None }
    }
}

/// An object of a config.
///
/// The readers that take a default also [`note`](Self::note) what they return.
#[derive(Clone, Debug)]
pub(super) struct Fields {
    file: String,
    /// What goes before a field's name in an error, such as `text_config.`.
    path: String,
    values: BTreeMap<String, Json>,
    notes: RefCell<BTreeMap<String, String>>,
}

impl Fields {
    pub(super) fn read(file: &Path, limits: &Limits) -> Result<Self> {
        Ok(Self {
            file: file.display().to_string(),
            path: String::new(),
            values: files::json(file, limits)?,
            notes: RefCell::default(),
        })
    }

    /// The object in the field `name`. It is empty if the field is missing.
    pub(super) fn object(&self, name: &str) -> Result<Self> {
        let values = match self.values.get(name) {
            None | Some(Json::Null) => BTreeMap::new(),
            Some(Json::Object(values)) => values.clone(),
            Some(_) => return Err(self.malformed(name, "expected an object")),
        };
        let path = format!("{}{name}.", self.path);
        Ok(Self { file: self.file.clone(), path, values, notes: RefCell::default() })
    }

    pub(super) fn is_empty(&self) -> bool {
        self.values.is_empty()
    }

    /// Whether the field is there, even if it is `null`.
    pub(super) fn has(&self, name: &str) -> bool {
        self.values.contains_key(name)
    }

    /// Whether Python would take the field for true.
    pub(super) fn is_on(&self, name: &str) -> bool {
        match self.values.get(name) {
            None | Some(Json::Null) => false,
            Some(Json::Bool(flag)) => *flag,
            Some(Json::Number(number)) => *number != 0.0,
            Some(Json::Text(text)) => !text.is_empty(),
            Some(Json::List(items)) => !items.is_empty(),
            Some(Json::Object(values)) => !values.is_empty(),
        }
    }

    pub(super) fn set(&mut self, name: &str, value: Json) {
        self.values.insert(name.to_owned(), value);
    }

    /// Lets the field `old`, if it is there, stand for `new`.
    pub(super) fn rename(&mut self, old: &str, new: &str) {
        if let Some(value) = self.values.remove(old) {
            self.set(new, value);
        }
    }

    /// Takes over each field of `other`.
    pub(super) fn update(&mut self, other: Self) {
        if !other.is_empty() {
            self.path = other.path;
            self.values.extend(other.values);
        }
    }

    /// The field's value, unless it is missing or `null`.
    pub(super) fn get<T: Field>(&self, name: &str) -> Result<Option<T>> {
        let Some(json) = self.values.get(name).filter(|json| !matches!(json, Json::Null)) else {
            return Ok(None);
        };
        let refusal = || self.malformed(name, format!("expected {}, not {json}", T::expected()));
        T::from_json(json).map(Some).ok_or_else(refusal)
    }

    pub(super) fn require<T: Field>(&self, name: &str) -> Result<T> {
        self.get(name)?.ok_or_else(|| self.malformed(name, "it is missing"))
    }

    /// For a field whose `null` switches something off, and whose absence means `default`.
    pub(super) fn nullable<T: Field>(&self, name: &str, default: Option<T>) -> Result<Option<T>> {
        if self.has(name) { self.get(name) } else { Ok(default) }
    }

    /// A list with an item for each of `layers`.
    pub(super) fn per_layer<T: Field>(&self, name: &str, layers: usize) -> Result<Option<Vec<T>>> {
        let Some(mut items) = self.get::<Vec<T>>(name)? else { return Ok(None) };
        if items.len() < layers {
            let problem = format!("it has {} items for {layers} layers", items.len());
            return Err(self.malformed(name, problem));
        }
        items.truncate(layers);
        Ok(Some(items))
    }

    /// How many layers there are from one of some kind to the next.
    pub(super) fn period(&self, name: &str, default: usize) -> Result<usize> {
        match self.get(name)?.unwrap_or(default) {
            0 => Err(self.malformed(name, "0 is no number of layers")),
            period => Ok(period),
        }
    }

    /// A token's id, or several. Negative ones stand for none.
    pub(super) fn token_ids(&self, name: &str) -> Result<Vec<u32>> {
        let ids = match self.values.get(name) {
            Some(Json::List(_)) => self.require::<Vec<f64>>(name)?,
            _ => Vec::from_iter(self.get::<f64>(name)?),
        };
        Ok(ids.into_iter().filter_map(|id| u32::try_from(id as i64).ok()).collect())
    }

    /// The length of a tensor's axis.
    pub(super) fn size(&self, name: &str, default: usize) -> Result<usize> {
        let size = self.nullable(name, Some(default))?;
        let size = size.ok_or_else(|| self.malformed(name, "expected a size"))?;
        self.bounded(name, size, MAX_SIZE)
    }

    /// A small size, such as a number of heads.
    pub(super) fn count(&self, name: &str, default: usize) -> Result<usize> {
        self.bounded(name, self.get(name)?.unwrap_or(default), MAX_COUNT)
    }

    fn bounded(&self, name: &str, size: usize, most: usize) -> Result<usize> {
        if !(1..=most).contains(&size) {
            return Err(self.malformed(name, format!("{size} is not from 1 to {most}")));
        }
        self.note(name, size);
        Ok(size)
    }

    /// A number that is not negative.
    pub(super) fn number(&self, name: &str, default: f64) -> Result<f64> {
        let number = self.get(name)?.unwrap_or(default);
        if number < 0.0 {
            return Err(self.malformed(name, format!("{number} is negative")));
        }
        self.note(name, number);
        Ok(number)
    }

    /// A number above zero, if the field has one.
    pub(super) fn positive(&self, name: &str) -> Result<Option<f64>> {
        match self.get(name)? {
            Some(number @ ..=0.0) => Err(self.malformed(name, format!("{number} is not above 0"))),
            number => Ok(number),
        }
    }

    /// A number that something is multiplied by, and whose neutral value is 1.
    pub(super) fn factor(&self, name: &str) -> Result<f64> {
        let factor = self.get(name)?.unwrap_or(1.0);
        if factor != 1.0 {
            self.note(name, factor);
        }
        Ok(factor)
    }

    /// A switch, whose neutral value is off.
    pub(super) fn flag(&self, name: &str, default: bool) -> Result<bool> {
        let is_on = self.get(name)?.unwrap_or(default);
        if is_on {
            self.note(name, true);
        }
        Ok(is_on)
    }

    /// Notes that results depend on the field `name`, which comes to `value`.
    pub(super) fn note(&self, name: &str, value: impl Display) {
        self.notes.borrow_mut().insert(name.to_owned(), value.to_string());
    }

    pub(super) fn note_list(&self, name: &str, items: impl IntoIterator<Item: Display>) {
        let items: Vec<String> = items.into_iter().map(|item| item.to_string()).collect();
        self.note(name, items.join(","));
    }

    /// Takes over the notes of an [`object`](Self::object), under `name`.
    pub(super) fn note_object(&self, name: &str, object: Self) {
        for (field, value) in object.into_notes() {
            self.note(&format!("{name}.{field}"), value);
        }
    }

    pub(super) fn into_notes(self) -> BTreeMap<String, String> {
        self.notes.into_inner()
    }

    pub(super) fn malformed(&self, name: &str, problem: impl Display) -> Error {
        Error::malformed(&self.file, format!("`{}{name}`: {problem}", self.path))
    }

    /// The error for a `value` of the field `name` that is not implemented.
    pub(super) fn unsupported(&self, name: &str, value: impl fmt::Debug) -> Error {
        Error::unsupported(&self.file, format!("`{}{name}` = {value:?}", self.path))
    }
}
