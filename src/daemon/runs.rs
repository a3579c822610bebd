//! The runs that the daemon has in hand, and their records in the ledger.

use std::collections::HashMap;

use anyhow::{Context, Result, anyhow};
use jiff::Timestamp;
use tokio::sync::oneshot;

use super::collect::Ending;
use super::run::{Attempt, Errand, Returned, Stop};
use super::workspaces::Session;
use crate::board::{Card, Control, Trunk, briefing};
use crate::documents::names::{Name, TaskId};
use crate::documents::task::Mode;
use crate::repo::ledger::Record;
use crate::repo::records::{End, Outcome, Run, TaskRecord};
use crate::scheduler::Activity;
use crate::store::log::Log;
use crate::store::secrets::Secrets;

#[derive(Default)]
pub struct Runs {
    /// The sender goes once the run has been told to stop.
    live: HashMap<TaskId, Option<oneshot::Sender<Stop>>>,
    /// Runs whose workspace was lost before their work was collected.
    stranded: HashMap<TaskId, Ending>,
    /// Ends that are not yet in the ledger, each with the branch that the work went to.
    unrecorded: Vec<(TaskId, String, End)>,
}

impl Runs {
    pub fn any(&self) -> bool {
        !self.live.is_empty()
    }

    pub fn activities(&self) -> HashMap<TaskId, Activity> {
        let activity = |stop: &Option<_>| if stop.is_some() { Activity::Working } else { Activity::Stopping };
        self.live.iter().map(|(task, stop)| (task.clone(), activity(stop))).collect()
    }

    pub fn start(
        &mut self,
        control: &mut Control,
        trunk: &Trunk,
        card: &Card,
        name: &Name,
        secrets: &Secrets,
        now: Timestamp,
    ) -> Result<Errand> {
        let (source, config) = (&card.source, &trunk.approved.config);
        let task = source.task.as_ref().map_err(|cause| anyhow!("{cause}"))?;
        let agent = config.agent(name).context("the agent is not configured")?.clone();
        let provider = config.provider_of(&agent);
        let key = provider
            .as_ref()
            .and_then(|provider| provider.key.as_ref())
            .map(|key| secrets.require(key))
            .transpose()?;
        let briefing = briefing::compose(&control.repo, trunk, source, task, name)?;
        let run = Run {
            number: source.runs().len() + 1,
            key: task.key.clone(),
            agent: name.clone(),
            branch: Card::branch(name, &task.id),
            approval: trunk.approved.commit,
            trunk: trunk.head,
            start: briefing.start,
            started_at: now,
            receipt: briefing.receipt,
            end: None,
        };

        // A log of this number belongs to a ledger that is gone.
        let _ = std::fs::remove_file(control.home.run_log(&task.id, run.number));
        let errand = errand(control, trunk, card, run.clone())?;
        std::fs::write(control.home.briefing(&task.id, run.number), &briefing.text)?;
        let message = format!("{}: run {} started by {name}", task.id, run.number);
        let record = TaskRecord {
            id: task.id.clone(),
            runs: [source.runs(), &[run]].concat(),
            landing: source.landing.clone(),
        };
        control.ledger.append(&control.repo, &message, &Record::Task(record))?;

        let (stop, stopped) = oneshot::channel();
        self.live.insert(task.id.clone(), Some(stop));
        let timeout = task.timeout.map_or(agent.timeout, |lower| lower.min(agent.timeout));
        Ok(Errand {
            attempt: Ok(Attempt { agent, provider, key, briefing: briefing.text, timeout, stopped }),
            ..errand
        })
    }

    pub fn recover(&mut self, control: &Control, trunk: &Trunk, card: &Card) -> Result<Errand> {
        let errand =
            errand(control, trunk, card, card.source.open_run().context("the run has ended")?.clone())?;
        self.live.insert(card.source.id.clone(), None);
        Ok(match self.stranded.remove(&card.source.id) {
            Some(ending) => Errand { attempt: Err(ending), is_last_try: true, ..errand },
            None => errand,
        })
    }

    pub fn stop(&mut self, task: &TaskId, why: Stop) {
        if let Some(stop) = self.live.get_mut(task).and_then(Option::take) {
            let _ = stop.send(why);
        }
    }

    pub fn returned(&mut self, returned: Returned, now: Timestamp) -> (Name, Option<Session>) {
        let Returned { task, agent, session, result } = returned;
        self.live.remove(&task);
        match result {
            Ok((branch, end)) => self.unrecorded.push((task, branch, End { at: now, ..end })),
            Err(ending) => drop(self.stranded.insert(task, ending)),
        }
        (agent, session)
    }

    pub fn record_ends(&mut self, control: &mut Control) -> Result<()> {
        while let Some((task, branch, end)) = self.unrecorded.last() {
            let mut record = control.ledger.task(task).map(|record| (**record).clone());
            if let Some(record) = &mut record
                && let Some(run) = record.runs.last_mut()
            {
                (run.branch, run.end) = (branch.clone(), Some(end.clone()));
                let message = format!("{task}: run {} {}", run.number, end.outcome);
                control.ledger.append(&control.repo, &message, &Record::Task(record.clone()))?;
            }
            self.unrecorded.pop();
        }
        Ok(())
    }
}

/// The errand of collecting a run's work; `start` adds the attempt.
fn errand(control: &Control, trunk: &Trunk, card: &Card, run: Run) -> Result<Errand> {
    let source = &card.source;
    let last_end = source.runs().iter().rev().find_map(|run| run.end.as_ref());
    Ok(Errand {
        log: Log::append_to(&control.home.run_log(&source.id, run.number))?,
        repo: control.repo.folder().into(),
        git_dir: control.repo.git_dir().into(),
        config: trunk.approved.config.clone(),
        trunk_name: trunk.name.clone(),
        task: source.id.clone(),
        title: source.title().into(),
        mode: source.task.as_ref().map_or(Mode::Change, |task| task.mode),
        landed: source.landing.as_ref().map(|landing| landing.head),
        was_in_review: last_end.is_some_and(|end| end.outcome == Outcome::Finished),
        run,
        attempt: Err(Ending::new(Outcome::Interrupted, "the daemon died during the run")),
        is_last_try: false,
    })
}
