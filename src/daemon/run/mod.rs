//! One run, from a checkout to a branch that has been checked.
//!
//! `attempt` runs the agent, `collect` brings its work to its branch, and `checks` tests that
//! branch. A run shares the runtime's worker threads with the model streams of other runs, so its
//! git work goes through [`RunContext::in_repo`].

mod attempt;
mod checks;
mod collect;
mod context;
mod handoff;
mod import;
mod judge;
mod login;
mod place;
mod process_end;
mod project;
mod rebase;
mod rebuild;
mod resume;
mod services;
mod shell;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use anyhow::Result;

pub use self::attempt::Attempt;
use self::attempt::ProcessOutcome;
pub use self::context::RunContext;
pub use self::rebase::rebase;
pub use self::resume::Resumption;
use super::Event;
use super::workspaces::Session;
use crate::broker::Cutoff;
use crate::model::names::TaskId;
use crate::model::records::{Cause, End, Outcome, Run};
use crate::planner::decide::Stop;
use crate::protocol::message::Shortage;
use crate::store::mask::Mask;

/// The step at which a run begins. A run that is recovered begins at one of the later two.
pub enum Work {
    Attempt(Box<Attempt>),
    /// The agent has ended, and its work is still in the workspace.
    Collect {
        end: Box<End>,
        /// If the workspace is lost again, the run fails.
        is_last_try: bool,
    },
    /// The work is on its branch, and only the checks are left.
    Check(Box<Run>),
}

/// What a run hands back to the loop.
pub struct Returned {
    pub task: TaskId,
    /// It has its `end`, and names the branch that the work went to.
    pub run: Run,
    /// `None` if the workspace must be opened again before it takes another run.
    pub session: Option<Session>,
    /// Steps are left to do, so the end must not be recorded yet.
    pub is_stranded: bool,
    pub cutoff: Option<Cutoff>,
    /// Masks the secrets as they were during the run.
    pub mask: Mask,
}

/// A run whose agent has ended, on its way through the remaining steps.
struct EndedRun {
    run: Run,
    end: End,
    session: Option<Session>,
    is_stranded: bool,
    cutoff: Option<Cutoff>,
}

impl RunContext {
    pub async fn perform(self, work: Work, mut session: Session) -> Event {
        let context = Arc::new(self);
        session.trunk_transfer.finish().await;
        // The session may be lost on the way, and the services must be removed all the same.
        let run_services = session.workspace.services();
        let spec = session.spec.clone();
        let mut ended = match work {
            Work::Attempt(attempt) => {
                // The services are still there while the work is collected.
                let steps = Box::pin(async {
                    let mut outcome = attempt.make(&context, &mut session).await;
                    services::fail_if_over_disk(&context, &mut outcome.end);
                    take_work(&context, session, outcome, false).await
                });
                services::metered(&context, &run_services, &spec, steps).await
            }
            Work::Collect { end, is_last_try } => {
                take_work(&context, session, ProcessOutcome::new(*end), is_last_try).await
            }
            Work::Check(mut run) => EndedRun {
                end: run.end.take().unwrap_or_default(),
                run: *run,
                session: Some(session),
                is_stranded: false,
                cutoff: None,
            },
        };
        services::stop(&context, &run_services, &spec).await;
        if !ended.is_stranded {
            ended.check(&context).await;
        }
        if !ended.is_stranded {
            context.log.note(describe_end(&ended.end));
        }
        Event::Run(Box::new(Returned {
            task: context.task.clone(),
            run: ended.record(),
            session: ended.session,
            is_stranded: ended.is_stranded,
            cutoff: ended.cutoff,
            mask: context.log.mask.clone(),
        }))
    }
}

/// Takes what the agent left out of the workspace, and clears the workspace.
async fn take_work(
    context: &Arc<RunContext>,
    session: Session,
    outcome: ProcessOutcome,
    is_last_try: bool,
) -> EndedRun {
    login::give_back(context, &session.workspace, outcome.is_lost).await;
    let mut ended = EndedRun {
        run: context.run.clone(),
        end: outcome.end,
        session: None,
        is_stranded: false,
        cutoff: outcome.cutoff,
    };
    context.operator_notes.add_to(&mut ended.run);
    let shortage = outcome.shortage;
    // The agent may have passed its disk limit and exited before the guest next measured it.
    if shortage.is_some_and(Shortage::stops_the_run) && ended.end.outcome == Outcome::Finished {
        ended.end.outcome = Outcome::Failed;
    }

    if context.run.cause == Cause::Opinion {
        judge::judge_opinion(&mut ended.end);
        if !outcome.is_lost && session.guest.finish(false).await.is_ok() {
            ended.session = Some(session);
        }
    } else if !outcome.is_lost
        && let Some(collected) =
            collect::collect(context, &session, ended.end.clone(), shortage.is_some()).await
    {
        ended.run.branch = collected.branch;
        ended.end = collected.end;
        if collected.is_workspace_usable {
            ended.session = Some(session);
        }
    } else if is_last_try {
        collect::give_up(&session, &mut ended.end);
    } else {
        ended.is_stranded = true;
        return ended;
    }

    if let Some(shortage) = shortage
        && ended.end.outcome == Outcome::Failed
    {
        blame_shortage(context, shortage, &mut ended.end);
    }
    let has_checks = !context.config.checks.is_empty() && ended.end.outcome == Outcome::Finished;
    if has_checks && let Err(error) = save_checkpoint(context, ended.record()).await {
        let note = format!("the run could not be saved before its checks: {error}");
        context.log.note(note);
    }
    ended
}

impl EndedRun {
    fn record(&self) -> Run {
        Run {
            end: Some(self.end.clone()),
            ..self.run.clone()
        }
    }

    /// Runs the checks on finished work. If the daemon stops meanwhile, the next one repeats them.
    async fn check(&mut self, context: &RunContext) {
        let (Outcome::Finished, Some(head)) = (self.end.outcome, self.end.head) else {
            return;
        };
        // A project's task may have left only a plan, and then there is no code to check.
        let head = match (&self.run.project, self.end.project_head) {
            (None, _) => head,
            (Some(_), Some(project_head)) => project_head,
            (Some(_), None) => return,
        };
        let unchecked = self.record();
        checks::run(context, &mut self.session, head, &mut self.end).await;

        let is_incomplete = self.end.checks.iter().any(|check| check.passed.is_none());
        if is_incomplete
            && context.stop_request() == Some(Stop::Interrupted)
            && save_checkpoint(context, unchecked).await.is_ok()
        {
            context.log.note("the next `agentlab up` runs the checks");
            self.is_stranded = true;
        }
    }
}

/// The same limit would stop another attempt, so the failure is not transient.
fn blame_shortage(context: &RunContext, shortage: Shortage, end: &mut End) {
    let cause = context.describe_shortage(shortage);
    end.reason = Some(match &end.reason {
        Some(detail) => format!("{cause} ({detail})"),
        None => cause,
    });
    end.is_transient = false;
}

async fn save_checkpoint(context: &RunContext, mut run: Run) -> Result<()> {
    run.end = context.log.mask.apply_to_record(&run.end)?;
    tokio::fs::write(&context.checkpoint, serde_json::to_vec(&run)?).await?;
    Ok(())
}

fn describe_end(end: &End) -> String {
    match &end.reason {
        Some(reason) => format!("{}: {reason}", end.outcome),
        None => end.outcome.to_string(),
    }
}
