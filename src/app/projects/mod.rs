//! Work in projects: repos other than the control repo, which get nothing until it is signed.
//!
//! A project's task has a branch in the control repo, like any task. That holds its handoff, its
//! plan and a [`DeliveryFile`], which names the agents' commits in the project's [`Mirror`].

pub mod add;
pub mod deliver;
mod environment;
pub mod guess_forge;
mod review;
mod signed;
pub mod stack;
mod start;

use anyhow::{Context, Result, anyhow};

use crate::app::board::Trunk;
use crate::app::control_repo::ControlRepo;
use crate::base::problem::refuse;
use crate::gate::Chain;
use crate::gate::policy::ProjectRange;
use crate::git::{Mirror, Repo};
use crate::model::config::Config;
use crate::model::delivery::DeliveryFile;
use crate::model::layout;
use crate::model::names::{Name, Sha, TaskId};
use crate::model::records::{PushOutcome, Pushed};
use crate::model::task_facts::TaskFacts;

pub use self::environment::{Environment, sources};
pub use self::review::ProjectReview;
pub use self::signed::{SignedDelivery, delivery_wait, landed_file};
pub use self::start::ProjectStart;

impl ControlRepo {
    /// A project's mirror as it was last fetched.
    pub fn mirror(&self, config: &Config, project: &Name) -> Result<Mirror> {
        let settings = config.require_project(project)?;
        Mirror::open(&self.repo, project, settings).with_context(|| project.to_string())
    }

    pub fn fetch_project(&self, config: &Config, project: &Name) -> Result<Mirror> {
        let settings = config.require_project(project)?;
        Mirror::fetch(&self.repo, project, settings).with_context(|| project.to_string())
    }
}

/// A task's delivery file in a tree of the control repo. The inner error is the file's own fault.
///
/// A file that a deleted task with the same id has left does not count.
pub fn read_delivery_file(
    repo: &Repo,
    tree: Sha,
    task: &TaskId,
    generation: usize,
) -> Result<Option<Result<DeliveryFile, String>>> {
    let path = layout::delivery(task);
    let Some(entry) = repo.entry(tree, &path)?.filter(|entry| entry.is_regular()) else {
        return Ok(None);
    };
    Ok(match repo.parse(entry.id, DeliveryFile::parse)? {
        Ok(file) if file.generation != generation => None,
        Ok(file) => Some(Ok(file)),
        Err(fault) => Some(Err(fault.at(&path))),
    })
}

/// The delivery file on the task's branch, or on trunk once that has landed.
pub fn current_file(repo: &Repo, trunk: &Trunk, facts: &TaskFacts) -> Result<Option<DeliveryFile>> {
    let Some(project) = &facts.project else {
        return Ok(None);
    };
    let tree = match (&facts.work, &facts.landing) {
        (Some(work), _) => repo.tree_of(work.head)?,
        (None, Some(_)) => trunk.tree,
        (None, None) => return Ok(None),
    };
    let Some(file) = read_delivery_file(repo, tree, &facts.id, facts.generation())? else {
        return Ok(None);
    };
    let file = file.map_err(|fault| anyhow!(fault))?;
    if file.project != project.name {
        let path = layout::delivery(&facts.id);
        let name = &project.name;
        refuse!(
            "{path} is for another project than its task",
            "give it `project: {name}` again"
        );
    }
    Ok(Some(file))
}

/// What the project's remote has of a task, as far as an approval bears the ledger out.
pub fn signed_push<'a>(chain: &Chain, facts: &'a TaskFacts) -> Option<&'a Pushed> {
    let project = &facts.project.as_ref()?.name;
    let pushed = facts.pushed()?;
    chain.has_landed(project, pushed.commit).then_some(pushed)
}

/// Where a task's work stands against its project as that was last fetched.
#[derive(Clone, Copy)]
pub struct Position {
    pub range: ProjectRange,
    /// Whether the work goes on the task's open pull request.
    pub is_follow_up: bool,
    /// The project's history has been rewritten, and no longer has the work's base.
    pub is_base_gone: bool,
    /// The work is stacked on code that the project does not have yet. `range` is as if it had.
    pub lacks_work_below: bool,
}

impl Position {
    /// The mirror must have the work.
    pub fn of(mirror: &Mirror, file: &DeliveryFile, pushed: Option<&Pushed>) -> Result<Self> {
        let open_tip = open_tip(mirror, pushed);
        let is_merged = pushed.is_some_and(|pushed| pushed.outcome == PushOutcome::Merged);
        let mut base = file.base;
        let mut awaited_head = None;
        let revised_work = work_pushed_during(mirror, file, pushed)?;
        let is_stacked_anew = file.below.is_some() && revised_work.is_none();
        if open_tip.is_none() && (!is_merged || is_stacked_anew) {
            // Any pull request that it follows was closed, so the work of that is offered again.
            base = stack::own_base(mirror, file.fork, file.below)?;
            awaited_head = stack::awaited_head(mirror, file)?;
        } else if let Some(revised_work) = revised_work {
            base = revised_work;
        }
        let head = awaited_head.unwrap_or(mirror.head);
        Ok(Self {
            range: ProjectRange {
                head,
                base,
                work: file.work,
                onto: open_tip.unwrap_or(head),
            },
            lacks_work_below: awaited_head.is_some(),
            is_follow_up: open_tip.is_some(),
            is_base_gone: open_tip.is_none() && !mirror.contains(mirror.head, file.fork)?,
        })
    }
}

/// The work that a revision began on, if that has been pushed since.
fn work_pushed_during(
    mirror: &Mirror,
    revision: &DeliveryFile,
    pushed: Option<&Pushed>,
) -> Result<Option<Sha>> {
    if let Some(pushed) = pushed
        && revision.base == revision.fork
        && mirror.contains(revision.work, pushed.work)?
    {
        return Ok(Some(pushed.work));
    }
    Ok(None)
}

/// The tip of the branch that was pushed for a task, while the project has yet to merge it.
fn open_tip(mirror: &Mirror, pushed: Option<&Pushed>) -> Option<Sha> {
    let pushed = pushed?;
    if pushed.outcome != PushOutcome::Open || pushed.branch == *mirror.branch {
        return None;
    }
    mirror.tip(&pushed.branch)
}
