//! Turns a request into a change to one file. It reads the repo, and commits nothing.

use std::fmt::Write;

use anyhow::{Context, Result, ensure};

use super::new_task::project_field;
use super::questions::{Answering, Question};
use super::requests::{Relayed, Request};
use super::task_text::{self, with_field, with_section, without_line};
use super::{alerts, goals, mend};
use crate::app::board::{Board, OpenProposal, Proposer};
use crate::app::briefing::memory;
use crate::app::tickets;
use crate::base::problem::{problem, refuse};
use crate::base::text;
use crate::git::Repo;
use crate::model::names::{Name, RepoPath, TaskId};
use crate::model::records::Ticket;
use crate::model::task::{self, Task};
use crate::model::task_status::{State, TaskStatus};
use crate::model::{graph, layout};

/// The new content of one file on trunk.
pub struct Edit {
    /// The task's id, or the name of a plan.
    pub id: TaskId,
    pub path: RepoPath,
    pub content: String,
    /// The subject of the commit.
    pub subject: String,
    /// More new tasks, for the same commit.
    pub others: Vec<Edit>,
}

/// A task that is being changed, with the text of its file.
struct TaskFile<'a> {
    status: &'a TaskStatus,
    task: &'a Task,
    text: String,
}

/// The repo and the board that a request is checked against.
struct Editor<'a> {
    repo: &'a Repo,
    board: &'a Board,
}

impl Relayed {
    /// Refuses if the task or the proposal has changed since the person read it.
    pub fn edit(&self, repo: &Repo, board: &Board) -> Result<Edit> {
        self.check_seen(repo, board)?;
        self.request.edit(repo, board)
    }
}

impl Request {
    pub fn edit(&self, repo: &Repo, board: &Board) -> Result<Edit> {
        let editor = Editor { repo, board };
        match self {
            Self::Task {
                fields,
                title,
                details,
            } => editor.add_task(fields, title, details),
            Self::Tasks {
                projects,
                fields,
                title,
                details,
            } => editor.add_task_to_each(projects, fields, title, details),
            Self::Revise { id, text, update } => {
                ensure!(
                    *update || !text.trim().is_empty(),
                    "the revision is empty; say what to change"
                );
                editor.change_task(id, "Revise", |file| file.revised(board, text, *update))
            }
            Self::Answer { id, text, question } => {
                editor.change_task(id, "Answer", |file| file.answered(text, *question))
            }
            Self::Note { id, text } => editor.change_task(id, "Note on", |file| file.noted(text)),
            Self::Mend { id, text, replaces } => mend::edit(repo, board, id, text, *replaces),
            Self::AcceptGraph { id, graph } => {
                goals::accept(repo, board, &board.find_proposal(id)?, graph)
            }
            Self::Retry { id } => editor.change_task(id, "Retry", |file| file.retried()),
            Self::Cancel { id } => editor.change_task(id, "Cancel", |file| file.cancelled()),
            Self::Accept {
                id,
                project: Some(project),
            } => editor.add_ticket_to(id, project),
            Self::Accept { id, project: None } => editor.add_proposed_task(id, Decision::Accept),
            Self::Decline { id } => editor.add_proposed_task(id, Decision::Decline),
            Self::Plan { title, content } => editor.add_plan(title, content),
            Self::Alert(firing) => firing.task(repo, board),
            Self::Resolved { group, at } => {
                let task = alerts::latest(board, group)?
                    .context("no task is about that group of alerts")?;
                editor.change_task(&task.facts.id, "Note the end of the alerts of", |file| {
                    with_field(&file.text, "alert_resolved", &format!("{at:.0}"))
                })
            }
        }
    }
}

impl Edit {
    /// A new task, under an id that is made from `name` and has never been used.
    pub fn new_task(repo: &Repo, board: &Board, name: &str, content: String) -> Result<Self> {
        Self::new_task_beside(repo, board, name, content, &[])
    }

