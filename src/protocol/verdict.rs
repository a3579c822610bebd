//! How far a target's container got. The guest keeps this in a file, apart from anything that the
//! plan prints.

use serde::{Deserialize, Serialize};

/// It is on the container's volume, so the host can read it after the container has ended.
pub const VERDICT_FILE: &str = "/workspace/.agentlab/verdict.json";

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Verdict {
    /// No job has arrived, so nothing has run.
    NotBegun,
    /// The job cannot run in this image, and nothing has run.
    MissingProgram(String),
    /// The steps have begun. This is on the disk before the first one starts.
    Begun,
    Succeeded,
    Failed {
        cause: Failure,
        rollback: Rollback,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Failure {
    ExitCode(u8),
    TimedOut,
    /// It printed more than a probe may.
    Flooded,
    /// The steps succeeded, and the health check did not.
    Unhealthy,
}

impl Failure {
    pub fn exit_code(self) -> u8 {
        match self {
            Self::ExitCode(code) => code,
            Self::TimedOut => super::EXIT_TIMED_OUT,
            Self::Flooded | Self::Unhealthy => 1,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Rollback {
    /// The plan has no rollback.
    Absent,
    Succeeded,
    Failed,
    /// Its blocks succeeded, and the health check then did not.
    Unhealthy,
}
