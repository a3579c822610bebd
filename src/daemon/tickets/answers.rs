//! Keeps track of the answers that are owed, and sends none twice.

use std::collections::BTreeMap;

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use crate::app::board::Board;
use crate::app::control_repo::ControlRepo;
use crate::app::tickets::answers::{Answer, AnswerState};
use crate::base::http::DeliveryError;
use crate::base::{clock, fail_points};
use crate::git::ledger::TicketChange;
use crate::model::names::TaskId;
use crate::store::Database;

const SENDING_NOTES: &str = "ticket answer";

/// How long `status` says that an answer may not have been sent.
const DOUBT_IS_SHOWN_FOR: SignedDuration = SignedDuration::from_hours(72);

/// How far an answer has got to a source that cannot be asked whether it has it.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Sending {
    Begun(Timestamp),
    Done,
}

#[derive(Default)]
pub struct OwedAnswers {
    pub due: Vec<Answer>,
    /// What the ledger does not know of them yet.
    pub changes: Vec<TicketChange>,
    /// The tasks for which it cannot be found out. They hold no other.
    pub failures: Vec<(TaskId, anyhow::Error)>,
}

impl OwedAnswers {
    /// The ledger lists what is owed, since a task that is done leaves the board.
    pub fn find(control: &ControlRepo, board: &Board) -> Self {
        let recorded = &control.ledger.tickets.unanswered;
        let mut candidates: BTreeMap<_, _> = recorded.clone();
        for status in &board.tasks {
            if status.facts.landing.is_some()
                && let Ok(task) = &status.facts.task
                && let Some(ticket) = &task.ticket
            {
                candidates.entry(ticket.key()).or_insert(task.id.clone());
            }
        }

        let mut owed = Self::default();
        for (key, task) in candidates {
            match (state_of(control, board, &task), recorded.contains_key(&key)) {
                (Err(error), _) => owed.failures.push((task, error)),
                (Ok(AnswerState::NotToSend), true) => {
                    owed.changes.push(TicketChange::AnswerWithdrawn(key));
                }
                (Ok(AnswerState::NotToSend), false) | (Ok(AnswerState::AwaitsDelivery), true) => {}
                (Ok(AnswerState::Due(answer)), true) => owed.due.push(answer),
                (Ok(_), false) => owed.changes.push(TicketChange::AnswerSigned { key, task }),
            }
        }
        owed
    }
}

fn state_of(control: &ControlRepo, board: &Board, task: &TaskId) -> Result<AnswerState> {
    match board.get(task)? {
        Some(status) => AnswerState::of(control, board, status),
        None => Ok(AnswerState::NotToSend),
    }
}

/// Sends an answer, unless an earlier try may have arrived.
pub fn send_once(
    database: &Database,
    answer: &Answer,
    send: impl FnOnce() -> Result<(), DeliveryError>,
) -> Result<(), DeliveryError> {
    let key = answer.ticket.key();
    let now = clock::now();
    match database.find_note(SENDING_NOTES, &key)? {
        Some(Sending::Begun(at)) if now < at + DOUBT_IS_SHOWN_FOR => {
            return Err(DeliveryError {
                is_particular: true,
                ..DeliveryError::new(
                    "it was sent and never confirmed, so it is not sent again; see whether it has \
                     arrived",
                )
            });
        }
        Some(_) => return Ok(()),
        None => {}
    }
    database.note(SENDING_NOTES, &key, &Sending::Begun(now))?;
    let fail_point = fail_points::around("ticket answer");
    let result = send();
    drop(fail_point);
    match &result {
        Ok(()) => database.note(SENDING_NOTES, &key, &Sending::Done)?,
        Err(error) if error.may_have_arrived => {}
        Err(_) => database.forget(SENDING_NOTES, &key)?,
    }
    result
}
