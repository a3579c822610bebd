use std::collections::BTreeMap;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::*;
use crate::git::Entry;
use crate::git::test_repo::TestRepo;
use crate::model::records::{End, Outcome, Run};

struct Fixture {
    folder: TempDir,
    repo: Repo,
    ledger: Ledger,
}

impl Fixture {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        git2::Repository::init(folder.path()).unwrap();
        let repo = Repo::open(folder.path()).unwrap();
        Self {
            folder,
            repo,
            ledger: Ledger::default(),
        }
    }

    /// Commits these records as format 1 stored them.
    fn write_format_1(&mut self, records: &[&TaskRecord]) -> Sha {
        let mut files = BTreeMap::from([("FORMAT".to_owned(), b"1\n".to_vec())]);
        for record in records {
            let path = format!("tasks/{}/{}.json", format::shard(&record.id), record.id);
            files.insert(path, serde_json::to_vec(record).unwrap());
        }
        let parent = self.ledger.head();
        let tree = self.repo.tree_with(self.ledger.tree(), &files).unwrap();
        let commit = self.repo.commit_as_daemon(tree, parent.as_slice(), "Old");
        self.reset_to(commit.unwrap())
    }

    fn reset_to(&mut self, commit: Sha) -> Sha {
        let branch = format!("refs/heads/{BRANCH}");
        self.repo.set_reference(&branch, Some(commit)).unwrap();
        self.ledger.refresh(&self.repo).unwrap();
        commit
    }

    fn append(&mut self, record: &TaskRecord) -> Sha {
        let record = Record::Task(record.clone());
        self.ledger.append(&self.repo, "Change", &record).unwrap()
    }

    /// Checks the record both through the cache and as a new process reads it.
    #[track_caller]
    fn assert_holds(&self, record: &TaskRecord) {
        let expected = Some(Ok(Arc::new(record.clone())));
        assert_eq!(self.ledger.task(&self.repo, &record.id).unwrap(), expected);
        let mut fresh = Ledger::default();
        fresh.refresh(&self.repo).unwrap();
        let read = fresh.read_tasks(&self.repo, std::slice::from_ref(&record.id));
        assert_eq!(read.unwrap(), [expected]);
    }

    fn changed_paths(&self, commit: Sha) -> Vec<String> {
        let commit = self.repo.commit(commit).unwrap();
        let parent_tree = self.repo.tree_of(commit.parents[0]).unwrap();
        let changes = self.repo.changes(parent_tree, commit.tree).unwrap();
        let paths = changes.iter().map(|change| change.path.to_string());
        paths.collect()
    }

    /// Deletes the object at a path of the ledger's tip.
    fn lose(&mut self, path: &str) {
        let entry = self.repo.entry(self.ledger.tree().unwrap(), path).unwrap();
        let id = entry.unwrap().id.to_string();
        let object = format!(".git/objects/{}/{}", &id[..2], &id[2..]);
        std::fs::remove_file(self.folder.path().join(object)).unwrap();
        // The open repo has the object in its cache.
        self.repo = Repo::open(self.folder.path()).unwrap();
    }
}

fn run(number: usize) -> Run {
    let commit = Sha([1; 20]);
    let run = json!({
        "number": number, "key": "key", "cause": "schedule", "agent": "claude", "seat": 0,
        "branch": "agent/claude/task", "approval": commit, "trunk": commit, "start": commit,
        "started_at": "2026-01-01T00:00:00Z", "receipt": [], "grants": [],
    });
    serde_json::from_value(run).unwrap()
}

fn record(id: &str, runs: usize) -> TaskRecord {
    TaskRecord {
        runs: (1..=runs).map(run).collect(),
        ..TaskRecord::new(id.parse().unwrap())
    }
}

fn history_path(id: &str, file: &str) -> String {
    format!("history/{}/{id}/runs/{file}", format::shard(id))
}

