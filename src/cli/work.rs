//! Prints one task's work, for `review` and for the inbox.

use anyhow::Result;

use super::terminal::{BOLD, DIM, RED, YELLOW, heading, paint, quote, say};
use super::{changes, evidence, overview};
use crate::app::board::Trunk;
use crate::app::control_repo::ControlRepo;
use crate::app::review::TaskReview;
use crate::base::text;
use crate::model::names::Sha;
use crate::model::records::Rule;
use crate::model::task_status::State;

/// With `since`, the diffs are only of what has changed from that head of the branch.
pub fn print(
    control: &ControlRepo,
    trunk: &Trunk,
    review: &TaskReview<'_>,
    since: Option<Sha>,
) -> Result<()> {
    print_header(review);
    heading("Commits");
    let code = review
        .project
        .as_ref()
        .map_or(&review.work, |project| &project.work);
    for commit in &code.commits {
        let subject = text::short(commit.subject(), 100);
        say!("  {} {subject}", paint(DIM, commit.id.short()));
    }
    print_diffs(control, review, since)?;
    for part in review.conflicting_parts(control)? {
        heading("Both sides of each conflict");
        changes::print_diffs(part.repo, &part.changes)?;
    }
    if let Some(evidence) = &review.evidence {
        evidence::print(&review.task.facts.id, evidence);
    }
    if !review.work.findings.is_empty() {
        heading("Findings");
        changes::print_findings(&review.work.findings);
    }
    print_effects(control, trunk, review)
}

fn print_diffs(control: &ControlRepo, review: &TaskReview<'_>, since: Option<Sha>) -> Result<()> {
    let mut parts = review.parts(control);
    if let Some(earlier) = since
        && let Some(newer) = review.parts_since(control, earlier)?
    {
        heading(&format!("Only what has changed since {}", earlier.short()));
        parts = newer;
    }
    for part in parts {
        changes::print_diffs(part.repo, &part.changes)?;
        if let (Some(name), Some(project)) = (part.project, &review.project) {
            heading(&format!("The words that go to {name} with it"));
            quote(&project.file.message());
            if let Some(sentence) = project.describe_answer() {
                say!("  {}.", text::line(&sentence));
            }
            heading("In the control repo");
        }
    }
    Ok(())
}

fn print_effects(control: &ControlRepo, trunk: &Trunk, review: &TaskReview<'_>) -> Result<()> {
    for named in &review.lacking {
        heading(&named.heading);
        changes::print_diffs(&control.repo, &named.changes)?;
    }
    changes::print_previews(&review.previews);
    if review.work.runs.is_empty() {
        heading("It runs nothing against production");
    } else {
        heading("Once approved, it runs");
    }
    for entry in &review.work.runs {
        changes::print_entry(entry, &trunk.approved.config);
    }
    Ok(())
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
    if !review.below.is_empty() {
        let tasks = text::some_of(review.below.iter().map(|id| &**id));
        say!("It is stacked on {tasks}, and only its own work is shown.");
    }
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

pub fn print_next_steps(trunk: &Trunk, review: &TaskReview<'_>) {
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
    let ids: Vec<&str> = review.below.iter().chain([id]).map(|id| &**id).collect();
    let mut approve = format!("agentlab approve {}", ids.join(" "));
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
