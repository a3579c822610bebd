//! One view of all the work.
