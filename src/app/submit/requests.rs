//! What a person can ask of the board, each as a change to one file. It reads the repo, and commits nothing.

use anyhow::{Context, Result, anyhow, ensure};
use serde::{Deserialize, Serialize};

use super::alerts;
use super::seen::{Answering, Question};
use crate::app::board::Board;
use crate::base::problem::{problem, refuse};
use crate::base::text;
use crate::git::Repo;
use crate::model::names::{RepoPath, Sha, TaskId};
use crate::model::task::{Status, Task, with_field};
use crate::model::task_status::{State, TaskStatus};
use crate::model::{Fault, decode, layout};

/// Those that wait in the inbox are stored: variants and fields may be added, never changed.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    Task {
        fields: Vec<(String, String)>,
        title: String,
        details: String,
    },
    Revise {
        id: String,
        text: String,
        update: bool,
    },
    Answer {
        id: String,
        text: String,
        #[serde(default)]
        question: Answering,
    },
    Retry {
        id: String,
    },
    Cancel {
        id: String,
    },
    Accept {
        id: String,
    },
    Decline {
        id: String,
    },
    /// It is committed unapproved, as any other change to trunk is.
    Plan {
        title: String,
        content: String,
    },
    Alert(alerts::Firing),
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

pub struct Edit {
    pub id: TaskId,
    pub path: RepoPath,
    pub content: String,
    pub subject: String,
}

impl Request {
    /// A noun phrase, for a message about a request that is still waiting.
    pub fn describe(&self) -> String {
        match self {
            Self::Task { title, .. } => format!("the task \"{}\"", text::short(title, 80)),
            Self::Revise { id, .. } => format!("the revision of {id}"),
            Self::Answer { id, .. } => format!("the answer to {id}"),
            Self::Retry { id } => format!("the retry of {id}"),
            Self::Cancel { id } => format!("the cancellation of {id}"),
            Self::Accept { id } => format!("the acceptance of {id}"),
            Self::Decline { id } => format!("the refusal of {id}"),
            Self::Plan { title, .. } => format!("the plan \"{}\"", text::short(title, 80)),
            Self::Alert(_) => "a task for an alert".into(),
            Self::Resolved { .. } => "the end of an alert".into(),
        }
    }

    pub fn edit(&self, repo: &Repo, board: &Board) -> Result<Edit> {
        let change =
            |words: &str,
             verb: &str,
             rewrite: &dyn Fn(&TaskStatus, &Task, String) -> Result<String>| {
                let card = board.find_unless_deleted(repo, words)?;
                let task = card
                    .facts
                    .task
                    .as_ref()
                    .map_err(|cause| problem(cause, "edit the file and commit it"))?;
                let content = rewritten(repo, board.trunk.tree, task, |text| {
                    rewrite(card, task, text)
                })?;
                Ok(Edit {
                    id: task.id.clone(),
                    path: task.path.clone(),
                    content,
                    subject: format!("{verb} {}", task.id),
                })
            };
        match self {
            Self::Task {
                fields,
                title,
                details,
            } => compose(repo, board, fields, title, details),
            Self::Revise { id, text, update } => {
                ensure!(
                    *update || !text.trim().is_empty(),
                    "the revision is empty; say what to change"
                );
                change(id, "Revise", &|card, task, file| {
                    let merge = if *update {
                        merge_request(board, card)?
                    } else {
                        String::new()
                    };
                    let words = match card.open_question() {
                        Some(question) => in_reply(&question, &(merge + text)),
                        None => merge + text,
                    };
                    reopened(task, with_section(&file, "Revision", &words))
                })
            }
            Self::Answer { id, text, question } => change(id, "Answer", &|card, task, file| {
                ensure!(
                    !text.trim().is_empty(),
                    "the answer is empty; say what the agent should do"
                );
                let (id, state) = (&task.id, card.state);
                let Some(open) = card.open_question() else {
                    refuse!(
                        "{id} has no open question; its state is {state}",
                        "to tell the agent more, use `agentlab revise {id} TEXT`"
                    );
                };
                question.check(card, &open)?;
                Ok(with_section(&file, "Answer", &in_reply(&open, text)))
            }),
            Self::Retry { id } => change(id, "Retry", &retried),
            Self::Cancel { id } => change(id, "Cancel", &cancelled),
            Self::Accept { id } | Self::Decline { id } => {
                let (card, proposed) = board.find_proposal(id)?;
                let mut fields = vec![
                    ("id", proposed.id.to_string()),
                    ("proposed_by", card.facts.id.to_string()),
                ];
                fields.extend(match self {
                    Self::Decline { .. } => Some(("status", "cancelled".into())),
                    _ => (card.state != State::Done)
                        .then(|| ("after", format!("[{}]", card.facts.id))),
                });
                compose(repo, board, &fields, &proposed.title, &proposed.description)
            }
            Self::Plan { title, content } => {
                let stem: TaskId = title.parse().map_err(anyhow::Error::msg)?;
                let path = RepoPath::root()
                    .child(layout::PLANS)
                    .child(&format!("{stem}.md"));
                if repo.entry(board.trunk.tree, &path)?.is_some() || !layout::is_plan(&path) {
                    refuse!("{path} is taken", "give the plan another title");
                }
                Ok(Edit {
                    id: stem,
                    path,
                    content: content.clone(),
                    subject: format!("Plan: {title}"),
                })
            }
            Self::Alert(firing) => firing.task(repo, board),
            Self::Resolved { group, at } => {
                let card = alerts::latest(board, group)
                    .context("no task is about that group of alerts")?;
                change(
                    &card.facts.id,
                    "Note the end of the alerts of",
                    &|_, _, file| set(&file, "alert_resolved", &format!("{at:.0}")),
                )
            }
        }
    }
}

