//! `.agentlab/deliveries/ID.md`: which of a project's commits a task's branch stands for, and the
//! words that go to the client with it.
//!
//! The daemon writes it on the task's branch, so that one head covers both repos. An approval adds
//! all that is needed to make the signed commit again. This is a stored format.

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::json;

use super::names::{Name, Sha};
use super::project::{Author, BranchName};
use super::records::ProjectRun;
use super::ticket::Origin;
use super::{Fault, decode, front_matter};
use crate::protocol::OUTPUT_DIR;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct DeliveryFile {
    pub project: Name,
    /// How many deleted tasks had the task's id before it.
    pub generation: usize,
    /// The commit that the work was built on: `fork`, or what was pushed for the task before.
    pub base: Sha,
    /// The latest commit of the project's own branch that the work has.
    pub fork: Sha,
    /// The head of other tasks' code, which the work is stacked on and does not deliver.
    pub below: Option<Sha>,
    /// The head of the agents' commits.
    pub work: Sha,
    /// The subject of the commit, and the title of the pull request.
    pub title: String,
    /// The rest of the commit's message, and the text of the pull request.
    pub description: String,
    /// The ticket that is answered with the same words, and closed.
    pub ticket: Option<Origin>,
    pub signed: Option<SignedCommit>,
}

/// The one commit that an approval lets reach the project.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct SignedCommit {
    pub result: Sha,
    /// Its first parent.
    pub onto: Sha,
    /// Its second parent, if the work brings a pull request up to date with the project.
    pub merges: Option<Sha>,
    pub author: Author,
    pub date: Timestamp,
    /// The branch that it is pushed to.
    pub branch: BranchName,
    /// The project's own branch. It is `branch` itself for a merge.
    pub into: BranchName,
    /// Whether the push makes `branch`. Otherwise that must be at `onto`.
    pub is_new_branch: bool,
}

/// The folder, in a run's output, for what a project's agent writes for the control repo.
pub const NOTES_FOLDER: &str = "agentlab";

/// A file in [`NOTES_FOLDER`].
#[derive(Clone, Copy)]
pub enum Note {
    Handoff,
    Plan,
    /// It becomes the delivery's description.
    Message,
}

impl Note {
    /// Its path in the output folder.
    pub fn path(self) -> String {
        let name = match self {
            Self::Handoff => "handoff.md",
            Self::Plan => "plan.md",
            Self::Message => "message.md",
        };
        format!("{NOTES_FOLDER}/{name}")
    }

