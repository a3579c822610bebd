//! A turn is noted before it has any effect, so that one which a crash cut short is counted and reported.

use anyhow::Result;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::output::excerpt_of;
use super::{Entry, History};
use crate::base::clock;
use crate::model::names::Name;
use crate::model::spend::{Account, Line, Spend, Usage};
use crate::store::{Database, StateDir};

const OPEN_TURNS: &str = "chat turn";

/// This is a stored format.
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
    pub fn save(&self, home: &StateDir, session: &Name) -> Result<()> {
        home.create_database()?.note(OPEN_TURNS, session, self)
    }

    pub fn close(home: &StateDir, session: &Name) -> Result<()> {
        home.create_database()?.forget(OPEN_TURNS, session)
    }
}

/// Closes every turn whose process has gone.
pub fn recover_all(home: &StateDir, database: &Database) -> Result<()> {
    for session in database.notes::<OpenTurn>(OPEN_TURNS)?.into_keys() {
        let session: Name = session.parse().map_err(anyhow::Error::msg)?;
        if home.chat_is_busy(&session) {
            continue;
        }
        // Whoever has taken the lock meanwhile recovers it.
        if let Ok(_lock) = home.lock_chat(&session) {
            recover(home, &session)?;
        }
    }
    Ok(())
}

/// The caller holds the session's lock.
pub(super) fn recover(home: &StateDir, session: &Name) -> Result<()> {
    let mut database = home.create_database()?;
    let Some(turn) = database.notes::<OpenTurn>(OPEN_TURNS)?.remove(&**session) else {
        return Ok(());
    };
    if let Some(ModelCall {
        account,
        line,
        guess,
    }) = &turn.call
    {
        let is_counted = database
            .spend(&account.task)?
            .lines(account)
            .next()
            .is_some();
        if !is_counted {
            let mut spend = Spend::default();
            spend.revise(account, line, Usage::default(), *guess);
            database.save_spend(account, &Mutex::new(spend))?;
        }
    }
    let history = History::of(home, session)?;
    let entry = match history.0.last() {
        Some(Entry::Accepted { .. }) => {
            let so_far = excerpt_of(home.chat_log(session, history.0.len() - 1))?;
            let cut = "agentlab stopped while these blocks ran, so they were cut off. How far they got is not known.";
            Some(Entry::Ran {
                succeeded: false,
                output: format!("{so_far}{cut}\n"),
            })
        }
        _ if !history.awaits_model() => None,
        _ if turn.call.is_some() => Some(Entry::Trouble {
            text: "the reply was cut short, because agentlab stopped. The call is counted".into(),
        }),
        _ => Some(Entry::Trouble {
            text: "the turn was cut short, because agentlab stopped".into(),
        }),
    };
    database.atomically(|| {
        if let Some(entry) = &entry {
            database.add_to_chat(session, entry, clock::now())?;
        }
        database.forget(OPEN_TURNS, session)
    })?;
    home.ring()
}