#[test]
fn one_more_run_writes_one_more_file_and_parses_no_earlier_one() {
    let mut fixture = Fixture::new();
    fixture.append(&record("hourly", 104));
    fixture.assert_holds(&record("hourly", 104));
    fixture.lose(&history_path("hourly", "0/00/7.json"));

    let longer = record("hourly", 105);
    let commit = fixture.append(&longer);

    let task_path = format!("tasks/{}/hourly.json", format::shard("hourly"));
    let expected = [history_path("hourly", "0/01/103.json"), task_path];
    assert_eq!(fixture.changed_paths(commit), expected);
    let read = fixture.ledger.readable_task(&fixture.repo, &longer.id);
    assert_eq!(read.unwrap().as_deref(), Some(&longer));
}

#[test]
fn a_record_reads_back_after_every_kind_of_change() {
    let mut fixture = Fixture::new();
    let mut task = record("task", 5);
    let changes: [fn(&mut TaskRecord); 6] = [
        |_| {},
        |task| task.runs[0].end = Some(End::new(Outcome::Failed, "it failed")),
        |task| task.runs.truncate(4),
        |task| task.opinions = (1..=3).map(run).collect(),
        |task| *task = task.clone().for_next_task(),
        |task| task.runs = (1..=3).map(run).collect(),
    ];
    for change in changes {
        let before = fixture.ledger.head();
        change(&mut task);
        fixture.append(&task);
        fixture.assert_holds(&task);
        let changed = fixture.ledger.changed_tasks(&fixture.repo, before);
        assert_eq!(changed.unwrap(), [task.id.clone()]);
    }
}

#[test]
fn format_1_is_read_as_it_is_and_migrated_before_the_first_append() {
    let mut fixture = Fixture::new();
    let long = record("long", 3);
    let short = record("short", 2);
    let old_head = fixture.write_format_1(&[&long, &short]);
    fixture.assert_holds(&long);
    assert_eq!(fixture.repo.local_branch(BRANCH), Some(old_head));

    let commit = fixture.append(&record("new", 1));

    let migration = fixture.repo.commit(commit).unwrap().parents[0];
    assert_eq!(fixture.repo.commit(migration).unwrap().parents, [old_head]);
    let expected = [
        "FORMAT".to_owned(),
        history_path("long", "0/00/1.json"),
        format!("tasks/{}/long.json", format::shard("long")),
    ];
    assert_eq!(fixture.changed_paths(migration), expected);
    fixture.assert_holds(&long);
    fixture.assert_holds(&short);
}

#[test]
fn a_join_across_a_migration_keeps_the_changes_of_both_sides() {
    let mut fixture = Fixture::new();
    let base = fixture.write_format_1(&[&record("a", 4), &record("b", 4), &record("c", 4)]);
    // This change does not make the task look further along.
    let mut amended = record("a", 4);
    amended.runs[0].routing = Some("amended".into());
    let unmigrated = fixture.write_format_1(&[&amended, &record("c", 7)]);
    fixture.reset_to(base);
    fixture.append(&record("b", 5));
    let migrated = fixture.append(&record("c", 6));

    for (ours, theirs) in [(unmigrated, migrated), (migrated, unmigrated)] {
        let joined = join::join(&fixture.repo, ours, theirs).unwrap();
        fixture.reset_to(joined);
        assert_eq!(fixture.ledger.head.unwrap().format, Format::Two);
        fixture.assert_holds(&amended);
        fixture.assert_holds(&record("b", 5));
        fixture.assert_holds(&record("c", 7));
        fixture.append(&record("c", 8));
        fixture.assert_holds(&record("c", 8));
    }
}

#[test]
fn a_repair_recovers_runs_whose_files_were_lost_in_a_migration() {
    for lost in ["history", &history_path("long", "0/00/2.json"), "FORMAT"] {
        let mut fixture = Fixture::new();
        let long = record("long", 5);
        fixture.write_format_1(&[&long]);
        fixture.append(&record("new", 1));
        fixture.lose(lost);
        assert!(damage(&fixture.repo).is_some());

        repair(&fixture.repo).unwrap();

        assert_eq!(damage(&fixture.repo), None);
        fixture.ledger = Ledger::default();
        fixture.ledger.refresh(&fixture.repo).unwrap();
        assert_eq!(fixture.ledger.head.unwrap().format, Format::Two);
        fixture.assert_holds(&long);
        fixture.assert_holds(&record("new", 1));
    }
}

