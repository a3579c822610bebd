//! Clients never meet.
