//! Makes a record of what a source has sent: within limits, with no secret, and safe to show.

use anyhow::Result;
use jiff::Timestamp;

use crate::base::text;
use crate::git::Repo;
use crate::model::attachments::{Attachments, safe_name};
use crate::model::config::Config;
use crate::model::names::Name;
use crate::model::records::Ticket;
use crate::model::ticket::Origin;
use crate::store::mask::Mask;

const MAX_TITLE_CHARS: usize = 120;
const MAX_TEXT_CHARS: usize = 20_000;
const MAX_LINE_CHARS: usize = 300;
const MAX_NAMED_AS_LEFT_OUT: usize = 20;

/// The attachment that holds a text which is too long for a task.
const WHOLE_TEXT_FILE: &str = "whole-text.txt";

/// A ticket as its source gives it. Whoever sent it chose all of its text.
pub struct Incoming {
    pub origin: Origin,
    pub project: Option<Name>,
    pub author: String,
    /// Whether the config lets this author open tasks.
    pub is_author_listed: bool,
    pub title: String,
    pub text: String,
    pub url: Option<String>,
    pub template: Option<String>,
    pub attachments: Attachments,
    /// Each thing that was not taken, with the cause.
    pub left_out: Vec<String>,
}

pub struct Intake<'a> {
    pub repo: &'a Repo,
    pub config: &'a Config,
    pub mask: &'a Mask,
    pub now: Timestamp,
}

impl Incoming {
    pub fn new(origin: Origin) -> Self {
        Self {
            origin,
            project: None,
            author: String::new(),
            is_author_listed: false,
            title: String::new(),
            text: String::new(),
            url: None,
            template: None,
            attachments: Attachments::default(),
            left_out: Vec::new(),
        }
    }

    /// A file that is past a limit is named as left out.
    pub fn attach(&mut self, name: &str, content: Vec<u8>) {
        if let Err(limit) = self.attachments.add(name, content) {
            self.leave_out(name, limit);
        }
    }

    pub fn leave_out(&mut self, name: &str, cause: impl std::fmt::Display) {
        self.left_out.push(format!("{} ({cause})", safe_name(name)));
    }

    /// The lines that come before its text.
    fn head(&self) -> Vec<String> {
        let mut lines = vec![format!("From: {}", self.author)];
        lines.extend(self.url.iter().map(|url| format!("Address: {url}")));
        lines.push(format!("Title: {}", self.title));
        for name in self.attachments.files().keys() {
            lines.push(format!("Attached: {name}"));
        }
        for item in self.left_out.iter().take(MAX_NAMED_AS_LEFT_OUT) {
            lines.push(format!("Left out: {item}"));
        }
        if self.left_out.len() > MAX_NAMED_AS_LEFT_OUT {
            let more = self.left_out.len() - MAX_NAMED_AS_LEFT_OUT;
            lines.push(format!("Left out: {more} more"));
        }
        lines
    }
}

impl Intake<'_> {
    /// Stores its attachments in the repo.
    pub fn take(&self, mut incoming: Incoming) -> Result<Ticket> {
        let whole_text = self.mask.apply(incoming.text.replace("\r\n", "\n").trim());
        let kept_text = text::clipped(&whole_text, MAX_TEXT_CHARS);
        if kept_text != whole_text {
            let note = format!("the text past {MAX_TEXT_CHARS} characters; see {WHOLE_TEXT_FILE}");
            incoming.left_out.insert(0, note);
            incoming.attach(WHOLE_TEXT_FILE, whole_text.into_bytes());
        }
        let mut description = String::new();
        for line in incoming.head() {
            description += &text::short(&self.mask.apply(&line), MAX_LINE_CHARS);
            description += "\n";
        }
        description += "\n";
        description += &text::block(&kept_text);

        let origin = incoming.origin;
        // YAML allows neither of these characters.
        let title = incoming.title.replace(['\u{fffe}', '\u{ffff}'], "");
        let mut title = text::short(&self.mask.apply(&title), MAX_TITLE_CHARS);
        if title.is_empty() {
            title = origin.describe();
        }
        let project = incoming.project.as_ref();
        Ok(Ticket {
            id: origin.task_id().map_err(anyhow::Error::msg)?,
            project: project.and_then(|name| self.config.project_id(name)),
            title,
            description: description.trim_end().into(),
            template: incoming.template,
            attached: self.repo.store_attachments(&incoming.attachments)?,
            is_automatic: incoming.is_author_listed,
            at: self.now,
            origin,
        })
    }
}
