//! What a task's runs made that its branch does not hold, and how to get it. No I/O.

use schemars::JsonSchema;
use serde::Serialize;

use crate::base::text;
use crate::model::records::{LeftOut, Run};
use crate::model::task_facts::TaskFacts;
use crate::protocol::message::{Leftover, LeftoverKind};

/// What one run made that is not on the branch.
#[derive(Clone, Serialize, JsonSchema)]
pub struct LeftBehind {
    pub run: usize,
    pub items: Vec<LeftItem>,
    /// How many more leftovers there are than `items` lists.
    pub unnamed: usize,
    /// The folder in the workspace where the leftovers are kept.
    pub folder: Option<String>,
}

#[derive(Clone, Serialize, JsonSchema)]
pub struct LeftItem {
    pub kind: LeftoverKind,
    pub name: String,
    /// What it is, in words.
    pub description: String,
    /// A command that prints it. There is none for what was not kept.
    pub command: Option<String>,
}

impl TaskFacts {
    /// The runs since the last landing, or all of them if there has been none since.
    ///
    /// Each counts, since a later run does not bring back what an earlier one left.
    fn runs_under_review(&self) -> &[Run] {
        let landed = self.landing.as_ref().map_or(0, |landing| landing.run);
        if landed < self.runs().len() {
            &self.runs()[landed..]
        } else {
            self.runs()
        }
    }

    /// Ignored files are too common to count, and the branch has the files of rewritten commits.
    pub fn has_work_off_branch(&self) -> bool {
        let counts = |item: &Leftover| {
            !matches!(
                item.kind,
                LeftoverKind::Ignored | LeftoverKind::RewrittenCommits
            )
        };
        let mut ends = self.runs_under_review().iter().flat_map(|run| &run.end);
        ends.any(|end| end.left_out.has_undone_deletion() || end.left_out.work().any(counts))
    }

    pub fn left_behind(&self) -> Vec<LeftBehind> {
        self.runs_under_review()
            .iter()
            .filter_map(LeftBehind::of)
            .collect()
    }
}

impl LeftBehind {
    pub fn of(run: &Run) -> Option<Self> {
        let left_out = &run.end.as_ref()?.left_out;
        if left_out.items.is_empty() {
            return None;
        }
        let items: Vec<LeftItem> = left_out
            .items
            .iter()
            .map(|leftover| LeftItem::of(run, left_out, leftover))
            .collect();
        let is_all_gone = left_out.is_removed && items.iter().all(|item| item.command.is_none());
        let folder = if is_all_gone {
            None
        } else {
            left_out.folder.clone()
        };
        Some(Self {
            run: run.number,
            items,
            unnamed: left_out.unnamed,
            folder,
        })
    }

    pub fn title(&self) -> String {
        let mut title = format!("Not on the branch, from run {}", self.run);
        if let Some(folder) = &self.folder {
            title += &format!(", kept in {folder}");
        }
        text::line(&title)
    }
}

/// How much of a leftover the workspace still has.
#[derive(Clone, Copy)]
enum Retention {
    Kept,
    NeverKept,
    /// The branch has all that the agent wrote, so there is nothing to keep.
    OnBranch,
    /// Its files were removed to make room, and any commits in it were not.
    OnlyCommits,
    Removed,
}

impl Retention {
    fn of(kind: LeftoverKind, left_out: &LeftOut) -> Self {
        match kind {
            LeftoverKind::SpecialFile | LeftoverKind::UndoneDeletion => Self::NeverKept,
            LeftoverKind::BlindWrite => Self::OnBranch,
            LeftoverKind::Cache if !left_out.is_whole_clone => Self::NeverKept,
            _ if !left_out.is_removed => Self::Kept,
            // Making room never removes what git holds.
            LeftoverKind::Commits
            | LeftoverKind::RewrittenCommits
            | LeftoverKind::Stash
            | LeftoverKind::Tag => Self::Kept,
            LeftoverKind::NestedRepo
            | LeftoverKind::SubmoduleCommits
            | LeftoverKind::AllWork
            | LeftoverKind::Unlisted => Self::OnlyCommits,
            _ => Self::Removed,
        }
    }
}

