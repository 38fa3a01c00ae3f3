//! A JSON object of a request, from which every field has to be taken or refused.

use hyper::StatusCode;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::failure::{Failure, Outcome};

pub(crate) struct Fields {
    /// What comes before a field's name in an error.
    prefix: String,
    rest: Map<String, Value>,
}

impl Fields {
    pub(crate) fn parse(body: &[u8]) -> Outcome<Self> {
        // Some editors and shells put a byte-order mark first.
        let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
        let problem = match serde_json::from_slice(body) {
            Ok(Value::Object(object)) => return Ok(Self::new(String::new(), object)),
            Ok(_) => "the body must be a JSON object".to_owned(),
            Err(error) => format!("the body is not JSON in UTF-8: {error}"),
        };
        Err(Failure::new(StatusCode::BAD_REQUEST, problem))
    }

    /// The fields of `value`, which has this full `name`.
    pub(crate) fn of(name: &str, value: Value) -> Outcome<Self> {
        match value {
            Value::Object(object) => Ok(Self::new(format!("{name}."), object)),
            _ => Err(Failure::invalid(name, "must be an object")),
        }
    }

    fn new(prefix: String, mut rest: Map<String, Value>) -> Self {
        rest.retain(|_, value| !value.is_null());
        // Some clients have only one type of number, and write a count as 6.0.
        for value in rest.values_mut().filter(|value| value.is_f64()) {
            if let Some(number) = value.as_f64().filter(|&it| it == f64::from(it as i32)) {
                *value = (number as i32).into();
            }
        }
        Self { prefix, rest }
    }

    pub(crate) fn invalid(&self, name: &str, problem: impl std::fmt::Display) -> Failure {
        Failure::invalid(&format!("{}{name}", self.prefix), problem)
    }

    pub(crate) fn take<T: DeserializeOwned>(&mut self, name: &str) -> Outcome<Option<T>> {
        let value = self.rest.shift_remove(name).map(serde_json::from_value);
        value.transpose().map_err(|error| self.invalid(name, format!("is wrong: {error}")))
    }

    pub(crate) fn require<T: DeserializeOwned>(&mut self, name: &str) -> Outcome<T> {
        self.take(name)?.ok_or_else(|| self.invalid(name, "is missing"))
    }

    pub(crate) fn object(&mut self, name: &str) -> Outcome<Option<Self>> {
        let value = self.rest.shift_remove(name);
        value.map(|value| Self::of(&format!("{}{name}", self.prefix), value)).transpose()
    }

    pub(crate) fn require_object(&mut self, name: &str) -> Outcome<Self> {
        self.object(name)?.ok_or_else(|| self.invalid(name, "is missing"))
    }

    /// The items of a list of objects. There are none if it is missing.
    pub(crate) fn objects(&mut self, name: &str) -> Outcome<Vec<Self>> {
        let items = self.take::<Vec<Value>>(name)?.unwrap_or_default().into_iter().enumerate();
        items.map(|(at, item)| Self::of(&format!("{}{name}[{at}]", self.prefix), item)).collect()
    }

    /// Accepts a field only with the value that asks for what the server does anyway.
    pub(crate) fn only(&mut self, name: &str, allowed: impl Into<Value>) -> Outcome<()> {
        let allowed = allowed.into();
        match self.rest.shift_remove(name) {
            Some(value) if value != allowed => {
                Err(self.invalid(name, format!("can only be {allowed}")))
            }
            _ => Ok(()),
        }
    }

    /// Drops fields that have no bearing on the reply.
    pub(crate) fn discard(&mut self, names: &[&str]) {
        self.rest.retain(|name, _| !names.contains(&name.as_str()));
    }

    /// Refuses any field that is left.
    pub(crate) fn finish(self) -> Outcome<()> {
        match self.rest.keys().next() {
            Some(name) => {
                Err(self.invalid(name, "is not supported").with_code("unsupported_parameter"))
            }
            None => Ok(()),
        }
    }

    pub(crate) fn peek(&self) -> &Map<String, Value> {
        &self.rest
    }
}
