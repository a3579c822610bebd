//! What each agent is doing, and what has been spent against the budgets.

use jiff::Timestamp;

use super::rows::{print_under_row, state_cell};
use crate::app::board::Board;
use crate::app::control_repo::ControlRepo;
use crate::base::text;
use crate::cli::terminal::{BOLD, CYAN, DIM, GREEN, YELLOW, heading, paint, say};
use crate::model::config::Config;
use crate::model::money::Usd;
use crate::model::names::Name;
use crate::model::reasons::AgentHold;
use crate::model::records::FailedBuild;
use crate::model::spend::{Spend, Usage};

pub fn print(control: &ControlRepo, board: &Board, now: Timestamp) {
    let config = &board.trunk.approved.config;
    let today = config.timezone.day(now);
    let leases = control.state_dir.leases();
    let spend = control.spend.lock();
    heading(&title(config, &spend, now));

    let name_width = board.agents.keys().map(|name| name.len()).max();
    let name_width = name_width.unwrap_or(0);
    let mut shown_builds = Vec::new();
    for (name, availability) in &board.agents {
        let running = running_tasks(board, name);
        let state = if !running.is_empty() {
            state_cell(CYAN, "working")
        } else if leases.iter().any(|lease| lease.agent == *name) {
            state_cell(YELLOW, "attached")
        } else if availability.hold.is_some() {
            state_cell(YELLOW, "held")
        } else if availability.is_in_preparation {
            state_cell(CYAN, "preparing")
        } else {
            state_cell(GREEN, "free")
        };

        let runs = text::count(availability.runs_today as usize, "run");
        let mut details = vec![format!("{runs} today")];
        let usage = spend.by_agent_during(name, today);
        let limit = config.agents[name].value.budget.day;
        let has_paid_calls = usage.requests > usage.subscription;
        if has_paid_calls || limit.is_some() {
            details.push(describe_spending(usage, limit));
        }
        if !running.is_empty() {
            details.push(format!("on {}", text::some_of(running)));
        }
        say!(
            "  {state}  {}  {}",
            paint(BOLD, format!("{name:name_width$}")),
            paint(DIM, details.join(" · "))
        );
        match &availability.hold {
            Some(AgentHold::BuildFailed(build)) if shown_builds.contains(&build) => {
                print_under_row(format!("{}, as above", build.fact));
            }
            Some(AgentHold::BuildFailed(build)) => {
                print_failed_build(build);
                shown_builds.push(build);
            }
            Some(hold) => print_under_row(hold),
            None => {}
        }
    }
}

/// Its lines are behind a bar, so that they cannot pose as agentlab's.
fn print_failed_build(build: &FailedBuild) {
    print_under_row(format!("{}:", build.fact));
    for line in &build.last_lines.0 {
        print_under_row(format!("│ {line}"));
    }
    print_under_row(&build.hint);
}

/// The heading, with the spending of all agents together for each period that has a budget.
fn title(config: &Config, spend: &Spend, now: Timestamp) -> String {
    let mut title = String::from("Agents");
    if let Some(limit) = config.budget.day {
        let spent = spend.during(None, config.timezone.day(now));
        title += &format!(" · {spent} of {limit} today");
    }
    if let Some(limit) = config.budget.month {
        let spent = spend.during(None, config.timezone.month(now));
        title += &format!(" · {spent} of {limit} this month");
    }
    title
}

/// The ids of the tasks on which the agent has a run in progress.
fn running_tasks<'a>(board: &'a Board, agent: &Name) -> Vec<&'a str> {
    let mut ids = Vec::new();
    for task in &board.tasks {
        if let Some(run) = task.facts.in_progress()
            && run.agent == *agent
        {
            ids.push(&*task.facts.id);
        }
    }
    ids
}

/// Such as "$1.20 + $0.30 assumed of $5.00".
fn describe_spending(usage: Usage, limit: Option<Usd>) -> String {
    let mut description = usage.usd.to_string();
    if usage.assumed_usd > Usd::ZERO {
        description += &format!(" + {} assumed", usage.assumed_usd);
    }
    if let Some(limit) = limit {
        description += &format!(" of {limit}");
    }
    description
}
