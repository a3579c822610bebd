//! Why a task, an agent, an execution or trunk is in the state that it is in.
//!
//! Each reason is an enum that carries its data. Code matches on it, `Display` makes the sentence
//! for a person, and `code` gives the word for a program. Nothing reads the sentence.

mod agent;
mod code;
mod delivery;
mod execution;
mod failure;
mod hold;
mod review;
mod task;
mod trunk;

use std::fmt;

use jiff::Timestamp;

pub use self::agent::AgentHold;
pub use self::code::ReasonCode;
pub use self::delivery::{DeliveryStep, DeliveryWait};
pub use self::execution::{Awaiting, DropCause, ExecutionReason, Shortfall, StageTrouble};
pub use self::failure::{DeniedHosts, Failure, RunFailure};
pub use self::hold::{Cycle, HoldReason, StaleBase};
pub use self::review::ReviewConcern;
pub use self::task::TaskReason;
pub use self::trunk::TrunkReason;
use super::calendar::Zone;

/// A moment, with what is needed to show it to a person.
#[derive(Debug, Clone)]
pub struct LocalTime {
    pub at: Timestamp,
    zone: Zone,
    /// The date is left out if it is the same as this one's.
    now: Timestamp,
}

impl LocalTime {
    pub fn new(at: Timestamp, zone: &Zone, now: Timestamp) -> Self {
        let zone = zone.clone();
        Self { at, zone, now }
    }
}

impl PartialEq for LocalTime {
    fn eq(&self, other: &Self) -> bool {
        self.at == other.at
    }
}

impl Eq for LocalTime {}

impl fmt::Display for LocalTime {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.zone.describe(self.at, self.now))
    }
}
