//! The whole loop, on the fake runtime.

mod executions;
mod failures;
#[cfg(debug_assertions)]
mod kills;
mod runs;
mod scale;
mod services;
mod slots;
