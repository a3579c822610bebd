use crate::daemon::harness::{Harness, ONE_AGENT, wait_until};
use crate::model::progress::Stage;
use crate::model::task_status::State;
use crate::runtime::fake::{Call, Gate, JobScript};

const PLAN: &str = "---\ntarget: production\n---\n# Deploy\n\n```sh\n./deploy\n```\n";

/// A repo with a plan on trunk that is not yet approved. A daemon has run, so there is a journal.
async fn with_a_plan() -> Harness {
    let lab = Harness::new(&format!("{ONE_AGENT}\ntargets: {{production: {{}}}}"));
    lab.run_once().await.unwrap();
    lab.write("plans/deploy.md", PLAN);
    lab.commit_all("Add a plan");
    lab
}

fn stages(lab: &Harness) -> Vec<Stage> {
    let executions = lab.board().executions.into_iter();
    executions
        .map(|execution| execution.progress.state)
        .collect()
}

#[tokio::test]
async fn a_plan_runs_only_when_it_is_approved_and_then_only_once() {
    let lab = with_a_plan().await;
    lab.run_once().await.unwrap();
    assert!(lab.runtime.started_jobs().is_empty());

    lab.approve(None);
    lab.run_once().await.unwrap();
    lab.run_once().await.unwrap();

    assert_eq!(lab.runtime.started_jobs().len(), 1);
    assert_eq!(stages(&lab), [Stage::Succeeded]);
}

#[tokio::test]
async fn a_plan_that_fails_is_not_run_again() {
    let lab = with_a_plan().await;
    lab.runtime.on_job(|_| JobScript::failing(3));
    lab.approve(None);

    lab.run_once().await.unwrap();
    lab.run_once().await.unwrap();

    assert_eq!(lab.runtime.started_jobs().len(), 1);
    assert_eq!(stages(&lab), [Stage::Failed]);
}

#[tokio::test]
async fn a_plan_whose_container_cannot_be_made_holds_no_task_and_runs_later() {
    let lab = with_a_plan().await;
    lab.approve(None);
    lab.commit_task("other", "# Go on\n");
    lab.let_agents_write_a_file();
    lab.runtime.fail(Call::CreateJob, usize::MAX);

    lab.run_once().await.unwrap();
    assert_eq!(lab.state_of("other"), State::Review);
    assert_eq!(stages(&lab), [Stage::Pending]);

    lab.runtime.fail(Call::CreateJob, 0);
    lab.run_once().await.unwrap();
    assert_eq!(stages(&lab), [Stage::Succeeded]);
}

/// Leaves a plan's container running, with no daemon.
async fn crash_during_a_plan(gate: &Gate) -> Harness {
    let lab = with_a_plan().await;
    let script = JobScript::default().until(gate);
    lab.runtime.on_job(move |_| script.clone());
    lab.approve(None);
    lab.with_daemon(wait_until(|| !lab.runtime.started_jobs().is_empty()))
        .await;
    assert_eq!(stages(&lab), [Stage::Running]);
    lab
}

#[tokio::test]
async fn after_a_crash_the_next_daemon_adopts_a_running_plan() {
    let gate = Gate::default();
    let lab = crash_during_a_plan(&gate).await;
    let followed_before = lab.runtime.count(Call::FollowJob);

    lab.with_daemon(async {
        wait_until(|| lab.runtime.count(Call::FollowJob) > followed_before).await;
        gate.open();
        wait_until(|| stages(&lab) == [Stage::Succeeded]).await;
    })
    .await;

    assert_eq!(lab.runtime.started_jobs().len(), 1);
}

#[tokio::test]
async fn a_plan_whose_container_is_lost_in_a_crash_is_not_run_again() {
    let lab = crash_during_a_plan(&Gate::default()).await;
    lab.runtime.lose_jobs();

    lab.run_once().await.unwrap();

    assert_eq!(stages(&lab), [Stage::Unknown]);
    assert_eq!(lab.runtime.started_jobs().len(), 1);
}
