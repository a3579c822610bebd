//! What an approval would change and run, with links that skip or rerun a plan.

use anyhow::Result;
use maud::{Markup, html};

use super::{
    control_repo_heading, diff_section, findings_section, has_choices, project, review_address,
    signing, without_choices, work,
};
use crate::app::approve::{Action, ApprovalPreview};
use crate::app::board::Execution;
use crate::app::review::inbox::SeenChanges;
use crate::base::text;
use crate::gate::RunsEntry;
use crate::model::progress::Stage;
use crate::web::api::approvals::PreviewInput;
use crate::web::context::RequestContext;
use crate::web::pages::components::{
    blocks_its_target, code_block, execution_row, message, pill, runs_entry,
};
use crate::web::pages::{diff, inbox};

/// What a reader can choose for one plan.
#[derive(Clone, Copy)]
enum Choice {
    Skip,
    Rerun,
    /// Skips the version that an earlier approval left open, and runs the new one.
    SkipAndRerun,
}

struct PreviewView<'a> {
    context: &'a RequestContext,
    input: &'a PreviewInput,
    preview: &'a ApprovalPreview<'a>,
}

pub fn render(
    context: &RequestContext,
    input: &PreviewInput,
    preview: &ApprovalPreview<'_>,
) -> Result<Markup> {
    let view = PreviewView {
        context,
        input,
        preview,
    };
    if preview.is_empty() {
        return Ok(html! { (nothing_to_approve(context)) (view.unsettled_executions()) });
    }
    let mut seen = SeenChanges::default();
    if input.unseen {
        seen = inbox::open(context)?.seen(&preview.tasks);
    }
    let diff = diff::files(
        diff::Source::control(context),
        &seen.unseen(None, &preview.changes()),
        "file",
    )?;
    let mut project_diffs = Vec::new();
    for (index, other) in preview
        .other_diffs(&context.control.repo)
        .into_iter()
        .enumerate()
    {
        let source = diff::Source {
            repo: other.repo,
            project: other.project,
        };
        let changes = seen.unseen(other.project, other.changes);
        if !changes.is_empty() {
            let files = diff::files(source, &changes, &format!("project-{index}-file"))?;
            project_diffs.push((files, other.heading));
        }
    }
    // Nobody may sign here for a diff that they have not been shown.
    let is_all_shown = diff.is_some() && project_diffs.iter().all(|(diff, _)| diff.is_some());
    let may_sign = is_all_shown && context.caller.is_operator();
    let mut own_heading = html! {};
    if !preview.projects.diffs().is_empty() {
        own_heading = control_repo_heading();
    } else if !project_diffs.is_empty() {
        own_heading = html! { section { h2 { "What this approval changes" } } };
    }
    let run_lines = preview.draft.runs.iter().map(|entry| &*entry.line);
    Ok(html! {
        @for warning in &preview.warnings { div.notice { p { (message(warning)) } } }
        (findings_section(&preview.findings))
        p.actions {
            a.button href="#runs" { "Jump to what it runs" }
            span.muted { (text::line(&text::some_of(run_lines))) }
        }
        @if input.unseen {
            p {
                "Only what you have not read yet is below. "
                a href=(review_address(&PreviewInput { unseen: false, ..input.clone() })) { "Show all of it" }
            }
        }
        @for delivery in &preview.projects.deliveries { (project::commits(delivery)) }
        @for (diff, heading) in project_diffs { section { h2 { (heading) } } (diff_section(diff)) }
        (own_heading)
        (diff_section(diff))
        @for target in &preview.previews { (work::target_preview(context, target)) }
        (view.task_files())
        (view.unsettled_executions())
        section.card.attention #runs {
            (view.what_it_runs())
            details {
                summary { "The commit that you sign" }
                (code_block(&commit_text(preview)))
            }
            @if may_sign { (signing::passkey_form(context, input, preview)) }
            (signing::ssh_command(input, preview))
        }
    })
}

fn nothing_to_approve(context: &RequestContext) -> Markup {
    let trunk = &context.board.trunk;
    html! {
        div.empty {
            h2 { "Nothing to approve" }
            p {
                (text::line(&trunk.name)) " is as it was approved in "
                code { (trunk.approved.commit.short()) } "."
            }
        }
    }
}

fn commit_text(preview: &ApprovalPreview<'_>) -> String {
    let mut headers = format!("tree {}\n", preview.draft.tree);
    for parent in &preview.parents {
        headers.push_str(&format!("parent {parent}\n"));
    }
    format!("{headers}\n{}", preview.message)
}

