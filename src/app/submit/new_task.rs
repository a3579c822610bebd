//! What a person can say of a new task, as flags or as JSON.

use std::collections::{BTreeMap, HashSet};

use anyhow::{Result, ensure};
use serde::de::IgnoredAny;
use serde_json::json;

use super::requests::Request;
use crate::app::board::Board;
use crate::base::problem::refuse;
use crate::model::config::Config;
use crate::model::money::Usd;
use crate::model::names::{Name, Sha};
use crate::model::values::glob;

#[derive(Clone, Default, clap::Args, serde::Deserialize, schemars::JsonSchema)]
#[serde(default)]
pub struct NewTaskOptions {
    /// The project to work in, or a glob of names; each that is named gets a task of its own
    /// [default: the control repo]
    #[arg(long = "project", value_name = "NAME")]
    projects: Vec<String>,
    /// Who should do it [default: by its labels, then by lanes, then the first agent that can]
    #[arg(long)]
    agent: Option<Name>,
    /// A label, which routes it to the agent that has it; may be repeated
    #[arg(long = "label", value_name = "LABEL")]
    labels: Vec<String>,
    /// A task that must be done first; may be repeated
    #[arg(long, value_name = "ID")]
    after: Vec<String>,
    /// Let it start from the unmerged work that it comes after. With --plan, let its tasks do so
    #[arg(long)]
    stack: bool,
    /// urgent, high, medium or low
    #[arg(long)]
    priority: Option<String>,
    /// The most that it may cost, in US dollars
    #[arg(long, value_name = "USD")]
    budget: Option<Usd>,
    /// Repeat it: hourly, daily, weekly, or a cron line, with or without a time zone
    #[arg(long, value_name = "WHEN")]
    schedule: Option<String>,
    /// Do not start it before then, such as 2027-01-31T09:00+01:00
    #[arg(long, value_name = "TIME")]
    not_before: Option<String>,
    /// Ask a question: the result is an answer, not a branch
    #[arg(long)]
    question: bool,
    /// Give a goal: the result is a graph of tasks, for you to edit and accept
    #[arg(long, conflicts_with = "question")]
    plan: bool,
    /// The tree of the files that are attached, which only the terminal can give.
    #[arg(skip)]
    #[serde(skip)]
    pub attached: Option<Sha>,
}

/// A new task, as JSON.
#[derive(Clone, serde::Deserialize, schemars::JsonSchema)]
#[schemars(rename = "NewTaskInput")]
pub struct NewTask {
    /// What to do, in a line.
    title: String,
    #[serde(default)]
    details: String,
    #[serde(flatten)]
    options: NewTaskOptions,
    // serde cannot deny unknown fields beside `flatten`, so they are collected and refused by hand.
    #[serde(flatten)]
    #[schemars(skip)]
    unknown_fields: BTreeMap<String, IgnoredAny>,
}

impl NewTask {
    pub fn request(self, board: &Board) -> Result<Request> {
        // A misspelt `budget` must not start a task that has none.
        if let Some(field) = self.unknown_fields.keys().next() {
            refuse!(
                Malformed,
                "a task has no field `{field}`",
                "the tool's schema or /api/v1/openapi.json lists them"
            );
        }
        self.options.request(board, self.title, self.details)
    }
}

impl NewTaskOptions {
    pub fn request(self, board: &Board, title: String, details: String) -> Result<Request> {
        let config = &board.trunk.approved.config;
        let projects = self.matching_projects(config)?;
        let mut fields = Vec::new();
        let mut set = |key: &str, yaml: String| fields.push((key.to_owned(), yaml));
        if let Some(agent) = &self.agent {
            config.require_agent(agent)?;
            set("agent", agent.to_string());
        }
        if !self.labels.is_empty() {
            set("labels", json!(self.labels).to_string());
        }
        if !self.after.is_empty() {
            let mut ids = Vec::new();
            for id in &self.after {
                ids.push(board.find(id)?.facts.id.to_string());
            }
            set("after", format!("[{}]", ids.join(", ")));
        }
        if let Some(priority) = self.priority {
            set("priority", priority);
        }
        if let Some(budget) = self.budget {
            set("budget", budget.dollars().to_string());
        }
        if let Some(schedule) = self.schedule {
            set("schedule", json!(schedule).to_string());
        }
        if let Some(time) = self.not_before {
            set("not_before", time);
        }
        if self.stack {
            set("stack", "true".into());
        }
        if self.plan {
            ensure!(!self.question, "a task is a question or a goal; choose one");
            set("mode", "plan".into());
        }
        if self.question {
            set("mode", "answer".into());
        }
        if let Some(tree) = self.attached {
            set("attached_files", json!(tree).to_string());
        }
        if projects.len() > 1 {
            return Ok(Request::Tasks {
                projects,
                fields,
                title,
                details,
            });
        }
        if let Some(project) = projects.first() {
            fields.insert(0, project_field(project));
        }
        Ok(Request::Task {
            fields,
            title,
            details,
        })
    }

    /// Each once, in the config's order.
    fn matching_projects(&self, config: &Config) -> Result<Vec<Name>> {
        let mut wanted = HashSet::new();
        for pattern in &self.projects {
            let pattern = pattern.trim().to_lowercase();
            let matcher = glob(&pattern, false).map_err(anyhow::Error::msg)?;
            let mut names = config
                .projects
                .keys()
                .filter(|name| matcher.is_match(&***name))
                .peekable();
            if names.peek().is_none() {
                config.require_project(&pattern)?;
            }
            wanted.extend(names);
        }
        let mut projects = Vec::new();
        for (name, project) in &config.projects {
            if !wanted.contains(name) {
                continue;
            }
            if let Some(agent) = &self.agent
                && !project.value.admits(agent)
            {
                refuse!(
                    "{agent} is not among the `agents` of {name}",
                    "name another agent, or leave --agent out"
                );
            }
            projects.push(name.clone());
        }
        Ok(projects)
    }
}

/// The `project` key of a task's front matter, with its value.
pub fn project_field(project: &Name) -> (String, String) {
    ("project".into(), project.to_string())
}
