//! What was used on some days: for which client, project and task, and by which agent and model.

use std::collections::BTreeMap;

use anyhow::Result;
use jiff::civil::Date;

use super::board::Board;
use super::control_repo::ControlRepo;
use crate::git::Repo;
use crate::model::calendar::Days;
use crate::model::names::{Name, TaskId};
use crate::model::records::Run;
use crate::model::spend::{Account, Usage};
use crate::model::task::Task;
use crate::model::task_facts::TaskFacts;

pub struct UsageQuery {
    /// In the config's time zone.
    pub days: Days,
    /// Leaves out all that was not run for this client.
    pub client: Option<Name>,
    /// Labels take longer, since each task is read for them.
    pub with_labels: bool,
}

/// What one sum of usage was for. Every request belongs to exactly one.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct UsageKey {
    pub day: Date,
    pub client: Option<Name>,
    pub project: Option<Name>,
    pub task: TaskId,
    /// In order. There are none unless the query asks for them.
    pub labels: Vec<String>,
    pub agent: Name,
    pub model: String,
}

impl UsageQuery {
    pub fn read(&self, control: &ControlRepo, board: &Board) -> Result<BTreeMap<UsageKey, Usage>> {
        let zone = &board.trunk.approved.config.timezone;
        let period = zone.range_of(self.days);
        let spend = control.spend_since(board, period.start)?;
        let mut accounts: Vec<Account> = spend.accounts().collect();
        accounts.retain(|account| {
            let mut lines = spend.lines(account);
            self.covers_client_of(account) && lines.any(|((at, _), _)| period.contains(*at))
        });
        if self.with_labels {
            let mut ids: Vec<&str> = accounts.iter().map(|account| &*account.task).collect();
            ids.dedup();
            board.archive.load(&ids)?;
        }

        let mut sums = BTreeMap::<UsageKey, Usage>::new();
        for account in &accounts {
            let mut labels = Vec::new();
            if self.with_labels
                && let Some(task) = board.get(&account.task)?
            {
                labels = labels_of(&control.repo, &task.facts, account);
            }
            let project = account.project.as_ref();
            for ((at, model), usage) in spend.lines(account) {
                if usage.requests == 0 || !period.contains(*at) {
                    continue;
                }
                let key = UsageKey {
                    day: zone.at(*at).date(),
                    client: project.and_then(|id| id.client.clone()),
                    project: project.map(|id| id.name.clone()),
                    task: account.task.clone(),
                    labels: labels.clone(),
                    agent: account.agent.clone(),
                    model: model.clone(),
                };
                *sums.entry(key).or_default() += *usage;
            }
        }
        Ok(sums)
    }

    fn covers_client_of(&self, account: &Account) -> bool {
        let client = account.project.as_ref().and_then(|id| id.client.as_ref());
        self.client.is_none() || self.client.as_ref() == client
    }
}

/// The labels that a run's task has now. If its file is gone, they are those that it had then.
fn labels_of(repo: &Repo, facts: &TaskFacts, account: &Account) -> Vec<String> {
    let records = facts.record.iter();
    let mut runs = records.flat_map(|record| record.runs_of_every_generation());
    let run = runs.find(|run| run.account(&facts.id) == *account);
    let is_of_deleted_task = run.is_some_and(|run| run.generation != facts.generation());
    let mut labels = match &facts.task {
        Ok(task) if !is_of_deleted_task => task.labels.clone(),
        _ => {
            let task = run.and_then(|run| task_as_briefed(repo, run));
            task.map(|task| task.labels).unwrap_or_default()
        }
    };
    labels.sort();
    labels.dedup();
    labels
}

/// `None` if the repo no longer has that version of the file, as after trunk was rewritten.
fn task_as_briefed(repo: &Repo, run: &Run) -> Option<Task> {
    // A briefing ends with the task.
    let file = run.receipt.last()?;
    let parsed = repo.parse(file.blob, |bytes| Task::parse(&file.path, bytes));
    parsed.ok()?.ok()
}
