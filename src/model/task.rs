//! A task file.

use std::sync::OnceLock;

use pulldown_cmark::{Event, Parser, Tag};
use serde::Deserialize;
use strum::{IntoStaticStr, VariantArray};

use super::calendar::{Schedule, Zone};
use super::config::Config;
use super::money::Usd;
use super::names::{RepoPath, Sha, TaskId};
use super::stray_status::{self, StrayStatus};
use super::ticket::Origin;
use super::values::{List, Moment, Span, from_text, impl_keyword};
use super::{Fault, decode, front_matter, heading_text, spec_kit};
use crate::base::text;

const MAX_MENTIONS: usize = 50;

#[derive(Debug, Clone)]
pub struct Task {
    pub id: TaskId,
    pub path: RepoPath,
    pub title: String,
    pub body: String,
    /// Changes exactly when the task should run again: with its id, its body or its `attempt`.
    pub key: String,
    /// The project that it names, in lower case. The config need not have it.
    pub project: Option<String>,
    /// The line of a key that is probably meant as `project`, and is spelt otherwise.
    misspelt_project: Option<usize>,
    /// Who the task names, without any `@`, in lower case. They need not be agents.
    pub assignees: Vec<String>,
    /// In lower case.
    pub labels: Vec<String>,
    /// Found on first use, because only a task that is yet to be routed needs them.
    mentions: OnceLock<Box<[String]>>,
    pub priority: Priority,
    pub after: Vec<TaskId>,
    /// It may start from the unmerged work of the tasks that it comes after.
    pub stack: bool,
    pub schedule: Option<Box<Schedule>>,
    pub not_before: Option<Moment>,
    pub budget: Option<Usd>,
    pub timeout: Option<Span>,
    /// The lines of `budget` and `timeout` in the file, for warnings about them.
    pub(super) budget_line: u32,
    pub(super) timeout_line: u32,
    pub attempt: u32,
    pub mode: Mode,
    pub status: Status,
    /// Whether its file has a `status`, which a board such as Backlog.md shows.
    pub has_status_key: bool,
    /// The task during which an agent proposed it.
    pub proposed_by: Option<Box<str>>,
    /// The group of alerts that opened it.
    pub alert_group: Option<Box<str>>,
    /// When that group resolved.
    pub alert_resolved: Option<String>,
    /// The ticket that it was made from.
    pub ticket: Option<Box<Origin>>,
    /// The tree of the files that are attached to it.
    pub attached: Option<Sha>,
    pub warnings: Vec<Fault>,
}

/// What a task asks for.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "lowercase")]
pub enum Mode {
    #[default]
    Change,
    Answer,
    /// A graph of tasks that would reach it.
    Plan,
}

impl_keyword!(Mode);

/// Lower runs first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Priority(u8);

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum Status {
    #[default]
    Open,
    Cancelled,
    /// An approval has taken its work back.
    Reverted,
    Done,
    /// `draft`, or a column of somebody's board, such as "In Progress".
    Other(String),
    /// It has no `status`, and this line of its text says that it is on hold or over.
    InText(String),
}

const KEYS: &[&str] = &[
    "id",
    "title",
    "project",
    "agent",
    "assignee",
    "labels",
    "priority",
    "after",
    "dependencies",
    "stack",
    "schedule",
    "timezone",
    "not_before",
    "budget",
    "timeout",
    "attempt",
    "mode",
    "status",
];

#[derive(Default, Deserialize)]
#[serde(default)]
struct Fields {
    id: Option<TaskId>,
    title: Option<String>,
    project: List<String>,
    agent: List<String>,
    assignee: List<String>,
    labels: List<String>,
    priority: Option<Priority>,
    after: List<String>,
    dependencies: List<String>,
    stack: Option<bool>,
    schedule: Option<Schedule>,
    timezone: Option<Zone>,
    not_before: Option<Moment>,
    budget: Option<Usd>,
    timeout: Option<Span>,
    attempt: Option<u32>,
    mode: Option<Mode>,
    status: Option<Status>,
    proposed_by: Option<Box<str>>,
    alert_group: Option<Box<str>>,
    alert_resolved: Option<String>,
    ticket_origin: Option<Box<Origin>>,
    attached_files: Option<Sha>,
}

impl Task {
    pub fn parse(path: &RepoPath, bytes: &[u8]) -> Result<Self, Fault> {
        Self::parse_named(path, default_name(path), bytes)
    }

