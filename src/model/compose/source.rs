//! Reads values out of one Compose file, with errors that name its line.

use std::time::Duration;

use super::ComposeError;
use super::node::{Node, Value};
use super::variables::{self, Variables};
use crate::model::Fault;
use crate::model::names::RepoPath;
use crate::model::values::Span;

/// The file that a value was written in.
#[derive(Clone, Copy)]
pub struct Source<'a> {
    pub path: &'a RepoPath,
    /// The folder that its relative paths start from.
    pub folder: &'a str,
    pub variables: &'a Variables,
}

impl Source<'_> {
    pub fn error(&self, node: &Node, message: impl Into<String>) -> ComposeError {
        ComposeError::new(self.path, Fault::new(node.line, message))
    }

    pub fn text(&self, node: &Node) -> Result<String, ComposeError> {
        let Value::Text(text) = &node.value else {
            return Err(self.error(node, "expected one value here"));
        };
        variables::interpolate(text, self.variables).map_err(|message| self.error(node, message))
    }

    /// The text of one key of a map, if the map has that key.
    pub fn text_at(&self, node: &Node, key: &str) -> Result<Option<String>, ComposeError> {
        node.get(key).map(|value| self.text(value)).transpose()
    }

    /// For an item that is either a plain value, or a map which has that value under `key`.
    pub fn text_or_key(&self, node: &Node, key: &str) -> Result<String, ComposeError> {
        if !node.is_map() {
            return self.text(node);
        }
        let text = self.text_at(node, key)?;
        text.ok_or_else(|| self.error(node, format!("`{key}` is missing here")))
    }

    pub fn texts(&self, node: &Node) -> Result<Vec<String>, ComposeError> {
        node.items().iter().map(|item| self.text(item)).collect()
    }

    pub fn entries<'n>(&self, node: &'n Node) -> Result<&'n [(String, Node)], ComposeError> {
        match &node.value {
            Value::Map(entries) => Ok(entries),
            Value::Null => Ok(&[]),
            _ => Err(self.error(node, "expected `key: value` lines here")),
        }
    }

    /// A command, as a list of words or as one line that a shell would split.
    pub fn words(&self, node: &Node) -> Result<Vec<String>, ComposeError> {
        if !matches!(node.value, Value::Text(_)) {
            return self.texts(node);
        }
        let words = shlex::split(&self.text(node)?);
        words.ok_or_else(|| self.error(node, "a quote in this command is not closed"))
    }

    /// A map, or a list of `NAME=value`. A name with no value takes that of the variable, if any.
    pub fn assignments(&self, node: &Node) -> Result<Variables, ComposeError> {
        let mut assigned = Variables::new();
        let mut bare_names = Vec::new();
        if node.is_map() {
            for (name, value) in self.entries(node)? {
                if value.is_null() {
                    bare_names.push(name.clone());
                } else {
                    assigned.insert(name.clone(), self.text(value)?);
                }
            }
        } else {
            for item in self.texts(node)? {
                if let Some((name, value)) = item.split_once('=') {
                    assigned.insert(name.into(), value.into());
                } else {
                    bare_names.push(item);
                }
            }
        }
        for name in bare_names {
            if let Some(value) = self.variables.get(&name) {
                assigned.insert(name, value.clone());
            }
        }
        Ok(assigned)
    }

    /// The variables anywhere in a value that only the host could give, each with its line.
    pub fn unset_variables(&self, node: &Node) -> Vec<(String, usize)> {
        let mut found = Vec::new();
        let mut pending = vec![node];
        while let Some(node) = pending.pop() {
            match &node.value {
                Value::Text(text) => {
                    for name in variables::unset_names(text, self.variables) {
                        found.push((name, node.line));
                    }
                }
                Value::List(items) => pending.extend(items),
                Value::Map(entries) => pending.extend(entries.iter().map(|(_, value)| value)),
                Value::Null => {}
            }
        }
        found
    }

    /// The names in a value of [`Self::assignments`] that ask for the host's variable, each with
    /// its line.
    pub fn unset_bare_names(&self, node: &Node) -> Vec<(String, usize)> {
        let mut found = Vec::new();
        for (name, value) in node.entries() {
            if value.is_null() {
                found.push((name.clone(), node.line));
            }
        }
        for item in node.items() {
            if let Value::Text(name) = &item.value
                && !name.contains(['=', '$'])
            {
                found.push((name.clone(), item.line));
            }
        }
        found.retain(|(name, _)| !self.variables.contains_key(name));
        found
    }

    /// Zero gives `None`, since Compose takes it for the default.
    pub fn duration(&self, node: &Node) -> Result<Option<Duration>, ComposeError> {
        let text = self.text(node)?;
        if text.trim_end_matches(char::is_alphabetic) == "0" {
            return Ok(None);
        }
        match text.parse() {
            Ok(Span(duration)) => Ok(Some(duration)),
            Err(message) => Err(self.error(node, message)),
        }
    }

    /// Returns `None` for a path that is not in the repo, or for an address.
    pub fn resolve(&self, path: &str) -> Option<RepoPath> {
        if path.starts_with(['/', '~']) || path.contains(':') {
            return None;
        }
        format!("{}/{path}", self.folder).parse().ok()
    }

    /// As [`Self::resolve`], for a path without which the file cannot be used.
    pub fn path_in_repo(&self, node: &Node, path: &str) -> Result<RepoPath, ComposeError> {
        self.resolve(path).ok_or_else(|| {
            let message = format!("`{path}` is not in the repo; commit it, and name it there");
            self.error(node, message)
        })
    }
}
