//! A run's steps, on the fake runtime.

use crate::daemon::harness::{Harness, ONE_AGENT};
use crate::model::records::{End, Outcome};
use crate::protocol::message::Shortage;
use crate::runtime::fake::{Call, Process, Script};

const TASK: &str = "job";

/// A repo with one task, whose agent follows the script.
fn lab_with(more_config: &str, agent: Script) -> Harness {
    let lab = Harness::new(&format!("{ONE_AGENT}\n{more_config}"));
    lab.commit_task(TASK, "# Do the job\n");
    lab.runtime.on_task(TASK, agent);
    lab
}

fn some_work() -> Script {
    Script::default().write("work.txt", "work")
}

async fn end_of_first_run(lab: &Harness) -> End {
    lab.run_once().await.unwrap();
    let board = lab.board();
    let runs = board.find(TASK).unwrap().facts.runs();
    runs[0].end.clone().unwrap()
}

fn runs_line(process: &Process, line: &str) -> bool {
    process.launch.argv.iter().any(|word| word == line)
}

#[tokio::test]
async fn an_agent_that_writes_no_handoff_is_given_one() {
    let lab = lab_with("", some_work().commit("Do the work"));

    let end = end_of_first_run(&lab).await;

    assert_eq!(end.outcome, Outcome::Finished);
    let handoff = lab.git(&["show", "agent/worker/job:handoffs/job.md"]);
    assert!(handoff.starts_with("# Do the job\n\n## Written by agentlab"));
    assert!(handoff.contains("- Do the work"));
    assert!(handoff.contains("- work.txt"));
}

#[tokio::test]
async fn an_agents_own_handoff_is_left_as_it_is() {
    let lab = lab_with("", some_work().write("handoffs/job.md", "Mine."));

    end_of_first_run(&lab).await;

    let handoff = lab.git(&["show", "agent/worker/job:handoffs/job.md"]);
    assert_eq!(handoff, "Mine.");
}

#[tokio::test]
async fn a_run_that_changes_only_its_handoff_fails() {
    let lab = lab_with("", Script::default().write("handoffs/job.md", "Mine."));

    let end = end_of_first_run(&lab).await;

    assert_eq!(end.outcome, Outcome::Failed);
    let reason = end.reason.unwrap();
    assert_eq!(reason, "the agent changed nothing but its handoff");
}

#[tokio::test]
async fn a_run_that_passed_its_disk_fails_although_it_exited_with_0() {
    let lab = lab_with("", some_work().run_short_of(Shortage::Disk));

    let end = end_of_first_run(&lab).await;

    assert_eq!(end.outcome, Outcome::Failed);
    assert!(!end.is_transient);
    assert!(end.reason.unwrap().contains("raise `workspace.disk`"));
    assert_eq!(lab.git(&["show", "agent/worker/job:work.txt"]), "work");
}

#[tokio::test]
async fn a_failed_check_is_tried_on_trunk_too() {
    let checks = "checks: {always: old-fault, ours: new-fault, sound: fine}";
    let lab = lab_with(checks, some_work());
    lab.runtime.on_process(|process| {
        let has_the_work = process.clone.join("work.txt").exists();
        let fails =
            runs_line(process, "old-fault") || (has_the_work && runs_line(process, "new-fault"));
        Script::default().exit(fails.into())
    });

    let end = end_of_first_run(&lab).await;

    let [always, ours, sound] = &end.checks[..] else {
        panic!("there should be three checks: {:?}", end.checks);
    };
    assert_eq!(always.passed, Some(false));
    assert!(always.fails_on_trunk);
    assert_eq!(ours.passed, Some(false));
    assert!(!ours.fails_on_trunk);
    assert_eq!(sound.passed, Some(true));
}

#[tokio::test]
async fn work_that_cannot_be_collected_is_kept_in_the_workspace() {
    let lab = lab_with("", some_work());
    lab.runtime.fail(Call::Collect, usize::MAX);

    let end = end_of_first_run(&lab).await;

    assert_eq!(end.outcome, Outcome::Failed);
    assert!(
        end.reason
            .unwrap()
            .starts_with("its work could not be imported")
    );
    assert!(end.left_out.is_whole_clone);
    assert_eq!(end.kept.len(), 1);
}
