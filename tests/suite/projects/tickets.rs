//! Tickets that become tasks.