    /// Its id is made from `name`, unless its front matter gives one.
    pub fn parse_named(path: &RepoPath, name: &str, bytes: &[u8]) -> Result<Self, Fault> {
        let text = decode(bytes)?;
        let front_matter::Document {
            fields,
            body,
            warnings,
        } = front_matter::parse::<Fields>(&text, KEYS)?;

        let has_status_key = fields.status.is_some();
        let status = match fields.status {
            Some(status) => status,
            None => status_in_text(&text, body)?,
        };
        let body = body.trim_start_matches('\n').trim_end();
        let title = fields.title.filter(|title| !title.trim().is_empty());
        if body.is_empty() && title.is_none() {
            return Err(Fault::new(
                1,
                "the task is empty; write what the agent should do",
            ));
        }
        let title = title
            .or_else(|| first_heading(body))
            .unwrap_or_else(|| path.stem().into());
        let id = match fields.id {
            Some(id) => id,
            None => id_from_name(name)?,
        };
        let after = items(&fields.after)
            .chain(items(&fields.dependencies))
            .map(str::parse)
            .collect::<Result<_, _>>()
            .map_err(|cause| Fault::new(1, format!("`after`: {cause}")))?;
        let assignees = if fields.agent.is_empty() {
            &fields.assignee
        } else {
            &fields.agent
        };
        let schedule = fields.schedule.map(|mut schedule| {
            schedule.zone = schedule.zone.or(fields.timezone);
            Box::new(schedule)
        });
        let attempt = fields.attempt.unwrap_or(1);
        let project = fields.project.join(", ").trim().to_lowercase();
        let mut misspelt_project = None;
        if project.is_empty() && !warnings.is_empty() {
            misspelt_project = line_of_misspelt_project(&text)?;
        }

        Ok(Self {
            key: key_of(&id, body, attempt),
            id,
            path: path.clone(),
            title: title.trim().into(),
            body: body.into(),
            project: (!project.is_empty()).then_some(project),
            misspelt_project,
            assignees: items(assignees)
                .map(|name| name.trim_start_matches('@').to_lowercase())
                .collect(),
            labels: items(&fields.labels).map(str::to_lowercase).collect(),
            mentions: OnceLock::new(),
            priority: fields.priority.unwrap_or(Priority::MEDIUM),
            after,
            stack: fields.stack.unwrap_or_default(),
            schedule,
            not_before: fields.not_before,
            budget: fields.budget,
            timeout: fields.timeout,
            budget_line: fields.budget.map_or(1, |_| line_of_key(&text, "budget")),
            timeout_line: fields.timeout.map_or(1, |_| line_of_key(&text, "timeout")),
            attempt,
            mode: fields.mode.unwrap_or_default(),
            status,
            has_status_key,
            proposed_by: fields.proposed_by,
            alert_group: fields.alert_group,
            alert_resolved: fields.alert_resolved,
            ticket: fields.ticket_origin,
            attached: fields.attached_files,
            warnings,
        })
    }

    /// What is wrong with its `project`, if that is misspelt or the config lacks it.
    pub fn project_fault(&self, config: &Config) -> Option<Fault> {
        if let Some(line) = self.misspelt_project
            && !config.projects.is_empty()
        {
            return Some(Fault::new(
                line,
                "this key looks like `project`, and would be ignored; mend it or remove it",
            ));
        }
        let name = self.project.as_ref()?;
        if config.project(name).is_some() {
            return None;
        }
        let hint = config.hint_for_unknown_project(name);
        let name = text::line(name);
        Some(Fault::new(
            1,
            format!("the config has no project `{name}`; {hint}"),
        ))
    }

    /// Whether it differs from the version with this key only by a retry.
    pub fn is_retry_of(&self, key: &str) -> bool {
        key_of(&self.id, &self.body, self.attempt.saturating_sub(1)) == key
    }

    /// What has been added since the version with this key, if that is nothing but notes.
    pub fn notes_since(&self, key: &str) -> Option<&str> {
        let mut start = self.body.len();
        for line in self.body.split_inclusive('\n').rev() {
            start -= line.len();
            match line.trim_end() {
                "## Revision" | "## Answer" => return None,
                "## Note" => {
                    let (earlier, notes) = self.body.split_at(start);
                    if key_of(&self.id, earlier.trim_end(), self.attempt) == key {
                        return Some(notes);
                    }
                }
                _ => {}
            }
        }
        None
    }

    /// The words of its title and body that could be paths. A ticket's must not choose its agent.
    pub fn mentions(&self) -> &[String] {
        if self.ticket.is_some() {
            return &[];
        }
        self.mentions.get_or_init(|| {
            path_like_words(&self.title)
                .chain(path_like_words(&self.body))
                .take(MAX_MENTIONS)
                .map(String::from)
                .collect()
        })
    }
}

