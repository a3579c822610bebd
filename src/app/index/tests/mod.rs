//! Whatever has happened to the repo or to the index's file, the index changes no answer.

mod world;

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use jiff::Timestamp;
use proptest::prelude::*;
use serde_json::{Value, json};

use self::world::{IDS, Step, World, any_step, id_of};
use super::TaskIndex;
use crate::app::control_repo::ControlRepo;
use crate::app::report::Status;
use crate::model::records::Outcome;
use crate::model::task_status::State;
use crate::store::index::IndexFile;

/// All that commands and pages read from a board.
fn answers(control: &mut ControlRepo, now: Timestamp) -> Value {
    let board = control.board(now).unwrap();
    let page = board.finished("", 0..IDS.len()).unwrap();
    let finished: Vec<&str> = page.tasks.iter().map(|task| &*task.facts.id).collect();
    let states = IDS.map(|id| board.get(id).unwrap().map(|task| task.state));
    json!({
        "status": Status::of(control, &board, &Default::default(), now).unwrap(),
        "finished": finished,
        "finished_count": page.total,
        "done_count": board.count_in(State::Done),
        "cancelled_count": board.count_in(State::Cancelled),
        "states": states,
    })
}

/// Reads everything from git afresh, and has the planner judge every task, finished or not.
fn answers_of_a_full_rebuild(world: &World) -> Value {
    let mut control = world.open();
    control.index = TaskIndex::new(None);
    for task in 0..IDS.len() {
        control.index.last_open.insert(id_of(task), world.now);
    }
    let board = control.board(world.now).unwrap();
    assert_eq!(board.archive.listed_count(), 0);
    answers(&mut control, world.now)
}

/// Who reads the board after a step. Each brings the shared index up to date.
#[derive(Debug, Clone, Copy)]
enum Reader {
    Nobody,
    NewProcess,
    LongLivedProcess,
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(40))]

    #[test]
    fn the_index_always_gives_the_answers_of_a_full_rebuild(
        steps in prop::collection::vec(
            (
                any_step(),
                prop::sample::select(
                    vec![Reader::Nobody, Reader::NewProcess, Reader::LongLivedProcess]
                ),
            ),
            1..40,
        )
    ) {
        let mut world = World::new();
        let mut long_lived = world.open();
        for (step, reader) in &steps {
            world.take(step);
            let found = match reader {
                Reader::Nobody => continue,
                Reader::NewProcess => answers(&mut world.open(), world.now),
                Reader::LongLivedProcess => answers(&mut long_lived, world.now),
            };
            prop_assert_eq!(found, answers_of_a_full_rebuild(&world), "after {:?}", step);
        }
    }
}

fn finish(world: &mut World, task: usize) {
    let steps = [
        Step::WriteTask {
            task,
            front_matter: 0,
        },
        Step::EndRun {
            task,
            outcome: Outcome::Finished,
            proposes: false,
        },
        Step::Land {
            task,
            is_recorded: true,
        },
        Step::Approve,
    ];
    for step in &steps {
        world.take(step);
    }
}

/// Two tasks are done and one is open, and the index on disk knows that.
fn indexed_world() -> World {
    let mut world = World::new();
    finish(&mut world, 0);
    finish(&mut world, 1);
    world.take(&Step::WriteTask {
        task: 2,
        front_matter: 0,
    });
    world.open().board(world.now).unwrap();
    world
}

#[test]
fn finished_tasks_leave_memory() {
    let world = indexed_world();

    let board = world.open().board(world.now).unwrap();

    let in_memory: Vec<&str> = board.tasks.iter().map(|task| &*task.facts.id).collect();
    assert_eq!(in_memory, ["c"]);
    assert_eq!(board.count_in(State::Done), 2);
    assert!(world.state_dir.index_path().is_file());
}

