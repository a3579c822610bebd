//! A list in YAML that may also be written as one value, or left empty.

use std::fmt;

use serde::de::{self, Deserialize, Deserializer, IntoDeserializer, SeqAccess, Visitor};

/// A list, for which one value or none may stand.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct List<T>(pub Vec<T>);

impl<T> Default for List<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> std::ops::Deref for List<T> {
    type Target = [T];
    fn deref(&self) -> &[T] {
        &self.0
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for List<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self::default())
    }
}

impl<'de, T: Deserialize<'de>> Visitor<'de> for List<T> {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a list such as [a, b], or one value in quotes")
    }

    fn visit_unit<E>(self) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Self, E> {
        match text.trim() {
            "" => Ok(self),
            _ => Ok(Self(vec![T::deserialize(text.into_deserializer())?])),
        }
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<Self, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<Self, A::Error> {
        while let Some(item) = items.next_element()? {
            self.0.push(item);
        }
        Ok(self)
    }
}

impl List<String> {
    /// As a command line. One string with spaces in it is for the shell.
    pub fn as_argv(&self) -> Vec<String> {
        match &self[..] {
            [line] if line.contains(char::is_whitespace) => {
                vec!["sh".into(), "-c".into(), line.clone()]
            }
            argv => argv.to_vec(),
        }
    }
}
