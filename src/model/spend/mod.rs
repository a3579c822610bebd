//! What has been spent, by task, run, agent, project, time and model.

mod budget;
mod spender;
mod usage;

use std::collections::{BTreeMap, HashSet};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub use self::budget::{Allowance, Limit, Spent, spent_period};
pub use self::spender::Spender;
pub use self::usage::Usage;
use super::calendar::TimeRange;
use super::money::Usd;
use super::names::{Name, TaskId};
use super::project::ProjectId;

/// The agent under which a chat's calls are recorded.
pub const CHAT_AGENT: &str = "chat";

/// What an id in the meter stands for.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Owner {
    #[default]
    Task,
    Chat,
}

/// One run. It is known by when it started, which stays true if the ledger is lost and the run's
/// number is used again.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Account {
    pub task: TaskId,
    pub run: Timestamp,
    pub agent: Name,
    /// The project that it ran in, with the client that this had then.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub project: Option<ProjectId>,
}

/// A quarter of an hour, and a model.
pub type Line = (Timestamp, String);

/// A run's lines, in order. Most runs have one or two, for which a map would waste much room.
type Lines = Vec<(Line, Usage)>;

/// It may hold only a part of all spending, and knows which part is complete.
#[derive(Debug, Clone, Default)]
pub struct Spend {
    by_task: BTreeMap<TaskId, Vec<RunSpend>>,
    /// What budgets count, for each spender and quarter of an hour.
    by_spender: BTreeMap<Spender, BTreeMap<Timestamp, Usd>>,
    complete_since: Option<Timestamp>,
    complete_tasks: HashSet<TaskId>,
}

#[derive(Debug, Clone)]
struct RunSpend {
    started_at: Timestamp,
    agent: Name,
    project: Option<ProjectId>,
    lines: Lines,
}

impl RunSpend {
    fn account(&self, task: &TaskId) -> Account {
        Account {
            task: task.clone(),
            run: self.started_at,
            agent: self.agent.clone(),
            project: self.project.clone(),
        }
    }
}

/// The start of the quarter of an hour that a time is in. A quarter lies within one day in every
/// time zone.
pub fn quarter_of(time: Timestamp) -> Timestamp {
    const SECONDS: i64 = 15 * 60;
    let second = time.as_second();
    Timestamp::from_second(second - second.rem_euclid(SECONDS)).unwrap_or(time)
}

/// Where a run is among its task's, which are in order, or else where it belongs.
fn position_of(runs: &[RunSpend], account: &Account) -> Result<usize, usize> {
    runs.binary_search_by(|run| {
        let by_time = run.started_at.cmp(&account.run);
        by_time.then_with(|| run.agent.cmp(&account.agent))
    })
}

impl Spend {
    pub fn line(at: Timestamp, model: &str) -> Line {
        (quarter_of(at), model.into())
    }

    /// Counts `new` in place of `old`, since a reply revises its figures as it streams.
    pub fn revise(&mut self, account: &Account, line: &Line, old: Usage, new: Usage) {
        let usage = self.usage_mut(account, line);
        *usage = usage.saturating_sub(old);
        *usage += new;

        let (quarter, _model) = line;
        let general = [Spender::All, Spender::Agent(account.agent.clone())];
        let of_project = account.project.iter().flat_map(Spender::of_project);
        for spender in general.into_iter().chain(of_project) {
            let quarters = self.by_spender.entry(spender).or_default();
            let total = quarters.entry(*quarter).or_default();
            *total = Usd(total.0.saturating_sub(old.counted().0)) + new.counted();
        }
    }

    fn usage_mut(&mut self, account: &Account, line: &Line) -> &mut Usage {
        let runs = self.by_task.entry(account.task.clone()).or_default();
        let position = position_of(runs, account).unwrap_or_else(|position| {
            let run = RunSpend {
                started_at: account.run,
                agent: account.agent.clone(),
                project: account.project.clone(),
                lines: Vec::with_capacity(1),
            };
            runs.insert(position, run);
            position
        });
        let lines = &mut runs[position].lines;
        let found = lines.binary_search_by(|(known, _)| known.cmp(line));
        let position = found.unwrap_or_else(|position| {
            lines.insert(position, (line.clone(), Usage::default()));
            position
        });
        &mut lines[position].1
    }

