use std::process::ExitCode;

use anyhow::Result;

use super::terminal::{BOLD, DIM, RED, YELLOW, capture, heading, paint, quote, say};
use super::{GlobalArgs, changes, evidence, exit_code, json, overview, screen};
use crate::app::board::Board;
use crate::app::control_repo::ControlRepo;
use crate::app::report::{Review, conflicts};
use crate::base::text;
use crate::gate::policy::BranchReview;
use crate::git::FileDiff;
use crate::model::layout;
use crate::model::task_status::{State, TaskStatus};

/// Show a task's work: its summary, diff, checks, findings and cost, and what approving it would run
///
/// In a terminal it goes through AGENTLAB_PAGER, PAGER or less. Exits with 1 if the work has policy findings.
#[derive(clap::Args)]
pub struct Args {
    /// The task's id, or any unique start of it
    id: String,
    #[arg(long, help = "Print JSON")]
    json: bool,
}

pub fn run(place: &GlobalArgs, args: Args) -> Result<ExitCode> {
    let (control, board) = place.board()?;
    let card = board.find(&args.id)?;
    let work = control.contribution(&board, card)?;
    if args.json {
        json::print(&Review::of(&control, card, &work)?);
    } else {
        let diffs = control.repo.diffs(&work.changes)?;
        screen::page(&capture(|| print(&control, &board, card, &work, &diffs)))?;
    }
    Ok(exit_code(work.findings.is_empty()))
}

fn print(
    control: &ControlRepo,
    board: &Board,
    card: &TaskStatus,
    work: &BranchReview,
    diffs: &[FileDiff],
) {
    let (id, source, last, conflicts) = (
        &card.facts.id,
        &card.facts,
        card.last_ended().map(|(run, _)| run),
        conflicts(work),
    );
    say!("{}", paint(BOLD, source.title()));
    let cost = Some(control.usage_of_task(source).describe())
        .filter(|cost| !cost.is_empty())
        .unwrap_or("no model calls".into());
    let authors: indexmap::IndexSet<&str> = source.runs().iter().map(|run| &*run.agent).collect();
    let (state, runs) = (
        paint(overview::colour(card.state), card.state),
        text::count(source.runs().len(), "run"),
    );
    say!(
        "{state} · {runs} by {} · {cost} · head {}",
        text::some_of(authors),
        work.head.short()
    );
    card.reason
        .iter()
        .filter(|reason| !reason.starts_with("ready:"))
        .for_each(|reason| {
            say!(
                "{}",
                paint(
                    YELLOW,
                    reason.trim_end_matches(&format!(": `agentlab review {id}`"))
                )
            )
        });
    if let Some(summary) = last.and_then(|run| run.end.as_ref()?.summary.as_ref()) {
        heading("The agent says");
        quote(summary);
    }
    heading("Commits");
    work.commits.iter().for_each(|commit| {
        say!(
            "  {} {}",
            paint(DIM, commit.id.short()),
            text::short(commit.subject(), 100)
        )
    });
    let (handoffs, rest): (Vec<_>, Vec<_>) = diffs
        .iter()
        .partition(|diff| diff.path == layout::handoff(id));
    rest.into_iter()
        .chain(handoffs)
        .for_each(changes::print_diff);
    evidence::print(card, &board.trunk.approved.config, work.head);

    if !work.findings.is_empty() {
        heading("Findings");
        changes::print_findings(&work.findings);
    }
    heading(if work.runs.is_empty() {
        "It runs nothing against production"
    } else {
        "Once approved, it runs"
    });
    work.runs
        .iter()
        .for_each(|entry| changes::print_entry(entry, &board.trunk.approved.config));
    if !conflicts.is_empty() {
        say!(
            "\n{} {}",
            paint(RED, format!("It conflicts with {} in", board.trunk.name)),
            text::line(&conflicts.join(", "))
        );
        say!("\nNext: agentlab revise {id} --update");
    } else if source.work.is_some() && card.state != State::Running {
        let flag = if work.findings.is_empty() {
            ""
        } else {
            " --override"
        };
        let mut moves = [
            format!("approve {id}{flag}"),
            format!("revise {id} \"what to change\""),
        ];
        let fails_checks = last
            .iter()
            .flat_map(|run| &run.end)
            .any(|end| end.broken_checks().next().is_some());
        if card.state != State::Review || fails_checks || !work.findings.is_empty() {
            moves.reverse();
        }
        say!("\nNext: agentlab {}\n  or: agentlab {}", moves[0], moves[1]);
        if work.findings.iter().any(|finding| finding.rule == "lane") {
            say!("  or: name another `agent:` in the task's file, and `agentlab retry {id}`");
        }
    }
}