    /// Its whole path, for tools that expand no variables.
    pub fn path_for_agent(self) -> String {
        format!("{OUTPUT_DIR}/{}", self.path())
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Fields {
    project: Option<Name>,
    generation: usize,
    base: Option<Sha>,
    fork: Option<Sha>,
    below: Option<Sha>,
    work: Option<Sha>,
    answers: Option<Origin>,
    result: Option<Sha>,
    onto: Option<Sha>,
    merges: Option<Sha>,
    author: Option<Author>,
    date: Option<Timestamp>,
    branch: Option<BranchName>,
    into: Option<BranchName>,
    new_branch: bool,
}

impl DeliveryFile {
    pub fn parse(bytes: &[u8]) -> Result<Self, Fault> {
        let text = decode(bytes)?;
        let document = front_matter::parse::<Fields>(&text, &["project", "base", "work"])?;
        let fields = document.fields;
        let signed = fields.signed_commit();
        let (Some(project), Some(base), Some(work)) = (fields.project, fields.base, fields.work)
        else {
            let message = "its front matter needs `project`, `base` and `work`; restore them";
            return Err(Fault::new(1, message));
        };
        let body = document.body.trim();
        let (heading, description) = body.split_once('\n').unwrap_or((body, ""));
        let title = heading.strip_prefix("# ").unwrap_or(heading).trim();
        if title.is_empty() {
            return Err(Fault::new(
                1,
                "it has no title; begin its text with `# TITLE`",
            ));
        }
        Ok(Self {
            project,
            generation: fields.generation,
            base,
            fork: fields.fork.unwrap_or(base),
            below: fields.below,
            work,
            title: title.into(),
            description: description.trim().into(),
            ticket: fields.answers,
            signed,
        })
    }

    /// The text of the file.
    pub fn render(&self) -> String {
        let mut fields = vec![
            ("project", json!(self.project)),
            ("base", json!(self.base)),
            ("work", json!(self.work)),
        ];
        if self.fork != self.base {
            fields.push(("fork", json!(self.fork)));
        }
        if let Some(below) = self.below {
            fields.push(("below", json!(below)));
        }
        if self.generation > 0 {
            fields.push(("generation", json!(self.generation)));
        }
        if let Some(ticket) = &self.ticket {
            fields.push(("answers", json!(ticket)));
        }
        if let Some(signed) = &self.signed {
            fields.push(("result", json!(signed.result)));
            fields.push(("onto", json!(signed.onto)));
            if let Some(merges) = signed.merges {
                fields.push(("merges", json!(merges)));
            }
            fields.push(("author", json!(signed.author.to_string())));
            fields.push(("date", json!(signed.date)));
            fields.push(("branch", json!(&*signed.branch)));
            fields.push(("into", json!(&*signed.into)));
            fields.push(("new_branch", json!(signed.is_new_branch)));
        }
        let mut text = "---\n".to_owned();
        for (key, value) in fields {
            text += &format!("{key}: {value}\n");
        }
        format!("{text}---\n\n# {}", self.message())
    }

    /// Whether a run that finds this file goes on with its work, and so with its words. A run on
    /// top of what was pushed, or from the project's head, makes a commit with words of its own.
    pub fn is_continued_by(&self, run: &ProjectRun) -> bool {
        self.signed.is_none() || (run.continues.is_none() && run.start != run.head)
    }

    /// The message of the commit.
    pub fn message(&self) -> String {
        if self.description.is_empty() {
            return format!("{}\n", self.title);
        }
        format!("{}\n\n{}\n", self.title, self.description)
    }
}

impl Fields {
    fn signed_commit(&self) -> Option<SignedCommit> {
        Some(SignedCommit {
            result: self.result?,
            onto: self.onto?,
            merges: self.merges,
            author: self.author.clone()?,
            date: self.date?,
            branch: self.branch.clone()?,
            into: self.into.clone()?,
            is_new_branch: self.new_branch,
        })
    }
}

impl SignedCommit {
    pub fn parents(&self) -> Vec<Sha> {
        let mut parents = vec![self.onto];
        parents.extend(self.merges);
        parents
    }

    /// Whether it moves the project's own branch, with no pull request.
    pub fn is_merge(&self) -> bool {
        self.branch == self.into
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_reads_back_as_it_was_written_whatever_its_words() {
        let file = DeliveryFile {
            project: "123".parse().unwrap(),
            generation: 2,
            base: Sha([0x11; 20]),
            fork: Sha([0x12; 20]),
            below: Some(Sha([0x13; 20])),
            work: Sha([0x1e; 20]),
            title: "# Round: \"half\" up".into(),
            description: "---\nwork: 0\n---\n\n# Another title".into(),
            ticket: Some("desk help #7".parse().unwrap()),
            signed: Some(SignedCommit {
                result: Sha([0; 20]),
                onto: Sha([3; 20]),
                merges: Some(Sha([4; 20])),
                author: "Op \"#1\": é <op@example.com>".parse().unwrap(),
                date: Timestamp::UNIX_EPOCH,
                branch: "fix/#1".parse().unwrap(),
                into: "true".parse().unwrap(),
                is_new_branch: true,
            }),
        };
        let text = file.render();
        assert_eq!(DeliveryFile::parse(text.as_bytes()).unwrap(), file);
        let from_windows = text.replace('\n', "\r\n");
        assert_eq!(DeliveryFile::parse(from_windows.as_bytes()).unwrap(), file);
    }
}
