//! The tasks that an agent proposes for a goal, which a person edits and accepts together.

use std::collections::HashSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::money::Usd;
use super::names::{Name, TaskId};
use super::yaml;
use crate::base::text;

const MAX_TASKS: usize = 50;

/// How a graph is written, for an agent and for the person who edits it.
pub const FORMAT: &str = "A YAML list. Each task has an `id`, a `title` and a `description`, and may \
    have `after` (a list of the others' ids), `labels` (a list), `project`, `budget` (US dollars) and \
    `stack` (true if it may start from the unmerged work that it comes after).";

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PlannedTask {
    pub id: TaskId,
    pub title: String,
    #[serde(default)]
    pub description: String,
    #[serde(default)]
    pub after: Vec<TaskId>,
    #[serde(default)]
    pub labels: Vec<String>,
    pub project: Option<Name>,
    pub budget: Option<Usd>,
    #[serde(default)]
    pub stack: bool,
}

/// Returns the tasks, each after those that it waits for. They may name only these projects.
pub fn parse(text: &str, projects: &[Name]) -> Result<Vec<PlannedTask>, String> {
    let tasks: Vec<PlannedTask> = yaml::parse(text).map_err(|fault| fault.at("the list"))?;
    if !(1..=MAX_TASKS).contains(&tasks.len()) {
        return Err(format!("the list must have 1 to {MAX_TASKS} tasks"));
    }
    let mut ids = HashSet::new();
    for task in &tasks {
        if !ids.insert(&task.id) {
            return Err(format!("two tasks have the id {}; rename one", task.id));
        }
    }
    for task in &tasks {
        let id = &task.id;
        if task.title.trim().is_empty() {
            return Err(format!(
                "{id} has an empty title; say what to do, in a line"
            ));
        }
        if let Some(other) = task.after.iter().find(|other| !ids.contains(other)) {
            return Err(format!(
                "{id} comes after {other}, which is not in the list"
            ));
        }
        if let Some(project) = &task.project
            && !projects.contains(project)
        {
            let mut known = projects
                .iter()
                .map(|name| &**name)
                .collect::<Vec<_>>()
                .join(", ");
            if known.is_empty() {
                known = "none, so leave `project` out".into();
            }
            return Err(format!(
                "{id} names the unknown project {project}; there are: {known}"
            ));
        }
    }
    in_order(tasks)
}

fn in_order(mut rest: Vec<PlannedTask>) -> Result<Vec<PlannedTask>, String> {
    let mut ordered: Vec<PlannedTask> = Vec::new();
    while !rest.is_empty() {
        let is_placed = |id: &TaskId| ordered.iter().any(|task| task.id == *id);
        let Some(next) = rest
            .iter()
            .position(|task| task.after.iter().all(is_placed))
        else {
            let ids = text::some_of(rest.iter().map(|task| &*task.id));
            return Err(format!(
                "`after` makes a cycle, so these could never start: {ids}"
            ));
        };
        ordered.push(rest.remove(next));
    }
    Ok(ordered)
}

/// The text that [`parse`] reads.
pub fn render(tasks: &[PlannedTask]) -> String {
    let mut text = String::new();
    for task in tasks {
        text += &format!("- id: {}\n  title: {}\n", json!(task.id), json!(task.title));
        for (key, value) in task.fields() {
            text += &format!("  {key}: {value}\n");
        }
        text += "  description: |-\n";
        for line in text::block(task.description.trim()).lines() {
            text += &format!("    {line}\n");
        }
    }
    text
}

impl PlannedTask {
    /// The keys of its task file's front matter, each with its value as YAML.
    pub fn fields(&self) -> Vec<(String, String)> {
        let mut fields = Vec::new();
        let mut set = |key: &str, yaml: String| fields.push((key.to_owned(), yaml));
        if let Some(project) = &self.project {
            set("project", json!(project).to_string());
        }
        if !self.after.is_empty() {
            set("after", json!(self.after).to_string());
        }
        if self.stack {
            set("stack", "true".into());
        }
        if !self.labels.is_empty() {
            set("labels", json!(self.labels).to_string());
        }
        if let Some(budget) = self.budget {
            set("budget", budget.dollars().to_string());
        }
        fields
    }
}

#[cfg(test)]
mod tests {
    use super::{parse, render};

    #[test]
    fn a_graph_reads_back_as_it_was_and_in_an_order_that_can_run() {
        let written = r#"[
            {id: api, title: "Add: the API", after: ["1"], stack: true, budget: 2.5, project: shop,
             description: "- one\n\n    code: #x"},
            {id: "1", title: Schema, labels: [good first issue]}
        ]"#;
        let projects = ["shop".parse().unwrap()];
        let tasks = parse(written, &projects).unwrap();
        assert_eq!(&*tasks[0].id, "1");
        assert_eq!(parse(&render(&tasks), &projects).unwrap(), tasks);
    }

    #[test]
    fn a_graph_that_cannot_run_is_refused_with_the_cause() {
        for (written, cause) in [
            ("[]", "1 to 50"),
            (
                "[{id: a, title: A}, {id: A, title: B}]",
                "two tasks have the id a",
            ),
            ("[{id: a, title: A, after: [b]}]", "not in the list"),
            ("[{id: a, title: A, after: [a]}]", "cycle"),
            ("[{id: a, title: A, project: shop}]", "unknown project shop"),
            ("[{id: a, title: A, budgte: 2}]", "budgte"),
        ] {
            let error = parse(written, &[]).unwrap_err();
            assert!(error.contains(cause), "{error}");
        }
    }
}
