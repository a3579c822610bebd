//! What is shown once trunk, the branch or its project has moved from where a review found it.

use std::collections::HashSet;
use std::sync::Arc;

use anyhow::Result;
use maud::{Markup, html};

use super::{batch, diff_section, has_choices, project, review_address, without_choices};
use crate::app::approve;
use crate::app::review::inbox::head_of;
use crate::base::text;
use crate::gate::Approved;
use crate::gate::trailers::SINCE;
use crate::model::names::{RepoPath, Sha};
use crate::model::task_status::{State, TaskStatus};
use crate::web::api::approvals::{PreviewInput, already_approved};
use crate::web::context::RequestContext;
use crate::web::pages::components::address_with_query;
use crate::web::pages::{Page, Tab, diff};

/// The commits that a review is made from.
#[derive(PartialEq)]
pub(super) struct Heads {
    pub trunk: Sha,
    pub branch: Option<Sha>,
    /// The head of the task's project, while there is work to sign for it.
    pub project: Option<Sha>,
    /// In a review of several tasks, the head of each.
    pub batch: Vec<Sha>,
}

impl Heads {
    pub fn current(
        context: &RequestContext,
        input: &PreviewInput,
        task: Option<&TaskStatus>,
    ) -> Self {
        let work = task.and_then(|task| task.facts.work.as_ref());
        let mut mirror = None;
        if let Some(task) = task
            && (work.is_some() || task.state == State::Review)
        {
            mirror = project::mirror(context, task);
        }
        Self {
            trunk: context.board.trunk.head,
            branch: work.map(|work| work.head),
            project: mirror.map(|mirror| mirror.head),
            batch: input
                .tasks
                .iter()
                .filter_map(|id| head_of(context.board.in_memory(id)?))
                .collect(),
        }
    }

    /// Returns `None` for a fresh review, whose address names none.
    pub fn named_by(input: &PreviewInput) -> Option<Self> {
        Some(Self {
            trunk: input.trunk?,
            branch: input.head,
            project: input.base,
            batch: input.heads.clone(),
        })
    }

    /// Other tasks may come and go meanwhile, since their files need no approval.
    pub fn is_outdated(
        &self,
        context: &RequestContext,
        input: &PreviewInput,
        current: &Self,
    ) -> Result<bool> {
        if self.branch != current.branch
            || self.project != current.project
            || self.batch != current.batch
        {
            return Ok(true);
        }
        let Some(task_files) = self.task_files_changed_up_to(context, current.trunk)? else {
            return Ok(true);
        };
        let ids = input.tasks.iter().chain(&input.task);
        let mut own_files = ids.filter_map(|id| context.board.in_memory(id)?.facts.path.as_ref());
        let has_seen_latest_approval = context
            .control
            .repo
            .contains(self.trunk, context.board.trunk.approved.commit)?;
        Ok(self.trunk != current.trunk
            && (!has_seen_latest_approval || own_files.any(|path| task_files.contains(path))))
    }

    /// Returns `None` if anything but task files has changed from its trunk to that commit.
    fn task_files_changed_up_to(
        &self,
        context: &RequestContext,
        later: Sha,
    ) -> Result<Option<Vec<RepoPath>>> {
        let repo = &context.control.repo;
        if !repo.has_commit(self.trunk) || !repo.contains(later, self.trunk)? {
            return Ok(None);
        }
        let mut paths = Vec::new();
        for change in repo.changes(repo.tree_of(self.trunk)?, repo.tree_of(later)?)? {
            if !context.board.trunk.approved.needs_no_approval(&change) {
                return Ok(None);
            }
            paths.push(change.path);
        }
        Ok(Some(paths))
    }

    /// Finds the approval that was made from these commits.
    fn find_approval(&self, context: &RequestContext) -> Result<Option<Arc<Approved>>> {
        let branches: HashSet<&Sha> = self.branch.iter().chain(&self.batch).collect();
        let repo = &context.control.repo;
        approve::find_recent_approval(&context.control, &context.board.trunk, |commit| {
            let Some((&trunk, merged)) = commit.parents.split_first() else {
                return false;
            };
            let follows_what_was_seen = commit.trailers(SINCE).iter().all(|since| {
                since
                    .parse()
                    .is_ok_and(|since| repo.contains(self.trunk, since).unwrap_or(false))
            });
            merged.iter().collect::<HashSet<_>>() == branches
                && (trunk == self.trunk
                    || follows_what_was_seen
                        && matches!(self.task_files_changed_up_to(context, trunk), Ok(Some(_))))
        })
    }

    /// What has moved, as the subject of a sentence.
    fn describe_move(
        &self,
        context: &RequestContext,
        input: &PreviewInput,
        current: &Self,
    ) -> String {
        for (id, seen) in input.tasks.iter().zip(&self.batch) {
            if context.board.in_memory(id).and_then(head_of) != Some(*seen) {
                return format!("The work of {id}");
            }
        }
        if current.branch != self.branch {
            "The branch".into()
        } else if current.project != self.project {
            "The project".into()
        } else {
            context.board.trunk.name.clone()
        }
    }
}