fn key_of(id: &str, body: &str, attempt: u32) -> String {
    text::digest([id, body, &attempt.to_string()])[..16].into()
}

/// A task file's text with one front matter key set, and everything else as it was.
pub fn with_field(text: &str, key: &str, value: &str) -> Result<String, Fault> {
    front_matter::with_field(text, KEYS, key, value)
}

/// The status of a task whose front matter states none.
fn status_in_text(text: &str, body: &str) -> Result<Status, Fault> {
    match stray_status::find(text, body) {
        None => Ok(Status::Open),
        Some(StrayStatus::NotToDo(line)) => Ok(Status::InText(line)),
        Some(StrayStatus::Draft(line)) => Err(Fault::new(
            line,
            "this looks like a draft; write `status: draft` between two `---` lines at the very \
             top, or reword this line",
        )),
    }
}

/// What a task's id is made from, unless its front matter gives one.
pub fn default_name(path: &RepoPath) -> &str {
    spec_kit::feature_of(path).unwrap_or(path.stem())
}

fn id_from_name(name: &str) -> Result<TaskId, Fault> {
    name.parse()
        .map_err(|cause| Fault::new(1, format!("{cause}; rename the file")))
}

fn line_of_misspelt_project(text: &str) -> Result<Option<usize>, Fault> {
    for key in front_matter::keys(text, KEYS)? {
        let name = key.name.to_lowercase();
        if name != "project" && text::slip_for(&name, ["project"]).is_some() {
            return Ok(Some(key.line));
        }
    }
    Ok(None)
}

fn line_of_key(text: &str, key: &str) -> u32 {
    let index = text
        .lines()
        .position(|line| line.trim_start().starts_with(key));
    index.unwrap_or(0) as u32 + 1
}

/// The items of a list, where `a, b` without brackets is two of them.
fn items(list: &List<String>) -> impl Iterator<Item = &str> {
    list.iter()
        .flat_map(|item| item.split(','))
        .map(str::trim)
        .filter(|item| !item.is_empty())
}

fn path_like_words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|character: char| character.is_whitespace() || "`'\"()[]<>,;".contains(character))
        .map(|word| word.trim_end_matches(['.', ':']).trim_start_matches("./"))
        .filter(|word| word.contains(['/', '.']))
}

pub fn first_heading(body: &str) -> Option<String> {
    match plain_opening_heading(body) {
        Some(heading) => Some(heading.into()),
        None => first_markdown_heading(body),
    }
}

/// The heading on the first line, if it has no character that means anything to Markdown.
///
/// Most tasks start so, and the Markdown parser would read the whole body to find it.
fn plain_opening_heading(body: &str) -> Option<&str> {
    let heading = body.lines().next()?.strip_prefix("# ")?.trim_matches(' ');
    let is_plain = |letter: char| letter.is_alphanumeric() || " ,.-/:;?'\"()".contains(letter);
    if heading.is_empty() || !heading.chars().all(is_plain) {
        return None;
    }
    Some(heading)
}

fn first_markdown_heading(body: &str) -> Option<String> {
    let mut events = Parser::new(body);
    events.find(|event| matches!(event, Event::Start(Tag::Heading { .. })))?;
    Some(heading_text(events)).filter(|title| !title.is_empty())
}

from_text!(Priority, Status);

impl Priority {
    const MEDIUM: Self = Self(2);
}

impl std::str::FromStr for Priority {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.trim().to_lowercase().as_str() {
            "urgent" | "critical" => Ok(Self(0)),
            "high" => Ok(Self(1)),
            "medium" | "normal" | "" => Ok(Self::MEDIUM),
            "low" => Ok(Self(3)),
            other => match other.trim_start_matches('p').parse() {
                Ok(number) => Ok(Self(number)),
                Err(_) => Err(format!(
                    "`{text}` is not a priority; use urgent, high, medium, low, or P0 (first) to P4"
                )),
            },
        }
    }
}

impl Status {
    pub fn is_closed(&self) -> bool {
        matches!(self, Self::Done | Self::Cancelled | Self::Reverted)
    }
}

impl std::str::FromStr for Status {
    type Err = std::convert::Infallible;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let mut word = text.to_lowercase();
        word.retain(|letter| !matches!(letter, ' ' | '-' | '_' | '\''));
        Ok(match word.as_str() {
            "" | "todo" | "open" | "ready" | "new" | "queued" => Self::Open,
            "cancelled" | "canceled" | "wontdo" | "wontfix" => Self::Cancelled,
            "reverted" => Self::Reverted,
            "done" | "closed" | "complete" | "completed" => Self::Done,
            _ => Self::Other(text.trim().into()),
        })
    }
}

#[cfg(test)]
mod tests;
