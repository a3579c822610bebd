//! Keeps a CLI's session from one run of a task to the next.

use std::collections::BTreeMap;
use std::fs;

use anyhow::{Result, ensure};

use super::RunContext;
use crate::agents::{self, SessionClaims};
use crate::app::briefing::Briefing;
use crate::app::control_repo::ControlRepo;
use crate::base::problem::one_line;
use crate::base::text;
use crate::model::config::{Agent, Config};
use crate::model::names::RepoPath;
use crate::model::records::{Cause, Run};
use crate::model::task_facts::TaskFacts;
use crate::protocol::message::File;
use crate::runtime::Guest;
use crate::store::sessions::SavedSession;

/// A session that a run is to go on with.
pub struct Resumption {
    pub session: SavedSession,
    /// The number of the run that left it.
    pub run: usize,
    /// It leaves out the reading that the session has had.
    pub briefing: String,
}

impl Resumption {
    /// `run` is about to start, and is not yet among the task's.
    pub fn find(
        control: &ControlRepo,
        config: &Config,
        facts: &TaskFacts,
        run: &Run,
        agent: &Agent,
        briefing: &Briefing,
    ) -> Option<Self> {
        let last = facts.runs().last()?;
        // A retry starts afresh, since the session may be what went wrong.
        let goes_on = match run.cause {
            Cause::Request => !facts.task.as_ref().ok()?.is_retry_of(&last.key),
            Cause::Resumption | Cause::SentBack | Cause::Update => true,
            Cause::Schedule | Cause::Retry | Cause::Opinion | Cause::ByHand => false,
        };
        if !goes_on
            || !agent.resume
            || last.agent != run.agent
            || last.project_id() != run.project_id()
        {
            return None;
        }
        let session = SavedSession::load(&control.session_of(&facts.id, run))?;
        if session.run_started_at != last.started_at
            || session.settings != settings_of(config, agent)
        {
            return None;
        }
        Some(Self {
            session,
            run: last.number,
            briefing: briefing.for_session_with(&last.receipt),
        })
    }
}

/// Keeps what the process has left, or else drops what an earlier run left.
pub async fn keep(context: &RunContext, guest: &Guest, agent: &Agent, claims: &SessionClaims) {
    if context.run.cause == Cause::Opinion {
        return;
    }
    // There may be none.
    let _ = fs::remove_file(&context.session_file);
    let (Some(id), Some(folder), true) = (&claims.id, agents::session_folder(agent), agent.resume)
    else {
        return;
    };
    let saved = fetch(context, guest, agent, folder)
        .await
        .and_then(|files| {
            let session = SavedSession {
                run_started_at: context.run.started_at,
                settings: settings_of(&context.config, agent),
                id: id.clone(),
                usage: claims.usage.clone(),
                files,
            };
            session.save(&context.session_file)
        });
    if let Err(error) = saved {
        context
            .log
            .note(format!("its session is not kept: {}", one_line(&error)));
    }
}

async fn fetch(
    context: &RunContext,
    guest: &Guest,
    agent: &Agent,
    folder: String,
) -> Result<BTreeMap<RepoPath, File>> {
    let mask = &context.log.mask;
    let mut files = BTreeMap::new();
    for (path, bytes) in guest.session(folder).await? {
        let file = match String::from_utf8(bytes) {
            Ok(text) => File::from(mask.apply(agents::without_last_rewind(agent, &text))),
            Err(binary) => {
                ensure!(
                    mask.leaks_in(binary.as_bytes()).is_empty(),
                    "it holds a secret"
                );
                File::from(binary.as_bytes())
            }
        };
        files.insert(path, file);
    }
    Ok(files)
}

fn settings_of(config: &Config, agent: &Agent) -> String {
    let provider = config.provider_of(agent).map(|provider| provider.name);
    text::digest([format!(
        "{} {:?} {provider:?} {:?} {:?}",
        agent.kind,
        agent.auth,
        agent.model,
        agent.argv()
    )])
}
