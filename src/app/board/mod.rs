//! The state of every task and execution, as the commands show it and the daemon acts on it.
//!
//! `load` gathers the facts, with the modules beside it, and the planner judges them.

mod arrivals;
mod budgets;
pub mod client_view;
pub mod endorsements;
pub mod executions;
pub mod filter;
pub mod finished_list;
pub mod landings;
pub mod load;
mod lookup;
pub mod lost_approvals;
pub mod namesakes;
pub mod notices;
pub mod outline;
pub mod overview;
mod projects;
mod proposals;
pub mod standing_plans;
pub mod targets;
mod trunk;
mod unrecorded;

use std::collections::BTreeMap;
use std::sync::Arc;

use self::client_view::ClientView;
pub use self::executions::Execution;
pub use self::lookup::is_listed;
pub use self::proposals::{OpenProposal, Proposer};
pub use self::trunk::Trunk;
use super::index::Archive;
use crate::model::names::Name;
use crate::model::records::{ExecutionRecord, Holds, Tampering, TargetRecord, Ticket};
use crate::model::task_status::TaskStatus;
use crate::planner::budgets::BudgetUses;
use crate::planner::roster::Roster;

pub struct Board {
    pub trunk: Trunk,
    /// The open tasks, and the few finished ones that are needed with them, in order of id.
    pub tasks: Vec<TaskStatus>,
    /// Every other task.
    pub archive: Archive,
    pub agents: Roster,
    pub budgets: BudgetUses,
    pub executions: Vec<Execution>,
    /// What the ledger shows to have begun under approvals that trunk no longer has.
    pub lost_executions: Vec<ExecutionRecord>,
    lost_deploys: BTreeMap<Name, lost_approvals::LostDeploy>,
    /// What the daemon has found by looking at each target, by name.
    pub target_records: BTreeMap<String, Arc<TargetRecord>>,
    /// The changes to the ledger that no daemon made.
    pub tampering: Vec<Tampering>,
    /// The tickets that have no task yet, oldest first.
    pub tickets: Vec<Ticket>,
    pub holds: Holds,
    /// It is set if the board has only one client's work, for a viewer who is limited to that.
    pub client_view: Option<Arc<ClientView>>,
}
