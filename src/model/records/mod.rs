//! What the ledger holds. This is a stored format: fields may be added, never changed or removed.

mod daemon;
mod end;
mod execution;
mod failed_build;
mod finding;
mod landing;
mod left_out;
mod project;
mod provider_hold;
mod run;
mod tampering;
mod target;
mod task;
mod ticket;

pub use self::daemon::{DaemonRecord, Holds};
pub use self::end::{Check, End, OpinionVerdict, Outcome, Proposed, Reach, Way};
pub use self::execution::ExecutionRecord;
pub use self::failed_build::{FailedBuild, LastLines};
pub use self::finding::{Finding, Rule};
pub use self::landing::{Landing, TaskVersion};
pub use self::left_out::LeftOut;
pub use self::project::{
    CodeStack, Delivery, ProjectHold, ProjectRun, PullRequest, PushOutcome, Pushed, WorkState,
};
pub use self::provider_hold::{ProviderHold, agents_held_by};
pub use self::run::{Cause, Received, Run, RunId, Stack, StackedWork};
pub use self::tampering::Tampering;
pub use self::target::{Previewed, ProbeOutcome, Probed, TargetRecord};
pub use self::task::{TaskRecord, UnlandedRun};
pub use self::ticket::{TakenTicket, Ticket, TicketHold};

fn is_zero(number: &usize) -> bool {
    *number == 0
}
