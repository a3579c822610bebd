//! The commands that a definition runs at each stage of a container's life.

use serde::{Deserialize, Serialize};

use super::json::Node;
use super::{Places, variables};
use crate::model::Fault;

/// The stages that agentlab has, in the order in which they come.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Hook {
    OnCreate,
    UpdateContent,
    PostCreate,
    PostStart,
}

impl Hook {
    pub(super) fn of_key(key: &str) -> Option<Self> {
        match key {
            "onCreateCommand" => Some(Self::OnCreate),
            "updateContentCommand" => Some(Self::UpdateContent),
            "postCreateCommand" => Some(Self::PostCreate),
            "postStartCommand" => Some(Self::PostStart),
            _ => None,
        }
    }

    /// Its commands run while the image is built. The others run in the workspace.
    pub fn is_create(self) -> bool {
        self != Self::PostStart
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Command {
    pub hook: Hook,
    /// What messages call it: its key, and the feature or the image that it came from.
    pub name: String,
    /// Shell lines that run at the same time. There is at least one.
    pub lines: Vec<String>,
}

impl Command {
    /// Reads a string, which is a shell line; a list, which is a program and its arguments; or an
    /// object of those. Returns `None` if there is nothing to run.
    pub(super) fn read(hook: Hook, node: &Node, places: &Places) -> Result<Option<Self>, Fault> {
        let parts = if node.is_object() {
            node.members()?
        } else {
            vec![node.clone()]
        };
        let mut lines = Vec::new();
        for part in &parts {
            lines.push(shell_line(part, places)?);
        }
        lines.retain(|line| !line.trim().is_empty());
        if lines.is_empty() {
            return Ok(None);
        }
        Ok(Some(Self {
            hook,
            name: node.name.into(),
            lines,
        }))
    }

    /// A script for `sh` that waits for all the lines, and fails if any does.
    pub fn script(&self) -> String {
        if let [line] = &self.lines[..] {
            return format!("/bin/sh -c {}\n", quote(line));
        }
        let mut script = String::from("started= status=0\n");
        for line in &self.lines {
            script += &format!("/bin/sh -c {} & started=\"$started $!\"\n", quote(line));
        }
        script + "for pid in $started; do wait \"$pid\" || status=$?; done\nexit \"$status\"\n"
    }
}

fn shell_line(node: &Node, places: &Places) -> Result<String, Fault> {
    if node.is_object() {
        return Err(node.fault("is an object inside an object; write a string or a list"));
    }
    if node.is_string() {
        return Ok(variables::expand(node.text()?, places).text);
    }
    if !node.is_list() {
        return Err(node.fault("is not a command; write a shell line in double quotes, or a list"));
    }
    let mut words = Vec::new();
    for item in node.items() {
        words.push(quote(&variables::expand(item.text()?, places).text));
    }
    Ok(words.join(" "))
}

/// One word for `sh`. It is always quoted, so it is never read as an assignment or a keyword.
pub fn quote(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}
