//! Brings a run's commits from its workspace into the repo, through a quarantine.

use std::sync::Arc;

use anyhow::{Result, anyhow};

use super::RunContext;
use crate::base::problem::one_line;
use crate::base::text;
use crate::gate::vet_agent_message;
use crate::git::{IncomingWork, MAX_PACK, Quarantine};
use crate::model::names::Sha;
use crate::model::records::LeftOut;
use crate::protocol::message::{Collected, MAX_LEFTOVERS_OF_A_KIND};
use crate::runtime::{Guest, Lost};

/// This is more than an honest guest ever names.
const MAX_LEFTOVERS: usize = 20 * MAX_LEFTOVERS_OF_A_KIND;
const MAX_LEFTOVER_NAME_CHARS: usize = 200;
const MAX_SUBJECT_CHARS: usize = 100;

/// A head that is now in the repo, and what else the clone holds.
pub struct Imported {
    pub head: Sha,
    pub left_out: LeftOut,
}

/// Returns `None` if the workspace's clone is not this run's.
pub async fn import(context: &Arc<RunContext>, guest: &Guest) -> Result<Option<Imported>> {
    match try_import(context, guest, false).await {
        // The files may be fine although the commits are not.
        Err(error) if !error.is::<Lost>() => {
            let cause = one_line(&error);
            context.log.note(format!(
                "the commits were refused ({cause}), so the files go into one new commit"
            ));
            try_import(context, guest, true).await
        }
        result => result,
    }
}

/// With `flatten`, the guest replaces the run's commits with one.
async fn try_import(
    context: &Arc<RunContext>,
    guest: &Guest,
    flatten: bool,
) -> Result<Option<Imported>> {
    let quarantine = Quarantine::new(&context.git_dir)?;
    let run_name = context.name();
    let message = message_for_uncommitted_work(context);
    let pack = quarantine.inbox();
    let request = guest.collect(&run_name, &message, flatten, &pack, MAX_PACK);
    let Some(collected) = request.await? else {
        return Ok(None);
    };
    let claimed_head = collected.head.parse::<Sha>();
    let claimed_head = claimed_head.map_err(|_| anyhow!("the guest named no commit"))?;
    let head = context.in_repo(move |repo, context| {
        let work = IncomingWork {
            start: context.run.code_start(),
            trunk: context.run.code_trunk(),
            head: claimed_head,
            check_message: vet_agent_message,
            redact: &|text| context.log.mask.apply(text),
        };
        repo.import(&quarantine, &work)
    });
    Ok(Some(Imported {
        head: head.await?,
        left_out: left_out(context, collected),
    }))
}

fn message_for_uncommitted_work(context: &RunContext) -> String {
    let subject = text::short(&context.title, MAX_SUBJECT_CHARS);
    let number = context.run.number;
    let message = format!("{subject}\n\nWhat run {number} left uncommitted.\n");
    match vet_agent_message(&message) {
        Ok(()) => message,
        Err(_) => "Keep uncommitted work\n".into(),
    }
}

/// The guest's list, cut to size and redacted.
fn left_out(context: &RunContext, collected: Collected) -> LeftOut {
    let mut items = collected.leftovers;
    let excess = items.len().saturating_sub(MAX_LEFTOVERS);
    items.truncate(MAX_LEFTOVERS);
    for item in &mut items {
        let redacted = context.log.mask.apply(&item.name);
        item.name = text::short(&redacted, MAX_LEFTOVER_NAME_CHARS);
    }
    LeftOut {
        items,
        unnamed: collected.unnamed.saturating_add(excess),
        ..LeftOut::default()
    }
}
