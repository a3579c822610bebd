use std::sync::atomic::{AtomicBool, Ordering};

use crate::daemon::harness::{Harness, ONE_AGENT, wait_until};
use crate::model::records::{Cause, Outcome};
use crate::model::task_status::State;
use crate::runtime::fake::{Call, Gate, Script};

const FOUR_WORKSPACES: &str = "agents: {worker: {kind: command, command: [work], parallel: 4}}";

#[tokio::test]
async fn a_task_reaches_review_with_its_work_on_its_branch() {
    let lab = Harness::new(ONE_AGENT);
    lab.commit_task("greet", "# Greet the reader\n");
    let script = Script::default().write("hello.txt", "hello").print("Done.");
    lab.runtime.on_task("greet", script);

    lab.run_once().await.unwrap();

    assert_eq!(lab.state_of("greet"), State::Review);
    assert_eq!(lab.file_on_branch("greet", "hello.txt"), "hello");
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

    assert_eq!(lab.file_on_branch("late", "late.txt"), "late");
}

#[tokio::test]
async fn work_is_collected_through_a_new_pipe_when_the_first_breaks() {
    let lab = Harness::new(ONE_AGENT);
    lab.commit_task("cut", "# Be cut off\n");
    let script = Script::default().write("half.txt", "half").break_pipe();
    lab.runtime.on_task("cut", script);

    lab.run_once().await.unwrap();

    assert_eq!(lab.file_on_branch("cut", "half.txt"), "half");
    assert!(lab.runtime.count(Call::OpenExec) >= 2);
}

#[tokio::test]
async fn the_daemon_does_not_start_without_its_only_engine() {
    let lab = Harness::new(ONE_AGENT);
    lab.runtime.fail(Call::Connect, 1);

    let error = lab.run_once().await.unwrap_err();

    assert_eq!(error.to_string(), "the test made Connect fail");
}

#[tokio::test]
async fn a_task_waits_until_the_one_that_it_comes_after_is_merged() {
    let lab = Harness::new(ONE_AGENT);
    lab.commit_task("first", "# Go first\n");
    lab.commit_task("second", "---\nafter: first\n---\n# Go second\n");
    lab.let_agents_write_a_file();

    lab.run_once().await.unwrap();
    assert_eq!(lab.state_of("first"), State::Review);
    assert_eq!(lab.state_of("second"), State::Waiting);
    assert_eq!(lab.runtime.processes().len(), 1);

    lab.approve(Some("first"));
    lab.run_once().await.unwrap();
    assert_eq!(lab.state_of("first"), State::Done);
    assert_eq!(lab.state_of("second"), State::Review);
    assert_eq!(lab.file_on_branch("second", "first.txt"), "work");
}

#[tokio::test]
async fn cancelling_a_task_stops_its_run_and_keeps_its_work() {
    let lab = Harness::new(ONE_AGENT);
    lab.commit_task("long", "# Take long\n");
    let script = Script::default().write("half.txt", "half").hang();
    lab.runtime.on_task("long", script);

    lab.with_daemon(async {
        wait_until(|| lab.an_agent_has_written("half.txt")).await;
        lab.commit_task("long", "---\nstatus: cancelled\n---\n# Take long\n");
        wait_until(|| lab.outcomes_of("long") == [Outcome::Cancelled]).await;
    })
    .await;

    assert_eq!(lab.state_of("long"), State::Cancelled);
    assert_eq!(lab.file_on_branch("long", "half.txt"), "half");
}

#[tokio::test]
async fn a_run_that_loses_its_workspace_is_retried() {
    let lab = Harness::new(&format!("{ONE_AGENT}\nretry: {{wait: 1s}}"));
    lab.commit_task("flaky", "# Fail once\n");
    let has_run = AtomicBool::new(false);
    lab.runtime.on_process(move |_| {
        if has_run.swap(true, Ordering::Relaxed) {
            Script::default().write("done.txt", "done")
        } else {
            Script::default().break_pipe()
        }
    });

    lab.with_daemon(lab.wait_for("flaky", State::Review)).await;

    let outcomes = [Outcome::Failed, Outcome::Finished];
    assert_eq!(lab.outcomes_of("flaky"), outcomes);
    assert_eq!(lab.runs_of("flaky")[1].cause, Cause::Retry);
}

