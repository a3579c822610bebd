//! A task file.

use pulldown_cmark::{Event, Parser, Tag};
use serde::Deserialize;

use super::calendar::{Schedule, Zone};
use super::money::Usd;
use super::names::{RepoPath, TaskId};
use super::stray_status::{self, StrayStatus};
use super::values::{List, Moment, Span, from_text, keywords};
use super::{Fault, decode, front_matter, heading_text};
use crate::base::text;

#[derive(Debug, Clone)]
pub struct Task {
    pub id: TaskId,
    pub path: RepoPath,
    pub title: String,
    pub body: String,
    /// Changes exactly when the task should run again: with its id, its body or its `attempt`.
    pub key: String,
    /// Who the task names, without any `@`, in lower case. They need not be agents.
    pub assignees: Vec<String>,
    /// In lower case.
    pub labels: Vec<String>,
    /// The words of its text that could be paths.
    pub mentions: Vec<String>,
    pub priority: Priority,
    pub after: Vec<TaskId>,
    pub schedule: Option<Box<Schedule>>,
    pub not_before: Option<Moment>,
    pub budget: Option<Usd>,
    pub timeout: Option<Span>,
    /// Where those two keys are in the file.
    pub(super) budget_line: usize,
    pub(super) timeout_line: usize,
    pub attempt: u32,
    pub mode: Mode,
    pub status: Status,
    /// Its file has a `status`, which a board such as Backlog.md shows.
    pub states_status: bool,
    /// The task during which an agent proposed it.
    pub proposed_by: Option<String>,
    /// The group of alerts that opened it, and when that resolved.
    pub alert_group: Option<String>,
    pub alert_resolved: Option<String>,
    pub warnings: Vec<Fault>,
}

keywords! {
    #[derive(Default)]
    Mode {
        #[default]
        Change = "change",
        Answer = "answer",
    }
}

/// Lower runs first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Priority(u8);

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum Status {
    #[default]
    Open,
    Cancelled,
    Done,
    /// `draft`, or a column of somebody's board, such as "In Progress".
    Other(String),
    /// It has no `status`, and this line of its text says that it is on hold or over.
    InText(String),
}

const KEYS: &[&str] = &[
    "id",
    "title",
    "agent",
    "assignee",
    "labels",
    "priority",
    "after",
    "dependencies",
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
    agent: List<String>,
    assignee: List<String>,
    labels: List<String>,
    priority: Option<Priority>,
    after: List<String>,
    dependencies: List<String>,
    schedule: Option<Schedule>,
    timezone: Option<Zone>,
    not_before: Option<Moment>,
    budget: Option<Usd>,
    timeout: Option<Span>,
    attempt: Option<u32>,
    mode: Option<Mode>,
    status: Option<Status>,
    proposed_by: Option<String>,
    alert_group: Option<String>,
    alert_resolved: Option<String>,
}

impl Task {
    pub fn parse(path: &RepoPath, bytes: &[u8]) -> Result<Self, Fault> {
        let text = decode(bytes)?;
        let front_matter::Document {
            fields,
            body,
            warnings,
        } = front_matter::parse::<Fields>(&text, KEYS)?;
        let states_status = fields.status.is_some();
        let status = match (fields.status, stray_status::find(&text, body)) {
            (Some(status), _) => status,
            (None, Some(StrayStatus::Draft(line))) => {
                return Err(Fault::new(
                    line,
                    "this looks like a draft; write `status: draft` between two `---` lines at the very top, or reword this line",
                ));
            }
            (None, Some(StrayStatus::NotToDo(line))) => Status::InText(line),
            (None, None) => Status::Open,
        };
        let body = body.trim_start_matches('\n').trim_end();
        let title = fields.title.filter(|title| !title.trim().is_empty());
        if body.is_empty() && title.is_none() {
            return Err(Fault::new(
                1,
                "the task is empty; write what the agent should do",
            ));
        }
        let id = match fields.id {
            Some(id) => id,
            None => path
                .stem()
                .parse()
                .map_err(|cause| Fault::new(1, format!("{cause}; rename the file")))?,
        };
        let attempt = fields.attempt.unwrap_or(1);
        let named = if fields.agent.is_empty() {
            &fields.assignee
        } else {
            &fields.agent
        };
        let after = words(&fields.after)
            .chain(words(&fields.dependencies))
            .map(str::parse)
            .collect::<Result<_, _>>();
        let title = title
            .or_else(|| first_heading(body))
            .unwrap_or_else(|| path.stem().into());
        let schedule = fields.schedule.map(|mut schedule| {
            schedule.zone = schedule.zone.or(fields.timezone);
            Box::new(schedule)
        });
        Ok(Self {
            key: text::digest([&*id, body, &attempt.to_string()])[..16].into(),
            mentions: mentions(&title)
                .chain(mentions(body))
                .take(50)
                .map(String::from)
                .collect(),
            title: title.trim().into(),
            id,
            path: path.clone(),
            body: body.into(),
            assignees: words(named)
                .map(|name| name.trim_start_matches('@').to_lowercase())
                .collect(),
            labels: words(&fields.labels).map(str::to_lowercase).collect(),
            priority: fields.priority.unwrap_or(Priority::MEDIUM),
            after: after.map_err(|cause| Fault::new(1, format!("`after`: {cause}")))?,
            schedule,
            not_before: fields.not_before,
            budget: fields.budget,
            timeout: fields.timeout,
            budget_line: fields.budget.map_or(1, |_| line_of_key(&text, "budget")),
            timeout_line: fields.timeout.map_or(1, |_| line_of_key(&text, "timeout")),
            attempt,
            mode: fields.mode.unwrap_or_default(),
            states_status,
            status,
            proposed_by: fields.proposed_by,
            alert_group: fields.alert_group,
            alert_resolved: fields.alert_resolved,
            warnings,
        })
    }
}

