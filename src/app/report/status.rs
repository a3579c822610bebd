//! The whole board.

use anyhow::Result;
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Serialize;

use super::{Execution, Task, VERSION};
use crate::app::board::{self, Board, is_listed};
use crate::app::control_repo::ControlRepo;
use crate::model::money::Usd;
use crate::model::names::{Name, Sha, TaskId};
use crate::model::records::Proposed;

#[derive(Serialize, JsonSchema)]
pub struct Status {
    version: u32,
    trunk: Trunk,
    tasks: Vec<Task>,
    executions: Vec<Execution>,
    agents: Vec<Agent>,
    proposals: Vec<Proposal>,
}

#[derive(Serialize, JsonSchema)]
pub struct Trunk {
    name: String,
    head: Sha,
    approved: Sha,
    /// Why it awaits an approval.
    reason: Option<String>,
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
}

#[derive(Serialize, JsonSchema)]
struct Proposal {
    #[serde(flatten)]
    proposed: Proposed,
    from: TaskId,
    /// Send it with `accept` or `decline`, which are then refused if the proposal has changed.
    seen: String,
}

impl Status {
    pub fn of(control: &ControlRepo, board: &Board, now: Timestamp) -> Result<Self> {
        let mut tasks = board.all_tasks()?;
        tasks.retain(is_listed);
        let today = board.trunk.approved.config.timezone.day(now);
        let agents = board.agents.iter().map(|(name, standing)| {
            let (hold, usage) = (
                standing.hold.as_ref(),
                control.spend.lock().by_agent_during(name, today),
            );
            Agent {
                name: name.clone(),
                available_at: hold.and_then(|hold| hold.until),
                spent_today_usd: usage.usd,
                assumed_today_usd: usage.assumed_usd,
                runs_today: standing.runs_today,
                reason: hold.map(|hold| hold.reason.clone()),
            }
        });
        let proposals = board.proposals().into_iter();
        Ok(Self {
            version: VERSION,
            trunk: Trunk::of(&board.trunk),
            tasks: tasks.iter().map(|card| Task::of(control, card)).collect(),
            executions: board.executions.iter().map(Execution::of).collect(),
            agents: agents.collect(),
            proposals: proposals
                .map(|(card, proposed)| Proposal {
                    seen: card.seen_proposal(&proposed),
                    proposed,
                    from: card.facts.id.clone(),
                })
                .collect(),
        })
    }
}

impl Trunk {
    pub fn of(trunk: &board::Trunk) -> Self {
        Self {
            name: trunk.name.clone(),
            head: trunk.head,
            approved: trunk.approved.commit,
            reason: trunk.reason(),
        }
    }
}