    /// Takes in what `other` has counted and this has not.
    pub fn catch_up(&mut self, other: Self) {
        for (task, runs) in other.by_task {
            for run in runs {
                let account = run.account(&task);
                for (line, theirs) in run.lines {
                    let known = self.lines(&account).find(|(known, _)| **known == line);
                    match known.map(|(_, usage)| *usage) {
                        Some(ours) if ours.requests >= theirs.requests => {}
                        ours => self.revise(&account, &line, ours.unwrap_or_default(), theirs),
                    }
                }
            }
        }
    }

    pub fn has_all_since(&self, time: Timestamp) -> bool {
        self.complete_since.is_some_and(|since| since <= time)
    }

    pub fn mark_all_since(&mut self, time: Timestamp) {
        self.complete_since = Some(time);
    }

    pub fn has_all_of(&self, task: &TaskId) -> bool {
        self.complete_tasks.contains(task)
    }

    pub fn mark_all_of(&mut self, task: TaskId) {
        self.complete_tasks.insert(task);
    }

    pub fn lines(&self, account: &Account) -> impl Iterator<Item = (&Line, &Usage)> + use<'_> {
        let runs = self.runs_of(&account.task);
        let lines = match position_of(runs, account) {
            Ok(position) => &runs[position].lines[..],
            Err(_) => &[],
        };
        lines.iter().map(|(line, usage)| (line, usage))
    }

    pub fn has_lines(&self, account: &Account) -> bool {
        self.lines(account).next().is_some()
    }

    fn runs_of(&self, task: &TaskId) -> &[RunSpend] {
        self.by_task.get(task).map_or(&[], Vec::as_slice)
    }

    pub fn by_model(&self, account: &Account) -> BTreeMap<String, Usage> {
        let mut models = BTreeMap::<String, Usage>::new();
        for ((_quarter, model), usage) in self.lines(account) {
            if usage.requests > 0 {
                *models.entry(model.clone()).or_default() += *usage;
            }
        }
        models
    }

    /// Each run that has spent anything.
    pub fn accounts(&self) -> impl Iterator<Item = Account> {
        let tasks = self.by_task.iter();
        tasks.flat_map(|(task, runs)| runs.iter().map(move |run| run.account(task)))
    }

    /// Each line, with its task and its agent.
    pub fn all(&self) -> impl Iterator<Item = (&TaskId, &Name, &Line, &Usage)> {
        self.by_task.iter().flat_map(|(task, runs)| {
            runs.iter().flat_map(move |run| {
                let lines = run.lines.iter();
                lines.map(move |(line, usage)| (task, &run.agent, line, usage))
            })
        })
    }

    /// The usage of the task's runs that started at `since` or later.
    pub fn on_task(&self, task: &TaskId, since: Timestamp) -> Usage {
        self.on(Owner::Task, task, since)
    }

    /// As [`Self::on_task`], for a task or a chat. One of each can have the same id.
    pub fn on(&self, owner: Owner, id: &TaskId, since: Timestamp) -> Usage {
        let runs = self.runs_of(id);
        let first = runs.partition_point(|run| run.started_at < since);
        let own = runs[first..].iter().filter(|run| {
            // A person's own agent may be named `chat` too, so the id counts as well.
            let is_chat = id.starts_with("chat") && *run.agent == *CHAT_AGENT;
            is_chat == (owner == Owner::Chat)
        });
        own.flat_map(|run| &run.lines)
            .map(|(_, usage)| *usage)
            .sum()
    }

    /// A period has an end, because a clock that was wrong can have dated spending in the future.
    pub fn by_agent_during(&self, agent: &Name, period: TimeRange) -> Usage {
        let mut sum = Usage::default();
        for (_task, name, (quarter, _model), usage) in self.all() {
            if name == agent && (period.start..period.end).contains(quarter) {
                sum += *usage;
            }
        }
        sum
    }

    /// What budgets count, for one agent or for all.
    pub fn during(&self, agent: Option<&Name>, period: TimeRange) -> Usd {
        let spender = agent.cloned().map_or(Spender::All, Spender::Agent);
        self.counted(&spender, period)
    }

    /// What a spender's budgets count.
    pub fn counted(&self, spender: &Spender, period: TimeRange) -> Usd {
        let Some(quarters) = self.by_spender.get(spender) else {
            return Usd::ZERO;
        };
        let in_period = quarters.range(period.start..period.end);
        in_period.map(|(_, usd)| *usd).sum()
    }
}