fn line_of_key(text: &str, key: &str) -> usize {
    text.lines()
        .position(|line| line.trim_start().starts_with(key))
        .unwrap_or(0)
        + 1
}

/// A task file's text with one front matter key set, and everything else as it was.
pub fn with_field(text: &str, key: &str, value: &str) -> Result<String, Fault> {
    let entry = format!("{key}: {value}\n");
    let Some((block, _)) = front_matter::split(text, KEYS)? else {
        return Ok(format!("---\n{entry}---\n\n{text}"));
    };
    let yaml = &text[block.clone()];
    let indent = yaml
        .lines()
        .find(|line| !line.trim().is_empty())
        .map_or("", |line| &line[..line.len() - line.trim_start().len()]);
    let sets_key = |line: &str| {
        let entry = line.strip_prefix(indent).and_then(front_matter::entry);
        entry.is_some_and(|(found, _)| super::yaml::same_key(found, key))
    };
    let entry = format!("{indent}{entry}");
    let mut lines: Vec<&str> = yaml.split_inclusive('\n').collect();
    match lines.iter_mut().find(|line| sets_key(line)) {
        Some(line) => *line = &entry,
        None => lines.push(&entry),
    }
    Ok([&text[..block.start], &lines.concat(), &text[block.end..]].concat())
}

/// The items of a list, where `a, b` without brackets is two of them.
fn words(list: &List<String>) -> impl Iterator<Item = &str> {
    list.iter()
        .flat_map(|item| item.split(','))
        .map(str::trim)
        .filter(|word| !word.is_empty())
}

fn mentions(text: &str) -> impl Iterator<Item = &str> {
    let words = text
        .split(|character: char| character.is_whitespace() || "`'\"()[]<>,;".contains(character));
    words
        .map(|word| word.trim_end_matches(['.', ':']).trim_start_matches("./"))
        .filter(|word| word.contains(['/', '.']))
}

fn first_heading(body: &str) -> Option<String> {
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
            number => (number.trim_start_matches('p').parse().map(Self)).map_err(|_| {
                format!(
                    "`{text}` is not a priority; use urgent, high, medium, low, or P0 (first) to P4"
                )
            }),
        }
    }
}

