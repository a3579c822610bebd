//! Works out the state of each task and what the daemon should do next.
//!
//! Nothing here does I/O or reads the clock, so all of it can be simulated.

pub mod assess;
pub mod budgets;
pub mod decide;
pub mod dependencies;
pub mod execution;
mod history;
mod holds;
pub mod projects;
mod refusals;
mod review;
pub mod roster;
mod routing;
mod schedule;
pub mod turns;
mod updates;
