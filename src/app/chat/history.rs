//! A chat's entries, and what follows from them: the open proposal, and the messages for a model.

use anyhow::Result;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::reply::Reply;
use crate::base::text;
use crate::model::names::Name;
use crate::store::StateDir;

/// This is a stored format: variants and fields may be added, never changed.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Entry {
    Said {
        by: String,
        text: String,
    },
    Replied(Reply),
    /// This is recorded before anything runs, so that nothing runs twice.
    Accepted {
        by: String,
    },
    Rejected {
        by: String,
        reason: String,
    },
    Ran {
        succeeded: bool,
        output: String,
    },
    /// Why a model could not be asked.
    Trouble {
        text: String,
    },
}

pub struct History {
    /// An entry's number is its index here.
    pub entries: Vec<Entry>,
}

/// A reply that has blocks to run.
pub struct Proposal<'a> {
    /// Covers the reply's position in the history and its text.
    pub id: String,
    pub reply: &'a Reply,
}

pub struct Message {
    pub speaker: Speaker,
    pub text: String,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Speaker {
    Person,
    Model,
}

impl History {
    pub fn of(state_dir: &StateDir, session: &Name) -> Result<Self> {
        let entries = match state_dir.database()? {
            Some(database) => database.chat(session)?,
            None => Vec::new(),
        };
        Ok(Self { entries })
    }

    /// Returns the proposal that awaits a yes or a no.
    pub fn proposal(&self) -> Option<Proposal<'_>> {
        self.proposal_at(self.entries.len().checked_sub(1)?)
    }

    /// Returns the latest proposal that was accepted or awaits an answer. Blocks that were rejected
    /// or ignored are never made a plan.
    pub fn plan_blocks(&self) -> Option<Proposal<'_>> {
        for number in (0..self.entries.len()).rev() {
            let answer = self.entries.get(number + 1);
            if matches!(answer, None | Some(Entry::Accepted { .. }))
                && let Some(proposal) = self.proposal_at(number)
            {
                return Some(proposal);
            }
        }
        None
    }

    fn proposal_at(&self, number: usize) -> Option<Proposal<'_>> {
        match &self.entries[number] {
            Entry::Replied(reply) if reply.has_blocks() => {
                let digest = text::digest([&(number + 1).to_string(), &reply.text]);
                let id = digest[..32].to_owned();
                Some(Proposal { id, reply })
            }
            _ => None,
        }
    }

    pub fn awaits_model(&self) -> bool {
        match self.entries.last() {
            None | Some(Entry::Replied(_)) => false,
            Some(Entry::Rejected { reason, .. }) => !reason.is_empty(),
            Some(_) => true,
        }
    }

    /// Returns the conversation with the two speakers taking turns, as every API wants it.
    pub fn messages(&self) -> Vec<Message> {
        let mut messages: Vec<Message> = Vec::new();
        for (number, entry) in self.entries.iter().enumerate() {
            let Some(text) = self.text_for_model(number) else {
                continue;
            };
            let speaker = match entry {
                Entry::Replied(_) => Speaker::Model,
                _ => Speaker::Person,
            };
            match messages.last_mut() {
                Some(last) if last.speaker == speaker => last.text += &format!("\n\n{text}"),
                _ => messages.push(Message { speaker, text }),
            }
        }
        messages
    }

    /// Returns `None` for an entry that a model is not told of.
    fn text_for_model(&self, number: usize) -> Option<String> {
        let follows_code = match self.entries[..number].last() {
            Some(Entry::Replied(reply)) => reply.has_blocks() || reply.fault.is_some(),
            _ => false,
        };
        let precedes_output = matches!(self.entries.get(number + 1), Some(Entry::Ran { .. }));
        Some(match &self.entries[number] {
            Entry::Said { text, .. } if follows_code => {
                format!("[None of that was run.]\n\n{text}")
            }
            Entry::Said { text, .. } => text.clone(),
            Entry::Replied(reply) => reply.text.clone(),
            Entry::Rejected { reason, .. } => {
                format!("[I rejected those blocks, and none was run.]\n\n{reason}")
            }
            Entry::Ran { output, .. } => {
                let output = text::fenced("text", output);
                format!("[I accepted those blocks. This is their output.]\n\n{output}")
            }
            Entry::Accepted { .. } if !precedes_output => {
                "[I accepted those blocks, and agentlab stopped while they ran. \
                 How far they got is not known.]"
                    .to_owned()
            }
            Entry::Accepted { .. } | Entry::Trouble { .. } => return None,
        })
    }
}
