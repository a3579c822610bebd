use std::process::ExitCode;

use anyhow::Result;
use serde_json::json;

use super::{Place, edit, require_agent};
use crate::board::Board;
use crate::board::requests::Request;
use crate::documents::names::Name;

/// Write a task file and commit it, which starts it
#[derive(Clone, clap::Args)]
pub struct Args {
    /// What to do, in a line. The id is made from it
    #[arg(required = true)]
    title: Vec<String>,
    /// More detail; `-` reads it from standard input
    #[arg(short, long, value_name = "TEXT")]
    message: Option<String>,
    /// Who should do it [default: by its labels, then by lanes, then the first agent that can]
    #[arg(long)]
    agent: Option<Name>,
    /// A label, which routes it to the agent that has it; may be repeated
    #[arg(long)]
    label: Vec<String>,
    /// A task that must be done first; may be repeated
    #[arg(long, value_name = "ID")]
    after: Vec<String>,
    /// urgent, high, medium or low
    #[arg(long)]
    priority: Option<String>,
    /// The most that it may cost, in US dollars
    #[arg(long, value_name = "USD")]
    budget: Option<String>,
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

pub fn run(place: &Place, args: Args) -> Result<ExitCode> {
    let details = args.message.clone().map(edit::text_or_stdin).transpose()?.unwrap_or_default();
    edit::submit_with(place, |board| request(board, args.clone(), details.clone()))
}

fn request(board: &Board, args: Args, details: String) -> Result<Request> {
    args.agent.iter().try_for_each(|agent| require_agent(&board.trunk.approved.config, agent))?;
    let after = args.after.iter().map(|id| Ok(&*board.find(id)?.source.id)).collect::<Result<Vec<&str>>>()?;
    let fields = [
        ("agent", args.agent.map(|agent| agent.to_string())),
        ("labels", (!args.label.is_empty()).then(|| json!(args.label).to_string())),
        ("after", (!after.is_empty()).then(|| format!("[{}]", after.join(", ")))),
        ("priority", args.priority),
        ("budget", args.budget),
        ("schedule", args.schedule.map(|schedule| json!(schedule).to_string())),
        ("not_before", args.not_before),
        ("mode", args.question.then(|| "answer".into())),
    ];
    let fields = fields.into_iter().filter_map(|(key, value)| Some((key.into(), value?))).collect();
    Ok(Request::Task { fields, title: args.title.join(" "), details })
}
