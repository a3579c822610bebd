//! Commits to trunk what people have asked for through a forge, a chat or an alert: one at a time, and once.

use anyhow::Result;
use jiff::Timestamp;
use tracing::{info, warn};

use crate::board::requests::{Edit, Relayed};
use crate::board::{Board, Control};
use crate::channels::Message;
use crate::documents::names::Sha;
use crate::problem::one_line;
use crate::store::Database;
use crate::text;

/// The commit that is to become trunk's head, if a request is waiting.
pub fn next(control: &Control, database: &Database, board: &Board, now: Timestamp) -> Result<Option<Sha>> {
    let (repo, trunk) = (&control.repo, &board.trunk);
    while let Some((key, relayed, attempt)) = database.next_request::<Relayed>()? {
        let outcome = match attempt.and_then(|commit| repo.commit(commit).ok()) {
            Some(commit) if repo.contains(trunk.head, commit.id)? => Ok(commit.trailers("Task").concat()),
            // It may have arrived, with only the reply lost. Another commit could then double it.
            Some(commit) if commit.parents == [trunk.head] => return Ok(Some(commit.id)),
            _ => match relayed.request.edit(repo, board) {
                Ok(Edit { id, path, content, subject }) => {
                    let tree = repo.tree_with(Some(trunk.tree), &[(&*path, content)].into())?;
                    let message = format!(
                        "{}\n\nTask: {id}\nRequested-By: {}\n",
                        text::short(&subject, 100),
                        text::short(&relayed.by, 100)
                    );
                    let commit = repo.commit_as_daemon(tree, &[trunk.head], &message)?;
                    database.attempt_request(&key, commit)?;
                    return Ok(Some(commit));
                }
                Err(error) => Err(one_line(&error)),
            },
        };
        let (title, words) = match &outcome {
            Ok(id) => (
                format!("{id} is committed"),
                board.find(id).ok().and_then(|card| card.reason.clone()).unwrap_or_default(),
            ),
            Err(cause) => ("nothing was committed".into(), cause.clone()),
        };
        match outcome {
            Ok(_) => info!("for {}: {title}", relayed.by),
            Err(_) => warn!("for {}: {title}: {words}", relayed.by),
        }
        database.atomically(|| {
            if let Some((channel, chat)) = &relayed.reply_to {
                database.post(
                    channel,
                    &Message { chat: Some(*chat), ..Message::new(&repo.name(), "reply", &title, &words)? },
                    now,
                )?;
            }
            database.close_request(&key, &outcome)
        })?;
    }
    Ok(None)
}