/// An open review loads this in place of itself, so that only its warning is ever updated.
pub fn poll(context: &RequestContext, input: PreviewInput) -> Result<Page> {
    // A task that has gone counts as a branch that has moved.
    let id = input.task.as_deref();
    let task = id.and_then(|id| context.board.find_exactly(id).ok());
    let current = Heads::current(context, &input, task);
    let warning = match Heads::named_by(&input) {
        Some(seen) if seen.is_outdated(context, &input, &current)? => {
            warning(context, &input, &seen, &current)?
        }
        _ => html! {},
    };
    let content = html! { (live_region(&input, warning)) (batch::checks_region(context, &input)?) };
    Ok(Page::new(context, Tab::Board, "Review", content))
}

pub(super) fn live_region(input: &PreviewInput, warning: Markup) -> Markup {
    let poll_address = address_with_query("/review/moved", input);
    html! { div.live.sticky #moved data-from=(poll_address) { (warning) } }
}

fn warning(
    context: &RequestContext,
    input: &PreviewInput,
    seen: &Heads,
    current: &Heads,
) -> Result<Markup> {
    if let Some(approval) = seen.find_approval(context)? {
        return Ok(approved_notice(&approval));
    }
    Ok(html! {
        div.notice.bad role="alert" {
            p {
                (text::line(&seen.describe_move(context, input, current)))
                " has moved since this page was loaded, so it cannot be signed. "
                a href=(review_address(input)) { "See what is new" }
            }
            a.button href=(fresh_review_address(context, input, seen)?) { "Load it again" }
        }
    })
}

/// What an old review's address shows in place of a diff and a button.
pub(super) fn page(
    context: &RequestContext,
    input: &PreviewInput,
    seen: &Heads,
    current: &Heads,
) -> Result<Page> {
    let trunk_name = &context.board.trunk.name;
    let content = match seen.find_approval(context)? {
        Some(approval) => html! {
            div.heading { h1 { "It is approved" } }
            (approved_notice(&approval))
        },
        None => html! {
            div.heading { h1 { "It has moved" } }
            div.notice.bad role="alert" {
                p {
                    @if !input.tasks.is_empty() {
                        (text::line(&seen.describe_move(context, input, current))) " has moved. "
                    }
                    "This is what is new since you read the review. "
                    "Nothing can be signed until you have read it again."
                }
                a.button href=(fresh_review_address(context, input, seen)?) { "Read it again" }
            }
            (new_in_project(context, input, seen, current)?)
            (new_on_branch(context, "the branch", seen.branch, current.branch)?)
            (new_on_branch(context, trunk_name, Some(seen.trunk), Some(current.trunk))?)
        },
    };
    Ok(Page::new(context, Tab::Board, "Review", content))
}

fn new_in_project(
    context: &RequestContext,
    input: &PreviewInput,
    seen: &Heads,
    current: &Heads,
) -> Result<Markup> {
    let Some(id) = &input.task else {
        return Ok(html! {});
    };
    let task = context.board.find_exactly(id)?;
    Ok(html! {
        @if let (Some(old), Some(new)) = (seen.project, current.project) {
            @if old != new {
                p {
                    "The project has moved from " code { (old.short()) } " to "
                    code { (new.short()) } ", so its commit would be made on another base."
                }
            }
        }
        @if let (Some(old), Some(new)) = (seen.branch, current.branch) {
            (project::new_work(context, task, old, new)?)
        }
    })
}

fn new_on_branch(
    context: &RequestContext,
    branch: &str,
    seen: Option<Sha>,
    current: Option<Sha>,
) -> Result<Markup> {
    if seen == current {
        return Ok(html! {});
    }
    let repo = &context.control.repo;
    let difference = match (seen, current) {
        (Some(seen), Some(current)) if repo.has_commit(seen) => {
            let changes = repo.changes(repo.tree_of(seen)?, repo.tree_of(current)?)?;
            diff_section(diff::files(
                diff::Source::control(context),
                &changes,
                &format!("file-of-{}", current.short()),
            )?)
        }
        (_, Some(_)) => html! { p { "Read all of it: it cannot be compared with what you saw." } },
        (_, None) => html! { p { "It has landed, or is gone." } },
    };
    Ok(html! {
        h2 { "New on " (text::line(branch)) }
        (difference)
    })
}

fn approved_notice(approval: &Approved) -> Markup {
    html! {
        div.notice role="status" {
            p { (text::line(&already_approved(approval))) "." }
            a.button href="/production" { "See what it runs" }
        }
    }
}

/// The address of the same review as things are now.
fn fresh_review_address(
    context: &RequestContext,
    input: &PreviewInput,
    seen: &Heads,
) -> Result<String> {
    if input.unseen {
        return Ok("/inbox".into());
    }
    let fresh = PreviewInput {
        heads: Vec::new(),
        checks: None,
        trunk: None,
        head: None,
        base: None,
        ..input.clone()
    };
    // The reader's choices are dropped if an approval made since may have run what was chosen, or
    // if the new diff no longer has what was skipped.
    let repo = &context.control.repo;
    let latest_approval = context.board.trunk.approved.commit;
    let has_seen_latest_approval =
        repo.has_commit(seen.trunk) && repo.contains(seen.trunk, latest_approval)?;
    if has_choices(&fresh) && has_seen_latest_approval && fresh.preview(context).is_ok() {
        Ok(review_address(&fresh))
    } else {
        Ok(review_address(&without_choices(&fresh)))
    }
}
