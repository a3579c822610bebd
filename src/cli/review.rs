use std::process::ExitCode;

use anyhow::Result;

use super::terminal::{BOLD, DIM, RED, YELLOW, capture, heading, paint, quote, say};
use super::{GlobalArgs, changes, evidence, exit_code, json, overview, screen};
use crate::app::board::Trunk;
use crate::app::report;
use crate::app::review::TaskReview;
use crate::base::text;
use crate::git::FileDiff;
use crate::model::layout;
use crate::model::records::Rule;
use crate::model::task_status::State;

/// Show a task's work: its summary, diff, checks, findings and cost, and what approving it would
/// run
///
/// In a terminal it goes through AGENTLAB_PAGER, PAGER or less. Exits with 1 if the work has
/// policy findings.
#[derive(clap::Args)]
pub struct Args {
    /// The task's id, or any unique start of it
    id: String,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(global: &GlobalArgs, args: Args) -> Result<ExitCode> {
    let (control, board) = global.board_for_task(&args.id)?;
    let task = board.find(&args.id)?;
    let review = TaskReview::new(&control, &board, task)?;
    if args.json {
        json::print(&report::Review::of(&control, &review)?);
    } else {
        let mut diffs = control.repo.diffs(&review.work.changes)?;
        let handoff = layout::handoff(&task.facts.id);
        diffs.sort_by_key(|diff| diff.path == handoff);
        let mut project_diffs = Vec::new();
        if let Some(project) = &review.project {
            project_diffs = project.mirror.diffs(&project.work.changes)?;
            diffs.retain(|diff| diff.path != layout::delivery(&task.facts.id));
        }
        let mut lacking = Vec::new();
        for named in &review.lacking {
            lacking.push((&*named.heading, control.repo.diffs(&named.changes)?));
        }
        screen::page(&capture(|| {
            print_work(&review, &project_diffs, &diffs);
            print_effects(&board.trunk, &review, &lacking);
        }))?;
    }
    Ok(exit_code(review.work.findings.is_empty()))
}

fn print_work(review: &TaskReview<'_>, project_diffs: &[FileDiff], diffs: &[FileDiff]) {
    let id = &review.task.facts.id;
    let work = &review.work;
    print_header(review);
    heading("Commits");
    let code = review
        .project
        .as_ref()
        .map_or(work, |project| &project.work);
    for commit in &code.commits {
        let subject = text::short(commit.subject(), 100);
        say!("  {} {subject}", paint(DIM, commit.id.short()));
    }
    if let Some(project) = &review.project {
        for diff in project_diffs {
            changes::print_diff(diff);
        }
        heading(&format!(
            "The words that go to {} with it",
            project.file.project
        ));
        quote(&project.file.message());
        if let Some(sentence) = project.describe_answer() {
            say!("  {}.", text::line(&sentence));
        }
        heading("In the control repo");
    }
    for diff in diffs {
        changes::print_diff(diff);
    }
    if let Some(evidence) = &review.evidence {
        evidence::print(id, evidence);
    }
    if !work.findings.is_empty() {
        heading("Findings");
        changes::print_findings(&work.findings);
    }
}

/// `lacking` has the diffs that its deploys would ship beside it, each under its heading.
fn print_effects(trunk: &Trunk, review: &TaskReview<'_>, lacking: &[(&str, Vec<FileDiff>)]) {
    let work = &review.work;
    for (title, diffs) in lacking {
        heading(title);
        for diff in diffs {
            changes::print_diff(diff);
        }
    }
    changes::print_previews(&review.previews);
    if work.runs.is_empty() {
        heading("It runs nothing against production");
    } else {
        heading("Once approved, it runs");
    }
    for entry in &work.runs {
        changes::print_entry(entry, &trunk.approved.config);
    }
    print_next_steps(trunk, review);
}

fn print_header(review: &TaskReview<'_>) {
    let task = review.task;
    say!("{}", paint(BOLD, task.facts.title()));
    let mut details = vec![paint(overview::colour(task.state), task.state)];
    if let Some(project) = &task.facts.project {
        details.push(project.to_string());
    }
    if let Some(evidence) = &review.evidence {
        details.push(evidence.authorship());
        details.push(evidence.cost.clone());
    }
    details.push(format!("head {}", review.work.head.short()));
    say!("{}", details.join(" · "));
    if let Some(remark) = review.remark() {
        if remark.points_to_review() {
            say!("{}", paint(YELLOW, remark.without_commands()));
        } else {
            say!("{}", paint(YELLOW, remark));
        }
    }
    if let Some(evidence) = &review.evidence
        && let Some(summary) = evidence.summary
    {
        heading("The agent says");
        quote(summary);
    }
}

fn print_next_steps(trunk: &Trunk, review: &TaskReview<'_>) {
    let task = review.task;
    let id = &task.facts.id;
    if !review.conflicts().is_empty() {
        let other = match &task.facts.project {
            Some(project) => &project.name,
            None => trunk.name.as_str(),
        };
        let label = paint(RED, format!("It conflicts with {other} in"));
        say!("\n{label} {}", text::line(&review.conflicts().join(", ")));
        say!("\nNext: agentlab revise {id} --update");
        return;
    }
    let has_work = task.facts.work.is_some() || task.state == State::Review;
    if !has_work || task.state == State::Running {
        return;
    }
    let findings = &review.work.findings;
    let mut approve = format!("agentlab approve {id}");
    if !findings.is_empty() {
        approve += " --override";
    }
    let revise = format!("agentlab revise {id} \"what to change\"");
    if review.is_clean() {
        say!("\nNext: {approve}\n  or: {revise}");
    } else {
        say!("\nNext: {revise}\n  or: {approve}");
    }
    if findings.iter().any(|finding| finding.rule == Rule::Lane) {
        say!("  or: name another `agent:` in the task's file, and `agentlab retry {id}`");
    }
}
