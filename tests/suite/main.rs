//! agentlab as its users meet it: the real program, real git, a real engine and the vendors' real
//! CLIs.
//!
//! Tests that need an engine are `#[ignore]`d, so that plain `cargo test` passes without one.
//! `./bootstrap.sh test` includes them, and there they fail if no engine answers.

#![expect(
    clippy::disallowed_methods,
    reason = "tests start the programs that a person would"
)]

mod support;

mod access;
mod acp;
mod alerts;
mod api;
mod at_most_once;
mod backlog;
mod backups;
mod bad_input;
mod broker;
mod builds;
mod by_hand;
mod channels;
mod chat;
mod check;
mod clis;
mod cluster;
mod collection;
mod commands;
mod compatibility;
mod console;
mod containment;
mod crashes;
mod dev_containers;
mod egress;
mod false_failures;
mod file_spellings;
mod forges;
mod gate;
mod gate_model;
mod goals;
mod grants;
mod guards;
mod habits;
mod inbox;
mod layers;
mod lfs;
mod limits;
mod logins;
mod machines;
mod manual;
mod money;
mod open;
mod operations;
mod passkeys;
mod plans;
mod power;
mod presentation;
mod prices;
mod production;
mod projects;
mod provider_reach;
mod questions;
mod reading;
mod reasons;
mod redaction;
mod remotes;
mod review;
mod review_views;
mod rewrites;
mod runs;
mod scan;
mod secrets;
mod services;
mod setup;
mod shapes;
mod signing;
mod soak;
mod standby;
mod submodules;
mod tampering;
mod targets;
mod team;
mod toolchains;
mod upgrade;
mod vendors;
mod workspace_recovery;
mod workspaces;
