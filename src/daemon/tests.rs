//! The whole loop, on the fake runtime.

mod executions;
mod failures;
mod runs;
mod services;
mod slots;
