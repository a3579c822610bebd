//! Checks that a request asks its provider for nothing but the model's answer.
//!
//! A provider can search, fetch, run code and call MCP servers for its caller, and each of those
//! carries data to a host that the agent was not granted. The vendors add such features often, so
//! each API has a list of what is known to be safe, and everything else is refused.
//!
//! The request is walked once and is never built in memory. Its bytes go on unchanged.

mod anthropic;
mod gemini;
mod openai;
#[cfg(test)]
mod tests;

use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, Error, IgnoredAny, MapAccess, SeqAccess, Visitor};

use crate::base::text;
use crate::model::config::Api;

/// What may stand at one place in a request. Null may stand anywhere, and so may a list of what is
/// allowed.
#[derive(Clone, Copy)]
enum Shape {
    /// Anything: the provider only stores it or shows it to the model, as with a tool's arguments.
    Data,
    /// A string, a number or a boolean.
    Scalar,
    /// One of these strings. One that ends in `*` stands for itself with a version's date in that
    /// place.
    Word(&'static [&'static str]),
    /// A `data:` URL, which holds its content.
    DataUrl,
    /// Base64, bare or as a `data:` URL. Some servers would fetch another URL in its place.
    Base64,
    /// The name of a model that does not search by itself.
    Model,
    Object(&'static Fields),
    /// The first for a scalar, and the fields for an object.
    Either(&'static Shape, &'static Fields),
}

/// The keys that an object may have, at most 128. Objects of several types that can stand at the
/// same place share one list, which works because `type` is checked wherever in the object it
/// comes.
struct Fields(&'static [(&'static str, Shape)]);

/// Words in the names of models that reach the web with no tool in the request.
const SEARCHING_MODELS: [&str; 9] = [
    "search",
    "websearch",
    "deepsearch",
    "research",
    "online",
    "sonar",
    "perplexity",
    "compound",
    "browse",
];

#[derive(Debug, PartialEq)]
pub enum Rejected {
    /// It is not one JSON object in UTF-8, or it has a key twice. The provider might read it in
    /// another way.
    Unreadable(String),
    /// The place in the request, with the value if that is what is unknown.
    Unlisted(String),
}

pub fn check(api: Api, body: &[u8]) -> Result<(), Rejected> {
    let body = str::from_utf8(body).map_err(|error| Rejected::Unreadable(error.to_string()))?;
    let fields = match api {
        Api::Anthropic => &anthropic::REQUEST,
        Api::OpenAi => &openai::REQUEST,
        Api::Gemini => &gemini::REQUEST,
    };
    let mut state = WalkState {
        api,
        path: Vec::new(),
        unlisted: None,
    };
    let mut json = serde_json::Deserializer::from_str(body);
    let walked = json.deserialize_map(Walk {
        shape: Shape::Object(fields),
        state: &mut state,
    });
    let Err(error) = walked.and_then(|()| json.end()) else {
        return Ok(());
    };
    match state.unlisted {
        Some(what) => Err(Rejected::Unlisted(what)),
        None => Err(Rejected::Unreadable(error.to_string())),
    }
}

/// For the benchmark. `api` is spelt as in the config.
#[cfg(feature = "bench")]
pub fn passes_the_check_of_reach(api: &str, body: &[u8]) -> bool {
    api.parse().is_ok_and(|api| check(api, body).is_ok())
}

/// Checks a model's name, where it is given outside the body.
pub fn check_model(name: &str) -> Result<(), Rejected> {
    if searches(name) {
        return Err(Rejected::Unlisted(format!(
            "model: {}",
            text::short(name, 60)
        )));
    }
    Ok(())
}

fn searches(model: &str) -> bool {
    let model = model.to_lowercase();
    let mut words = model.split(|letter: char| !letter.is_ascii_alphabetic());
    words.any(|word| SEARCHING_MODELS.contains(&word))
}

fn is_word(word: &str, found: &str) -> bool {
    let Some(start) = word.strip_suffix('*') else {
        return word == found;
    };
    found
        .strip_prefix(start)
        .is_some_and(|date| date.bytes().all(|byte| byte.is_ascii_digit()))
}

fn is_data_url(text: &str) -> bool {
    text.starts_with("data:") && !text.starts_with("data://")
}

/// Google's APIs take `file_data` for `fileData`.
fn camel_case(key: &str) -> String {
    let mut words = key.split('_');
    let mut joined = words.next().unwrap_or_default().to_owned();
    for word in words {
        let mut letters = word.chars();
        if let Some(first) = letters.next() {
            joined.push(first.to_ascii_uppercase());
        }
        joined.extend(letters);
    }
    joined
}

