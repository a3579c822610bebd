//! Small tools that know nothing of tasks, git or containers.

pub mod clock;
pub mod fail_points;
pub mod http;
pub mod problem;
pub mod process_group;
pub mod retry;
pub mod text;
