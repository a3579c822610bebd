//! `agentlab review` with no id: one pass through the work that waits, and one signature.

use std::collections::BTreeSet;
use std::process::ExitCode;
use std::slice;

use anyhow::Result;

use super::approve::{self, Consent};
use super::terminal::{BOLD, DIM, YELLOW, ask, paint, read_key, report, say, try_capture, warn};
use super::{GlobalArgs, console, screen, submit, work};
use crate::app::approve::{Action, ApprovalRequest};
use crate::app::board::Board;
use crate::app::control_repo::ControlRepo;
use crate::app::review::TaskReview;
use crate::app::review::inbox::{Attention, Choice, Inbox, head_of};
use crate::app::submit::comments::{self, LineComment};
use crate::app::submit::requests::Request;
use crate::base::problem::one_line;
use crate::model::names::Sha;
use crate::model::task_status::TaskStatus;

const KEYS: &str =
    "[t]ake, send [b]ack, [c]omment on a line, [s]kip, show [a]ll, [p]age, [q]uit to sign:";
const NO_TERMINAL: &str = "run this in a terminal, or name one task";

struct Pass<'a> {
    global: &'a GlobalArgs,
    control: &'a ControlRepo,
    board: &'a Board,
}

pub fn run(global: &GlobalArgs) -> Result<ExitCode> {
    let (control, board) = global.board()?;
    let database = control.state_dir.create_database()?;
    let mut inbox = Inbox::open(&control, &board, &database, &person())?;
    if inbox.waiting.is_empty() {
        say!("No work waits for review.");
        return Ok(ExitCode::SUCCESS);
    }
    fetch_projects(&control, &board, &inbox.waiting);
    let mut to_show = inbox.waiting.clone();
    let taken_earlier = inbox.with_choice(Choice::Take);
    if !taken_earlier.is_empty() {
        if keeps_earlier_choices(&taken_earlier)? {
            to_show.retain(|task| inbox.choice(task) != Some(Choice::Take));
        } else {
            for task in taken_earlier {
                inbox.skip(task)?;
            }
        }
    }
    let pass = Pass {
        global,
        control: &control,
        board: &board,
    };
    for (position, task) in to_show.iter().enumerate() {
        let title = format!("{} of {}: {}", position + 1, to_show.len(), task.facts.id);
        let review = match TaskReview::new(&control, &board, task) {
            Ok(review) => review,
            Err(error) => {
                report(&error.context(title));
                continue;
            }
        };
        let Some(choice) = pass.decide(&title, &review, inbox.last_read(&review))? else {
            break;
        };
        inbox.choose(&review, choice)?;
    }
    sign_for_taken(global, &inbox.with_choice(Choice::Take))
}

/// Whose choices these are. A member of the console has no space in their name.
fn person() -> String {
    format!("{} in a terminal", console::own_name())
}

fn keeps_earlier_choices(taken: &[&TaskStatus]) -> Result<bool> {
    let ids: Vec<&str> = taken.iter().map(|task| &*task.facts.id).collect();
    say!("Taken earlier, and not signed for: {}", ids.join(", "));
    Ok(read_key(
        "[k]eep them, or press any other key to see them again:",
        NO_TERMINAL,
    )? == 'k')
}

fn fetch_projects(control: &ControlRepo, board: &Board, tasks: &[&TaskStatus]) {
    let projects = tasks.iter().filter_map(|task| task.facts.project.as_ref());
    for project in projects.collect::<BTreeSet<_>>() {
        if let Err(error) = control.fetch_project(&board.trunk.approved.config, &project.name) {
            warn(one_line(&error));
        }
    }
}

