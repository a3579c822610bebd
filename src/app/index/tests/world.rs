//! A real repo with a few tasks, and the things that people, agents and time do to it.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use proptest::prelude::*;
use serde_json::json;
use tempfile::TempDir;

use crate::app::control_repo::ControlRepo;
use crate::app::index::task_file;
use crate::git::ledger::{self, Ledger, Record};
use crate::git::test_repo::TestRepo;
use crate::git::{Repo, TreeEdits};
use crate::model::layout;
use crate::model::names::{RepoPath, Sha, TaskId};
use crate::model::records::{
    End, Landing, Outcome, Proposed, Received, Run, TaskRecord, UnlandedRun,
};
use crate::model::spend::Usage;
use crate::store::StateDir;

/// So few that steps often meet in one task.
pub const IDS: [&str; 4] = ["a", "b", "c", "a-2"];

const FRONT_MATTERS: [&str; 12] = [
    "",
    "",
    "mode: answer",
    "status: done",
    "status: cancelled",
    "status: draft",
    "budget: [",
    "id: a",
    "after: [a]",
    "after: [b, c]",
    "proposed_by: b\nstatus: done",
    "schedule: daily",
];

const SET_UP: &str = r#"
    ssh-keygen -qt ed25519 -N '' -f .git/key
    git config gpg.format ssh
    git config user.signingkey "$PWD/.git/key"
    mkdir .agentlab
    echo "a@b $(cat .git/key.pub)" >.agentlab/allowed_signers
    echo 'version: 1
workspace: {image: none}
agents: {worker: {kind: command, command: [work]}}' >.agentlab/config.yaml
    echo '# Rules' >AGENTS.md
    echo '1. AGENTS.md' >LLM-ENTRYPOINT.md
    git add .
    git commit -qS -m Root
"#;

/// `task` is a position in [`IDS`].
#[derive(Debug, Clone)]
pub enum Step {
    WriteTask {
        task: usize,
        front_matter: usize,
    },
    RemoveTask {
        task: usize,
    },
    WriteHandoff {
        task: usize,
    },
    BeginRun {
        task: usize,
    },
    /// It ends the run in progress, or else makes a whole run.
    EndRun {
        task: usize,
        outcome: Outcome,
        proposes: bool,
    },
    /// Trunk takes the task's branch. The ledger hears of that only if `is_recorded`.
    Land {
        task: usize,
        is_recorded: bool,
    },
    Approve,
    /// Enough commits to push every earlier one out of the recent ones.
    ManyCommits,
    RewindTrunk,
    RewindLedger,
    MoveClock {
        minutes: i64,
    },
}

pub fn any_step() -> impl Strategy<Value = Step> {
    let task = || 0..IDS.len();
    let outcome = prop::sample::select(vec![
        Outcome::Finished,
        Outcome::Finished,
        Outcome::Finished,
        Outcome::Answered,
        Outcome::Failed,
        Outcome::Limited,
        Outcome::Cancelled,
    ]);
    let minutes = prop::sample::select(vec![-2000, -30, 5, 90, 1500, 50_000]);
    prop_oneof![
        8 => (task(), 0..FRONT_MATTERS.len())
            .prop_map(|(task, front_matter)| Step::WriteTask { task, front_matter }),
        2 => task().prop_map(|task| Step::RemoveTask { task }),
        1 => task().prop_map(|task| Step::WriteHandoff { task }),
        1 => task().prop_map(|task| Step::BeginRun { task }),
        8 => (task(), outcome, prop::bool::weighted(0.2))
            .prop_map(|(task, outcome, proposes)| Step::EndRun { task, outcome, proposes }),
        6 => (task(), prop::bool::weighted(0.8))
            .prop_map(|(task, is_recorded)| Step::Land { task, is_recorded }),
        4 => Just(Step::Approve),
        1 => Just(Step::ManyCommits),
        1 => Just(Step::RewindTrunk),
        1 => Just(Step::RewindLedger),
        3 => minutes.prop_map(|minutes| Step::MoveClock { minutes }),
    ]
}