impl std::str::FromStr for Status {
    type Err = std::convert::Infallible;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Ok(
            match text
                .to_lowercase()
                .replace([' ', '-', '_', '\''], "")
                .as_str()
            {
                "" | "todo" | "open" | "ready" | "new" | "queued" => Self::Open,
                "cancelled" | "canceled" | "wontdo" | "wontfix" => Self::Cancelled,
                "done" | "closed" | "complete" | "completed" => Self::Done,
                _ => Self::Other(text.trim().into()),
            },
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<Task, Fault> {
        Task::parse(&"tasks/Disk Alert.md".parse().unwrap(), text.as_bytes())
    }

    #[test]
    fn front_matter_is_optional() {
        let task = parse("Intro\n\n# Add a `df` alert\n").unwrap();
        assert_eq!(
            (&*task.id, &*task.title, task.status),
            ("disk-alert", "Add a df alert", Status::Open)
        );
    }

    #[test]
    fn a_draft_is_a_draft_however_it_is_saved() {
        for text in [
            "---\nstatus: draft\n---\nx",
            "\u{feff}\r\n\r\n--- \r\nStatus: draft\r\n---\r\nx",
            "---\n  STATUS : 'draft' # not yet\n...\nx",
            "---\nstatus:draft\n---\nx",
        ] {
            assert_eq!(
                parse(text).unwrap().status,
                Status::Other("draft".into()),
                "{text:?}"
            );
        }
        for text in [
            "status: draft\n---\nx",
            "+++\nstatus = 'draft'\n+++\nx",
            "---\nstatus: draft\nx",
        ] {
            assert_eq!(parse(text).unwrap_err().line, 1, "{text:?}");
        }
    }

    #[test]
    fn a_backlog_md_task_reads_although_it_is_not_valid_yaml() {
        let task = parse(
            "---\nid: BACK-4.10\ntitle: CLI: fix #12, @sam's bug\nstatus: To Do\nassignee:\n  - @Claude\nreporter: @sam\n\
             dependencies: [task-3, 007]\nonStatusChange: 'rm -rf /'\n---\n## Description\n",
        )
        .unwrap();
        assert_eq!(
            (&*task.id, &*task.title),
            ("back-4.10", "CLI: fix #12, @sam's bug")
        );
        assert_eq!(
            (task.assignees, task.status),
            (vec!["claude".to_owned()], Status::Open)
        );
        assert_eq!(
            task.after,
            ["task-3".parse().unwrap(), "007".parse().unwrap()]
        );
        assert_eq!(task.warnings, []);
    }

    #[test]
    fn only_the_id_the_body_and_the_attempt_start_a_new_run() {
        let key = |text| parse(text).unwrap().key;
        let first = key("# T\n\nbody\n");
        assert_eq!(
            first,
            key("---\r\nlabels: [a]\r\nupdated_date: 2027-01-01\r\n---\r\n\r\n# T\r\n\r\nbody")
        );
        for changed in [
            "# T\n\nother\n",
            "---\nattempt: 2\n---\n# T\n\nbody\n",
            "---\nid: b\n---\n# T\n\nbody\n",
        ] {
            assert_ne!(first, key(changed));
        }
    }

    #[test]
    fn a_mistake_is_named_with_its_line() {
        let faults = [
            "timeout: soon",
            "mode: chat",
            "after: [a",
            "agent: a\nagent: b",
            "attempt: many",
            "after: 4.10",
            "schedule: 0 25 * * *",
            "schedule: daily\ntimezone: Paris",
            "budget: 2,50",
        ]
        .map(|line| {
            parse(&format!("\n---\ntitle: T\n{line}\n---\nx"))
                .unwrap_err()
                .at("t.md")
        });
        insta::assert_snapshot!(faults.join("\n"));
    }

    #[test]
    fn a_cron_line_needs_no_quotes() {
        for line in [
            "*/15 * * * *",
            "@daily",
            "0 9 * * 1#2 # the second Monday",
            "'* * * * *'",
        ] {
            assert!(
                parse(&format!("---\nschedule: {line}\n---\nx"))
                    .unwrap()
                    .schedule
                    .is_some(),
                "{line}"
            );
        }
    }

    #[test]
    fn a_near_miss_is_warned_of() {
        let warnings = parse("---\nowner: me\nagnet: codex\n---\nx")
            .unwrap()
            .warnings;
        assert_eq!(
            warnings,
            [Fault::new(3, "`agnet` is ignored; did you mean `agent`?")]
        );
        let warnings = parse("---\ndepends-on: a\n---\nx").unwrap().warnings;
        assert_eq!(
            warnings,
            [Fault::new(
                2,
                "`depends-on` is ignored; did you mean `after`?"
            )]
        );
    }

    #[test]
    fn setting_a_field_leaves_the_rest() {
        assert_eq!(
            with_field("# T\n", "attempt", "2").unwrap(),
            "---\nattempt: 2\n---\n\n# T\n"
        );
        let text = "---\nAttempt: 2\nx:\n  attempt: 9 # mine\n---\nbody";
        assert_eq!(
            with_field(text, "attempt", "3").unwrap(),
            text.replace("Attempt: 2", "attempt: 3")
        );
    }
}
