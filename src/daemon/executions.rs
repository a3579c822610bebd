//! The executions that the daemon has in hand.

use std::collections::{BTreeMap, HashMap};

use anyhow::{Context, Result, bail};
use jiff::Timestamp;
use tracing::warn;

use super::{Event, retry_at};
use crate::board::{Control, Execution};
use crate::documents::names::{Name, Sha};
use crate::problem::one_line;
use crate::production::{Prepared, Production};
use crate::repo::ledger::Record;
use crate::repo::records::ExecutionRecord;
use crate::scheduler::Phase;
use crate::store::{Progress, Stage};

/// An approval and one of its `Runs:` lines.
type Key = (Sha, String);

pub struct Executions {
    production: Production,
    held: HashMap<Key, Held>,
    failures: HashMap<Key, Failure>,
}

pub struct Done {
    key: Key,
    target: Option<Name>,
    result: Result<Option<Box<Prepared>>>,
}

enum Held {
    Preparing,
    Prepared(Box<Prepared>),
    Running,
}

/// Of the engine or the target's set-up, never of the plan.
struct Failure {
    target: Option<Name>,
    reason: String,
    count: u32,
    until: Timestamp,
}

impl Executions {
    pub fn new(production: Production) -> Self {
        Self { production, held: HashMap::new(), failures: HashMap::new() }
    }

    pub fn any_running(&self) -> bool {
        self.held.values().any(|held| matches!(held, Held::Running))
    }

    /// Also forgets the failures of what no longer needs to run, so that they hold no target.
    pub fn phases(&mut self, executions: &[Execution]) -> HashMap<usize, Phase> {
        self.failures.retain(|failed, _| {
            executions.iter().any(|execution| key(execution) == *failed && !execution.is_settled())
        });
        let phase = |key| match (self.held.get(&key), self.failures.get(&key)) {
            (Some(Held::Preparing), _) => Some(Phase::Preparing),
            (Some(Held::Prepared(_)), _) => Some(Phase::Prepared),
            (Some(Held::Running), _) => Some(Phase::Running),
            (None, failure) => failure.map(|failure| Phase::Stalled { until: failure.until }),
        };
        executions
            .iter()
            .enumerate()
            .filter_map(|(index, execution)| Some((index, phase(key(execution))?)))
            .collect()
    }

    pub fn failures(&self, now: Timestamp) -> BTreeMap<Name, String> {
        let current = self.failures.values().filter(|failure| failure.until > now);
        current.filter_map(|failure| Some((failure.target.clone()?, failure.reason.clone()))).collect()
    }

    pub fn prepare(&mut self, execution: &Execution) -> impl Future<Output = Event> + use<> {
        self.hold(execution, Held::Preparing, async |production, execution| {
            Ok(Some(Box::new(production.prepare(&execution.approval, &execution.entry.line).await?)))
        })
    }

    /// The journal is what prevents a second run here; the ledger prevents one on the next machine.
    pub fn execute(
        &mut self,
        control: &mut Control,
        execution: &Execution,
        now: Timestamp,
    ) -> Result<impl Future<Output = Event> + use<>> {
        let prepared = self.take_prepared(execution)?;
        let database = control.database.as_ref().context("the daemon has no database")?;
        database.begin_execution(execution.approval.commit, &execution.entry.line, now)?;
        record(
            control,
            execution,
            Progress { started_at: Some(now), ..Progress::new(Stage::Running, None) },
        )?;
        Ok(self.hold(execution, Held::Running, async move |production, execution| {
            production.run(&execution.approval, &execution.entry.line, *prepared).await.map(|()| None)
        }))
    }

    pub fn discard(&mut self, execution: &Execution) -> Result<impl Future<Output = Event> + use<>> {
        let prepared = self.take_prepared(execution)?;
        Ok(self.hold(execution, Held::Preparing, async move |_, _| prepared.discard().await.map(|()| None)))
    }

    pub fn adopt(&mut self, execution: &Execution) -> impl Future<Output = Event> + use<> {
        self.hold(execution, Held::Running, async |production, execution| {
            production
                .adopt(&execution.approval, &execution.entry.line, execution.recorded_end.clone())
                .await
                .map(|_| None)
        })
    }

    pub fn done(&mut self, Done { key, target, result }: Done, now: Timestamp) {
        self.held.remove(&key);
        match result {
            Ok(prepared) => self.held.extend(prepared.map(|prepared| (key, Held::Prepared(prepared)))),
            Err(error) => {
                let (reason, count) =
                    (one_line(&error), self.failures.get(&key).map_or(0, |before| before.count + 1));
                warn!("{}: {reason}", key.1);
                self.failures.insert(key, Failure { target, reason, count, until: retry_at(now, count) });
            }
        }
    }

    fn take_prepared(&mut self, execution: &Execution) -> Result<Box<Prepared>> {
        match self.held.remove(&key(execution)) {
            Some(Held::Prepared(prepared)) => Ok(prepared),
            _ => bail!("{} was not prepared", execution.entry.line),
        }
    }

    fn hold<W, F>(
        &mut self,
        execution: &Execution,
        held: Held,
        work: W,
    ) -> impl Future<Output = Event> + use<W, F>
    where
        W: FnOnce(Production, Execution) -> F,
        F: Future<Output = Result<Option<Box<Prepared>>>>,
    {
        let (key, target) = (key(execution), execution.entry.target().cloned());
        self.held.insert(key.clone(), held);
        let work = work(self.production.clone(), execution.clone());
        async move { Event::Execution(Done { key, target, result: work.await }) }
    }
}

pub fn record(control: &mut Control, execution: &Execution, progress: Progress) -> Result<()> {
    let (approval, runs) = key(execution);
    let message = format!("{runs} of {}: {}", approval.short(), progress.state);
    let record = ExecutionRecord { approval, runs, target: execution.entry.target().cloned(), progress };
    control.ledger.append(&control.repo, &message, &Record::Execution(record))
}

fn key(execution: &Execution) -> Key {
    (execution.approval.commit, execution.entry.line.clone())
}