/// Checks the answers right after the damage, and again once the index has had to change.
#[track_caller]
fn assert_changes_no_answer(damage: impl FnOnce(&Path)) {
    let mut world = indexed_world();
    damage(&world.state_dir.index_path());
    let expected = answers_of_a_full_rebuild(&world);
    assert_eq!(answers(&mut world.open(), world.now), expected);

    finish(&mut world, 2);
    let expected = answers_of_a_full_rebuild(&world);
    assert_eq!(expected["done_count"], 3);
    assert_eq!(answers(&mut world.open(), world.now), expected);
}

fn edit_bytes(path: &Path, edit: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = fs::read(path).unwrap();
    edit(&mut bytes);
    fs::write(path, bytes).unwrap();
}

#[test]
fn a_missing_index_changes_no_answer() {
    assert_changes_no_answer(|path| fs::remove_file(path).unwrap());
}

#[test]
fn a_file_that_is_no_database_changes_no_answer() {
    assert_changes_no_answer(|path| fs::write(path, "not a database").unwrap());
}

#[test]
fn a_truncated_index_changes_no_answer() {
    assert_changes_no_answer(|path| edit_bytes(path, |bytes| bytes.truncate(bytes.len() / 2)));
}

#[test]
fn a_zeroed_page_changes_no_answer() {
    const PAGE: usize = 4096;
    let world = indexed_world();
    let path = world.state_dir.index_path();
    let sound = fs::read(&path).unwrap();
    let expected = answers_of_a_full_rebuild(&world);
    assert!(sound.len() > PAGE);
    for start in (0..sound.len()).step_by(PAGE) {
        let mut damaged = sound.clone();
        damaged[start..start + PAGE].fill(0);
        fs::write(&path, damaged).unwrap();
        assert_eq!(
            answers(&mut world.open(), world.now),
            expected,
            "at {start}"
        );
    }
}

#[test]
fn a_changed_value_changes_no_answer() {
    assert_changes_no_answer(|path| {
        let database = rusqlite::Connection::open(path).unwrap();
        let change = r#"UPDATE tasks SET json = replace(json, '"done"', '"cancelled"')"#;
        assert_eq!(database.execute(change, []).unwrap(), 3);
    });
}

#[test]
fn a_read_only_index_changes_no_answer() {
    assert_changes_no_answer(|path| {
        // Permissions do not stop root, but SQLite never writes a file with this write version.
        edit_bytes(path, |bytes| bytes[18] = 3);
        fs::set_permissions(path, fs::Permissions::from_mode(0o400)).unwrap();
    });
}

#[test]
fn an_index_that_cannot_be_replaced_changes_no_answer() {
    assert_changes_no_answer(|path| {
        fs::remove_file(path).unwrap();
        fs::create_dir(path).unwrap();
    });
}

#[test]
fn another_repos_index_changes_no_answer() {
    let mut other = World::new();
    finish(&mut other, 3);
    other.open().board(other.now).unwrap();
    assert_changes_no_answer(|path| {
        fs::copy(other.state_dir.index_path(), path).unwrap();
    });
}

#[test]
fn an_index_that_another_process_has_locked_changes_no_answer() {
    let mut world = indexed_world();
    let mut long_lived = world.open();
    let other_process = IndexFile::open(&world.state_dir.index_path()).unwrap();
    other_process.begin_writing().unwrap();
    finish(&mut world, 2);

    let found = answers(&mut long_lived, world.now);

    assert_eq!(found, answers_of_a_full_rebuild(&world));
    other_process.end().unwrap();
    long_lived.board(world.now).unwrap();
    assert_eq!(other_process.state().unwrap().unwrap().open_tasks, 0);
}

#[test]
fn a_long_lived_process_makes_a_deleted_index_again() {
    let mut world = indexed_world();
    let mut long_lived = world.open();
    long_lived.board(world.now).unwrap();
    fs::remove_file(world.state_dir.index_path()).unwrap();
    finish(&mut world, 2);

    let found = answers(&mut long_lived, world.now);

    assert_eq!(found, answers_of_a_full_rebuild(&world));
    assert!(world.state_dir.index_path().is_file());
}
