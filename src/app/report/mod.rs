//! What `--json` prints and the API returns. Programs depend on it: fields may be added, never changed or removed.

mod approvals;
mod production;
mod status;
mod tasks;
mod usage;

pub use approvals::{Audit, Offered, Verification};
pub use production::{Code, Execution};
pub use status::{Status, Trunk};
pub use tasks::{Brief, Detail, Review, Task};
pub use usage::{Spending, Tables};

pub const VERSION: u32 = 1;

pub fn conflicts(work: &crate::gate::policy::BranchReview) -> &[String] {
    if let crate::git::Merge::Conflicts(paths) = &work.merge {
        paths
    } else {
        &[]
    }
}
