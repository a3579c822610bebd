//! What a person can say of a new task, as flags or as JSON.

use anyhow::Result;
use serde_json::json;

use super::requests::Request;
use crate::app::board::Board;
use crate::model::money::Usd;
use crate::model::names::Name;

#[derive(Clone, Default, clap::Args, serde::Deserialize, schemars::JsonSchema)]
#[serde(default)]
pub struct NewTaskOptions {
    /// Who should do it [default: by its labels, then by lanes, then the first agent that can]
    #[arg(long)]
    agent: Option<Name>,
    /// A label, which routes it to the agent that has it; may be repeated
    #[arg(long = "label", value_name = "LABEL")]
    labels: Vec<String>,
    /// A task that must be done first; may be repeated
    #[arg(long, value_name = "ID")]
    after: Vec<String>,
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
}

impl NewTaskOptions {
    pub fn request(self, board: &Board, title: String, details: String) -> Result<Request> {
        let mut fields = Vec::new();
        let mut set = |key: &str, yaml: String| fields.push((key.to_owned(), yaml));
        if let Some(agent) = &self.agent {
            board.trunk.approved.config.require_agent(agent)?;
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
        if self.question {
            set("mode", "answer".into());
        }
        Ok(Request::Task {
            fields,
            title,
            details,
        })
    }
}
