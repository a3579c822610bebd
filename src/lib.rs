//! The implementation of the `agentlab` program. Its interface is its commands, files and JSON, not
//! this library. A module imports only those declared above it here; `docs/contributing/architecture.md`
//! says what each is for.

#![cfg(feature = "host")]

mod base;

mod protocol;

mod model;

mod git;

mod store;

mod gate;

mod planner;

mod runtime;

mod agents;

mod broker;

mod app;

mod integrations;

mod daemon;

mod web;

mod cli;

#[doc(hidden)]
pub use cli::main;

#[cfg(feature = "bench")]
#[doc(hidden)]
pub use broker::passes_the_check_of_reach;

#[cfg(feature = "bench")]
#[doc(hidden)]
pub use planner::decide::fixture::time_a_large_board;

#[cfg(any(test, feature = "fuzz"))]
#[doc(hidden)]
pub mod fuzz;
