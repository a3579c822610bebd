//! The whole loop, on the fake runtime.

use super::harness::{Harness, ONE_AGENT};
use crate::model::task_status::State;
use crate::runtime::fake::{Call, Gate, Script};

#[tokio::test]
async fn a_task_reaches_review_with_its_work_on_its_branch() {
    let lab = Harness::new(ONE_AGENT);
    lab.commit_task("greet", "# Greet the reader\n");
    let script = Script::default().write("hello.txt", "hello").print("Done.");
    lab.runtime.on_task("greet", script);

    lab.run_once().await.unwrap();

    assert_eq!(lab.state_of("greet"), State::Review);
    assert_eq!(lab.git(&["show", "agent/greet:hello.txt"]), "hello");
    let processes = lab.runtime.processes();
    assert_eq!(processes.len(), 1);
    assert!(processes[0].launch.stdin.contains("Greet the reader"));
}

#[tokio::test]
async fn a_resident_daemon_starts_a_task_when_it_is_committed() {
    let lab = Harness::new(ONE_AGENT);
    let gate = Gate::default();
    let script = Script::default().wait_for(&gate).write("late.txt", "late");
    lab.runtime.on_task("late", script);

    lab.with_daemon(async {
        lab.commit_task("late", "# Arrive late\n");
        lab.wait_for("late", State::Running).await;
        gate.open();
        lab.wait_for("late", State::Review).await;
    })
    .await;

    assert_eq!(lab.git(&["show", "agent/late:late.txt"]), "late");
}

#[tokio::test]
async fn work_is_collected_through_a_new_pipe_when_the_first_breaks() {
    let lab = Harness::new(ONE_AGENT);
    lab.commit_task("cut", "# Be cut off\n");
    let script = Script::default().write("half.txt", "half").break_pipe();
    lab.runtime.on_task("cut", script);

    lab.run_once().await.unwrap();

    assert_eq!(lab.git(&["show", "agent/cut:half.txt"]), "half");
    assert!(lab.runtime.count(Call::OpenExec) >= 2);
}

#[tokio::test]
async fn the_daemon_does_not_start_without_its_only_engine() {
    let lab = Harness::new(ONE_AGENT);
    lab.runtime.fail(Call::Connect, 1);

    let error = lab.run_once().await.unwrap_err();

    assert_eq!(error.to_string(), "the test made Connect fail");
}
