//! JSON with comments, read so that each value knows its key and its line.

use jsonc_parser::ast::Value;
use jsonc_parser::common::Ranged;
use jsonc_parser::{CollectOptions, ParseOptions};

use crate::base::text;
use crate::model::{Fault, LineIndex};

/// A key is shortened to this in messages.
const MAX_KEY_CHARS: usize = 200;

/// A value, and where it is written.
#[derive(Debug, Clone, PartialEq)]
pub struct Located<T> {
    /// Such as `build.dockerfile`.
    pub key: String,
    pub line: usize,
    pub value: T,
}

impl<T> Located<T> {
    /// `complaint` is the rest of a sentence that begins with the key.
    pub fn fault(&self, complaint: &str) -> Fault {
        Fault::new(self.line, format!("`{}` {complaint}", self.key))
    }
}

pub(super) struct Document<'a> {
    root: Value<'a>,
    lines: LineIndex,
}

impl<'a> Document<'a> {
    pub fn parse(text: &'a str) -> Result<Self, Fault> {
        let options = ParseOptions {
            allow_missing_commas: false,
            ..ParseOptions::default()
        };
        let parsed = jsonc_parser::parse_to_ast(text, &CollectOptions::default(), &options);
        let parsed = parsed.map_err(|error| {
            let message = format!("this is not JSON ({}); mend it here", error.kind());
            Fault::new(error.line_display(), message)
        })?;
        let Some(root) = parsed.value else {
            return Err(Fault::new(1, "the file is empty; write an object in it"));
        };
        Ok(Self {
            root,
            lines: LineIndex::new(text),
        })
    }

    pub fn root(&self) -> Node<'_> {
        Node {
            name: "",
            key: String::new(),
            line: self.lines.line_at(self.root.start()),
            value: &self.root,
            lines: &self.lines,
        }
    }
}

#[derive(Clone)]
pub(super) struct Node<'a> {
    /// Its name in the object that holds it.
    pub name: &'a str,
    /// The names that lead to it from the root, joined with dots.
    pub key: String,
    pub line: usize,
    value: &'a Value<'a>,
    lines: &'a LineIndex,
}

impl<'a> Node<'a> {
    pub fn locate<T>(&self, value: T) -> Located<T> {
        Located {
            key: self.key.clone(),
            line: self.line,
            value,
        }
    }

    pub fn fault(&self, complaint: &str) -> Fault {
        if self.key.is_empty() {
            return Fault::new(self.line, format!("the file {complaint}"));
        }
        self.locate(()).fault(complaint)
    }

    pub fn is_object(&self) -> bool {
        matches!(self.value, Value::Object(_))
    }

    pub fn is_list(&self) -> bool {
        matches!(self.value, Value::Array(_))
    }

    pub fn is_string(&self) -> bool {
        matches!(self.value, Value::StringLit(_))
    }

    pub fn as_bool(&self) -> Option<bool> {
        Some(self.value.as_boolean_lit()?.value)
    }

    /// The members of an object, in the order written. As in JavaScript, the last of two with one
    /// name counts. A member that is `null` counts as absent.
    pub fn members(&self) -> Result<Vec<Node<'a>>, Fault> {
        let Value::Object(object) = self.value else {
            return Err(self.fault("must be an object; write it as {\"name\": \"value\"}"));
        };
        let mut members = indexmap::IndexMap::new();
        for property in &object.properties {
            let name = property.name.as_str();
            let key = if self.key.is_empty() {
                name.to_owned()
            } else if name.starts_with('.') {
                format!("{}[\"{name}\"]", self.key)
            } else {
                format!("{}.{name}", self.key)
            };
            let member = Node {
                name,
                key: text::short(&key, MAX_KEY_CHARS),
                line: self.lines.line_at(property.start()),
                value: &property.value,
                lines: self.lines,
            };
            members.insert(name, member);
        }
        members.retain(|_, member| !matches!(member.value, Value::NullKeyword(_)));
        Ok(members.into_values().collect())
    }

    /// Returns `None` if this is not an object, or has no such member.
    pub fn member(&self, name: &str) -> Option<Node<'a>> {
        let members = self.members().ok()?;
        members.into_iter().find(|member| member.name == name)
    }

    /// The items of a list. Any other value is a list of itself.
    pub fn items(&self) -> Vec<Node<'a>> {
        let Value::Array(list) = self.value else {
            return vec![self.clone()];
        };
        let to_node = |value: &'a Value<'a>| Node {
            line: self.lines.line_at(value.start()),
            value,
            ..self.clone()
        };
        list.elements.iter().map(to_node).collect()
    }

    /// A string, or a number or a boolean as it is written.
    pub fn text(&self) -> Result<&'a str, Fault> {
        let text: &str = match self.value {
            Value::StringLit(string) => &string.value,
            Value::NumberLit(number) => number.value,
            Value::BooleanLit(boolean) if boolean.value => "true",
            Value::BooleanLit(_) => "false",
            _ => return Err(self.fault("must be a string; write one value, in double quotes")),
        };
        if text.contains('\0') {
            return Err(self.fault("has a NUL character; remove the \\u0000"));
        }
        Ok(text)
    }
}
