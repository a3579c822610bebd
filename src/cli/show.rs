use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;

use super::terminal::{BOLD, DIM, heading, local_time, paint, quote, say};
use super::{GlobalArgs, changes, evidence, json, overview};
use crate::app::report::Detail;
use crate::app::review::left_out::LeftBehind;
use crate::base::text;
use crate::model::records::{Cause, End, Outcome, Run};
use crate::model::spend::Usage;
use crate::model::values::Span;

/// Show one task: its state, its runs, what each was given to read, and what came of it
#[derive(clap::Args)]
pub struct Args {
    /// The task's id, or any unique start of it
    id: String,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(global: &GlobalArgs, args: Args) -> Result<ExitCode> {
    let (control, board) = global.board_to_show()?;
    let task = board.find(&args.id)?;
    if args.json {
        json::print(&Detail::of(&control, &board, task));
        return Ok(ExitCode::SUCCESS);
    }

    let facts = &task.facts;
    let path = facts.path.as_deref().unwrap_or_default();
    say!("{}  {}", paint(BOLD, facts.title()), paint(DIM, path));
    overview::print_task(task);
    if let Some(project) = &facts.project {
        print_note(&format!("in {project}"));
    }
    if task.pending_run.is_some()
        && let Some(routing) = &task.routing
    {
        print_note(&format!("why this agent: {routing}"));
    }
    if let Ok(file) = &facts.task
        && let Some(at) = &file.alert_resolved
    {
        print_note(&format!("its alerts resolved at {at}"));
    }
    if let Some(record) = &facts.record {
        let mut runs: Vec<&Run> = record.all_runs().collect();
        runs.sort_by_key(|run| run.started_at);
        for run in runs {
            print_run(run);
        }
    }
    if let Some(landing) = &facts.landing {
        heading(&format!("Landed in {}", landing.commit.short()));
        if let Some(pushed) = facts.pushed() {
            let branch = text::line(&pushed.branch);
            say!(
                "  pushed  {} to {branch}: {}",
                pushed.commit.short(),
                pushed.outcome
            );
            if let Some(pull_request) = &pushed.pull_request {
                say!("          {}", text::line(&pull_request.url));
            }
        }
        for execution in board.executions_of(task) {
            overview::print_execution(execution);
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// Prints a line under the task's row, level with its id.
fn print_note(note: &str) {
    say!("  {:9}  {}", "", paint(DIM, note));
}

fn print_run(run: &Run) {
    let name = match run.cause {
        Cause::Opinion => "Second opinion".into(),
        Cause::Request => format!("Run {}", run.number),
        cause => format!("Run {} ({cause})", run.number),
    };
    let started = local_time(run.started_at, "%Y-%m-%d %H:%M");
    heading(&format!("{name} by {}, {started}", run.agent));
    if let Some(routing) = &run.routing {
        say!("  why     {}", text::line(routing));
    }
    if let Some(project) = &run.project {
        let name = &project.id.name;
        let commits = format!(
            "{} and the control repo at {}",
            project.head.short(),
            run.trunk.short()
        );
        say!("  from    {name} at {commits}");
    }
    let mut documents = Vec::new();
    for document in &run.receipt {
        let blob = paint(DIM, document.blob.short());
        let path = text::line(&document.path);
        documents.push(match &document.project {
            Some(project) => format!("{project}:{path} {blob}"),
            None => format!("{path} {blob}"),
        });
    }
    say!("  given   {}", documents.join("\n          "));
    for grant in &run.grants {
        say!("  granted {}", text::line(grant));
    }
    if let Some(end) = &run.end {
        say!("  ended   {}", describe_end(run, end));
        print_results(run, end);
        print_messages(end);
    }
}

/// "failed after 2m, $0.10: the reason".
fn describe_end(run: &Run, end: &End) -> String {
    let seconds = run.started_at.duration_until(end.at).as_secs();
    let duration = Span(Duration::from_secs(seconds.unsigned_abs().max(1)));
    let mut description = format!("{} after {duration}", end.outcome);
    let cost = end.usage.values().copied().sum::<Usage>().describe();
    if !cost.is_empty() {
        description += &format!(", {cost}");
    }
    if let Some(reason) = &end.reason {
        description += &format!(": {}", text::line(reason));
    }
    description
}

fn print_results(run: &Run, end: &End) {
    if let Some(head) = end.head {
        say!("  branch  {} at {}", text::line(&run.branch), head.short());
    }
    for folder in &end.kept {
        let folder = text::line(folder);
        say!("  kept    {folder}, in {}'s workspace", run.agent);
    }
    if let Some(left) = LeftBehind::of(run) {
        evidence::print_left_behind(&left);
    }
    changes::print_findings(&end.findings);
    evidence::print_reach(&end.reach, end.egress_fix.as_deref());
    for path in &end.output {
        say!("  output  {}", text::line(path));
    }
    evidence::print_checks(&end.checks);
}

/// Prints what the agent said, asked and proposed.
fn print_messages(end: &End) {
    if let Some(summary) = &end.summary {
        match end.outcome {
            Outcome::Answered => say!("  answer"),
            _ => say!("  said"),
        }
        quote(summary);
    }
    if let Some(question) = &end.question {
        say!("  asked");
        quote(question);
    }
    for proposed in &end.proposals {
        let title = text::line(&proposed.title);
        say!("  proposed {}: {title}", paint(BOLD, &proposed.id));
        quote(&proposed.description);
    }
}
