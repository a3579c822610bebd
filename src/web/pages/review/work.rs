//! One task's work by itself, with no way to sign it.

use anyhow::Result;
use maud::{Markup, html};

use super::{diff_section, findings_section, project};
use crate::app::review::previews::TargetPreview;
use crate::app::review::{Part, TaskReview};
use crate::model::task_status::TaskStatus;
use crate::web::context::RequestContext;
use crate::web::pages::components::{action_button, code_block, pill, runs_entry, sentence};
use crate::web::pages::diff;

pub struct RenderedWork {
    pub markup: Markup,
    /// Otherwise its diff is too large for a page.
    pub is_whole: bool,
}

/// `parts` are the diffs to show: all of the review's, or what has changed in them.
pub fn render(
    context: &RequestContext,
    review: &TaskReview<'_>,
    parts: &[Part<'_>],
) -> Result<RenderedWork> {
    let diff = diff::parts(parts, "file")?;
    let is_whole = diff.is_some();
    let conflicts = review.conflicting_parts(&context.control)?;
    let markup = html! {
        @if !review.below.is_empty() {
            div.notice {
                p {
                    "Only its own work is shown. It is stacked on"
                    @for id in &review.below { " " a href={ "/review?task=" (id) } { (id) } }
                }
            }
        }
        (findings_section(&review.work.findings))
        @if let Some(project) = &review.project {
            (project::conflict_notice(project))
            (project::commits(project))
        }
        (diff_section(diff))
        @if !conflicts.is_empty() {
            section { h2 { "Both sides of each conflict" } }
            (diff_section(diff::parts(&conflicts, "conflict")?))
        }
        @if let Some(project) = &review.project { (project::words(project)) }
        @for preview in &review.previews { (target_preview(context, preview)) }
        @if !review.work.runs.is_empty() {
            section.card {
                h2 { "Its plans" }
                @for entry in &review.work.runs { (runs_entry(entry, context.config())) }
            }
        }
    };
    Ok(RenderedWork { markup, is_whole })
}

pub fn target_preview(context: &RequestContext, preview: &TargetPreview) -> Markup {
    let remark = preview.remark();
    html! {
        section.card {
            h2 { "Preview on " (preview.target) " " (pill(preview.word())) " " span.muted { (preview.task) } }
            @if !remark.is_empty() { p { (sentence(&remark)) } }
            @if !preview.output().is_empty() { (code_block(preview.output())) }
            @if preview.awaits_signature() && context.caller.is_operator() {
                p.actions { a.button href={ "/review?preview=" (preview.task) } { "Sign for the preview" } }
            }
        }
    }
}

/// The other ways to look at it.
pub fn links(context: &RequestContext, task: &TaskStatus) -> Markup {
    let id = &task.facts.id;
    let config = task.facts.config_of_runs(context.config());
    let has_app = config.is_some_and(|config| config.workspace.app.is_some());
    html! {
        div.actions {
            @if task.facts.head_before_last_revision().is_some() {
                a.button href={ "/tasks/" (id) "/changes" } { "Since the last revision" }
            }
            @if has_app && context.caller.is_operator() {
                (action_button("See it run", &format!("/api/v1/tasks/{id}/open")))
            }
        }
    }
}