#[tokio::test]
async fn a_task_goes_to_its_next_agent_if_the_firsts_workspace_does_not_open() {
    let agent = "{kind: command, command: [work]}";
    let lab = Harness::new(&format!("agents: {{main: {agent}, spare: {agent}}}"));
    lab.commit_task("either", "---\nassignee: [main, spare]\n---\n# Be done\n");
    lab.let_agents_write_a_file();
    lab.runtime.fail(Call::EnsureWorkspace, 1);

    lab.run_once().await.unwrap();

    assert_eq!(lab.state_of("either"), State::Review);
    assert_eq!(&*lab.runs_of("either")[0].agent, "spare");
}

#[tokio::test]
async fn after_a_crash_the_work_so_far_is_collected_and_carried_on() {
    let lab = Harness::new(ONE_AGENT);
    lab.commit_task("cut", "# Be cut off\n");
    let first_half = Script::default().write("one.txt", "one").hang();
    lab.runtime.on_task("cut", first_half);
    lab.with_daemon(wait_until(|| lab.an_agent_has_written("one.txt")))
        .await;

    let second_half = Script::default().write("two.txt", "two");
    lab.runtime.on_task("cut", second_half);
    lab.run_once().await.unwrap();

    let outcomes = [Outcome::Interrupted, Outcome::Finished];
    assert_eq!(lab.outcomes_of("cut"), outcomes);
    assert_eq!(lab.file_on_branch("cut", "one.txt"), "one");
    assert_eq!(lab.file_on_branch("cut", "two.txt"), "two");
}

#[tokio::test]
async fn each_of_many_tasks_runs_once() {
    let lab = Harness::new(FOUR_WORKSPACES);
    let ids: Vec<String> = (0..12).map(|number| format!("task-{number}")).collect();
    lab.commit_tasks(&ids);
    lab.let_agents_write_a_file();

    lab.run_once().await.unwrap();

    assert_eq!(lab.runtime.processes().len(), ids.len());
    for id in &ids {
        assert_eq!(lab.outcomes_of(id), [Outcome::Finished], "{id}");
        assert_eq!(lab.file_on_branch(id, &format!("{id}.txt")), "work");
    }
}

#[tokio::test]
async fn runs_that_start_together_share_a_commit_and_the_later_is_told_of_the_earlier() {
    let lab = Harness::new(FOUR_WORKSPACES);
    lab.let_agents_write_a_file();
    let gate = Gate::default();
    let openers = ["opener-1".to_owned(), "opener-2".to_owned()];
    for id in &openers {
        let script = Script::default().write("open.txt", "open").wait_for(&gate);
        lab.runtime.on_task(id, script);
    }

    lab.with_daemon(async {
        // These leave two workspaces open and idle.
        lab.commit_tasks(&openers);
        wait_until(|| lab.runtime.processes().len() == 2).await;
        gate.open();
        for id in &openers {
            lab.wait_for(id, State::Review).await;
        }
        lab.commit_tasks(&["one".to_owned(), "two".to_owned()]);
        lab.wait_for("one", State::Review).await;
        lab.wait_for("two", State::Review).await;
    })
    .await;

    let log = lab.git(&["log", "--format=%B", "agentlab/ledger"]);
    let starts = "Update 2 tasks\n\none: run 1 started by worker\ntwo: run 1 started by worker";
    assert!(log.contains(starts), "{log}");
    let processes = lab.runtime.processes();
    let later = processes.iter().find(|process| process.task() == "two");
    assert!(later.unwrap().launch.stdin.contains("- one (running)"));
}