    /// As [`Self::new_task`], in one commit with `others`.
    pub(super) fn new_task_beside(
        repo: &Repo,
        board: &Board,
        name: &str,
        content: String,
        others: &[Self],
    ) -> Result<Self> {
        let path = Editor { repo, board }.free_task_path(name, others)?;
        let task = Task::parse(&path, content.as_bytes()).map_err(without_line)?;
        Ok(Self {
            id: task.id,
            subject: format!("Task: {}", task.title),
            path,
            content,
            others: Vec::new(),
        })
    }
}

enum Decision {
    Accept,
    Decline,
}

impl Editor<'_> {
    /// `verb` begins the subject of the commit.
    fn change_task(
        &self,
        id: &str,
        verb: &str,
        change: impl FnOnce(TaskFile<'_>) -> Result<String>,
    ) -> Result<Edit> {
        let status = self.board.find_unless_deleted(self.repo, id)?;
        let task = match &status.facts.task {
            Ok(task) => task,
            Err(cause) => return Err(problem(cause, "edit the file and commit it")),
        };
        let content = task_text::rewrite(self.repo, self.board.trunk.tree, task, |text| {
            change(TaskFile { status, task, text })
        })?;
        Ok(Edit {
            id: task.id.clone(),
            path: task.path.clone(),
            content,
            subject: format!("{verb} {}", task.id),
            others: Vec::new(),
        })
    }

    fn add_task(&self, fields: &[(String, String)], title: &str, details: &str) -> Result<Edit> {
        let content = new_task_text(fields, title, details)?;
        Edit::new_task(self.repo, self.board, &text::line(title), content)
    }

    /// Each task's id ends with its project's name.
    fn add_task_to_each(
        &self,
        projects: &[Name],
        fields: &[(String, String)],
        title: &str,
        details: &str,
    ) -> Result<Edit> {
        let mut edits: Vec<Edit> = Vec::new();
        for project in projects {
            let own_fields = [&[project_field(project)], fields].concat();
            let content = new_task_text(&own_fields, title, details)?;
            let name = format!("{} {project}", text::line(title));
            let edit = Edit::new_task(self.repo, self.board, &name, content)?;
            if edits.iter().any(|other| other.id == edit.id) {
                let id = &edit.id;
                refuse!(
                    "two of these tasks would be {id}",
                    "give them another title"
                );
            }
            edits.push(edit);
        }
        ensure!(!edits.is_empty(), "no project is named");
        let mut first = edits.remove(0);
        first.others = edits;
        Ok(first)
    }

    /// A proposal that is declined is committed as cancelled, so that it is not offered again.
    fn add_proposed_task(&self, id: &str, decision: Decision) -> Result<Edit> {
        let open = self.board.find_proposal(id)?;
        if matches!(decision, Decision::Accept) && !open.proposed.graph.is_empty() {
            let graph = graph::render(&open.proposed.graph);
            return goals::accept(self.repo, self.board, &open, &graph);
        }
        let OpenProposal { proposer, proposed } = open;
        let proposer = match proposer {
            Proposer::Agent(task) => task,
            Proposer::Ticket(ticket) => return self.add_ticket(ticket, decision),
        };
        let proposer_id = &proposer.facts.id;
        let mut fields = vec![
            ("id".into(), proposed.id.to_string()),
            ("proposed_by".into(), proposer_id.to_string()),
        ];
        if let Some(project) = &proposer.facts.project {
            fields.push(project_field(&project.name));
        }
        match decision {
            Decision::Decline => fields.push(("status".into(), "cancelled".into())),
            Decision::Accept if proposer.state == State::Done => {}
            Decision::Accept => fields.push(("after".into(), format!("[{proposer_id}]"))),
        }
        self.add_task(&fields, &proposed.title, &proposed.description)
    }

    fn add_ticket_to(&self, id: &str, project: &Name) -> Result<Edit> {
        let open = self.board.find_proposal(id)?;
        let config = &self.board.trunk.approved.config;
        config.require_project(project)?;
        let (Proposer::Ticket(ticket), true) = (open.proposer, open.takes_project()) else {
            refuse!(
                "the project of {id} is settled by where it came from",
                "accept it as it is, or decline it and write a task"
            );
        };
        let moved = Ticket {
            project: config.project_id(project),
            ..ticket.clone()
        };
        self.add_ticket(&moved, Decision::Accept)
    }

    fn add_ticket(&self, ticket: &Ticket, decision: Decision) -> Result<Edit> {
        let id = &ticket.id;
        let mut content = tickets::task_text(ticket)?;
        let config = &self.board.trunk.approved.config;
        match (decision, &ticket.project) {
            (Decision::Decline, _) => content = with_field(&content, "status", "cancelled")?,
            (Decision::Accept, Some(project))
                if config.project_id(&project.name).as_ref() != Some(project) =>
            {
                refuse!(
                    "{id} was sent for {project}, which the config no longer has",
                    "`agentlab decline {id}`, and write a task if the work is still wanted"
                );
            }
            (Decision::Accept, _) => {}
        }
        let mut edit = Edit::new_task(self.repo, self.board, id, content)?;
        // A forge would act on words such as "fixes #1" in the ticket's title.
        edit.subject = format!("Task: {id}");
        Ok(edit)
    }

    fn add_plan(&self, title: &str, content: &str) -> Result<Edit> {
        let name = parse_id(title)?;
        let path = RepoPath::root()
            .child(layout::PLANS)
            .child(&format!("{name}.md"));
        if self.repo.entry(self.board.trunk.tree, &path)?.is_some() || !layout::is_plan(&path) {
            refuse!("{path} is taken", "give the plan another title");
        }
        Ok(Edit {
            id: name,
            path,
            content: content.into(),
            subject: format!("Plan: {title}"),
            others: Vec::new(),
        })
    }

    /// The first of NAME.md, NAME-2.md and so on that is neither a file nor any task's id.
    fn free_task_path(&self, name: &str, others: &[Edit]) -> Result<RepoPath> {
        let trunk = &self.board.trunk;
        let config = &trunk.approved.config;
        let folder = config
            .tasks
            .first()
            .context("the config's `tasks` names no folder")?;
        let stem = parse_id(name)?;
        let mut id = stem.clone();
        let mut number = 1;
        loop {
            let path = folder.0.child(&format!("{id}.md"));
            let is_taken = self.repo.entry(trunk.tree, &path)?.is_some()
                || self.board.get(&id)?.is_some()
                || others.iter().any(|other| other.id == id);
            if !is_taken && config.is_task_path(&path) && !layout::is_readme(&path) {
                return Ok(path);
            }
            number += 1;
            id = parse_id(&format!("{stem}-{number}"))?;
        }
    }
}

