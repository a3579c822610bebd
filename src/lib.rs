//! The implementation of the `agentlab` program. Its interface is its commands, files and JSON, not this
//! library. `docs/architecture.md` is the map: a module imports only those declared above it here.

#![cfg(feature = "host")]

mod clock;

mod crash;

mod group;

mod text;

mod problem;

mod http;

mod pipe;

mod documents;

mod store;

mod repo;

mod gate;

mod board;

mod report;

mod scheduler;

mod agents;

mod scan;

mod sandbox;

mod broker;

mod containment;

mod production;

mod chat;

mod channels;

mod forge;

mod web;

mod daemon;

mod cli;

#[doc(hidden)]
pub use cli::main;

#[cfg(feature = "bench")]
#[doc(hidden)]
pub use broker::passes_the_check_of_reach;

#[cfg(feature = "bench")]
#[doc(hidden)]
pub use scheduler::fixture::time_a_large_board;
