//! YAML of any shape, in which each value knows its line.

use std::fmt;

use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_saphyr::Spanned;

use crate::model::Fault;

pub struct Node {
    pub line: usize,
    value: Value,
}

enum Value {
    Null,
    Text(String),
    List(Vec<Node>),
    Map(Vec<(String, Node)>),
}

/// A `path` is keys joined by dots. A value of the wrong shape is an error, because guessing would
/// give a score that the file does not earn.
impl Node {
    /// A null counts as absent.
    pub fn get(&self, path: &str) -> Option<&Self> {
        let mut node = self;
        for key in path.split('.') {
            node = find(node.as_map()?, key)?;
        }
        match node.value {
            Value::Null => None,
            _ => Some(node),
        }
    }

    pub fn line_of(&self, path: &str) -> Option<usize> {
        self.get(path).map(|node| node.line)
    }

    pub fn as_text(&self) -> Option<&str> {
        match &self.value {
            Value::Text(text) => Some(text),
            _ => None,
        }
    }

    pub fn as_map(&self) -> Option<&[(String, Self)]> {
        match &self.value {
            Value::Map(entries) => Some(entries),
            _ => None,
        }
    }

    pub fn text(&self, path: &str) -> Result<Option<&str>, Fault> {
        let Some(node) = self.get(path) else {
            return Ok(None);
        };
        match node.as_text() {
            Some(text) => Ok(Some(text)),
            None => Err(node.should_be(path, "one value")),
        }
    }

    /// A flag that is absent is false.
    pub fn flag(&self, path: &str) -> Result<bool, Fault> {
        self.flag_or(path, false)
    }

    pub fn flag_or(&self, path: &str, default: bool) -> Result<bool, Fault> {
        let Some(node) = self.get(path) else {
            return Ok(default);
        };
        match node.as_text().unwrap_or_default().to_lowercase().as_str() {
            "true" | "yes" | "on" => Ok(true),
            "false" | "no" | "off" => Ok(false),
            _ => Err(node.should_be(path, "true or false")),
        }
    }

    pub fn list(&self, path: &str) -> Result<&[Self], Fault> {
        let Some(node) = self.get(path) else {
            return Ok(&[]);
        };
        match &node.value {
            Value::List(items) => Ok(items),
            _ => Err(node.should_be(path, "a list")),
        }
    }

    pub fn texts(&self, path: &str) -> Result<Vec<String>, Fault> {
        let mut texts = Vec::new();
        for item in self.list(path)? {
            texts.push(item.as_item_of(path)?.to_owned());
        }
        Ok(texts)
    }

    /// Returns the text of this item of the list at `path`.
    pub fn as_item_of(&self, path: &str) -> Result<&str, Fault> {
        self.as_text()
            .ok_or_else(|| self.should_be(path, "a list of plain values"))
    }

    pub fn map(&self, path: &str) -> Result<&[(String, Self)], Fault> {
        let Some(node) = self.get(path) else {
            return Ok(&[]);
        };
        node.as_map()
            .ok_or_else(|| node.should_be(path, "`key: value` lines"))
    }

    /// Looks in the map at `path` for a key that may have dots in it. A null counts as present.
    pub fn entry(&self, path: &str, key: &str) -> Result<Option<&Self>, Fault> {
        Ok(find(self.map(path)?, key))
    }

    /// The error for this node, found at `path`, when it has the wrong shape.
    pub fn should_be(&self, path: &str, shape: &str) -> Fault {
        let looks_like_template = match &self.value {
            Value::Text(text) => text.contains('$'),
            Value::Map(entries) => entries.is_empty(),
            _ => false,
        };
        let mut message = format!("`{path}` should be {shape}");
        if looks_like_template {
            message.push_str("; if it is a template, scan what it renders to");
        }
        Fault::new(self.line, message)
    }
}

fn find<'a>(entries: &'a [(String, Node)], wanted: &str) -> Option<&'a Node> {
    let (_, node) = entries.iter().find(|(key, _)| key == wanted)?;
    Some(node)
}

impl<'de> Deserialize<'de> for Node {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let spanned = Spanned::<Value>::deserialize(deserializer)?;
        Ok(Self {
            line: spanned.referenced.line().max(1) as usize,
            value: spanned.value,
        })
    }
}

impl<'de> Deserialize<'de> for Value {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(ValueVisitor)
    }
}

/// Reads every scalar as text.
struct ValueVisitor;

impl<'de> Visitor<'de> for ValueVisitor {
    type Value = Value;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a YAML value")
    }

    fn visit_bool<E>(self, value: bool) -> Result<Value, E> {
        Ok(Value::Text(value.to_string()))
    }

    fn visit_i64<E>(self, value: i64) -> Result<Value, E> {
        Ok(Value::Text(value.to_string()))
    }

    fn visit_u64<E>(self, value: u64) -> Result<Value, E> {
        Ok(Value::Text(value.to_string()))
    }

    fn visit_f64<E>(self, value: f64) -> Result<Value, E> {
        Ok(Value::Text(value.to_string()))
    }

    fn visit_str<E>(self, value: &str) -> Result<Value, E> {
        Ok(Value::Text(value.to_string()))
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut sequence: A) -> Result<Value, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = sequence.next_element()? {
            items.push(item);
        }
        Ok(Value::List(items))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Value, A::Error> {
        let mut entries = Vec::new();
        while let Some(entry) = map.next_entry()? {
            entries.push(entry);
        }
        Ok(Value::Map(entries))
    }
}
