//! What is recorded of tickets.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::base::text;
use crate::model::names::{Sha, TaskId};
use crate::model::project::ProjectId;
use crate::model::ticket::{Origin, Source};

/// A ticket that has no task yet. It holds all that its task is made from.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ticket {
    /// The id for its task.
    pub id: TaskId,
    pub origin: Origin,
    /// `None` is the control repo.
    pub project: Option<ProjectId>,
    pub title: String,
    /// Who sent it, what is attached and what was left out, and then its text.
    pub description: String,
    /// The text of its desk's approved template.
    pub template: Option<String>,
    /// The tree of its attachments.
    pub attached: Option<Sha>,
    /// Its author is listed. The daemon then accepts it, if its own database says so too.
    pub is_automatic: bool,
    pub at: Timestamp,
}

/// What is kept of a ticket for ever, so that it is taken once and answered once.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct TakenTicket {
    pub origin: Origin,
    pub is_answered: bool,
}

/// What keeps one source's tickets from being taken or answered.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TicketHold {
    pub error: Option<String>,
    /// How many tickets wait at the source, because of a limit.
    pub left_over: usize,
}

impl Ticket {
    /// A value that changes with anything that its task would be made from.
    pub fn seen(&self) -> String {
        let project = self.project.as_ref().map(ProjectId::tag);
        let attached = self.attached.map(|tree| tree.to_string());
        let digest = text::digest([
            self.origin.to_string().as_str(),
            project.as_deref().unwrap_or_default(),
            &self.title,
            &self.description,
            self.template.as_deref().unwrap_or_default(),
            attached.as_deref().unwrap_or_default(),
        ]);
        digest[..32].into()
    }
}

impl TicketHold {
    /// A sentence for each thing that holds the source.
    pub fn describe(&self, source: &Source) -> Vec<String> {
        let source = source.describe();
        let mut sentences = Vec::new();
        if let Some(error) = &self.error {
            sentences.push(format!("Tickets from {source}: {}", text::line(error)));
        }
        if self.left_over > 0 {
            sentences.push(format!(
                "Waiting in {source}: {}, to be taken as you accept or decline its proposals, \
                 and as `per_hour` allows",
                text::count(self.left_over, "more ticket")
            ));
        }
        sentences
    }
}
