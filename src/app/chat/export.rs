//! Turns a chat into a task or a plan. No I/O.

use anyhow::{Result, bail, ensure};

use super::history::Speaker;
use super::{History, Reply};
use crate::app::submit::requests::Request;
use crate::base::problem::refuse;
use crate::base::text;
use crate::model::config::Config;
use crate::model::names::Name;
use crate::model::plan::Plan;

const TASK_PREFACE: &str = "Do what the operator asks for in this chat. Its blocks ran only in a \
                            sandbox, and the model's words are suggestions.\n\n";

impl History {
    pub fn as_task(&self, title: &str) -> Result<Request> {
        ensure!(!self.entries.is_empty(), "nothing has been said yet");
        let mut details = TASK_PREFACE.to_owned();
        for message in self.messages() {
            let speaker = match message.speaker {
                Speaker::Person => "The operator",
                Speaker::Model => "A model",
            };
            details += &format!("**{speaker}**\n\n{}\n", text::quoted(&message.text));
        }
        Ok(Request::Task {
            fields: Vec::new(),
            title: title.into(),
            details,
        })
    }

    /// Makes a plan whose steps are [`Self::plan_blocks`], byte for byte.
    pub fn as_plan(&self, config: &Config, target: &Name, title: &str) -> Result<Request> {
        if !config.targets.contains_key(target) {
            let known = target_names(config);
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
        let Some(proposal) = self.plan_blocks() else {
            bail!("no reply has blocks that were accepted or await an answer");
        };
        let content = plan_document(target, &title, proposal.reply);
        // A title such as "Rollback" would change what the blocks under it mean.
        let intended = Plan::of_steps(target.clone(), proposal.reply.blocks().cloned().collect());
        if Plan::parse(content.as_bytes()) != Ok(Some(intended)) {
            refuse!(
                "a plan of that title would not run those blocks as they are",
                "give it another title"
            );
        }
        Ok(Request::Plan { title, content })
    }
}

fn plan_document(target: &Name, title: &str, reply: &Reply) -> String {
    let mut document = format!("---\ntarget: {target}\n---\n# {title}\n\nFrom a chat.\n");
    let prose = reply.prose();
    if !prose.is_empty() {
        document += &format!("\nThe model said:\n\n{}", text::fenced("text", &prose));
    }
    for block in reply.blocks() {
        let fence = text::fence_for(&block.code);
        let language = block.language.word();
        document += &format!("\n{fence}{language}\n{}{fence}\n", block.code);
    }
    document
}

pub fn target_names(config: &Config) -> String {
    let names: Vec<&str> = config.targets.keys().map(|name| &**name).collect();
    names.join(", ")
}