impl TaskFile<'_> {
    fn revised(&self, board: &Board, revision: &str, merges_trunk: bool) -> Result<String> {
        let mut body = String::new();
        if merges_trunk {
            body += &merge_instructions(board, self.status)?;
        }
        body += revision;
        if let Some(question) = self.status.open_question() {
            body = in_reply_to(&question, &body);
        }
        self.reopened(with_section(&self.text, "Revision", &body))
    }

    fn answered(&self, answer: &str, answering: Answering) -> Result<String> {
        ensure!(
            !answer.trim().is_empty(),
            "the answer is empty; say what the agent should do"
        );
        let Some(question) = self.status.open_question() else {
            let id = &self.task.id;
            let state = self.status.state;
            refuse!(
                "{id} has no open question; its state is {state}",
                "to tell the agent more, use `agentlab revise {id} TEXT`"
            );
        };
        answering.check(self.status, &question)?;
        let body = in_reply_to(&question, answer);
        Ok(with_section(&self.text, "Answer", &body))
    }

    fn noted(&self, note: &str) -> Result<String> {
        ensure!(
            !note.trim().is_empty(),
            "the note is empty; say what the agent should know"
        );
        let id = &self.task.id;
        let state = self.status.state;
        if state == State::Asking {
            refuse!(
                "{id} has asked a question",
                "reply with `agentlab answer {id} TEXT`"
            );
        }
        // The run may have ended while the note was typed, so work in review takes one too.
        if !matches!(
            state,
            State::Running | State::Queued | State::Waiting | State::Review
        ) {
            refuse!(
                "no agent is at work on {id}; its state is {state}",
                "to start one again, use `agentlab revise {id} TEXT`"
            );
        }
        Ok(with_section(&self.text, "Note", note))
    }

    fn retried(&self) -> Result<String> {
        let state = self.status.state;
        let pending_run = self.status.pending_run.as_ref();
        let has_run_to_come = match state {
            State::Running | State::Queued => true,
            // A retry brings forward a run that waits only for its time.
            State::Waiting => pending_run.is_none_or(|run| run.delay.is_none()),
            _ => false,
        };
        if has_run_to_come {
            let id = &self.task.id;
            let reason = self.status.reason_text();
            refuse!(
                "{id} is {state}, so there is nothing to retry yet",
                "{reason}"
            );
        }
        let attempt = self.task.attempt.saturating_add(1);
        self.reopened(with_field(&self.text, "attempt", &attempt.to_string())?)
    }

    fn cancelled(&self) -> Result<String> {
        let id = &self.task.id;
        // Cancelling a ticket's task gives up an answer that cannot be sent.
        let can_be_stopped = self.task.schedule.is_some()
            || self.task.ticket.is_some()
            || self.status.facts.awaited_delivery().is_some();
        match self.status.state {
            State::Merged | State::Done | State::Reverted if !can_be_stopped => refuse!(
                "{id} is finished, and cancelling would undo nothing",
                "`agentlab undo {id}` takes it back; `agentlab approve --trunk --skip` stops a plan"
            ),
            State::Cancelled => refuse!(
                "{id} is already cancelled",
                "`agentlab retry {id}` brings it back"
            ),
            _ => with_field(&self.text, "status", "cancelled"),
        }
    }

    /// Asking for another run of a task that was cancelled or closed opens it again.
    fn reopened(&self, text: String) -> Result<String> {
        if self.task.status.is_closed() {
            with_field(&text, "status", "To Do")
        } else {
            Ok(text)
        }
    }
}

