//! Turns all that is known of how the agent's process ended into one outcome.

use super::RunContext;
use super::attempt::ProcessOutcome;
use crate::agents::SessionClaims;
use crate::base::problem::one_line;
use crate::broker::{Cutoff, RunObservations};
use crate::model::config::Agent;
use crate::model::records::{End, Outcome, ProviderHold};
use crate::model::spend::Spent;
use crate::planner::decide::Stop;
use crate::protocol::message::Shortage;
use crate::runtime::Lost;

/// Why the host stopped the process.
#[derive(Clone, Copy, PartialEq)]
pub enum StopCause {
    Requested(Stop),
    TimedOut,
    Stalled,
    ByBroker,
    ServicesOverDisk,
    PersonLeft,
}

pub struct ProcessEnd {
    /// `None` if the process ended by itself.
    pub stop_cause: Option<StopCause>,
    /// Why the process could not be started, or could not be followed to its end.
    pub error: Option<anyhow::Error>,
    pub shortage: Option<Shortage>,
    /// Why it did not succeed, by its own output and exit code.
    pub failure: Option<String>,
    pub summary: Option<String>,
    pub session: SessionClaims,
    pub observations: RunObservations,
}

/// The part of a run's end that says how it went.
struct Verdict {
    outcome: Outcome,
    reason: Option<String>,
    is_transient: bool,
}

impl ProcessEnd {
    /// `end` has what the steps before the process have recorded.
    pub fn into_outcome(
        mut self,
        context: &RunContext,
        agent: &Agent,
        mut end: End,
    ) -> ProcessOutcome {
        if self.was_ended_by_last_refusal() {
            self.observations.cutoff = self.observations.last_refusal.take();
        }
        end.provider_hold = self.provider_hold(context, agent);
        let is_lost = self.is_lost();
        let verdict = self.verdict(context, agent);
        end.outcome = verdict.outcome;
        end.reason = verdict.reason;
        end.is_transient = verdict.is_transient;
        end.proposals = self.observations.proposals;
        if end.outcome == Outcome::Asked {
            end.question = self.observations.question;
        }
        if context.session_by_hand().is_none() {
            end.summary = self.summary;
        }
        ProcessOutcome {
            end,
            cutoff: self.observations.cutoff,
            shortage: self.shortage,
            is_lost,
        }
    }

    /// Whether the run gave up, or ran out of time, while its provider was refusing it.
    fn was_ended_by_last_refusal(&self) -> bool {
        let Some(Cutoff::Provider(refusal, _)) = &self.observations.last_refusal else {
            return false;
        };
        if self.observations.cutoff.is_some() || self.error.is_some() {
            return false;
        }
        match self.stop_cause {
            Some(StopCause::TimedOut | StopCause::Stalled) => true,
            Some(_) => false,
            None if self.failure.is_some() => true,
            // A program that gives up may still exit with 0.
            None if refusal.is_outage() => !self.observations.has_an_answer,
            None => refusal.may_pass_soon(),
        }
    }

    fn provider_hold(&self, context: &RunContext, agent: &Agent) -> Option<ProviderHold> {
        let Some(Cutoff::Provider(refusal, _)) = &self.observations.cutoff else {
            return None;
        };
        let mut hold = ProviderHold::on_provider_of(agent, &context.config)?;
        if refusal.is_of_one_model() {
            hold.narrow_to_model_of(agent);
        }
        hold.is_open_ended = refusal.is_open_ended();
        Some(hold)
    }

    pub fn is_lost(&self) -> bool {
        self.error.as_ref().is_some_and(|error| error.is::<Lost>())
    }

    /// Several causes can hold at once, and the first here counts.
    fn verdict(&self, context: &RunContext, agent: &Agent) -> Verdict {
        match self.stop_cause {
            Some(StopCause::PersonLeft) => return Verdict::plain(Outcome::Finished),
            Some(StopCause::Requested(Stop::Withdrawn)) => {
                return Verdict::because(Outcome::Cancelled, "the task was withdrawn");
            }
            Some(StopCause::Requested(Stop::Outdated)) => {
                return Verdict::because(Outcome::Cancelled, "the task changed meanwhile");
            }
            _ => {}
        }
        if self.observations.question.is_some() {
            return Verdict::plain(Outcome::Asked);
        }
        if self.stop_cause == Some(StopCause::Requested(Stop::Interrupted)) {
            return Verdict::because(Outcome::Interrupted, "the daemon was stopped");
        }
        if let Some(cutoff) = &self.observations.cutoff {
            return Verdict::of_cutoff(cutoff, context.config.is_free(agent));
        }
        self.failure(context, agent)
            .unwrap_or(Verdict::plain(Outcome::Finished))
    }

    fn failure(&self, context: &RunContext, agent: &Agent) -> Option<Verdict> {
        let model_error = self.observations.trouble.as_ref();
        if self.stop_cause == Some(StopCause::TimedOut) {
            let reason = format!("it timed out after {}", context.timeout);
            return Some(Verdict::because(Outcome::Failed, reason));
        }
        if self.stop_cause == Some(StopCause::Stalled) {
            let mut reason = format!("it stalled, with no sign of life for {}", agent.stall);
            if let Some(model_error) = model_error {
                reason += &format!(" ({model_error})");
            }
            return Some(Verdict::transient_failure(reason));
        }
        if self.is_lost() {
            let reason = "the workspace died during the run";
            return Some(Verdict::transient_failure(reason));
        }
        if let Some(error) = &self.error {
            return Some(Verdict::because(Outcome::Failed, one_line(error)));
        }
        let own_failure = self.failure.as_ref()?;
        let reason = model_error.unwrap_or(own_failure);
        if self.observations.is_trouble_lasting {
            Some(Verdict::because(Outcome::Failed, reason))
        } else {
            Some(Verdict::transient_failure(reason))
        }
    }
}

impl Verdict {
    fn plain(outcome: Outcome) -> Self {
        Self {
            outcome,
            reason: None,
            is_transient: false,
        }
    }

    fn because(outcome: Outcome, reason: impl Into<String>) -> Self {
        Self {
            reason: Some(reason.into()),
            ..Self::plain(outcome)
        }
    }

    fn transient_failure(reason: impl Into<String>) -> Self {
        Self {
            is_transient: true,
            ..Self::because(Outcome::Failed, reason)
        }
    }

    /// A limited run is resumed later. That would defeat the budget for one run. And no budget
    /// holds back an agent that is taken to be free, so it would be resumed at once. Both fail.
    fn of_cutoff(cutoff: &Cutoff, is_agent_free: bool) -> Self {
        match cutoff {
            Cutoff::Budget(spent) if matches!(spent, Spent::Run(_)) || is_agent_free => {
                let reason = format!("{spent} (`budget` in the config sets it)");
                Self::because(Outcome::Failed, reason)
            }
            _ => Self::because(Outcome::Limited, cutoff.to_string()),
        }
    }
}