impl Edit {
    /// A new task, under an id that is made from `stem` and has never been used.
    pub fn new(repo: &Repo, board: &Board, stem: &str, content: String) -> Result<Self> {
        let config = &board.trunk.approved.config;
        let folder = &config
            .tasks
            .first()
            .context("the config's `tasks` names no folder")?
            .0;
        let stem: TaskId = stem.parse().map_err(anyhow::Error::msg)?;
        let (mut id, mut number) = (stem.clone(), 1);
        let path = loop {
            let path = folder.child(&format!("{id}.md"));
            let is_taken = board.cards.iter().any(|card| card.facts.id == id)
                || repo.entry(board.trunk.tree, &path)?.is_some();
            if !is_taken && config.is_task_path(&path) && !layout::is_readme(&path) {
                break path;
            }
            number += 1;
            id = format!("{stem}-{number}")
                .parse()
                .map_err(anyhow::Error::msg)?;
        };
        let task = Task::parse(&path, content.as_bytes()).map_err(fault)?;
        Ok(Self {
            id: task.id,
            subject: format!("Task: {}", task.title),
            path,
            content,
        })
    }
}

/// The task's file in `tree`, after a change that leaves it a valid task.
pub fn rewritten(
    repo: &Repo,
    tree: Sha,
    task: &Task,
    rewrite: impl FnOnce(String) -> Result<String>,
) -> Result<String> {
    let file = repo
        .entry(tree, &task.path)?
        .filter(|entry| entry.is_regular());
    let before = repo.blob(file.context("the task's file is gone")?.id)?;
    let after = rewrite(decode(&before).map_err(fault)?)?;
    Task::parse(&task.path, after.as_bytes()).map_err(fault)?;
    Ok(with_endings_of(&before, after))
}

/// A file saved on Windows stays so, or the diff would be every line.
pub fn with_endings_of(before: &[u8], after: String) -> String {
    if before.windows(2).any(|pair| pair == b"\r\n") {
        after.replace("\r\n", "\n").replace('\n', "\r\n")
    } else {
        after
    }
}

pub fn set(text: &str, key: &str, value: &str) -> Result<String> {
    with_field(text, key, value).map_err(fault)
}

pub fn with_section(text: &str, heading: &str, words: &str) -> String {
    format!("{}\n\n## {heading}\n\n{}\n", text.trim_end(), words.trim())
}

/// The briefing numbers the questions, so this line ties the words to one of them.
fn in_reply(question: &Question<'_>, words: &str) -> String {
    format!(
        "{}\n\nThis replies to question {}.",
        words.trim(),
        question.number
    )
}

fn compose(
    repo: &Repo,
    board: &Board,
    fields: &[(impl AsRef<str>, String)],
    title: &str,
    details: &str,
) -> Result<Edit> {
    let fields: String = fields
        .iter()
        .map(|(key, value)| format!("{}: {}\n", key.as_ref(), text::line(value)))
        .collect();
    let front_matter = if fields.is_empty() {
        fields
    } else {
        format!("---\n{fields}---\n\n")
    };
    let title = text::line(title.trim());
    ensure!(
        !title.is_empty(),
        "the title is empty; say what to do, in a line"
    );
    Edit::new(
        repo,
        board,
        &title,
        format!("{front_matter}# {title}\n\n{details}")
            .trim_end()
            .to_owned()
            + "\n",
    )
}

fn merge_request(board: &Board, card: &TaskStatus) -> Result<String> {
    let (id, trunk) = (&card.facts.id, &board.trunk.name);
    if card.facts.work.is_none() {
        refuse!(
            "{id} has no work on a branch to update",
            "its next run starts from {trunk} anyway"
        );
    }
    let paths = text::line(&text::some_of(
        card.facts.conflicts.iter().map(String::as_str),
    ));
    let paths = if paths.is_empty() {
        paths
    } else {
        format!(" (in {paths})")
    };
    Ok(format!(
        "`{trunk}` has moved on. Run `git merge {trunk}`, resolve any conflicts{paths} so that both sides keep \
         their intent, check the result, and commit the merge.\n\n"
    ))
}

fn retried(card: &TaskStatus, task: &Task, text: String) -> Result<String> {
    let waits_for_its_time = card
        .pending_run
        .as_ref()
        .is_some_and(|want| want.delay.is_some());
    if matches!(card.state, State::Running | State::Queued)
        || card.state == State::Waiting && !waits_for_its_time
    {
        let (id, state, reason) = (
            &task.id,
            card.state,
            card.reason.as_deref().unwrap_or_default(),
        );
        refuse!(
            "{id} is {state}, so there is nothing to retry yet",
            "{reason}"
        );
    }
    reopened(
        task,
        set(
            &text,
            "attempt",
            &task.attempt.saturating_add(1).to_string(),
        )?,
    )
}

fn cancelled(card: &TaskStatus, task: &Task, text: String) -> Result<String> {
    let id = &task.id;
    match card.state {
        State::Merged | State::Done if task.schedule.is_none() => refuse!(
            "{id} is finished, and cancelling would undo nothing",
            "revert its commits; `agentlab approve --trunk --skip` stops a plan"
        ),
        State::Cancelled => refuse!(
            "{id} is already cancelled",
            "`agentlab retry {id}` brings it back"
        ),
        _ => set(&text, "status", "cancelled"),
    }
}

/// Asking for another run of a task that was cancelled or closed opens it again.
fn reopened(task: &Task, text: String) -> Result<String> {
    if matches!(task.status, Status::Cancelled | Status::Done) {
        set(&text, "status", "To Do")
    } else {
        Ok(text)
    }
}

fn fault(fault: Fault) -> anyhow::Error {
    anyhow!(fault.message)
}
