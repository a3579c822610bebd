//! Makes large repos much faster than a daemon and a person would.

use indoc::formatdoc;
use sha2::{Digest, Sha256};

use crate::support::{Lab, Ran};

/// A repo of 1,000 files in which this many tasks have landed. One more is real, and each of the
/// others has a copy of its record and its handoff. `agents` is empty or ends with a comma.
pub fn with_finished_tasks(agents: &str, tasks: usize) -> Lab {
    let lab = Lab::with(&format!(
        "tasks: [tasks, backlog/tasks]\nagents: {{{agents}seed: {{SCRIPTED}}}}"
    ));
    add_source_files(&lab);
    lab.script("first", "agent: seed", "touch out");
    lab.up_once();
    lab.approve(&["first"]);
    lab.up_once();

    let record =
        lab.sh("git show agentlab/ledger:$(git ls-tree -r --name-only agentlab/ledger tasks)");
    let handoff = lab.read("handoffs/first.md");
    let mut ledger = FastImport::new("agentlab/ledger");
    ledger.begin_commit();
    for number in 1..=tasks {
        let id = format!("task-{number}");
        let path = format!("backlog/tasks/{id} - Tidy-part-{number}.md");
        lab.write(&path, &backlog_task(&id, number));
        lab.write(&format!("handoffs/{id}.md"), &handoff.replace("first", &id));
        ledger.write(&record_path(&id), &record.replace("first", &id));
    }
    ledger.run(&lab);
    lab.sh("git add .; git -c gc.auto=0 commit -qm Fill --allow-empty; git gc -q");
    lab.approve(&["--trunk"]);
    lab
}

/// Commits `src/0/0.txt` and 999 more, in 40 folders.
pub fn add_source_files(lab: &Lab) {
    for number in 0..1000 {
        let path = format!("src/{}/{number}.txt", number % 40);
        lab.write(&path, &format!("{number}\n").repeat(200));
    }
    lab.sh("git add . && git commit -qm 'Add 1,000 files'");
}

/// A third each are waiting, invalid and queued.
pub fn add_open_tasks(lab: &Lab, tasks: usize) {
    for number in 0..tasks {
        let front_matter = ["status: draft", "budget: [", ""][number % 3];
        let text = format!("---\n{front_matter}\n---\n# Open task {number}\n");
        lab.write(&format!("tasks/open-{number}.md"), &text);
    }
    lab.sh("git add tasks && git -c gc.auto=0 commit -qm Open");
}

/// Signs this many more approvals with plain git. For each, the shell commands in `change` stage
/// its files and may set `$runs` to more trailers. `$head` is the approval before it.
pub fn add_approvals(lab: &Lab, count: usize, change: &str) {
    lab.sh(&formatdoc! {r#"
        key=$(git config agentlab.signingkey || git config user.signingkey)
        head=$(git rev-parse HEAD)
        runs=
        for n in $(seq {count}); do
          {change}
          tree=$(git write-tree)
          trailers=$(printf 'Approves-Since: %s\nApproves-Tree: %s\n%s' $head $tree "$runs")
          head=$(git -c gpg.format=ssh commit-tree -S$key -p $head -m Approve -m "$trailers" $tree)
        done
        git reset -q $head
        git gc -q
    "#});
}

/// Commits for `git fast-import`, on top of one branch.
pub struct FastImport {
    branch: &'static str,
    script: String,
}

impl FastImport {
    pub fn new(branch: &'static str) -> Self {
        Self {
            branch,
            script: String::new(),
        }
    }

    pub fn begin_commit(&mut self) {
        let is_first = self.script.is_empty();
        let reference = format!("refs/heads/{}", self.branch);
        self.script += &formatdoc! {"
            commit {reference}
            committer a <a@example.com> now
            data 5
            Fill
        "};
        if is_first {
            self.script += &format!("from {reference}^0\n");
        }
    }

    pub fn write(&mut self, path: &str, text: &str) {
        self.script += &format!("M 644 inline {path}\ndata {}\n{text}\n", text.len());
    }

    pub fn run(self, lab: &Lab) {
        let arguments = ["fast-import", "--quiet", "--date-format=now"];
        Ran::of(lab.command("git").args(arguments), &self.script).ok();
    }
}

fn backlog_task(id: &str, number: usize) -> String {
    formatdoc! {"
        ---
        id: {id}
        title: Tidy part {number}
        status: Done
        assignee: []
        created_date: '2026-01-01'
        labels: []
        dependencies: []
        ---

        ## Description

        Tidy part {number} of the monitoring, and say what changed.
    "}
}

/// Where in the ledger agentlab looks for a task's record.
fn record_path(id: &str) -> String {
    let mut hasher = Sha256::new();
    hasher.update((id.len() as u64).to_be_bytes());
    hasher.update(id);
    let shard = hex::encode(&hasher.finalize()[..1]);
    format!("tasks/{shard}/{id}.json")
}
