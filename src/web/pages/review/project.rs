//! What a review shows of a task's work in its project.

use anyhow::Result;
use maud::{Markup, html};

use super::diff_section;
use crate::app::projects::{ProjectReview, read_delivery_file};
use crate::base::text;
use crate::git::{Merge, Mirror};
use crate::model::names::Sha;
use crate::model::task_status::TaskStatus;
use crate::web::context::RequestContext;
use crate::web::pages::components::code_block;
use crate::web::pages::diff;

/// The work with no way to sign it: its commits, its diff and the words that go with it.
pub fn work(review: &ProjectReview) -> Result<Markup> {
    let project = &review.file.project;
    let diff = diff::files(
        diff::Source::project(&review.mirror, project),
        &review.work.changes,
        "project-file",
    )?;
    Ok(html! {
        (conflict_notice(review))
        section { h2 { "What it changes in " (project) } (commits(review)) }
        (diff_section(diff))
        (words(review))
    })
}

pub fn conflict_notice(review: &ProjectReview) -> Markup {
    html! {
        @if let Merge::Conflicts(paths) = &review.work.merge {
            div.notice.bad {
                p { "It conflicts with " (review.file.project) " in " code { (text::line(&paths.join(", "))) } }
            }
        }
    }
}

pub fn words(review: &ProjectReview) -> Markup {
    html! {
        section.card {
            h2 { "The words that go to " (review.file.project) " with it" }
            (code_block(&review.file.message()))
            @if let Some(sentence) = review.describe_answer() { p { (sentence) "." } }
        }
    }
}

/// The agents' own commits. The project gets them as one.
pub fn commits(review: &ProjectReview) -> Markup {
    let commits = &review.work.commits;
    html! {
        details {
            summary { (text::count(commits.len(), "commit")) " for " (review.task) }
            ul.plain {
                @for commit in commits {
                    li { code { (commit.id.short()) } " " (text::short(commit.subject(), 100)) }
                }
            }
        }
    }
}

/// The task's project as this machine last fetched it, if it has one and that can be read.
pub fn mirror(context: &RequestContext, task: &TaskStatus) -> Option<Mirror> {
    let project = task.facts.project.as_ref()?;
    context.control.mirror(context.config(), &project.name).ok()
}

/// How the code differs between two heads of the task's branch, which itself only names the code.
pub fn new_work(
    context: &RequestContext,
    task: &TaskStatus,
    seen: Sha,
    current: Sha,
) -> Result<Markup> {
    let (Some(mirror), Some(project)) = (mirror(context, task), &task.facts.project) else {
        return Ok(html! {});
    };
    let old = work_named_by(context, task, seen)?;
    let new = work_named_by(context, task, current)?;
    if old == new {
        return Ok(html! {});
    }
    let difference = match (old, new) {
        (Some(old), Some(new)) if mirror.has_commit(old) && mirror.has_commit(new) => {
            let changes = mirror.changes(mirror.tree_of(old)?, mirror.tree_of(new)?)?;
            diff_section(diff::files(
                diff::Source::project(&mirror, &project.name),
                &changes,
                "project-file",
            )?)
        }
        _ => html! { p { "Read all of it: it cannot be compared with what you saw." } },
    };
    Ok(html! { h2 { "New in its code" } (difference) })
}

fn work_named_by(context: &RequestContext, task: &TaskStatus, head: Sha) -> Result<Option<Sha>> {
    let repo = &context.control.repo;
    if !repo.has_commit(head) {
        return Ok(None);
    }
    let facts = &task.facts;
    let file = read_delivery_file(repo, repo.tree_of(head)?, &facts.id, facts.generation())?;
    Ok(file.and_then(Result::ok).map(|file| file.work))
}
