//! Who approved what, and what ran.

use std::collections::{BTreeSet, HashMap};

use anyhow::Result;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::approvals::Signed;
use super::production::Blocks;
use super::{Execution, VERSION};
use crate::app::board::Board;
use crate::app::control_repo::ControlRepo;
use crate::app::index::landed_commits;
use crate::gate::Approved;
use crate::git::{Change, Repo};
use crate::model::names::{Name, RepoPath, Sha, TaskId};
use crate::model::records::Tampering;
use crate::store::index::Selection;

#[derive(Serialize, JsonSchema)]
pub struct Audit {
    version: u32,
    root: Sha,
    pub approvals: Vec<Audited>,
    /// The changes to the ledger that no daemon made, oldest first.
    pub tampering: Vec<Tampering>,
}

#[derive(Serialize, JsonSchema)]
pub struct Audited {
    #[serde(flatten)]
    pub signed: Signed,
    pub subject: String,
    pub tasks: BTreeSet<TaskId>,
    /// The files of the control repo that differ from the approval before it.
    pub files: Vec<RepoPath>,
    /// The subject of each commit that it covers, oldest first.
    pub subjects: Vec<String>,
    pub executions: Vec<Ran>,
}

/// Narrows an audit. Case does not matter.
#[derive(Clone, Default, clap::Args, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct AuditSearch {
    /// Only approvals that changed a file whose path has this in it
    #[arg(long, value_name = "PATH")]
    pub file: Option<String>,
    /// Only approvals that have each of these words in a subject, a task's id or the signer's address
    #[arg(long, value_name = "WORDS")]
    pub find: Option<String>,
}

/// An execution, with its exact code.
#[derive(Serialize, JsonSchema)]
pub struct Ran {
    #[serde(flatten)]
    pub execution: Execution,
    #[serde(flatten)]
    blocks: Blocks,
}

/// For each commit of a task's work, the tasks that it belongs to.
type TasksByCommit = HashMap<Sha, Vec<TaskId>>;

impl Audit {
    /// Covers the approvals that `is_wanted` picks. It is given each one's position in the chain.
    pub fn of(
        control: &ControlRepo,
        board: &Board,
        is_wanted: impl Fn(usize, &Approved) -> bool,
    ) -> Result<Self> {
        let tasks_by_commit = tasks_by_commit(board)?;
        let mut executions = HashMap::<Sha, Vec<_>>::new();
        for execution in &board.executions {
            let approval = execution.approval.commit;
            executions.entry(approval).or_default().push(execution);
        }
        let mut approvals = Vec::new();
        for (position, approval) in control.chain.approvals().iter().enumerate() {
            if !is_wanted(position, approval) {
                continue;
            }
            let started = executions.remove(&approval.commit).unwrap_or_default();
            let started = started.into_iter().map(|execution| Ran {
                execution: Execution::of(execution),
                blocks: Blocks::of(&execution.entry),
            });
            let commits = covered_commits(&control.repo, approval)?;
            let changes = changes_of(&control.repo, approval)?;
            let mut audited = Audited {
                signed: Signed::of(&control.chain, approval),
                subject: approval.subject.clone(),
                tasks: tasks_with(&commits, &tasks_by_commit),
                files: changes.into_iter().map(|change| change.path).collect(),
                subjects: subjects_of(&control.repo, &commits, approval)?,
                executions: started.collect(),
            };
            if let Some(view) = &board.client_view {
                audited.keep_only(&view.client, approval);
                if audited.is_empty() {
                    continue;
                }
            }
            approvals.push(audited);
        }
        let mut tampering = board.tampering.clone();
        tampering.sort_by_key(|tampering| tampering.noticed_at);
        Ok(Self {
            tampering,
            version: VERSION,
            root: control.chain.root().commit,
            approvals,
        })
    }
}

impl Audited {
    /// Its tasks and executions come from the board, which has only the client's.
    fn keep_only(&mut self, client: &Name, approval: &Approved) {
        let is_theirs = |name: &Name| {
            let project = approval.config.project(name);
            project.is_some_and(|project| project.client.as_ref() == Some(client))
        };
        let lines = &mut self.signed.projects;
        lines.lands.retain(|line| is_theirs(&line.project));
        lines.builds.retain(|line| is_theirs(&line.project));
        lines.deploys.retain(|line| is_theirs(&line.project));
        self.signed.skips.clear();
        self.files.clear();
        self.subjects.clear();
        self.subject = "Approval".into();
    }

    fn is_empty(&self) -> bool {
        self.tasks.is_empty() && self.executions.is_empty() && self.signed.projects.is_empty()
    }
}

fn tasks_by_commit(board: &Board) -> Result<TasksByCommit> {
    let mut commits_by_task = board
        .archive
        .pick(Selection::All, |row| Some((row.id, row.finished?.commits)))?;
    for task in &board.tasks {
        commits_by_task.push((task.facts.id.clone(), landed_commits(&task.facts)));
    }
    let mut tasks = TasksByCommit::new();
    for (id, commits) in commits_by_task {
        for commit in commits {
            tasks.entry(commit).or_default().push(id.clone());
        }
    }
    Ok(tasks)
}

/// What an approval changed in the control repo. The root has nothing to be compared with.
pub fn changes_of(repo: &Repo, approval: &Approved) -> Result<Vec<Change>> {
    match approval.since.first() {
        Some(earlier) => repo.changes(repo.tree_of(*earlier)?, approval.tree),
        None => Ok(Vec::new()),
    }
}

fn covered_commits(repo: &Repo, approval: &Approved) -> Result<Vec<Sha>> {
    let is_root = approval.since.is_empty();
    if is_root {
        return Ok(Vec::new());
    }
    repo.commits(approval.commit, &approval.since)
}

fn tasks_with(commits: &[Sha], tasks_by_commit: &TasksByCommit) -> BTreeSet<TaskId> {
    let tasks = commits
        .iter()
        .filter_map(|commit| tasks_by_commit.get(commit));
    tasks.flatten().cloned().collect()
}

fn subjects_of(repo: &Repo, commits: &[Sha], approval: &Approved) -> Result<Vec<String>> {
    let others = commits.iter().filter(|commit| **commit != approval.commit);
    others
        .map(|commit| Ok(repo.commit(*commit)?.subject().to_owned()))
        .collect()
}

impl AuditSearch {
    pub fn is_empty(&self) -> bool {
        lower(self.file.as_deref()).is_empty() && lower(self.find.as_deref()).is_empty()
    }

    pub fn admits_path(&self, path: &str) -> bool {
        let wanted = lower(self.file.as_deref());
        // A shell completes a path from the folder that it is in.
        let wanted = wanted.trim_start_matches("./").trim_start_matches("../");
        path.to_lowercase().contains(wanted)
    }

    pub fn admits(&self, approval: &Audited) -> bool {
        let has_file = lower(self.file.as_deref()).is_empty()
            || approval.files.iter().any(|path| self.admits_path(path));
        let mut texts = vec![&*approval.subject, &*approval.signed.signer];
        texts.extend(approval.subjects.iter().map(String::as_str));
        texts.extend(approval.tasks.iter().map(|id| &**id));
        let text = texts.join("\n").to_lowercase();
        let words = lower(self.find.as_deref());
        has_file && words.split_whitespace().all(|word| text.contains(word))
    }
}

fn lower(text: Option<&str>) -> String {
    text.unwrap_or_default().trim().to_lowercase()
}
