//! The functions that a request lets the model call.

mod dialect;
mod grammar;
mod parse;
mod python;
mod reader;

use serde_json::{Map, Value, json};
use unladen_llm::{Json, Options, Tokenizer};

use self::dialect::Dialect;
pub(crate) use self::reader::CallReader;
use crate::failure::Outcome;
use crate::limits;
use crate::request::{Fields, Format};

#[derive(Debug, PartialEq)]
pub(crate) struct Call {
    pub(crate) name: String,
    pub(crate) arguments: Map<String, Value>,
}

struct Function {
    name: String,
    /// The schema of its arguments.
    parameters: Value,
    is_strict: bool,
    /// The whole tool, as the client wrote it.
    definition: Value,
}

#[derive(PartialEq)]
enum Demand {
    /// The model may call any function, or none.
    Auto,
    Required,
    Named(String),
}

pub(crate) struct Tools {
    functions: Vec<Function>,
    demand: Demand,
    allows_several: bool,
}

impl Tools {
    /// There are none if the request lets the model call nothing.
    pub(crate) fn read(fields: &mut Fields) -> Outcome<Option<Self>> {
        let tools = fields.objects("tools")?;
        if tools.len() > limits::TOOLS {
            return Err(fields.invalid("tools", format!("may have at most {}", limits::TOOLS)));
        }
        let functions = tools.into_iter().map(Function::read).collect::<Outcome<Vec<_>>>()?;
        let allows_several = fields.take("parallel_tool_calls")?.unwrap_or(true);
        let Some(demand) = demand(fields)? else { return Ok(None) };
        let allows_several = allows_several && !matches!(demand, Demand::Named(_));
        let tools = Self { functions, demand, allows_several };
        if tools.callable().next().is_some() {
            Ok(Some(tools))
        } else if tools.demand == Demand::Auto {
            Ok(None)
        } else {
            Err(fields.invalid("tool_choice", "asks for a function that `tools` does not have"))
        }
    }

    pub(crate) fn for_template(&self) -> Outcome<Vec<Json>> {
        self.functions.iter().map(|function| Ok(Json::new(&function.definition)?)).collect()
    }

    /// Makes the reply show its calls, and holds it to whatever the request demands of them and of
    /// an answer in their place.
    pub(crate) fn guide(
        &self,
        tokenizer: &Tokenizer,
        answer: &Format,
        options: &mut Options,
    ) -> Outcome<()> {
        options.shown_tokens = Dialect::marker_tokens(tokenizer);
        let is_free = self.demand == Demand::Auto
            && matches!(answer, Format::Text)
            && !self.functions.iter().any(|function| function.is_strict);
        if !is_free {
            options.constraint = Some(grammar::constraint(self, tokenizer, answer)?);
        }
        Ok(())
    }

    fn callable(&self) -> impl Iterator<Item = &Function> {
        self.functions.iter().filter(|function| match &self.demand {
            Demand::Named(name) => function.name == *name,
            _ => true,
        })
    }

    fn function(&self, name: &str) -> Option<&Function> {
        self.callable().find(|function| function.name == name)
    }
}

impl Function {
    fn read(mut tool: Fields) -> Outcome<Self> {
        let definition = Value::Object(tool.peek().clone());
        tool.only("type", "function")?;
        let mut function = tool.require_object("function")?;
        let name: String = function.require("name")?;
        if name.is_empty() || !name.chars().all(is_part_of_name) {
            return Err(function.invalid("name", "may have only letters, digits, `_`, `-` and `.`"));
        }
        let mut parameters = match function.take::<Map<_, _>>("parameters")? {
            Some(schema) => Value::Object(schema),
            None => json!({ "additionalProperties": false }),
        };
        if parameters.get("type").is_some_and(|kind| kind != "object") {
            return Err(function.invalid("parameters", "must be the schema of an object"));
        }
        parameters["type"] = "object".into();
        let is_strict = function.take("strict")?.unwrap_or(false);
        function.take::<String>("description")?;
        function.finish()?;
        tool.finish()?;
        Ok(Self { name, parameters, is_strict, definition })
    }
}

fn demand(fields: &mut Fields) -> Outcome<Option<Demand>> {
    if fields.peek().get("tool_choice").is_some_and(Value::is_object) {
        let mut choice = fields.require_object("tool_choice")?;
        choice.only("type", "function")?;
        let mut function = choice.require_object("function")?;
        let name = function.require("name")?;
        function.finish()?;
        choice.finish()?;
        return Ok(Some(Demand::Named(name)));
    }
    match fields.take::<String>("tool_choice")?.as_deref() {
        Some("none") => Ok(None),
        Some("auto") | None => Ok(Some(Demand::Auto)),
        Some("required") => Ok(Some(Demand::Required)),
        Some(_) => Err(fields.invalid("tool_choice", "must be none, auto, required or a function")),
    }
}

fn is_part_of_name(letter: char) -> bool {
    letter.is_ascii_alphanumeric() || matches!(letter, '_' | '-' | '.')
}
