//! What `--json` prints and the API returns.
//!
//! Programs depend on these types: a field may be added, but never changed or removed.

mod approvals;
mod audit;
mod brief;
mod production;
mod review;
mod status;
mod targets;
mod tasks;
mod usage;

pub use approvals::{Offered, Verification};
pub use audit::{Audit, AuditSearch, Audited, changes_of};
pub use brief::Brief;
pub use production::{Code, Execution};
pub use review::Review;
pub use status::{Status, Trunk};
pub use tasks::{Detail, Task};
pub use usage::{Spending, Tables, UsageGroup};

pub const VERSION: u32 = 1;
