//! The services outside agentlab that it talks to.

pub mod alertmanager;
pub mod channels;
pub mod forge;
pub mod tickets;