#[test]
fn a_lost_folder_is_damage_and_not_a_task_without_a_record() {
    let mut fixture = Fixture::new();
    let task = record("task", 1);
    fixture.append(&task);
    fixture.lose(&format!("tasks/{}", format::shard("task")));

    let error = fixture.ledger.task(&fixture.repo, &task.id).unwrap_err();

    assert!(error.to_string().contains("is damaged"), "{error}");
}

/// Whether `new` has every value of `old` in the same place. Objects may have gained fields.
fn keeps_every_value(old: &Value, new: &Value) -> bool {
    match (old, new) {
        (Value::Object(old), Value::Object(new)) => old.iter().all(|(key, old)| {
            let new = new.get(key);
            new.is_some_and(|new| keeps_every_value(old, new))
        }),
        (Value::Array(old), Value::Array(new)) => {
            let mut pairs = old.iter().zip(new);
            old.len() == new.len() && pairs.all(|(old, new)| keeps_every_value(old, new))
        }
        _ => old == new,
    }
}

#[test]
fn the_first_releases_ledger_keeps_every_value_through_the_migration() {
    let test_repo = TestRepo::empty();
    let release = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/released/0.1.0");
    test_repo.run(&format!(
        "git fetch -q '{release}/repo.bundle' {BRANCH}:{BRANCH}"
    ));
    let repo = test_repo.open();
    let released = test_repo.resolve(BRANCH);
    let released_tree = repo.tree_of(released).unwrap();

    // No task there has enough runs to be split over files, so each gets its runs five times.
    let mut tasks = Vec::new();
    let mut files = BTreeMap::new();
    for file in repo.files(released_tree, "tasks").unwrap() {
        let mut task: Value = serde_json::from_slice(&repo.blob(file.entry.id).unwrap()).unwrap();
        let runs = task["runs"].as_array().unwrap().clone();
        task["runs"] = vec![runs; 5].concat().into();
        files.insert(file.path.to_string(), task.to_string());
        tasks.push(task);
    }
    assert_eq!(tasks.len(), 6);
    let tree = repo.tree_with(Some(released_tree), &files).unwrap();
    let commit = repo.commit_as_daemon(tree, &[released], "Longer").unwrap();
    repo.move_branch(BRANCH, Some(released), commit).unwrap();
    assert_eq!(Format::of(&repo, tree).unwrap(), Format::One);

    let mut ledger = Ledger::default();
    ledger.refresh(&repo).unwrap();
    ledger.migrate(&repo).unwrap();

    let mut migrated = Ledger::default();
    migrated.refresh(&repo).unwrap();
    let tree = migrated.tree().unwrap();
    assert_eq!(Format::of(&repo, tree).unwrap(), Format::Two);
    assert_eq!(repo.files(tree, "history").unwrap().len(), 3 * tasks.len());
    for old in &tasks {
        let id = old["id"].as_str().unwrap().parse().unwrap();
        let record = migrated.task(&repo, &id).unwrap().unwrap().unwrap();
        assert!(keeps_every_value(old, &json!(record)), "{id}");
    }
    let read_released =
        |entry: Entry| -> Value { serde_json::from_slice(&repo.blob(entry.id).unwrap()).unwrap() };
    let executions = repo.files(released_tree, EXECUTIONS_FOLDER).unwrap();
    assert_eq!(executions.len(), 2);
    for file in executions {
        let record = migrated.executions[file.path.stem()].as_ref().unwrap();
        assert!(keeps_every_value(
            &read_released(file.entry),
            &json!(record)
        ));
    }
    let daemon = repo.entry(released_tree, DAEMON_FILE).unwrap().unwrap();
    assert!(keeps_every_value(
        &read_released(daemon),
        &json!(migrated.daemon)
    ));
}
