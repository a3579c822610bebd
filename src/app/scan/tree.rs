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

/// A value of the wrong shape is an error: guessing would give a score that the file does not earn.
impl Node {
    /// Keys are joined by dots. A null is as good as absent.
    pub fn get(&self, path: &str) -> Option<&Self> {
        let found = path
            .split('.')
            .try_fold(self, |node, wanted| match &node.value {
                Value::Map(entries) => entries
                    .iter()
                    .find(|(key, _)| key == wanted)
                    .map(|(_, node)| node),
                _ => None,
            });
        found.filter(|node| !matches!(node.value, Value::Null))
    }

    pub fn line_of(&self, path: &str) -> Option<usize> {
        self.get(path).map(|node| node.line)
    }

    pub fn as_text(&self) -> Option<&str> {
        if let Value::Text(text) = &self.value {
            Some(text)
        } else {
            None
        }
    }

    pub fn as_map(&self) -> Option<&[(String, Self)]> {
        if let Value::Map(entries) = &self.value {
            Some(entries)
        } else {
            None
        }
    }

    pub fn text(&self, path: &str) -> Result<Option<&str>, Fault> {
        self.get(path)
            .map(|node| node.as_text().ok_or_else(|| node.is_not(path, "one value")))
            .transpose()
    }

    pub fn flag(&self, path: &str) -> Result<Option<bool>, Fault> {
        let read = |node: &Self| match node.as_text().map(str::to_lowercase).as_deref() {
            Some("true" | "yes" | "on") => Ok(true),
            Some("false" | "no" | "off") => Ok(false),
            _ => Err(node.is_not(path, "true or false")),
        };
        self.get(path).map(read).transpose()
    }

    pub fn list(&self, path: &str) -> Result<&[Self], Fault> {
        match self.get(path) {
            None => Ok(&[]),
            Some(Self {
                value: Value::List(items),
                ..
            }) => Ok(items),
            Some(node) => Err(node.is_not(path, "a list")),
        }
    }

    pub fn texts(&self, path: &str) -> Result<Vec<String>, Fault> {
        let read = |item: &Self| {
            item.as_text()
                .map(String::from)
                .ok_or_else(|| item.is_not(path, "a list of plain values"))
        };
        self.list(path)?.iter().map(read).collect()
    }

    pub fn map(&self, path: &str) -> Result<&[(String, Self)], Fault> {
        self.get(path).map_or(Ok(&[]), |node| {
            node.as_map()
                .ok_or_else(|| node.is_not(path, "`key: value` lines"))
        })
    }

    pub fn is_not(&self, path: &str, shape: &str) -> Fault {
        let is_open = self.as_text().is_some_and(|text| text.contains('$'))
            || self.as_map().is_some_and(<[_]>::is_empty);
        let hint = if is_open {
            "; if it is a template, scan what it renders to"
        } else {
            ""
        };
        Fault::new(self.line, format!("`{path}` should be {shape}{hint}"))
    }
}

impl<'de> Deserialize<'de> for Node {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let Spanned {
            value, referenced, ..
        } = Spanned::<Value>::deserialize(deserializer)?;
        Ok(Self {
            line: referenced.line().max(1) as usize,
            value,
        })
    }
}

impl<'de> Deserialize<'de> for Value {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self::Null)
    }
}

macro_rules! as_text {
    ($($method:ident: $kind:ty),+) => {$(
        fn $method<E>(self, value: $kind) -> Result<Self, E> {
            Ok(Self::Text(value.to_string()))
        }
    )+};
}

impl<'de> Visitor<'de> for Value {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a YAML value")
    }

    as_text!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64, visit_str: &str);

    fn visit_unit<E>(self) -> Result<Self, E> {
        Ok(Self::Null)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Self, A::Error> {
        std::iter::from_fn(|| items.next_element().transpose())
            .collect::<Result<_, _>>()
            .map(Self::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Self, A::Error> {
        std::iter::from_fn(|| entries.next_entry().transpose())
            .collect::<Result<_, _>>()
            .map(Self::Map)
    }
}