impl PreviewView<'_> {
    /// Whether the reader may choose what it runs.
    fn offers_choices(&self) -> bool {
        let is_fixed = matches!(self.preview.action, Action::Endorse(_) | Action::Promote(_));
        self.context.caller.is_operator() && !is_fixed
    }

    fn window_link(&self) -> Markup {
        let draft = &self.preview.draft;
        let mut targets = draft.runs.iter().filter_map(RunsEntry::target);
        let has_window = targets.any(|name| !draft.config.targets[name].window.is_empty());
        let is_endorsement = matches!(self.preview.action, Action::Endorse(_));
        let opened = PreviewInput {
            now: true,
            ..self.input.clone()
        };
        html! {
            @if has_window && !self.input.now && !is_endorsement && self.context.caller.is_operator() {
                p.actions { a.button href={ (review_address(&opened)) "#runs" } { "Do not wait for the window" } }
            }
        }
    }

    fn task_files(&self) -> Markup {
        let changes = &self.preview.draft.task_files;
        html! {
            @if !changes.is_empty() {
                details {
                    summary {
                        (text::count(changes.len(), "task file"))
                        " changed since the last approval. "
                        "What agents wrote in them is in the diff."
                    }
                    ul.plain { @for change in changes { li { (text::line(&change.path)) } } }
                }
            }
        }
    }

    fn unsettled_executions(&self) -> Markup {
        let executions = &self.preview.unsettled;
        html! {
            @if !executions.is_empty() {
                section.card {
                    h2 { "Still open from earlier approvals" }
                    @for execution in executions { (self.unsettled_execution(execution)) }
                }
            }
        }
    }

    fn unsettled_execution(&self, execution: &Execution) -> Markup {
        let entry = &execution.entry;
        html! {
            ul.rows { (execution_row(execution, self.context.now)) }
            @if execution.progress.state == Stage::Pending {
                (runs_entry(entry, &execution.approval.config))
            }
            @if self.preview.repeats(execution) {
                p.actions {
                    "Both versions will run."
                    (self.choice_link("Run only the new one", entry, Choice::SkipAndRerun))
                }
            }
            @if blocks_its_target(execution) && !self.preview.runs(&entry.line) {
                p.actions {
                    (self.choice_link("Run it again", entry, Choice::Rerun))
                    (self.choice_link("Skip it", entry, Choice::Skip))
                }
            }
        }
    }

    fn what_it_runs(&self) -> Markup {
        let draft = &self.preview.draft;
        html! {
            @for delivery in &self.preview.projects.deliveries {
                h2 { (text::line(&delivery.describe_delivery().unwrap_or_default())) }
                (code_block(&delivery.file.message()))
                @if let Some(sentence) = delivery.describe_answer() { p { (sentence) "." } }
            }
            @for line in draft.projects.describe() { p { "This approval " (line) "." } }
            @for note in &self.preview.projects.notes { p.muted { (text::line(note)) } }
            @for line in draft.targets.describe() { p { "This approval " (line) "." } }
            h2 { (self.preview.heading()) }
            @for command in self.preview.describe_preview_commands() { (code_block(&command)) }
            @if let Some(notice) = self.preview.release_notice() { p { (message(&notice)) } }
            @for entry in &draft.runs {
                (runs_entry(entry, &draft.config))
                p.actions { (self.choice_link("Do not run this", entry, Choice::Skip)) }
            }
            (self.window_link())
            @for line in &draft.skips { p { (pill("skipped")) " " code { (text::line(line)) } } }
            @if has_choices(self.input) {
                p { a href=(review_address(&without_choices(self.input))) { "Undo my choices" } }
            }
        }
    }

    /// Links to this review with `choice` in place of any earlier choice for that plan.
    fn choice_link(&self, label: &str, entry: &RunsEntry, choice: Choice) -> Markup {
        if !self.offers_choices() || entry.undoes().is_some() && self.preview.runs(&entry.line) {
            return html! {};
        }
        let mut input = self.input.clone();
        input.skip.retain(|line| *line != entry.line);
        input.rerun.retain(|line| *line != entry.line);
        if matches!(choice, Choice::Skip | Choice::SkipAndRerun) {
            input.skip.push(entry.line.clone());
        }
        if matches!(choice, Choice::Rerun | Choice::SkipAndRerun) {
            input.rerun.push(entry.line.clone());
        }
        html! { a.button href={ (review_address(&input)) "#runs" } { (label) } }
    }
}
