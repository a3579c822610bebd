//! The state of every task and execution, as the commands show it and the daemon acts on it.
//!
//! `load` gathers the facts, with the modules beside it, and the planner judges them.

mod arrivals;
pub mod executions;
pub mod finished_list;
pub mod landings;
pub mod load;
mod lookup;
pub mod lost_approvals;
pub mod namesakes;
pub mod notices;
pub mod outline;
mod projects;
mod proposals;
mod trunk;
mod unrecorded;

pub use self::executions::Execution;
pub use self::lookup::is_listed;
pub use self::proposals::OpenProposal;
pub use self::trunk::Trunk;
use super::index::Archive;
use crate::model::records::ExecutionRecord;
use crate::model::task_status::TaskStatus;
use crate::planner::roster::Roster;

pub struct Board {
    pub trunk: Trunk,
    /// The open tasks, and the few finished ones that are needed with them, in order of id.
    pub tasks: Vec<TaskStatus>,
    /// Every other task.
    pub archive: Archive,
    pub agents: Roster,
    pub executions: Vec<Execution>,
    /// What the ledger shows to have begun under approvals that trunk no longer has.
    pub lost_executions: Vec<ExecutionRecord>,
}
