//! A task's state and its reason, from the facts. No I/O.

use std::collections::{HashMap, HashSet};

use jiff::Timestamp;

use super::{Halt, Source};
use crate::documents::config::{Config, Kind};
use crate::documents::names::{Name, TaskId};
use crate::documents::task::{Status, Task};
use crate::documents::values::keywords;
use crate::repo::records::{Holds, Outcome};
use crate::text;

#[derive(Debug, Clone)]
pub struct Card {
    pub source: Source,
    pub state: State,
    /// What a person can do about it. Only `done` has none.
    pub reason: Option<String>,
    /// Who has it, or would get it.
    pub agent: Option<Name>,
    /// When time alone will change its state.
    pub wakes_at: Option<Timestamp>,
}

keywords!(
    /// In the order in which `status` lists them: what needs a person first.
    State {
        Review = "review",
        Failed = "failed",
        Invalid = "invalid",
        Merged = "merged",
        Running = "running",
        Queued = "queued",
        Waiting = "waiting",
        Cancelled = "cancelled",
        Done = "done",
    }
);

pub struct Facts<'a> {
    pub config: &'a Config,
    pub halt: Option<&'a Halt>,
    pub holds: &'a Holds,
    /// Agents whose required reading is not all there, and what is wrong with it.
    pub unread: HashMap<Name, String>,
    /// Branches that a person has checked out.
    pub checkouts: HashSet<String>,
}

pub fn assess(sources: Vec<Source>, facts: &Facts<'_>, now: Timestamp) -> Vec<Card> {
    let past: Vec<_> = sources.iter().map(|source| past(source, facts)).collect();
    let states =
        sources.iter().zip(&past).map(|(source, past)| (&source.id, past.as_ref().map(|(state, _)| *state)));
    let states: HashMap<&TaskId, Option<State>> = states.collect();

    let verdicts: Vec<_> = (sources.iter().zip(past))
        .map(|(source, past)| match (past, &source.task) {
            (None, Ok(task)) => next(task, &states, facts, now),
            (past, _) => {
                let (state, reason) = past.unwrap_or((State::Invalid, String::new()));
                Verdict {
                    state,
                    reason,
                    agent: source.runs().last().map(|run| run.agent.clone()),
                    wakes_at: None,
                }
            }
        })
        .collect();
    let card = |(source, Verdict { state, reason, agent, wakes_at })| Card {
        source,
        state,
        reason: (state != State::Done).then_some(reason),
        agent,
        wakes_at,
    };
    sources.into_iter().zip(verdicts).map(card).collect()
}

impl Card {
    pub fn branch(agent: &Name, task: &TaskId) -> String {
        format!("agent/{agent}/{task}")
    }

    /// Whether its file says that a run should not go on. A file with a typo in it does not.
    pub fn is_withdrawn(&self) -> bool {
        self.source.path.is_none()
            || self
                .source
                .task
                .as_ref()
                .is_ok_and(|task| matches!(task.status, Status::Cancelled | Status::Done))
    }
}

struct Verdict {
    state: State,
    reason: String,
    agent: Option<Name>,
    wakes_at: Option<Timestamp>,
}

