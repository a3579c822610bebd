use std::fs;
use std::path::PathBuf;

use crate::app::board::outline::Section;
use crate::base::problem::one_line;
use crate::daemon::harness::{Harness, ONE_AGENT, wait_until};
use crate::model::reasons::ReasonCode;
use crate::model::records::Outcome;
use crate::model::task_status::State;
use crate::runtime::fake::{Gate, Script};

/// Puts a file where the folder of the task's logs belongs, so that no run of it can start.
fn block_logs_of(lab: &Harness, id: &str) -> PathBuf {
    let log = lab.control().state_dir.run_log(id, 1, false);
    let folder = log.parent().unwrap();
    fs::create_dir_all(folder.parent().unwrap()).unwrap();
    fs::write(folder, "").unwrap();
    folder.to_owned()
}

/// The task `broken` is first in the queue, and the agent has one workspace.
fn with_broken_and_sound_tasks() -> Harness {
    let lab = Harness::new(ONE_AGENT);
    lab.commit_task("broken", "---\npriority: high\n---\n# Fail to start\n");
    lab.commit_task("sound", "# Start\n");
    lab.let_agents_write_a_file();
    lab
}

#[tokio::test]
async fn a_task_that_cannot_start_holds_only_itself_and_starts_once_it_can() {
    let lab = with_broken_and_sound_tasks();
    let obstacle = block_logs_of(&lab, "broken");

    lab.with_daemon(async {
        lab.wait_for("sound", State::Review).await;
        wait_until(|| !lab.feed.failures().is_empty()).await;
        let failures = lab.feed.failures();
        assert_eq!(failures.len(), 1);
        assert!(failures[0].starts_with("the daemon's step for broken failed: "));
        assert_eq!(lab.feed.error(), None);
        assert!(lab.runs_of("broken").is_empty());

        fs::remove_file(obstacle).unwrap();
        lab.wait_for("broken", State::Review).await;
        assert!(lab.feed.failures().is_empty());
    })
    .await;
}

#[tokio::test]
async fn a_daemon_that_runs_once_does_the_rest_and_then_reports_what_failed() {
    let lab = with_broken_and_sound_tasks();
    block_logs_of(&lab, "broken");

    let error = lab.run_once().await.unwrap_err();

    assert!(one_line(&error).starts_with("the daemon's step for broken failed: "));
    assert_eq!(lab.state_of("sound"), State::Review);
    let board = lab.board();
    let broken = board.find("broken").unwrap();
    let reason = broken.reason.as_ref().unwrap();
    assert_eq!(reason.code(), ReasonCode::CannotStart);
    assert_eq!(broken.section(), Section::NeedsYou);
    assert!(!broken.reason_is_obvious());
}

#[tokio::test]
async fn the_failure_of_a_task_that_is_cancelled_is_forgotten() {
    let lab = with_broken_and_sound_tasks();
    block_logs_of(&lab, "broken");

    lab.with_daemon(async {
        wait_until(|| !lab.feed.failures().is_empty()).await;
        lab.commit_task("broken", "---\nstatus: cancelled\n---\n# Fail to start\n");
        wait_until(|| lab.feed.failures().is_empty()).await;
    })
    .await;

    assert!(lab.runs_of("broken").is_empty());
}

#[tokio::test]
async fn a_run_whose_end_cannot_be_recorded_yet_is_not_taken_for_a_crash() {
    let lab = Harness::new(ONE_AGENT);
    lab.commit_task("late", "# Be recorded late\n");
    let gate = Gate::default();
    let script = Script::default().write("late.txt", "late").wait_for(&gate);
    lab.runtime.on_task("late", script);
    let lock = lab.repo().join(".git/refs/heads/agentlab/ledger.lock");

    lab.with_daemon(async {
        wait_until(|| lab.an_agent_has_written("late.txt")).await;
        fs::write(&lock, "").unwrap();
        gate.open();
        wait_until(|| !lab.feed.failures().is_empty()).await;
        fs::remove_file(&lock).unwrap();
        lab.wait_for("late", State::Review).await;
    })
    .await;

    assert_eq!(lab.outcomes_of("late"), [Outcome::Finished]);
    assert_eq!(lab.runtime.processes().len(), 1);
}