impl Pass<'_> {
    /// Shows the work, and waits for a choice. Returns `None` if the person has had enough.
    fn decide(
        &self,
        title: &str,
        review: &TaskReview<'_>,
        last_read: Option<Sha>,
    ) -> Result<Option<Choice>> {
        let mut comments = Vec::new();
        let choice = self.read_keys(title, review, last_read, &mut comments);
        if choice.is_err() {
            for LineComment {
                path, line, text, ..
            } in &comments
            {
                warn(format!("Not sent: {path}:{line}: {text}"));
            }
        }
        choice
    }

    fn read_keys(
        &self,
        title: &str,
        review: &TaskReview<'_>,
        last_read: Option<Sha>,
        comments: &mut Vec<LineComment>,
    ) -> Result<Option<Choice>> {
        let mut page = self.draw(title, review, last_read)?;
        say!("{page}");
        loop {
            match read_key(&format!("{} {KEYS}", paint(BOLD, title)), NO_TERMINAL)? {
                't' | 's' | 'q' if !comments.is_empty() => {
                    say!("Your comments are not sent yet: press b.")
                }
                't' => return Ok(Some(Choice::Take)),
                's' => return Ok(Some(Choice::Skip)),
                'q' => return Ok(None),
                'b' => match self.send_back(review, comments) {
                    Ok(()) => return Ok(Some(Choice::SendBack)),
                    Err(error) => report(&error),
                },
                'c' => match self.read_comment(review) {
                    Ok(comment) => comments.push(comment),
                    Err(error) => report(&error),
                },
                'a' => {
                    page = self.draw(title, review, None)?;
                    say!("{page}");
                }
                'p' => screen::page(&page)?,
                _ => {}
            }
        }
    }

    fn draw(&self, title: &str, review: &TaskReview<'_>, since: Option<Sha>) -> Result<String> {
        try_capture(|| {
            let mut heading = vec![paint(DIM, format!("━━ {title}"))];
            for mark in Attention::of(&self.board.trunk.approved.config, review.task) {
                heading.push(paint(YELLOW, format!("[{mark}]")));
            }
            say!("\n{}", heading.join(" "));
            work::print(self.control, &self.board.trunk, review, since)
        })
    }

    fn read_comment(&self, review: &TaskReview<'_>) -> Result<LineComment> {
        let place = ask("Where (PATH:LINE)?", "an id")?;
        let comment = LineComment::at(&place, ask("What should change there?", "an id")?)?;
        // A slip is reported now, while it is clear which comment has it.
        comments::revision(
            self.control,
            self.board,
            review.task,
            "",
            slice::from_ref(&comment),
        )?;
        Ok(comment)
    }

    fn send_back(&self, review: &TaskReview<'_>, comments: &[LineComment]) -> Result<()> {
        let question = if comments.is_empty() {
            "What should change?"
        } else {
            "Anything else?"
        };
        let text = ask(question, "an id")?;
        let request = Request::Revise {
            id: review.task.facts.id.to_string(),
            text: comments::revision(self.control, self.board, review.task, &text, comments)?,
            update: false,
        };
        submit::commit(self.global, &request)?;
        Ok(())
    }
}

/// `chosen` are the tasks that were taken, as they were then. Any may have moved on since.
fn sign_for_taken(global: &GlobalArgs, chosen: &[&TaskStatus]) -> Result<ExitCode> {
    let (control, board) = global.board()?;
    let database = control.state_dir.create_database()?;
    let mut inbox = Inbox::open(&control, &board, &database, &person())?;
    for task in chosen {
        let id = &task.facts.id;
        let now = inbox.waiting.iter().find(|other| other.facts.id == *id);
        if now.is_none_or(|now| inbox.choice(now) != Some(Choice::Take)) {
            warn(format!("Left out: {id} has moved since you took it."));
        }
    }
    let taken = inbox.taken()?;
    for left_out in &taken.left_out {
        warn(format!("Left out: {}", one_line(&left_out.error)));
        // The next pass asks again.
        inbox.skip(left_out.task)?;
    }
    if taken.tasks.is_empty() {
        say!("Nothing is taken, so there is nothing to sign.");
        return Ok(ExitCode::SUCCESS);
    }
    let consent = Consent {
        heads: taken
            .tasks
            .iter()
            .filter_map(|task| head_of(task))
            .map(|head| head.to_string())
            .collect(),
        seen: inbox.seen(&taken.tasks),
        ..Consent::default()
    };
    approve::sign(global, &consent, |_, board| {
        let mut request = ApprovalRequest::of(Action::Approve);
        for task in &taken.tasks {
            request.tasks.push(board.find_exactly(&task.facts.id)?);
        }
        Ok(request)
    })
}
