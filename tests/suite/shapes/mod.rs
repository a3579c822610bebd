//! Tests that are too slow for every run. `./bootstrap.sh shapes` runs them, and `./bootstrap.sh
//! test` does not.

mod adopted_projects;
mod dev_containers;
mod driver;
mod engines;
mod opencode;
mod toolchains;