pub struct World {
    pub now: Timestamp,
    pub state_dir: StateDir,
    folder: TestRepo,
    _state_folder: TempDir,
    repo: Repo,
    ledger: Ledger,
    root: Sha,
}

impl World {
    pub fn new() -> Self {
        let folder = TestRepo::empty();
        folder.run(SET_UP);
        let state_folder = tempfile::tempdir().unwrap();
        let state_dir = StateDir::under(state_folder.path(), "repo".into());
        state_dir.create_database().unwrap();
        Self {
            now: "2030-01-15T12:00:00Z".parse().unwrap(),
            state_dir,
            repo: folder.open(),
            root: folder.resolve("main"),
            folder,
            _state_folder: state_folder,
            ledger: Ledger::default(),
        }
    }

    /// The repo as a new process on this machine opens it.
    pub fn open(&self) -> ControlRepo {
        let root = self.root.to_string();
        ControlRepo::open_in(self.folder.open(), self.state_dir.clone(), Some(&root)).unwrap()
    }

    /// A step that makes no sense at the moment does nothing.
    pub fn take(&mut self, step: &Step) {
        self.now += SignedDuration::from_secs(1);
        match *step {
            Step::WriteTask { task, front_matter } => {
                let text = format!("---\n{}\n---\n# Work\n", FRONT_MATTERS[front_matter]);
                self.commit_file(&path_of(task), Some(&text));
            }
            Step::RemoveTask { task } => self.commit_file(&path_of(task), None),
            Step::WriteHandoff { task } => {
                self.commit_file(&layout::handoff(&id_of(task)), Some("Done.\n"));
            }
            Step::BeginRun { task } => self.begin_run(task),
            Step::EndRun {
                task,
                outcome,
                proposes,
            } => self.end_run(task, outcome, proposes),
            Step::Land { task, is_recorded } => self.land(task, is_recorded),
            Step::Approve => self.approve(),
            Step::ManyCommits => {
                for number in 0..32 {
                    self.commit_file("notes.txt", Some(&number.to_string()));
                }
            }
            Step::RewindTrunk => {
                if let Some(parent) = self.parent_of(self.trunk()) {
                    self.set_branch("main", parent);
                }
            }
            Step::RewindLedger => {
                if let Some(parent) = self.ledger.head().and_then(|head| self.parent_of(head)) {
                    self.set_branch(ledger::BRANCH, parent);
                    self.ledger.refresh(&self.repo).unwrap();
                }
            }
            Step::MoveClock { minutes } => self.now += SignedDuration::from_mins(minutes),
        }
    }

    fn begin_run(&mut self, task: usize) {
        let path = path_of(task);
        let trunk = self.trunk();
        let tree = self.repo.tree_of(trunk).unwrap();
        let Some(entry) = self.repo.entry(tree, &path).unwrap() else {
            return;
        };
        let Ok(parsed) = task_file::parse(&self.repo, &path, entry).unwrap() else {
            return;
        };
        let mut record = self.record(task);
        if parsed.id != record.id || record.open_run().is_some() {
            return;
        }
        let receipt = [Received {
            path,
            blob: entry.id,
            project: None,
        }];
        let run = json!({
            "number": record.runs.len() + 1, "key": parsed.key, "cause": "request",
            "agent": "worker", "seat": 0, "branch": format!("agent/worker/{}", record.id),
            "approval": self.approval(), "trunk": trunk, "start": trunk,
            "started_at": self.now, "receipt": receipt, "grants": [],
        });
        record.runs.push(serde_json::from_value(run).unwrap());
        self.save(record);
    }

    fn end_run(&mut self, task: usize, outcome: Outcome, proposes: bool) {
        self.begin_run(task);
        let mut record = self.record(task);
        let Some(run) = record.open_run() else {
            return;
        };
        let mut end = End::new(outcome, "it ended");
        end.at = self.now;
        let usage = Usage {
            requests: 1,
            usd: serde_json::from_value(json!(0.25)).unwrap(),
            ..Usage::default()
        };
        end.usage.insert("model".into(), usage);
        match outcome {
            Outcome::Finished => end.head = Some(self.commit_work(&record.id, run)),
            Outcome::Limited => end.resets_at = Some(self.now + SignedDuration::from_hours(5)),
            _ => {}
        }
        if proposes {
            end.proposals.push(Proposed {
                graph: Vec::new(),
                id: id_of(0),
                title: "More work".into(),
                description: String::new(),
            });
        }
        record.runs.last_mut().unwrap().end = Some(end);
        self.save(record);
    }