struct WalkState {
    api: Api,
    /// The keys that lead to the present value.
    path: Vec<&'static str>,
    /// What was refused, if the walk has stopped for that and not for bad JSON.
    unlisted: Option<String>,
}

impl WalkState {
    fn refuse<E: Error>(&mut self, separator: &str, found: &str) -> E {
        let location = format!(
            "{}{separator}{}",
            self.path.join("."),
            text::short(found, 60)
        );
        self.unlisted = Some(location.trim_start_matches('.').into());
        E::custom("unlisted")
    }
}

/// Checks one value.
struct Walk<'a> {
    shape: Shape,
    state: &'a mut WalkState,
}

impl Walk<'_> {
    fn scalar_shape(&self) -> Shape {
        match self.shape {
            Shape::Either(scalar, _) => *scalar,
            shape => shape,
        }
    }

    fn number_or_boolean<E: Error>(self, value: impl fmt::Display) -> Result<(), E> {
        match self.scalar_shape() {
            Shape::Scalar => Ok(()),
            _ => Err(self.state.refuse(": ", &value.to_string())),
        }
    }
}

impl<'de> DeserializeSeed<'de> for Walk<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, json: D) -> Result<(), D::Error> {
        match self.shape {
            Shape::Data => {
                json.deserialize_ignored_any(IgnoredAny)?;
                Ok(())
            }
            _ => json.deserialize_any(self),
        }
    }
}

impl<'de> Visitor<'de> for Walk<'_> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a JSON object")
    }

    fn visit_unit<E: Error>(self) -> Result<(), E> {
        Ok(())
    }

    fn visit_bool<E: Error>(self, value: bool) -> Result<(), E> {
        self.number_or_boolean(value)
    }

    fn visit_i64<E: Error>(self, value: i64) -> Result<(), E> {
        self.number_or_boolean(value)
    }

    fn visit_u64<E: Error>(self, value: u64) -> Result<(), E> {
        self.number_or_boolean(value)
    }

    fn visit_f64<E: Error>(self, value: f64) -> Result<(), E> {
        self.number_or_boolean(value)
    }

    fn visit_str<E: Error>(self, value: &str) -> Result<(), E> {
        let is_allowed = match self.scalar_shape() {
            Shape::Data | Shape::Scalar => true,
            Shape::Word(words) => words.iter().any(|word| is_word(word, value)),
            Shape::DataUrl => is_data_url(value),
            Shape::Base64 => is_data_url(value) || !value.contains(':'),
            Shape::Model => !searches(value),
            Shape::Object(_) | Shape::Either(..) => false,
        };
        if is_allowed {
            Ok(())
        } else {
            Err(self.state.refuse(": ", value))
        }
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        loop {
            let item = Walk {
                shape: self.shape,
                state: self.state,
            };
            if items.next_element_seed(item)?.is_none() {
                return Ok(());
            }
        }
    }

    fn visit_map<A: MapAccess<'de>>(self, mut object: A) -> Result<(), A::Error> {
        let (Shape::Object(fields) | Shape::Either(_, fields)) = self.shape else {
            return Err(self.state.refuse(": ", "an object"));
        };
        // This has one bit for each of the fields.
        let mut seen = 0_u128;
        while let Some(index) = object.next_key_seed(Key {
            fields,
            state: self.state,
        })? {
            let (key, shape) = fields.0[index];
            if seen & (1 << index) != 0 {
                return Err(Error::duplicate_field(key));
            }
            seen |= 1 << index;
            self.state.path.push(key);
            object.next_value_seed(Walk {
                shape,
                state: self.state,
            })?;
            self.state.path.pop();
        }
        Ok(())
    }
}

/// Finds a key's index among the fields.
struct Key<'a> {
    fields: &'static Fields,
    state: &'a mut WalkState,
}

impl<'de> DeserializeSeed<'de> for Key<'_> {
    type Value = usize;

    fn deserialize<D: Deserializer<'de>>(self, json: D) -> Result<usize, D::Error> {
        json.deserialize_str(self)
    }
}

impl Visitor<'_> for Key<'_> {
    type Value = usize;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a key")
    }

    fn visit_str<E: Error>(self, key: &str) -> Result<usize, E> {
        let find = |key: &str| self.fields.0.iter().position(|(known, _)| *known == key);
        let mut index = find(key);
        if index.is_none() && self.state.api == Api::Gemini {
            index = find(&camel_case(key));
        }
        index.ok_or_else(|| self.state.refuse(".", key))
    }
}
