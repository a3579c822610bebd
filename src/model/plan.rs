//! A plan: reasons, and the code blocks that an approval may run against a target.
//!
//! A signature covers the blocks that its signer was shown. So a later version may refuse more
//! plans, but must never change which blocks of a plan are its steps and which are its rollback.

mod body;
mod fence;
mod timing;
mod wording;

use serde::{Deserialize, Serialize};

use self::body::Body;
pub use self::timing::Timing;
use super::names::{Name, Sha};
use super::values::List;
use super::{Fault, decode, front_matter, line_at, yaml};
use crate::protocol::message::Block;

const KEYS: &[&str] = &[
    "target",
    "project",
    "not_before",
    "after",
    "schedule",
    "until",
];

/// Front matter that only describes a plan. Any other key could be meant to change when or how it
/// runs.
const DESCRIPTIVE_KEYS: &[&str] = &[
    "title",
    "description",
    "summary",
    "author",
    "task",
    "ticket",
    "issue",
    "tags",
    "labels",
    "created",
    "updated",
];

/// All of a plan that runs. Two plans that differ only in prose are equal.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Plan {
    pub target: Name,
    /// It runs from the files of this project, and not from the control repo's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub project: Option<Name>,
    pub steps: Vec<Block>,
    pub rollback: Vec<Block>,
    #[serde(skip)]
    pub timing: Timing,
    /// The earlier approval whose files it runs from, as a promotion and an undo do.
    #[serde(skip)]
    pub files: Option<Sha>,
}

/// A plan as its fences and its `Rollback` heading divide it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PlanFile {
    pub plan: Plan,
    /// The first place where its author may have meant something else. With one, it must not run.
    pub ambiguity: Option<Fault>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Fields {
    target: List<Name>,
    project: List<String>,
    not_before: List<String>,
    after: List<String>,
    schedule: List<String>,
    until: List<String>,
}

/// A plan's text with `project` set, unless it names one already or cannot be read.
pub fn with_default_project(bytes: Vec<u8>, project: &Name) -> Vec<u8> {
    if let Ok(Some(file)) = PlanFile::parse(&bytes)
        && file.plan.project.is_none()
        && let Ok(text) = decode(&bytes)
        && let Ok(changed) = front_matter::with_field(&text, KEYS, "project", project)
    {
        return changed.into();
    }
    bytes
}

impl Plan {
    /// A plan that runs once, as soon as it is signed, and has no rollback.
    pub fn of_steps(target: Name, steps: Vec<Block>) -> Self {
        Self {
            target,
            project: None,
            steps,
            rollback: Vec::new(),
            timing: Timing::default(),
            files: None,
        }
    }

    /// `None`: the file has neither a target nor code to run, so it is only a document.
    pub fn parse(bytes: &[u8]) -> Result<Option<Self>, Fault> {
        let Some(file) = PlanFile::parse(bytes)? else {
            return Ok(None);
        };
        match file.ambiguity {
            Some(fault) => Err(fault),
            None => Ok(Some(file.plan)),
        }
    }
}

impl PlanFile {
    /// `None`: the file is only a document.
    pub fn parse(bytes: &[u8]) -> Result<Option<Self>, Fault> {
        let text = decode(bytes)?;
        let document = front_matter::parse::<Fields>(&text, KEYS)?;
        let first_line = line_at(&text, text.len() - document.body.len());
        let Body {
            steps,
            rollback,
            has_unrun_script,
            ambiguity,
        } = Body::read(document.body, first_line);
        if document.fields.target.len() > 1 {
            return Err(Fault::new(
                1,
                "the plan names more than one target; write a plan for each",
            ));
        }
        let Some(target) = document.fields.target.first().cloned() else {
            if let Some(near_miss) = document.warnings.into_iter().next() {
                return Err(near_miss);
            }
            if steps.is_empty() && rollback.is_empty() && !has_unrun_script {
                return Ok(None);
            }
            return Err(Fault::new(
                1,
                "the plan names no target; start it with `---`, `target: NAME`, `---`",
            ));
        };
        if steps.is_empty() {
            let nothing = Fault::new(
                1,
                "the plan has nothing to run; fence its code as `sh`, `bash` or `python`",
            );
            return Err(ambiguity.unwrap_or(nothing));
        }
        let mut ambiguity = unknown_key(&text)?.or(ambiguity);
        let mut project = None;
        if !document.fields.project.is_empty() {
            match document.fields.project.join(", ").parse() {
                Ok(name) => project = Some(name),
                Err(cause) => ambiguity = Some(Fault::new(1, format!("`project`: {cause}"))),
            }
        }
        let timing = Timing::parse(&document.fields).unwrap_or_else(|cause| {
            ambiguity = Some(Fault::new(1, cause));
            Timing::default()
        });
        Ok(Some(Self {
            plan: Plan {
                timing,
                files: None,
                target,
                project,
                steps,
                rollback,
            },
            ambiguity,
        }))
    }
}

fn unknown_key(text: &str) -> Result<Option<Fault>, Fault> {
    for key in front_matter::keys(text, KEYS)? {
        let is_spelling_of = |known: &&str| yaml::same_key(known, &key.name);
        if KEYS.iter().chain(DESCRIPTIVE_KEYS).any(is_spelling_of) {
            continue;
        }
        let message = format!(
            "a plan has no key `{}`, and would run as soon as it is signed; remove the key \
             (a plan may have {}, and to describe it {})",
            key.name,
            KEYS.join(", "),
            DESCRIPTIVE_KEYS.join(", ")
        );
        return Ok(Some(Fault::new(key.line, message)));
    }
    Ok(None)
}

#[cfg(test)]
mod tests;
