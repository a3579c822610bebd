//! Why an agent cannot start a run.

use std::fmt;
use std::sync::Arc;

use jiff::Timestamp;

use super::{LocalTime, ReasonCode};
use crate::base::text;
use crate::model::names::Name;
use crate::model::records::FailedBuild;
use crate::model::spend::{Spender, Spent};

#[derive(Debug, Clone)]
pub enum AgentHold {
    /// A key, login or secret is missing or was refused. The text is the daemon's account of it.
    NoCredentials(String),
    /// Its workspace does not open. The text is the daemon's account of it.
    WorkspaceFailed(String),
    /// Its workspace does not open, because an image does not build.
    BuildFailed(Arc<FailedBuild>),
    AllPaused,
    Paused(Name),
    BudgetSpent {
        spent: Spent,
        until: LocalTime,
    },
    DailyRunsUsed {
        spender: Spender,
        limit: u32,
        until: LocalTime,
    },
    ProviderLimit {
        message: String,
        until: LocalTime,
    },
}

impl AgentHold {
    pub fn code(&self) -> ReasonCode {
        match self {
            Self::NoCredentials(_) => ReasonCode::NoCredentials,
            Self::WorkspaceFailed(_) | Self::BuildFailed(_) => ReasonCode::WorkspaceFailed,
            Self::AllPaused => ReasonCode::AllPaused,
            Self::Paused(_) => ReasonCode::AgentPaused,
            Self::BudgetSpent { .. } => ReasonCode::BudgetSpent,
            Self::DailyRunsUsed { .. } => ReasonCode::DailyRunsUsed,
            Self::ProviderLimit { .. } => ReasonCode::ProviderLimit,
        }
    }

    /// When it ends by itself. `None` if only a person can end it.
    pub fn until(&self) -> Option<Timestamp> {
        match self {
            Self::BudgetSpent { until, .. }
            | Self::DailyRunsUsed { until, .. }
            | Self::ProviderLimit { until, .. } => Some(until.at),
            Self::NoCredentials(_)
            | Self::WorkspaceFailed(_)
            | Self::BuildFailed(_)
            | Self::AllPaused
            | Self::Paused(_) => None,
        }
    }

    /// Whether it is a client's or a project's budget, which holds the agent only in that work.
    pub fn is_of_client_or_project(&self) -> bool {
        match self {
            Self::BudgetSpent {
                spent: Spent::Period { spender, .. },
                ..
            }
            | Self::DailyRunsUsed { spender, .. } => spender.is_client_or_project(),
            _ => false,
        }
    }

    /// Whether the agent lacks a key or a workspace. Routing passes over such an agent, whatever
    /// its `on_limit` says.
    pub fn is_unequipped(&self) -> bool {
        matches!(
            self,
            Self::NoCredentials(_) | Self::WorkspaceFailed(_) | Self::BuildFailed(_)
        )
    }
}

impl fmt::Display for AgentHold {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoCredentials(cause) | Self::WorkspaceFailed(cause) => f.write_str(cause),
            Self::BuildFailed(build) => write!(f, "{build}"),
            Self::AllPaused => {
                f.write_str("new runs are paused; `agentlab resume` lets them start")
            }
            Self::Paused(agent) => {
                write!(
                    f,
                    "{agent} is paused; `agentlab resume {agent}` lets it work"
                )
            }
            Self::BudgetSpent { spent, until } => write!(f, "{spent}; work resumes at {until}"),
            Self::DailyRunsUsed {
                spender,
                limit,
                until,
            } => {
                match spender {
                    Spender::All => f.write_str("the agents have had their")?,
                    _ => write!(f, "{spender} has had its")?,
                }
                let runs = text::count(*limit as usize, "run");
                write!(f, " {runs} for the day; work resumes at {until}")
            }
            Self::ProviderLimit { message, until } => {
                write!(f, "{message}; work resumes at {until}")
            }
        }
    }
}
