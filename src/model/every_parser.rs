//! Gives one file to every parser of documents, for the property tests and the fuzzer.

use super::config::Config;
use super::devcontainer::Devcontainer;
use super::dockerfile::Dockerfile;
use super::names::RepoPath;
use super::plan::Plan;
use super::task::{Task, with_field};
use super::{decode, entrypoint, graph, skill};

pub fn parse_as_everything(bytes: &[u8]) {
    let path = RepoPath::root().child("tasks").child("a.md");
    let _ = Task::parse(&path, bytes);
    let _ = Plan::parse(bytes);
    let _ = Config::parse(bytes);
    let _ = Devcontainer::parse(bytes, &path, "repo");
    let _ = Dockerfile::parse(bytes);
    let _ = skill::check(bytes);
    if let Ok(text) = decode(bytes) {
        entrypoint::read_order(&text);
        let _ = graph::parse(&text, &[]);
        let _ = with_field(&text, "status", "Done");
    }
}
