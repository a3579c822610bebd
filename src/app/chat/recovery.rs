//! A turn is noted before it has any effect, so that one which a crash cut short is counted and
//! reported.

use anyhow::Result;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::output::excerpt_of;
use super::{Entry, History};
use crate::base::clock;
use crate::model::names::Name;
use crate::model::spend::{Account, Line, Spend, Usage};
use crate::store::{Database, StateDir};

const OPEN_TURN_NOTES: &str = "chat turn";

/// A turn that has begun and not ended. This is a stored format.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct OpenTurn {
    pub call: Option<ModelCall>,
}

/// A call that may have been sent, with what it counts as if its reply is never seen.
#[derive(Serialize, Deserialize)]
pub(super) struct ModelCall {
    pub account: Account,
    pub line: Line,
    pub guess: Usage,
}

impl OpenTurn {
    pub fn save(&self, state_dir: &StateDir, session: &Name) -> Result<()> {
        state_dir
            .create_database()?
            .note(OPEN_TURN_NOTES, session, self)
    }

    pub fn close(state_dir: &StateDir, session: &Name) -> Result<()> {
        state_dir
            .create_database()?
            .forget(OPEN_TURN_NOTES, session)
    }
}

/// Closes every turn whose process has gone.
pub fn recover_all(state_dir: &StateDir, database: &Database) -> Result<()> {
    for session in database.notes::<OpenTurn>(OPEN_TURN_NOTES)?.into_keys() {
        let session: Name = session.parse().map_err(anyhow::Error::msg)?;
        if state_dir.chat_is_busy(&session) {
            continue;
        }
        // Whoever has taken the lock meanwhile recovers it.
        if let Ok(_lock) = state_dir.lock_chat(&session) {
            recover(state_dir, &session)?;
        }
    }
    Ok(())
}

/// Closes the session's turn, if one is open. The caller holds the session's lock.
pub(super) fn recover(state_dir: &StateDir, session: &Name) -> Result<()> {
    let mut database = state_dir.create_database()?;
    let Some(turn) = database.find_note::<OpenTurn>(OPEN_TURN_NOTES, session)? else {
        return Ok(());
    };
    if let Some(call) = &turn.call {
        count_unless_counted(&mut database, call)?;
    }
    let entry = closing_entry(state_dir, session, &turn)?;
    database.atomically(|| {
        if let Some(entry) = &entry {
            database.add_to_chat(session, entry, clock::now())?;
        }
        database.forget(OPEN_TURN_NOTES, session)
    })?;
    state_dir.wake_daemon()
}

fn count_unless_counted(database: &mut Database, call: &ModelCall) -> Result<()> {
    let saved = database.spend_on_task(&call.account.task)?;
    if saved.has_lines(&call.account) {
        return Ok(());
    }
    let mut spend = Spend::default();
    spend.revise(&call.account, &call.line, Usage::default(), call.guess);
    database.save_spend(&call.account, &Mutex::new(spend))
}

/// Returns the entry that says where the turn was cut short, or `None` if it had got to its end.
fn closing_entry(state_dir: &StateDir, session: &Name, turn: &OpenTurn) -> Result<Option<Entry>> {
    let history = History::of(state_dir, session)?;
    if let Some(Entry::Accepted { .. }) = history.entries.last() {
        let mut output = excerpt_of(state_dir.chat_log(session, history.entries.len() - 1))?;
        output += "agentlab stopped while these blocks ran, so they were cut off. \
                   How far they got is not known.\n";
        return Ok(Some(Entry::Ran {
            succeeded: false,
            output,
        }));
    }
    if !history.awaits_model() {
        return Ok(None);
    }
    let text = if turn.call.is_some() {
        "the reply was cut short, because agentlab stopped. The call is counted"
    } else {
        "the turn was cut short, because agentlab stopped"
    };
    Ok(Some(Entry::Trouble { text: text.into() }))
}
