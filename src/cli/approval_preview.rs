//! Prints all that a signature would cover and start.

use anyhow::Result;

use super::terminal::{BOLD, DIM, YELLOW, heading, paint, quote, say};
use super::{changes, evidence, overview};
use crate::app::approve::ApprovalPreview;
use crate::app::approve::combination::CheckedCombination;
use crate::app::control_repo::ControlRepo;
use crate::app::review::Evidence;
use crate::app::review::inbox::SeenChanges;
use crate::base::text;
use crate::model::progress::Stage;

pub fn print(
    control: &ControlRepo,
    preview: &ApprovalPreview<'_>,
    seen: &SeenChanges,
    combinations: &[CheckedCombination],
) -> Result<()> {
    let approved = &preview.trunk.approved;
    let draft = &preview.draft;
    print_changes(control, preview, seen)?;
    if !draft.task_files.is_empty() {
        heading("Task files");
        for change in &draft.task_files {
            say!("  {}", paint(DIM, &change.path));
        }
    }
    if let [task] = preview.tasks[..]
        && task.facts.work.is_some()
        && let Some(evidence) = Evidence::of(control, &approved.config, task)
    {
        evidence::print(&task.facts.id, &evidence);
    }
    if preview.tasks.len() > 1 {
        print_tasks(preview);
    }
    for combination in combinations {
        heading(&combination.title);
        evidence::print_checks(&combination.checks);
        if let Some(cause) = &combination.obstacle {
            say!("  {} {}", paint(YELLOW, "not run"), text::line(cause));
        }
    }
    changes::print_previews(&preview.previews);
    if !preview.findings.is_empty() {
        heading("Findings");
        changes::print_findings(&preview.findings);
    }
    for warning in &preview.warnings {
        say!("\n{}", paint(YELLOW, warning));
    }
    if !draft.skips.is_empty() {
        heading("Skipped, including any waiting or failed run of it from an earlier approval");
        for line in &draft.skips {
            say!("  {}", text::line(line));
        }
    }
    print_unsettled(preview);

    print_projects(preview);
    for line in draft.targets.describe() {
        say!("\nThis approval {line}.");
    }
    heading(preview.heading());
    for command in preview.describe_preview_commands() {
        say!("  {}", text::code(&command));
    }
    if let Some(notice) = preview.release_notice() {
        say!("  {}", paint(YELLOW, notice));
    }
    for entry in &draft.runs {
        changes::print_entry(entry, &draft.config);
    }
    Ok(())
}

fn print_changes(
    control: &ControlRepo,
    preview: &ApprovalPreview<'_>,
    seen: &SeenChanges,
) -> Result<()> {
    let mut title = format!(
        "Everything that changes from the approval {}",
        preview.previous().short()
    );
    if !seen.is_empty() {
        title += ", but for what you have just read";
    }
    say!("{}", paint(BOLD, title));
    changes::print_diffs(&control.repo, &seen.unseen(None, &preview.changes()))?;
    for diff in preview.other_diffs(&control.repo) {
        let unseen = seen.unseen(diff.project, diff.changes);
        if !unseen.is_empty() {
            heading(&diff.heading);
            changes::print_diffs(diff.repo, &unseen)?;
        }
    }
    Ok(())
}

fn print_tasks(preview: &ApprovalPreview<'_>) {
    heading(&format!("It lands {} tasks", preview.tasks.len()));
    for task in &preview.tasks {
        let mut line = format!(
            "  {} {}",
            paint(BOLD, &task.facts.id),
            text::short(task.facts.title(), 80)
        );
        if let Some(remark) = task
            .reason
            .as_ref()
            .filter(|reason| !reason.is_simply_ready())
        {
            line += &format!(": {}", paint(YELLOW, remark.without_commands()));
        }
        say!("{line}");
    }
}

fn print_projects(preview: &ApprovalPreview<'_>) {
    for delivery in &preview.projects.deliveries {
        heading(&delivery.describe_delivery().unwrap_or_default());
        quote(&delivery.file.message());
        if let Some(sentence) = delivery.describe_answer() {
            say!("  {}.", text::line(&sentence));
        }
    }
    if !preview.draft.projects.is_empty() {
        heading("In projects, this approval");
    }
    for line in preview.draft.projects.describe() {
        say!("  {line}");
    }
    for note in &preview.projects.notes {
        say!("  {}", paint(DIM, text::line(note)));
    }
}

fn print_unsettled(preview: &ApprovalPreview<'_>) {
    if !preview.unsettled.is_empty() {
        heading("Still open from earlier approvals");
    }
    for execution in &preview.unsettled {
        overview::print_execution(execution);
        if execution.progress.state == Stage::Pending {
            changes::print_entry(&execution.entry, &execution.approval.config);
        }
        if preview.repeats(execution) {
            let line = &execution.entry.line;
            let advice = format!(
                "Both versions will run. To run only the new one: --skip {line} --rerun {line}"
            );
            say!("  {}", paint(YELLOW, advice));
        }
    }
}
