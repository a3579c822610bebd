//! Reads what has been spent: this machine's meter, and from the ledger the runs that the meter
//! never saw. So the ledger can only add to a figure.
//!
//! Budgets need only this month and the tasks in memory, and that is all that a board reads.

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};

use super::board::Board;
use super::control_repo::ControlRepo;
use super::index::{Archive, WorkingSet, ended_runs};
use crate::model::calendar::Zone;
use crate::model::names::{Name, TaskId};
use crate::model::spend::{Account, Owner, Spend, Usage};
use crate::model::task_facts::TaskFacts;
use crate::store::Database;
use crate::store::index::{RunSummary, Selection};

/// From when every budget's period is covered, even if the time zone is then changed.
pub fn start_of_budget_periods(zone: &Zone, now: Timestamp) -> Timestamp {
    const MARGIN: SignedDuration = SignedDuration::from_hours(48);
    let start_of_month = zone.month(now).start;
    start_of_month - MARGIN
}

impl ControlRepo {
    /// Adds to `self.spend` whatever it lacks for this board's budgets.
    pub(super) fn read_spend_for(&self, set: &WorkingSet, since: Timestamp) -> Result<()> {
        let database = self.database.as_ref();
        let mut spend = self.spend.lock();
        add_period(&mut spend, database, &set.archive, since)?;
        for facts in &set.tasks {
            add_task(&mut spend, database, facts)?;
        }
        Ok(())
    }

    /// All that was spent since then, and perhaps more.
    pub fn spend_since(&self, board: &Board, since: Timestamp) -> Result<Spend> {
        let mut spend = self.spend.lock().clone();
        add_period(&mut spend, self.database.as_ref(), &board.archive, since)?;
        Ok(spend)
    }

    /// Over all of the task's runs and opinions.
    pub fn usage_of_task(&self, facts: &TaskFacts) -> Usage {
        if facts.is_cost_hidden {
            return Usage::default();
        }
        let since = facts.spending_began().unwrap_or(Timestamp::MAX);
        {
            let spend = self.spend.lock();
            if spend.has_all_of(&facts.id) {
                return spend.on_task(&facts.id, since);
            }
        }
        let mut spend = self.metered_on(&facts.id);
        add_unmetered_runs(&mut spend, &facts.id, &ended_runs(facts));
        spend.on_task(&facts.id, since)
    }

    /// What a session has spent, without a deleted one that had its name.
    pub fn usage_of_chat(&self, session: &Name, account: &TaskId) -> Usage {
        let began = self
            .database
            .as_ref()
            .map(|database| database.chat_began(session));
        let Some(Ok(began)) = began else {
            return Usage::default();
        };
        let metered = self.metered_on(account);
        let mut spend = self.spend.lock();
        spend.catch_up(metered);
        spend.on(Owner::Chat, account, began)
    }

    /// The figure is only displayed, so a meter that cannot be read is logged and counts as empty.
    fn metered_on(&self, task: &TaskId) -> Spend {
        let Some(database) = &self.database else {
            return Spend::default();
        };
        database.spend_on_task(task).unwrap_or_else(|error| {
            tracing::warn!("the meter cannot be read: {error:#}");
            Spend::default()
        })
    }
}

fn add_period(
    spend: &mut Spend,
    database: Option<&Database>,
    archive: &Archive,
    since: Timestamp,
) -> Result<()> {
    if spend.has_all_since(since) {
        return Ok(());
    }
    if let Some(database) = database {
        spend.catch_up(database.spend_since(since)?);
    }
    let is_unmetered = |id: &TaskId, run: &RunSummary| {
        !run.usage.is_empty() && !spend.has_lines(&account_of(id, run))
    };
    let with_unmetered_runs = archive.pick(Selection::SpentSince(since), |row| {
        let runs = row.finished?.runs;
        let has_any = runs.iter().any(|run| is_unmetered(&row.id, run));
        has_any.then_some((row.id, runs))
    })?;
    for (id, runs) in with_unmetered_runs {
        // The meter may have those runs from before the period.
        if let Some(database) = database {
            spend.catch_up(database.spend_on_task(&id)?);
        }
        add_unmetered_runs(spend, &id, &runs);
    }
    spend.mark_all_since(since);
    Ok(())
}

fn add_task(spend: &mut Spend, database: Option<&Database>, facts: &TaskFacts) -> Result<()> {
    if spend.has_all_of(&facts.id) {
        return Ok(());
    }
    if let Some(database) = database {
        spend.catch_up(database.spend_on_task(&facts.id)?);
    }
    add_unmetered_runs(spend, &facts.id, &ended_runs(facts));
    spend.mark_all_of(facts.id.clone());
    Ok(())
}

/// `spend` must already have all that the meter has of this task.
fn add_unmetered_runs(spend: &mut Spend, task: &TaskId, runs: &[RunSummary]) {
    for run in runs {
        let account = account_of(task, run);
        if spend.has_lines(&account) {
            continue;
        }
        for (model, usage) in &run.usage {
            let line = Spend::line(run.ended_at, model);
            spend.revise(&account, &line, Usage::default(), *usage);
        }
    }
}

fn account_of(task: &TaskId, run: &RunSummary) -> Account {
    Account {
        task: task.clone(),
        run: run.started_at,
        agent: run.agent.clone(),
        project: run.project.clone(),
    }
}