/// The state that follows from what has already happened. `None`: the task wants a run.
fn past(source: &Source, facts: &Facts<'_>) -> Option<(State, String)> {
    let id = &source.id;
    if let Some(run) = source.open_run() {
        let reason = match facts.holds.agents.get(&run.agent) {
            Some(hold) => format!("its work cannot be collected yet: {hold}"),
            None => format!("{} is at work; watch with `agentlab logs {id} -f`", run.agent),
        };
        return Some((State::Running, reason));
    }
    let last = source.runs().last();
    let has_landed =
        source.landing.as_ref().zip(last).is_some_and(|(landing, run)| landing.run == run.number);
    let landed =
        || source.awaiting.clone().map_or((State::Done, String::new()), |reason| (State::Merged, reason));
    let task = match &source.task {
        Ok(task) => task,
        Err(_) if source.path.is_none() && has_landed => return Some(landed()),
        Err(cause) if source.path.is_none() => return Some((State::Cancelled, cause.clone())),
        Err(cause) => return Some((State::Invalid, cause.clone())),
    };
    let end = last.filter(|run| run.key == task.key).and_then(|run| run.end.as_ref());
    Some(match (&task.status, end) {
        (Status::Done, _) | (_, Some(_)) if has_landed => landed(),
        (Status::Done, _) => (State::Done, String::new()),
        (Status::Cancelled, _) => {
            (State::Cancelled, format!("its file says so; `agentlab retry {id}` brings it back"))
        }
        (_, None) => return None,
        (_, Some(end)) => match end.outcome {
            Outcome::Interrupted | Outcome::Cancelled => return None,
            Outcome::Answered => (State::Done, String::new()),
            Outcome::Finished if source.work.is_none() => (
                State::Failed,
                format!("its branch was deleted unmerged; `agentlab retry {id}` starts afresh"),
            ),
            Outcome::Finished if end.findings.is_empty() => {
                (State::Review, format!("ready: `agentlab review {id}`"))
            }
            Outcome::Finished => (
                State::Review,
                format!("{}: `agentlab review {id}`", text::count(end.findings.len(), "policy finding")),
            ),
            Outcome::Failed => {
                let cause = end.reason.as_deref().unwrap_or("the run failed");
                (State::Failed, format!("{cause}; see `agentlab logs {id}`, then `agentlab retry {id}`"))
            }
        },
    })
}

/// Whether a task that wants a run can have one.
fn next(task: &Task, states: &HashMap<&TaskId, Option<State>>, facts: &Facts<'_>, now: Timestamp) -> Verdict {
    let routed = route(task, facts);
    let verdict = |state, reason| Verdict { state, reason, agent: routed.clone().ok(), wakes_at: None };
    let wait = |reason| verdict(State::Waiting, reason);

    if let Status::Other(status) = &task.status {
        return wait(format!(
            "its status is \"{status}\"; remove that line, or make it \"To Do\", to run it"
        ));
    }
    let agent = match &routed {
        Ok(agent) => agent,
        Err(reason) => return wait(reason.clone()),
    };
    for id in &task.after {
        match states.get(id) {
            Some(Some(State::Done)) => {}
            Some(Some(state)) => return wait(format!("it comes after {id}, whose state is {state}")),
            Some(None) => return wait(format!("it comes after {id}, which has not run")),
            None => return wait(format!("it comes after {id}, and there is no such task")),
        }
    }
    if let Some(moment) = task.not_before.filter(|moment| moment.0 > now) {
        return Verdict { wakes_at: Some(moment.0), ..wait(format!("not before {}", moment.0)) };
    }
    let branch = Card::branch(agent, &task.id);
    let checked_out =
        || format!("{branch} is checked out, and a run would move it; switch to another branch");
    let hold = (facts.halt.map(Halt::to_string))
        .or_else(|| facts.unread.get(agent).cloned())
        .or_else(|| facts.holds.agents.get(agent).cloned())
        .or_else(|| facts.checkouts.contains(&branch).then(checked_out));
    hold.map_or_else(
        || verdict(State::Queued, format!("it starts when {agent} is free and `agentlab up` is running")),
        wait,
    )
}

/// The first agent that the task allows and that can work, or else the first that it allows.
fn route(task: &Task, facts: &Facts<'_>) -> Result<Name, String> {
    let agents = &facts.config.agents;
    let candidates: Vec<&Name> = match &task.assignees[..] {
        // A script does one particular job, so it stands in for nobody.
        [] => (agents.iter().enumerate())
            .filter(|(index, (_, agent))| *index == 0 || agent.value.kind != Kind::Command)
            .map(|(_, (name, _))| name)
            .collect(),
        named => named.iter().filter_map(|name| Some(agents.get_key_value(name.as_str())?.0)).collect(),
    };
    let able = candidates.iter().find(|name| !facts.holds.agents.contains_key(**name));
    able.or(candidates.first()).map(|name| (*name).clone()).ok_or_else(|| {
        let known: Vec<&str> = agents.keys().map(|name| &**name).collect();
        format!(
            "it is assigned to {}, and the approved agents are {}",
            task.assignees.join(", "),
            known.join(", ")
        )
    })
}
