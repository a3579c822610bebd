//! What the ledger says of a task's runs. It informs the reviewer, and decides nothing.

use indexmap::IndexSet;

use super::left_out::LeftBehind;
use crate::app::control_repo::ControlRepo;
use crate::base::text;
use crate::model::config::Config;
use crate::model::names::{Name, Sha};
use crate::model::records::{Check, End, OpinionVerdict, Reach, Run};
use crate::model::task_facts::TaskFacts;
use crate::model::task_status::{State, TaskStatus};

pub struct Evidence<'a> {
    /// The run that left the work. A later run that left none has nothing to say of the branch.
    pub run: &'a Run,
    /// The end of the latest run that ran the checks on that work.
    checked: &'a End,
    pub run_count: usize,
    /// Every agent that has worked on the task, in order.
    pub agents: IndexSet<&'a str>,
    /// What all of the runs and opinions have cost, in words.
    pub cost: String,
    pub summary: Option<&'a str>,
    pub checks: &'a [Check],
    /// The commit that the checks and the opinion are of, if the branch has moved on from it.
    pub outdated_head: Option<Sha>,
    pub second_opinion: SecondOpinion<'a>,
    /// What all of the runs reached or were denied beyond the workspace.
    pub reach: Vec<Reach>,
    /// The change to the config that would allow what the latest run was denied.
    pub egress_fix: Option<&'a str>,
    /// The files in the latest run's output folder.
    pub output: &'a [String],
    pub left_behind: Vec<LeftBehind>,
}

pub enum SecondOpinion<'a> {
    /// There is none, and none is to come.
    Absent,
    /// The config asks for one. There is no `reviewer` if no agent can give it now.
    Awaited {
        reviewer: Option<&'a Name>,
    },
    Begun(Opinion<'a>),
}

pub struct Opinion<'a> {
    pub agent: &'a Name,
    /// The commit that the agent was given to read.
    pub head: Sha,
    pub outcome: OpinionOutcome<'a>,
    pub summary: Option<&'a str>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OpinionOutcome<'a> {
    StillReading,
    /// Its run ended early, so a verdict in its final message does not count.
    Failed {
        cause: &'a str,
    },
    Approve,
    Revise,
    NoVerdict,
}

impl<'a> Evidence<'a> {
    /// There is none until a run has ended.
    pub fn of(control: &ControlRepo, config: &Config, task: &'a TaskStatus) -> Option<Self> {
        let facts = &task.facts;
        let latest = task.last_ended()?;
        let (_, latest_end) = latest;
        let (run, end) = facts.work_so_far().unwrap_or(latest);
        let checked = last_checked(facts, end);
        let mut cost = control.usage_of_task(facts).describe();
        if cost.is_empty() {
            cost = "no model calls".into();
        }
        let mut evidence = Self {
            run,
            checked,
            run_count: facts.runs().len(),
            agents: facts.runs().iter().map(|run| &*run.agent).collect(),
            cost,
            summary: end.summary.as_deref(),
            checks: &checked.checks,
            outdated_head: None,
            second_opinion: SecondOpinion::of(config, task),
            reach: task.reach(),
            egress_fix: latest_end.egress_fix.as_deref(),
            output: &latest_end.output,
            left_behind: facts.left_behind(),
        };
        if let Some(work) = &facts.work {
            evidence.compare_with(work.head);
        } else if let Some(landing) = &facts.landing {
            evidence.compare_with(landing.head);
        }
        Some(evidence)
    }

    /// "2 runs by claude, codex".
    pub fn authorship(&self) -> String {
        let runs = text::count(self.run_count, "run");
        format!("{runs} by {}", text::some_of(self.agents.iter().copied()))
    }

    /// Whether a check fails that does not fail on trunk.
    pub fn breaks_checks(&self) -> bool {
        self.checked.broken_checks().next().is_some()
    }

    /// What to add to a heading over the checks or the opinion, if those are of an earlier commit.
    pub fn outdated_note(&self) -> String {
        match self.outdated_head {
            Some(head) => format!(" (of {}, before the latest commits)", head.short()),
            None => String::new(),
        }
    }

    pub(super) fn compare_with(&mut self, reviewed_head: Sha) {
        self.outdated_head = self.checked.head.filter(|judged| *judged != reviewed_head);
    }

    /// Removes what this run and later ones reported, since it may hold a secret.
    pub(super) fn withhold_from_run(&mut self, number: usize) {
        self.summary = None;
        self.checks = &[];
        self.second_opinion = SecondOpinion::Absent;
        self.reach.clear();
        self.egress_fix = None;
        self.output = &[];
        self.left_behind.retain(|left| left.run < number);
    }
}

/// A run that fails and changes nothing runs no checks, so those of the same commit still stand.
fn last_checked<'a>(facts: &'a TaskFacts, end: &'a End) -> &'a End {
    let newest_first = facts.runs().iter().rev().filter_map(|run| run.end.as_ref());
    newest_first
        .filter(|other| other.head == end.head)
        .find(|other| !other.checks.is_empty())
        .unwrap_or(end)
}

impl<'a> SecondOpinion<'a> {
    fn of(config: &Config, task: &'a TaskStatus) -> Self {
        if let Some(run) = task.facts.opinion() {
            Self::Begun(Opinion::of(run))
        } else if config.review.by.is_some() && task.state == State::Review {
            Self::Awaited {
                reviewer: task.reviewer.as_ref(),
            }
        } else {
            Self::Absent
        }
    }
}

impl<'a> Opinion<'a> {
    fn of(run: &'a Run) -> Self {
        let end = run.end.as_ref();
        Self {
            agent: &run.agent,
            head: run.start,
            outcome: end.map_or(OpinionOutcome::StillReading, OpinionOutcome::of),
            summary: end.and_then(|end| end.summary.as_deref()),
        }
    }
}

impl<'a> OpinionOutcome<'a> {
    fn of(end: &'a End) -> Self {
        if let Some(cause) = &end.reason {
            return Self::Failed { cause };
        }
        match end.verdict() {
            OpinionVerdict::Approve => Self::Approve,
            OpinionVerdict::Revise => Self::Revise,
            OpinionVerdict::NotStated => Self::NoVerdict,
        }
    }
}

/// The words that follow the agent's name.
impl std::fmt::Display for OpinionOutcome<'_> {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::StillReading => formatter.write_str("is still reading"),
            Self::Failed { cause } => write!(formatter, "gave none: {cause}"),
            Self::Approve => formatter.write_str("would approve"),
            Self::Revise => formatter.write_str("would revise"),
            Self::NoVerdict => formatter.write_str("gave no verdict"),
        }
    }
}
