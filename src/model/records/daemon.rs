//! Which daemon owns the ledger, and what keeps it from starting work.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{FailedBuild, ProjectHold, TicketHold};
use crate::model::names::{Name, Sha, TaskId};
use crate::model::pause::Pause;
use crate::model::ticket::Source;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct DaemonRecord {
    /// The id of the database whose daemon owns this ledger.
    pub host: String,
    pub host_name: String,
    /// The id of the last daemon process to write the ledger.
    pub process: Option<String>,
    /// Only approvals after this one start anything on that machine.
    pub journal_start: Option<Sha>,
    pub holds: Holds,
}

impl DaemonRecord {
    /// Whether the ledger has an owner, and that is not the machine with this id.
    pub fn is_other_than(&self, host_id: &str) -> bool {
        !self.host.is_empty() && self.host != host_id
    }
}

/// Obstacles that only the daemon can see, such as a missing secret or an image that does not
/// build. Each is stored with its cause.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Holds {
    pub agents: BTreeMap<Name, String>,
    /// The agents in `agents` whose workspace cannot be opened.
    pub workspaces: BTreeMap<Name, String>,
    /// The agents in `workspaces` for which the cause is a build.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub builds: BTreeMap<Name, FailedBuild>,
    pub targets: BTreeMap<Name, String>,
    pub pauses: BTreeMap<String, Pause>,
    /// The tasks for which a step of the daemon keeps failing, each with the error.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub tasks: BTreeMap<TaskId, String>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub projects: BTreeMap<Name, ProjectHold>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub tickets: BTreeMap<Source, TicketHold>,
}

impl Holds {
    /// The latest `pause` or `resume` of this agent, or of all agents.
    pub fn pause(&self, agent: &str) -> Option<Pause> {
        [agent, Pause::ALL]
            .iter()
            .filter_map(|name| self.pauses.get(*name))
            .max_by_key(|pause| pause.at)
            .copied()
    }

    /// Whether a person has resumed this agent after `time`, and not paused it again.
    pub fn is_resumed_since(&self, agent: &str, time: Timestamp) -> bool {
        self.pause(agent)
            .is_some_and(|pause| !pause.paused && pause.at > time)
    }
}
