//! The commits that were signed for a client's projects, and what became of them.

use std::collections::BTreeMap;

use anyhow::Result;
use jiff::Timestamp;

use crate::app::board::Board;
use crate::app::control_repo::ControlRepo;
use crate::app::projects::landed_file;
use crate::gate::{Approved, Lands};
use crate::model::calendar::TimeRange;
use crate::model::delivery::SignedCommit;
use crate::model::names::{Name, TaskId};
use crate::model::records::{PullRequest, PushOutcome, Pushed};
use crate::model::task_status::{State, TaskStatus};

/// One signed commit, with its words as its approval has them.
#[derive(Clone)]
pub struct SignedVersion {
    task: TaskId,
    generation: usize,
    project: Name,
    pub commit: SignedCommit,
    pub title: String,
    pub description: String,
    pub approved_at: Timestamp,
    pub approved_by: String,
}

/// One pull request or one merge.
pub struct Change {
    pub project: Name,
    /// The first commit, and then each revision that was added to it. There is at least one.
    pub versions: Vec<SignedVersion>,
    pub state: ChangeState,
    pub pull_request: Option<PullRequest>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ChangeState {
    /// The ledger has no record of its push.
    Approved,
    /// It is with the client, on a branch of its own.
    Open,
    /// It was pushed, and its task has since been closed by hand, so nobody follows it.
    Delivered,
    Merged(Timestamp),
    Closed(Timestamp),
}

/// All that was ever signed for the client, in the order of approval.
pub fn signed_for(control: &ControlRepo, client: &Name) -> Result<Vec<SignedVersion>> {
    let mut versions = Vec::new();
    for approval in control.chain.approvals() {
        for line in &approval.projects.lands {
            let project = approval.config.project(&line.project);
            if project.is_some_and(|project| project.client.as_ref() == Some(client)) {
                versions.extend(SignedVersion::find(control, approval, line)?);
            }
        }
    }
    Ok(versions)
}

impl SignedVersion {
    /// `None` if no delivery file stands for the line. The daemon pushes nothing for such a line.
    fn find(control: &ControlRepo, approval: &Approved, line: &Lands) -> Result<Option<Self>> {
        let found = landed_file(control, approval, &line.project, line.result)?;
        let Some((task, file)) = found else {
            return Ok(None);
        };
        Ok(file.signed.map(|commit| Self {
            task,
            generation: file.generation,
            project: file.project,
            commit,
            title: file.title,
            description: file.description,
            approved_at: approval.at,
            approved_by: approval.signer.principal.clone(),
        }))
    }

    /// Whether it goes on a pull request that was open already.
    fn is_revision(&self) -> bool {
        !self.commit.is_new_branch && !self.commit.is_merge()
    }
}

/// The changes that were approved or merged in the period.
pub fn during(
    board: &Board,
    signed: &[SignedVersion],
    period: TimeRange,
    left_out: &mut Vec<String>,
) -> Result<Vec<Change>> {
    let mut by_task = BTreeMap::<_, Vec<&SignedVersion>>::new();
    for version in signed {
        let versions = by_task.entry((&*version.task, version.generation));
        let versions = versions.or_default();
        // A commit that is signed a second time is still one commit.
        versions.retain(|earlier| earlier.commit.result != version.commit.result);
        versions.push(version);
    }
    let mut ids: Vec<&str> = by_task.keys().map(|(id, _)| *id).collect();
    ids.dedup();
    board.archive.load(&ids)?;

    let mut changes = Vec::new();
    for ((id, _generation), versions) in by_task {
        let task = board.get(id)?;
        let mut of_task = Vec::new();
        for (position, version) in versions.iter().enumerate() {
            let is_last = position + 1 == versions.len();
            if let Some(cause) = why_never_delivered(task, version, is_last) {
                if period.contains(version.approved_at) {
                    let commit = version.commit.result.short();
                    left_out.push(format!("{commit} of {id}, which {cause}"));
                }
                continue;
            }
            add_version(&mut of_task, version, task);
        }
        changes.append(&mut of_task);
    }

    for change in &mut changes {
        let versions = &mut change.versions;
        versions.retain(|version| version.approved_at < period.end);
    }
    changes.retain(|change| {
        !change.versions.is_empty()
            && (change.was_approved_during(period) || change.was_merged_during(period))
    });
    changes.sort_by_key(|change| (change.project.clone(), change.versions[0].approved_at));
    Ok(changes)
}

fn push_of<'a>(task: Option<&'a TaskStatus>, version: &SignedVersion) -> Option<&'a Pushed> {
    let mut pushes = task?.facts.record.as_ref()?.pushes();
    pushes.find(|pushed| pushed.commit == version.commit.result)
}

/// Why a commit that was signed has not reached the client and never will, if that is known.
fn why_never_delivered(
    task: Option<&TaskStatus>,
    version: &SignedVersion,
    is_last: bool,
) -> Option<&'static str> {
    if push_of(task, version).is_some() {
        return None;
    }
    let task = task.filter(|task| task.facts.record.is_some())?;
    let delivery = task.facts.delivery();
    let recorded = delivery.filter(|delivery| delivery.result == version.commit.result);
    if !is_last {
        Some("was replaced before it was pushed")
    } else if recorded.is_some_and(|delivery| delivery.is_outdated) {
        Some("was not pushed, and needs a signature again")
    } else if task.state == State::Cancelled || task.facts.generation() != version.generation {
        Some("was cancelled before it was pushed")
    } else {
        None
    }
}

/// `changes` are those of the version's own task.
fn add_version(changes: &mut Vec<Change>, version: &SignedVersion, task: Option<&TaskStatus>) {
    if !version.is_revision() || changes.is_empty() {
        changes.push(Change {
            project: version.project.clone(),
            versions: Vec::new(),
            state: ChangeState::Approved,
            pull_request: None,
        });
    }
    let Some(change) = changes.last_mut() else {
        return;
    };
    change.versions.push(version.clone());
    if let Some(pushed) = push_of(task, version) {
        let is_followed = task.is_some_and(|task| {
            !task.state.is_finished() && task.facts.generation() == version.generation
        });
        change.pull_request.clone_from(&pushed.pull_request);
        change.state = match pushed.outcome {
            PushOutcome::Open if is_followed => ChangeState::Open,
            PushOutcome::Open => ChangeState::Delivered,
            PushOutcome::Merged => ChangeState::Merged(pushed.at),
            PushOutcome::Closed => ChangeState::Closed(pushed.at),
        };
    }
}

impl Change {
    pub fn was_approved_during(&self, period: TimeRange) -> bool {
        let mut versions = self.versions.iter();
        versions.any(|version| period.contains(version.approved_at))
    }

    pub fn was_merged_during(&self, period: TimeRange) -> bool {
        matches!(self.state, ChangeState::Merged(at) if period.contains(at))
    }
}