impl LeftItem {
    fn of(run: &Run, left_out: &LeftOut, leftover: &Leftover) -> Self {
        let retention = Retention::of(leftover.kind, left_out);
        let remark = match retention {
            Retention::Kept | Retention::OnBranch => "",
            Retention::NeverKept => "; not kept",
            Retention::OnlyCommits => {
                "; all but its commits has since been removed, to stay within `workspace.disk`"
            }
            Retention::Removed => "; since removed, to stay within `workspace.disk`",
        };
        let command = match (&left_out.folder, retention) {
            (Some(folder), Retention::Kept | Retention::OnlyCommits) => {
                command_to_print(run, folder, leftover)
            }
            _ => None,
        };
        Self {
            kind: leftover.kind,
            name: leftover.name.clone(),
            description: describe(leftover) + remark,
            command,
        }
    }
}

fn describe(leftover: &Leftover) -> String {
    let what = match leftover.kind {
        LeftoverKind::AllWork => {
            return "all of the run's work, which could not be imported".into();
        }
        LeftoverKind::Unlisted => return "what the run left beside its commits".into(),
        LeftoverKind::Output => return "its output folder, which could not all be fetched".into(),
        LeftoverKind::Commits => "commits that the task's branch does not have",
        LeftoverKind::Stash => "a stash",
        LeftoverKind::Tag => "a tag",
        LeftoverKind::UntriedFile => "left out along with many files that git would not store",
        LeftoverKind::SubmoduleFile => "in a submodule, whose files a branch cannot hold",
        LeftoverKind::SubmoduleCommits => "a submodule with commits, stashes or tags of its own",
        LeftoverKind::LfsFile => "new content for Git LFS, which only a person can add",
        LeftoverKind::WorktreeFile => "in another worktree, and not committed there",
        LeftoverKind::RewrittenCommits => {
            "the agent's own commits, whose files the branch has as one commit"
        }
        LeftoverKind::NestedRepo => "a git repo inside the clone",
        LeftoverKind::RefusedFile => "a file that git would not store",
        LeftoverKind::LargeFile => "too large to commit for a run that had passed `workspace.disk`",
        LeftoverKind::OutputLink => "a link in the output folder, which `fetch` does not follow",
        LeftoverKind::UndoneDeletion => {
            "a deletion of files that the checkout omitted, undone as a possible accident"
        }
        LeftoverKind::BlindWrite => {
            "a replacement of a file that the checkout omitted; the branch has the old text, with \
             the agent's after it"
        }
        LeftoverKind::Ignored => "ignored by git",
        LeftoverKind::SpecialFile => "a named pipe or a socket, which holds no data",
        LeftoverKind::Cache => "a tool's cache, ignored by git",
    };
    format!("{}: {what}", leftover.name)
}

/// The command runs in the workspace, since git on the host must never look into a folder that an
/// agent wrote.
fn command_to_print(run: &Run, folder: &str, leftover: &Leftover) -> Option<String> {
    let Leftover { kind, name } = leftover;
    let path = match kind {
        LeftoverKind::WorktreeFile => format!("{folder}/agentlab-worktrees{name}"),
        _ => format!("{folder}/{name}"),
    };
    let tag = format!("refs/tags/{name}");
    let trunk = run.code_trunk().to_string();
    let inside = match kind {
        LeftoverKind::Commits | LeftoverKind::RewrittenCommits => {
            vec![
                "git", "-C", folder, "log", "--patch", name, "--not", &trunk, "--",
            ]
        }
        LeftoverKind::Stash => {
            vec![
                "git",
                "-C",
                folder,
                "stash",
                "show",
                "--patch",
                "--include-untracked",
                name,
            ]
        }
        LeftoverKind::Tag => vec!["git", "-C", folder, "show", &tag, "--"],
        LeftoverKind::AllWork | LeftoverKind::Unlisted => vec!["tar", "-cC", folder, "."],
        LeftoverKind::Output | LeftoverKind::OutputLink => {
            vec!["tar", "-cC", folder, "agentlab-output"]
        }
        LeftoverKind::NestedRepo | LeftoverKind::SubmoduleCommits => vec!["tar", "-cC", &path, "."],
        _ if name.ends_with('/') => vec!["tar", "-cC", &path, "."],
        _ => vec!["cat", &path],
    };
    let workspace = (run.workspace + 1).to_string();
    let mut words = vec!["agentlab", "attach", &*run.agent];
    if let Some(project) = run.project_id() {
        words.extend(["--project", &project.name]);
    }
    if run.workspace > 0 {
        words.extend(["--workspace", &workspace]);
    }
    words.push("--");
    let redirect = if inside[0] == "tar" { " >kept.tar" } else { "" };
    words.extend(inside);
    Some(shlex::try_join(words).ok()? + redirect)
}
