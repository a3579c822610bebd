//! A chat's entries, and what they come to: the next thing to do, a prompt, a task or a plan. No I/O.

use anyhow::{Context, Result, ensure};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::reply::Reply;
use crate::app::submit::requests::Request;
use crate::base::problem::refuse;
use crate::base::text;
use crate::model::config::Config;
use crate::model::names::Name;
use crate::model::plan::Plan;
use crate::protocol::message::Block;

/// This is a stored format: variants and fields may be added, never changed.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Entry {
    Said {
        by: String,
        text: String,
    },
    Replied(Reply),
    /// On disk before anything runs, so that nothing runs twice.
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

/// An entry's number is its place here.
#[derive(Default)]
pub struct History(pub Vec<Entry>);

#[derive(Debug, PartialEq)]
pub struct Message {
    pub is_models: bool,
    pub text: String,
}

impl History {
    /// The reply that awaits a yes or a no, with an id that covers its place and its words.
    pub fn proposal(&self) -> Option<(String, &Reply)> {
        match self.0.last()? {
            Entry::Replied(reply) if reply.blocks().next().is_some() => {
                Some((proposal_id(self.0.len() - 1, reply), reply))
            }
            _ => None,
        }
    }

    pub fn awaits_model(&self) -> bool {
        match self.0.last() {
            None | Some(Entry::Replied(_)) => false,
            Some(Entry::Rejected { reason, .. }) => !reason.is_empty(),
            Some(_) => true,
        }
    }

    /// The two sides in turn, as every API wants them.
    pub fn messages(&self) -> Vec<Message> {
        let mut messages = Vec::<Message>::new();
        for (number, entry) in self.0.iter().enumerate() {
            let follows_blocks = number.checked_sub(1).is_some_and(|before| {
                matches!(&self.0[before], Entry::Replied(reply) if reply.blocks().next().is_some() || reply.fault.is_some())
            });
            let text = match entry {
                Entry::Said { text, .. } if follows_blocks => format!("[None of that was run.]\n\n{text}"),
                Entry::Said { text, .. } => text.clone(),
                Entry::Replied(reply) => reply.text.clone(),
                Entry::Rejected { reason, .. } => format!("[I rejected those blocks, and none was run.]\n\n{reason}"),
                Entry::Ran { output, .. } => format!("[I accepted those blocks. This is their output.]\n\n{}", text::fenced("text", output)),
                Entry::Accepted { .. } if !matches!(self.0.get(number + 1), Some(Entry::Ran { .. })) => {
                    "[I accepted those blocks, and agentlab stopped while they ran. How far they got is not known.]".into()
                }
                Entry::Accepted { .. } | Entry::Trouble { .. } => continue,
            };
            let is_models = matches!(entry, Entry::Replied(_));
            match messages
                .last_mut()
                .filter(|last| last.is_models == is_models)
            {
                Some(last) => last.text += &format!("\n\n{text}"),
                None => messages.push(Message { is_models, text }),
            }
        }
        messages
    }

    pub fn as_task(&self, title: &str) -> Result<Request> {
        ensure!(!self.0.is_empty(), "nothing has been said yet");
        let turns = self
            .messages()
            .into_iter()
            .map(|Message { is_models, text }| {
                format!(
                    "**{}**\n\n{}\n",
                    if is_models { "A model" } else { "The operator" },
                    text::quoted(&text)
                )
            });
        let preface = "Do what the operator asks for in this chat. Its blocks ran only in a sandbox, and the model's words \
                       are suggestions.\n\n";
        Ok(Request::Task {
            fields: Vec::new(),
            title: title.into(),
            details: preface.to_owned() + &turns.collect::<String>(),
        })
    }

    /// Of [`Self::plan_blocks`], byte for byte.
    pub fn as_plan(&self, config: &Config, target: &Name, title: &str) -> Result<Request> {
        if !config.targets.contains_key(target) {
            let known = config
                .targets
                .keys()
                .map(|name| &**name)
                .collect::<Vec<_>>()
                .join(", ");
            refuse!(
                "the approved config has no target `{target}`",
                "its targets are: {known}"
            );
        }
        let title = text::line(title.trim());
        ensure!(
            !title.is_empty(),
            "the title is empty; say what the plan does, in a line"
        );
        let (_, reply) = self
            .plan_blocks()
            .context("no reply has blocks that were accepted or await an answer")?;
        let steps: Vec<Block> = reply.blocks().cloned().collect();
        let fenced = steps.iter().map(|block| {
            let fence = text::fence_for(&block.code);
            format!(
                "\n{fence}{}\n{}{fence}\n",
                block.language.word(),
                block.code
            )
        });
        let reasons = Some(reply.prose()).filter(|prose| !prose.is_empty());
        let reasons = reasons
            .map(|prose| format!("\nThe model said:\n\n{}", text::fenced("text", &prose)))
            .unwrap_or_default();
        let content = format!(
            "---\ntarget: {target}\n---\n# {title}\n\nFrom a chat.\n{reasons}{}",
            fenced.collect::<String>()
        );
        if Plan::parse(content.as_bytes())
            != Ok(Some(Plan {
                target: target.clone(),
                steps,
                rollback: Vec::new(),
            }))
        {
            refuse!(
                "a plan of that title would not run those blocks as they are",
                "give it another title"
            );
        }
        Ok(Request::Plan { title, content })
    }

    /// The latest reply whose blocks were accepted or await an answer, with an id as a proposal's.
    ///
    /// Blocks that were rejected or talked past are never made a plan.
    pub fn plan_blocks(&self) -> Option<(String, &Reply)> {
        self.0.iter().enumerate().rev().find_map(|(number, entry)| {
            let Entry::Replied(reply) = entry else {
                return None;
            };
            let is_wanted = matches!(self.0.get(number + 1), None | Some(Entry::Accepted { .. }));
            (is_wanted && reply.blocks().next().is_some())
                .then(|| (proposal_id(number, reply), reply))
        })
    }
}

fn proposal_id(number: usize, reply: &Reply) -> String {
    text::digest([&(number + 1).to_string(), &reply.text])[..32].into()
}
