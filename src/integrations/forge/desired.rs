//! The state that each task's pull request should be in.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Result;
use jiff::Timestamp;

use super::page::{Page, write_page};
use crate::app::board::Board;
use crate::app::control_repo::ControlRepo;
use crate::app::review::PushedWork;
use crate::base::text::{self, fenced};
use crate::git::Repo;
use crate::model::names::TaskId;
use crate::model::task::Task;
use crate::model::task_facts::TaskFacts;
use crate::model::task_status::{State, TaskStatus};
use crate::store::mask::Mask;

pub struct DesiredPullRequest {
    pub id: TaskId,
    /// How many deleted tasks had that id before it.
    pub generation: usize,
    pub task: Option<Arc<Task>>,
    /// It is absent unless the task's work is on the remote and no run is adding to it.
    pub page: Option<Arc<Page>>,
    pub is_ready: bool,
    pub is_cancelled: bool,
    pub ended_at: Option<Timestamp>,
    pub landed: Option<Landed>,
}

pub struct Landed {
    pub run: usize,
    /// The comment that reports the landing on the pull request.
    pub comment: String,
    /// Whether the comment can no longer change.
    pub is_final: bool,
    /// Whether trunk has the branch's own commits, which it does not after a squash.
    pub is_merged: bool,
}

/// Each page as it was last written, since writing one reviews a whole branch.
#[derive(Default)]
pub struct Pages(HashMap<TaskId, CachedPage>);

struct CachedPage {
    /// A digest of what the page was made from.
    stamp: String,
    page: Arc<Page>,
}

impl Pages {
    /// For the tasks in review, and those whose pull requests are being followed.
    pub fn desired_pull_requests(
        &mut self,
        control: &ControlRepo,
        board: &Board,
        mask: &Mask,
        followed_ids: &[&str],
    ) -> Result<Vec<DesiredPullRequest>> {
        let mut tasks: Vec<&TaskStatus> = board.tasks.iter().collect();
        tasks.retain(|task| task.state == State::Review);
        for id in followed_ids {
            if let Some(task) = board.get(id)?
                && task.state != State::Review
            {
                tasks.push(task);
            }
        }

        let mut earlier_pages = std::mem::take(&mut self.0);
        let mut desired = Vec::new();
        for task in tasks {
            let facts = &task.facts;
            let pushed = pushed_work(&control.repo, facts)?;
            let is_latest_pushed = pushed.as_ref().is_some_and(|pushed| pushed.is_latest);
            if let Some(pushed) = pushed {
                let stamp = stamp_of_page(board, task, &pushed);
                let page = match earlier_pages.remove(&facts.id) {
                    Some(earlier) if earlier.stamp == stamp => Some(earlier.page),
                    _ if is_ready_for_a_page(&pushed) => {
                        let page = write_page(control, board, task, pushed, mask);
                        page.ok().map(Arc::new)
                    }
                    _ => None,
                };
                if let Some(page) = page {
                    self.0.insert(facts.id.clone(), CachedPage { stamp, page });
                }
            }
            desired.push(DesiredPullRequest {
                id: facts.id.clone(),
                generation: facts.generation(),
                task: facts.task.clone().ok(),
                page: self.0.get(&facts.id).map(|cached| cached.page.clone()),
                is_ready: task.state == State::Review && is_latest_pushed,
                is_cancelled: task.state.is_finished() && !facts.has_landed(),
                ended_at: facts.work_so_far().map(|(_, end)| end.at),
                landed: landed(control, board, task)?,
            });
        }
        Ok(desired)
    }
}

/// `None` if the remote does not have the task's branch, or a run is adding to it.
fn pushed_work<'a>(repo: &Repo, facts: &'a TaskFacts) -> Result<Option<PushedWork<'a>>> {
    if facts.open_run().is_none()
        && let Some(work) = &facts.work
        && let Some((run, _)) = facts.work_so_far()
        && let Some(head) = repo.remote_branch(&work.name)
    {
        return Ok(Some(PushedWork {
            run,
            head,
            is_latest: repo.contains(head, work.head)?,
        }));
    }
    Ok(None)
}

/// A run with findings is never pushed, so there is no push to wait for.
fn is_ready_for_a_page(pushed: &PushedWork<'_>) -> bool {
    let end = pushed.run.end.as_ref();
    pushed.is_latest || end.is_some_and(|end| !end.findings.is_empty())
}

fn stamp_of_page(board: &Board, task: &TaskStatus, pushed: &PushedWork<'_>) -> String {
    let opinion_has_ended = task.facts.opinion().map(|opinion| opinion.end.is_some());
    let mut previews = Vec::new();
    for name in board.trunk.approved.config.targets.keys() {
        if let Some(last) = board
            .record_of(name)
            .and_then(|record| record.previews.get(&task.facts.id))
        {
            previews.push((last, board.history_of(name).state()));
        }
    }
    text::digest([format!(
        "{} {} {} {} {opinion_has_ended:?} {previews:?} {}",
        pushed.head,
        board.trunk.approved.commit,
        task.reason_text(),
        pushed.run.number,
        task.facts.title()
    )])
}

impl DesiredPullRequest {
    /// Changes whenever there is something new to write.
    pub fn stamp(&self) -> String {
        let page = self
            .page
            .as_ref()
            .map(|page| text::digest([&page.title, &page.body]));
        let landed = self
            .landed
            .as_ref()
            .map(|landed| (landed.run, &landed.comment));
        format!(
            "{} {} {page:?} {} {} {landed:?}",
            self.id, self.generation, self.is_ready, self.is_cancelled
        )
    }
}

fn landed(control: &ControlRepo, board: &Board, task: &TaskStatus) -> Result<Option<Landed>> {
    let Some(landing) = &task.facts.landing else {
        return Ok(None);
    };
    let trunk = &board.trunk;
    let repo = &control.repo;
    let is_approved = repo.contains(trunk.approved.commit, landing.commit)?;
    let rest = match &task.facts.awaiting {
        Some(_) if !is_approved => {
            " Production awaits `agentlab approve --trunk`: merging runs nothing.".into()
        }
        None if !is_approved => " It runs nothing, and awaits `agentlab approve --trunk`.".into(),
        Some(awaiting) if awaiting.is_under_way() => {
            " It is approved, and production is to come.".into()
        }
        Some(awaiting) => format!(
            " It is approved, and needs you:\n\n{}",
            fenced("text", &awaiting.to_string())
        ),
        None if landing.brings.is_empty() => " It is approved.".into(),
        None => " It is approved, and nothing that it brings is left to run.".to_owned(),
    };
    Ok(Some(Landed {
        run: landing.run,
        comment: format!("This landed as {}.{}", landing.commit, rest.trim_end()),
        is_final: is_approved && landing.done,
        is_merged: repo.contains(trunk.head, landing.head)?,
    }))
}