pub(super) fn new_task_text(
    fields: &[(String, String)],
    title: &str,
    details: &str,
) -> Result<String> {
    let title = text::line(title.trim());
    ensure!(
        !title.is_empty(),
        "the title is empty; say what to do, in a line"
    );
    let mut fields = fields.to_vec();
    // As a heading, `Fix __init__.py` would lose its underscores.
    if task::first_heading(&format!("# {title}")).as_ref() != Some(&title) {
        fields.push(("title".into(), serde_json::to_string(&title)?));
    }
    let mut content = String::new();
    if !fields.is_empty() {
        content += "---\n";
        for (key, value) in &fields {
            writeln!(content, "{key}: {}", text::line(value))?;
        }
        content += "---\n\n";
    }
    write!(content, "# {title}\n\n{details}")?;
    Ok(format!("{}\n", content.trim_end()))
}

/// The briefing numbers the questions, so this line ties the reply to one of them.
fn in_reply_to(question: &Question<'_>, reply: &str) -> String {
    format!(
        "{}\n\nThis replies to question {}.",
        reply.trim(),
        question.number
    )
}

fn merge_instructions(board: &Board, task: &TaskStatus) -> Result<String> {
    let last_run = task.facts.runs().last();
    let trunk = match last_run.and_then(|run| run.project.as_ref()) {
        Some(project) => &project.branch,
        None => &board.trunk.name,
    };
    if task.facts.work.is_none() && task.facts.awaited_delivery().is_none() {
        let id = &task.facts.id;
        refuse!(
            "{id} has no work on a branch to update",
            "its next run starts from {trunk} anyway"
        );
    }
    Ok(memory::merge_instructions(trunk, &task.facts.conflicts) + "\n\n")
}

fn parse_id(name: &str) -> Result<TaskId> {
    name.parse().map_err(anyhow::Error::msg)
}