    fn commit_work(&self, id: &TaskId, run: &Run) -> Sha {
        let base = self.repo.tree_of(run.start).unwrap();
        let tree = self.repo.tree_with(Some(base), &work_of(id, run)).unwrap();
        let head = self
            .repo
            .commit_as_daemon(tree, &[run.start], "Work")
            .unwrap();
        self.set_branch(&run.branch, head);
        head
    }

    fn land(&mut self, task: usize, is_recorded: bool) {
        let mut record = self.record(task);
        let Some(UnlandedRun { run, head }) = record.unlanded() else {
            return;
        };
        let base = self.repo.tree_of(self.trunk()).unwrap();
        let files = work_of(&record.id, run);
        let tree = self.repo.tree_with(Some(base), &files).unwrap();
        let parents = [self.trunk(), head];
        let commit = self.repo.commit_as_daemon(tree, &parents, "Merge").unwrap();
        self.set_branch("main", commit);
        if !is_recorded {
            return;
        }
        record.landing = Some(Landing {
            run: run.number,
            head,
            commit,
            at: self.now,
            brings: Vec::new(),
            done: true,
            previous: None,
            unrecorded: None,
        });
        self.save(record);
    }

    fn approve(&self) {
        let tree = self.repo.tree_of(self.trunk()).unwrap();
        let trailers = format!("Approves-Since: {}\nApproves-Tree: {tree}", self.approval());
        let commit = format!("git commit-tree -S -p main -m Approve -m '{trailers}' {tree}");
        self.folder
            .run(&format!("git update-ref refs/heads/main $({commit})"));
    }

    fn approval(&self) -> Sha {
        self.open().trunk().unwrap().approved.commit
    }

    /// With no text, the file is removed.
    fn commit_file(&self, path: &str, text: Option<&str>) {
        let base = self.repo.tree_of(self.trunk()).unwrap();
        if text.is_none() && self.repo.entry(base, path).unwrap().is_none() {
            return;
        }
        let edits = TreeEdits::from([(path.to_owned(), text.map(Vec::from))]);
        let tree = self.repo.edit_tree(Some(base), &edits).unwrap();
        let commit = self.repo.commit_as_daemon(tree, &[self.trunk()], "Edit");
        self.set_branch("main", commit.unwrap());
    }

    fn record(&self, task: usize) -> TaskRecord {
        let id = id_of(task);
        match self.ledger.readable_task(&self.repo, &id).unwrap() {
            Some(record) => TaskRecord::clone(&record),
            None => TaskRecord::new(id),
        }
    }

    fn save(&mut self, record: TaskRecord) {
        let record = Record::Task(record);
        self.ledger.append(&self.repo, "Record", &record).unwrap();
    }

    fn trunk(&self) -> Sha {
        self.repo.local_branch("main").unwrap()
    }

    fn parent_of(&self, commit: Sha) -> Option<Sha> {
        self.repo.commit(commit).unwrap().parents.first().copied()
    }

    fn set_branch(&self, name: &str, commit: Sha) {
        let tip = self.repo.local_branch(name);
        self.repo.move_branch(name, tip, commit).unwrap();
    }
}

pub fn id_of(task: usize) -> TaskId {
    IDS[task].parse().unwrap()
}

fn path_of(task: usize) -> RepoPath {
    format!("tasks/{}.md", IDS[task]).parse().unwrap()
}

/// The files that a run changes, by path.
fn work_of(id: &TaskId, run: &Run) -> BTreeMap<String, String> {
    let text = format!("Run {} of {id}\n", run.number);
    BTreeMap::from([
        (format!("out/{id}"), text.clone()),
        (layout::handoff(id).to_string(), text),
    ])
}
