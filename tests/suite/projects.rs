//! Work in other repos than the control repo.

mod abilities;
mod bad_input;
mod clients;
mod delivery;
mod deploys;
mod environments;
pub mod forges;
mod money;
mod tickets;
mod view;
