//! The whole board.

use anyhow::Result;
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Serialize;

use super::targets::{AwaitedEndorsement, StandingPlan, Target};
use super::{Execution, Task, VERSION};
use crate::app::board::filter::TaskFilter;
use crate::app::board::{self, Board, OpenProposal, Proposer, is_listed};
use crate::app::control_repo::ControlRepo;
use crate::model::money::Usd;
use crate::model::names::{Name, Sha, TaskId};
use crate::model::reasons::{AgentHold, ReasonCode, TrunkReason};
use crate::model::records::Proposed;
use crate::model::spend::Usage;
use crate::planner::roster::AgentAvailability;

#[derive(Serialize, JsonSchema)]
pub struct Status {
    version: u32,
    trunk: Trunk,
    tasks: Vec<Task>,
    executions: Vec<Execution>,
    targets: Vec<Target>,
    standing_plans: Vec<StandingPlan>,
    /// The approvals that more people must sign.
    endorsements: Vec<AwaitedEndorsement>,
    agents: Vec<Agent>,
    proposals: Vec<Proposal>,
    /// A sentence for each thing that keeps tickets from being taken or answered.
    ticket_holds: Vec<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct Trunk {
    name: String,
    head: Sha,
    approved: Sha,
    /// Why it awaits an approval.
    reason: Option<String>,
    reason_code: Option<ReasonCode>,
}

#[derive(Serialize, JsonSchema)]
struct Agent {
    name: Name,
    #[schemars(with = "Option<String>")]
    available_at: Option<Timestamp>,
    spent_today_usd: Usd,
    assumed_today_usd: Usd,
    runs_today: u32,
    reason: Option<String>,
    reason_code: Option<ReasonCode>,
}

#[derive(Serialize, JsonSchema)]
struct Proposal {
    #[serde(flatten)]
    proposed: Proposed,
    /// The task during which an agent proposed it, or else which ticket it is.
    #[schemars(with = "TaskId")]
    from: String,
    is_ticket: bool,
    project: Option<Name>,
    /// Send it with `accept` or `decline`, which are then refused if the proposal has changed.
    seen: String,
}

impl Status {
    pub fn of(
        control: &ControlRepo,
        whole: &Board,
        filter: &TaskFilter,
        now: Timestamp,
    ) -> Result<Self> {
        let filtered = whole.filtered(filter)?;
        let board = filtered.as_ref().unwrap_or(whole);
        let mut tasks = board.all_tasks()?;
        tasks.retain(is_listed);
        let today = board.trunk.approved.config.timezone.day(now);
        let mut agents = Vec::new();
        for (name, availability) in &board.agents {
            let usage = control.spend.lock().by_agent_during(name, today);
            agents.push(Agent::of(name, availability, usage));
        }
        let proposals = filter.proposals(whole).into_iter().map(Proposal::of);
        Ok(Self {
            version: VERSION,
            trunk: Trunk::of(&board.trunk),
            tasks: tasks.iter().map(|task| Task::of(control, task)).collect(),
            executions: board.executions.iter().map(Execution::of).collect(),
            targets: whole
                .target_statuses(&control.repo)?
                .iter()
                .map(Target::of)
                .collect(),
            standing_plans: board
                .standing_plans(&control.repo)?
                .into_iter()
                .map(StandingPlan::of)
                .collect(),
            endorsements: whole
                .awaited_endorsements()
                .iter()
                .map(AwaitedEndorsement::of)
                .collect(),
            agents,
            proposals: proposals.collect(),
            ticket_holds: board.describe_ticket_holds(),
        })
    }
}

impl Proposal {
    fn of(open: OpenProposal<'_>) -> Self {
        let from = match open.proposer {
            Proposer::Agent(task) => task.facts.id.to_string(),
            Proposer::Ticket(ticket) => ticket.origin.describe(),
        };
        Self {
            seen: open.seen(),
            is_ticket: matches!(open.proposer, Proposer::Ticket(_)),
            project: open.project().map(|id| id.name.clone()),
            proposed: open.proposed,
            from,
        }
    }
}

impl Agent {
    fn of(name: &Name, availability: &AgentAvailability, usage_today: Usage) -> Self {
        let hold = availability.hold.as_ref();
        Self {
            name: name.clone(),
            available_at: hold.and_then(AgentHold::until),
            spent_today_usd: usage_today.usd,
            assumed_today_usd: usage_today.assumed_usd,
            runs_today: availability.runs_today,
            reason: hold.map(AgentHold::to_string),
            reason_code: hold.map(AgentHold::code),
        }
    }
}

impl Trunk {
    pub fn of(trunk: &board::Trunk) -> Self {
        let reason = trunk.reason();
        Self {
            name: trunk.name.clone(),
            head: trunk.head,
            approved: trunk.approved.commit,
            reason: reason.as_ref().map(TrunkReason::to_string),
            reason_code: reason.as_ref().map(TrunkReason::code),
        }
    }
}
