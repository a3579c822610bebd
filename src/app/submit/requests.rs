//! What a person can ask of the board.

use serde::{Deserialize, Serialize};

use super::alerts;
use super::questions::Answering;
use crate::base::text;
use crate::model::names::{Name, Sha};

/// Requests are stored in the inbox, so a variant or a field may be added but never changed.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    Task {
        /// The keys of its front matter, each with its value as YAML.
        fields: Vec<(String, String)>,
        title: String,
        details: String,
    },
    /// One task for each project, in one commit.
    Tasks {
        projects: Vec<Name>,
        fields: Vec<(String, String)>,
        title: String,
        details: String,
    },
    Revise {
        id: String,
        text: String,
        /// Whether the agent is to merge trunk into its branch.
        update: bool,
    },
    Answer {
        id: String,
        text: String,
        #[serde(default)]
        question: Answering,
    },
    /// A running agent gets it without being stopped.
    Note {
        id: String,
        text: String,
    },
    /// Replaces the file of an invalid task.
    Mend {
        id: String,
        text: String,
        /// The blob that the person read.
        replaces: Sha,
    },
    Retry {
        id: String,
    },
    Cancel {
        id: String,
    },
    Accept {
        id: String,
        /// The project for a ticket, in place of the one that it came with.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        project: Option<Name>,
    },
    /// Accepts the tasks that were proposed for a goal, as the person has edited them.
    AcceptGraph {
        id: String,
        graph: String,
    },
    Decline {
        id: String,
    },
    /// A plan is committed unapproved, as any other change to trunk is.
    Plan {
        title: String,
        content: String,
    },
    Alert(alerts::Firing),
    /// Alertmanager reports that a group of alerts has ended.
    Resolved {
        group: String,
        at: jiff::Timestamp,
    },
}

/// A request that the daemon commits for somebody.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Relayed {
    pub request: Request,
    pub by: String,
    /// The channel and the chat that want to hear what came of it.
    pub reply_to: Option<(String, i64)>,
    /// The task's or the proposal's `seen` value when the person read it.
    #[serde(default)]
    pub seen: Option<String>,
}

impl Request {
    /// A noun phrase, for a message about a request that is still waiting.
    pub fn describe(&self) -> String {
        match self {
            Self::Task { title, .. } | Self::Tasks { title, .. } => {
                format!("the task \"{}\"", text::short(title, 80))
            }
            Self::Revise { id, .. } => format!("the revision of {id}"),
            Self::Answer { id, .. } => format!("the answer to {id}"),
            Self::Note { id, .. } => format!("the note on {id}"),
            Self::Mend { id, .. } => format!("the mended file of {id}"),
            Self::Retry { id } => format!("the retry of {id}"),
            Self::Cancel { id } => format!("the cancellation of {id}"),
            Self::Accept { id, .. } | Self::AcceptGraph { id, .. } => {
                format!("the acceptance of {id}")
            }
            Self::Decline { id } => format!("the refusal of {id}"),
            Self::Plan { title, .. } => format!("the plan \"{}\"", text::short(title, 80)),
            Self::Alert(_) => "a task for an alert".into(),
            Self::Resolved { .. } => "the end of an alert".into(),
        }
    }
}
