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
    #[arg(long)]
    #[serde(rename = "labels")]
    label: Vec<String>,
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
        self.agent
            .as_ref()
            .map(|agent| board.trunk.approved.config.require_agent(agent))
            .transpose()?;
        let after = self
            .after
            .iter()
            .map(|id| Ok(&*board.find(id)?.facts.id))
            .collect::<Result<Vec<&str>>>()?;
        let fields = [
            ("agent", self.agent.map(|agent| agent.to_string())),
            (
                "labels",
                (!self.label.is_empty()).then(|| json!(self.label).to_string()),
            ),
            (
                "after",
                (!after.is_empty()).then(|| format!("[{}]", after.join(", "))),
            ),
            ("priority", self.priority),
            (
                "budget",
                self.budget.map(|budget| budget.dollars().to_string()),
            ),
            (
                "schedule",
                self.schedule.map(|schedule| json!(schedule).to_string()),
            ),
            ("not_before", self.not_before),
            ("mode", self.question.then(|| "answer".into())),
        ];
        let fields = fields
            .into_iter()
            .filter_map(|(key, value)| Some((key.into(), value?)))
            .collect();
        Ok(Request::Task {
            fields,
            title,
            details,
        })
    }
}
