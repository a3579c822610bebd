//! Which agent a task goes to, and why.

use super::roster::Roster;
use crate::model::config::{Agent, Config, Kind, OnLimit};
use crate::model::layout;
use crate::model::names::Name;
use crate::model::reasons::AgentHold;
use crate::model::records::End;
use crate::model::task::Task;
use crate::model::task_facts::TaskFacts;

pub struct Route<'a> {
    pub agent: &'a Name,
    /// Why this agent, as the run's record will keep it.
    pub explanation: String,
    /// What keeps the agent from starting.
    pub hold: Option<&'a AgentHold>,
}

/// An agent that may take a task.
#[derive(Clone, Copy)]
struct Candidate<'config, 'task> {
    agent: &'config Name,
    claim: Claim<'task>,
}

/// What gives an agent its claim to a task.
#[derive(Clone, Copy)]
enum Claim<'task> {
    DidWorkSoFar,
    Named,
    Label(&'task str),
    Lane {
        /// The first path that the task mentions inside the lane.
        path: &'task str,
        paths_outside: usize,
    },
    OrderInConfig,
}

/// Picks the agent with the best claim that can work or, if none can, the one to wait for.
///
/// Returns `None` if the task is assigned only to names that are not approved agents.
pub fn route<'a>(
    facts: &TaskFacts,
    task: &Task,
    config: &'a Config,
    roster: &'a Roster,
) -> Option<Route<'a>> {
    let candidates = if task.assignees.is_empty() {
        unassigned_candidates(facts, task, config)
    } else {
        named_candidates(facts, task, config)
    };
    let mut held: Vec<(Candidate<'_, '_>, &AgentHold)> = Vec::new();
    for &candidate in &candidates {
        let Some(hold) = roster[candidate.agent].hold_under(config) else {
            let mut explanation = candidate.explain(held.is_empty());
            if let Some((first, hold)) = held.first() {
                explanation = format!("{} could not work ({hold}), and {explanation}", first.agent);
            }
            return Some(Route {
                agent: candidate.agent,
                explanation,
                hold: None,
            });
        };
        held.push((candidate, hold));
        let on_limit = config.agents[candidate.agent].value.on_limit;
        if on_limit == OnLimit::Wait && !hold.is_unequipped() {
            break;
        }
    }

    // Holds that end by themselves come first, then pauses, and last what needs mending.
    let (soonest, hold) = held.into_iter().min_by_key(|(_, hold)| {
        let until = hold.until();
        (hold.is_unequipped(), until.is_none(), until)
    })?;
    let is_first = candidates[0].agent == soonest.agent;
    Some(Route {
        agent: soonest.agent,
        explanation: soonest.explain(is_first),
        hold: Some(hold),
    })
}

/// The task's assignees in its own order, except that whoever did the work so far goes first.
fn named_candidates<'config>(
    facts: &TaskFacts,
    task: &Task,
    config: &'config Config,
) -> Vec<Candidate<'config, 'static>> {
    let mut candidates = Vec::new();
    for name in &task.assignees {
        if let Some((agent, _)) = config.agents.get_key_value(name.as_str()) {
            let claim = Claim::Named;
            candidates.push(Candidate { agent, claim });
        }
    }
    if let Some((run, _)) = facts.work_so_far() {
        candidates.sort_by_key(|candidate| *candidate.agent != run.agent);
    }
    candidates
}

/// Whoever did the work so far, then claims by label, then by lane, and then the stand-ins.
fn unassigned_candidates<'config, 'task>(
    facts: &TaskFacts,
    task: &'task Task,
    config: &'config Config,
) -> Vec<Candidate<'config, 'task>> {
    let mut candidates = Vec::new();
    for (agent, settings) in &config.agents {
        let settings = &settings.value;
        let claim = label_claim(task, agent, settings).or_else(|| lane_claim(task, settings));
        if let Some(claim) = claim {
            candidates.push(Candidate { agent, claim });
        }
    }
    candidates.sort_by_key(|candidate| match candidate.claim {
        Claim::Lane { paths_outside, .. } => Some(paths_outside),
        _ => None,
    });
    add_stand_ins(&mut candidates, config);

    if let Some((run, end)) = facts.work_so_far()
        && let Some((author, settings)) = config.agents.get_key_value(&run.agent)
    {
        candidates.retain(|candidate| {
            let other = &config.agents[candidate.agent].value;
            candidate.agent != author && can_take_over(config, &settings.value, other, end)
        });
        let author = Candidate {
            agent: author,
            claim: Claim::DidWorkSoFar,
        };
        candidates.insert(0, author);
    }
    candidates
}

/// Adds the agents that have no claim and may still take the task.
///
/// A script does one particular job, and an agent with a lane keeps out of other work. But a task
/// that nobody claims may always go to the first agent in the config.
fn add_stand_ins<'config>(candidates: &mut Vec<Candidate<'config, '_>>, config: &'config Config) {
    let is_unclaimed = candidates.is_empty();
    let all_have_lanes = config
        .agents
        .values()
        .all(|agent| agent.value.lane.is_some());
    for (position, (agent, settings)) in config.agents.iter().enumerate() {
        let settings = &settings.value;
        let has_model = settings.kind != Kind::Command || config.provider_of(settings).is_some();
        let takes_any_work = settings.lane.is_none() || (is_unclaimed && all_have_lanes);
        let may_stand_in = (is_unclaimed && position == 0) || (has_model && takes_any_work);
        if may_stand_in && candidates.iter().all(|candidate| candidate.agent != agent) {
            let claim = Claim::OrderInConfig;
            candidates.push(Candidate { agent, claim });
        }
    }
}

/// Whether `other` may change every path that `author` rightly changed.
fn can_take_over(config: &Config, author: &Agent, other: &Agent, end: &End) -> bool {
    end.paths
        .iter()
        .filter(|path| !layout::is_within(path, layout::HANDOFFS))
        .filter(|path| config.may_change(author, path))
        .all(|path| config.may_change(other, path))
}

fn label_claim<'task>(task: &'task Task, name: &str, agent: &Agent) -> Option<Claim<'task>> {
    let mut labels = task.labels.iter();
    let label = labels.find(|label| owns_label(name, agent, label))?;
    Some(Claim::Label(label))
}

/// An agent owns its name, its `labels`, and the name of each folder in its lane.
fn owns_label(name: &str, agent: &Agent, label: &str) -> bool {
    if label == name || agent.labels.iter().any(|own| own.to_lowercase() == label) {
        return true;
    }
    let Some(lane) = &agent.lane else {
        return false;
    };
    let mut folders = lane.iter().flat_map(|pattern| pattern.as_str().split('/'));
    folders.any(|folder| folder.to_lowercase() == label)
}

fn lane_claim<'task>(task: &'task Task, agent: &Agent) -> Option<Claim<'task>> {
    let lane = agent.lane.as_ref()?;
    let mentions = task.mentions();
    let path = mentions.iter().find(|path| lane.matches(path))?;
    let outside = mentions.iter().filter(|path| !lane.matches(path));
    Some(Claim::Lane {
        path,
        paths_outside: outside.count(),
    })
}

impl Candidate<'_, '_> {
    fn explain(self, is_first: bool) -> String {
        let agent = self.agent;
        match self.claim {
            Claim::DidWorkSoFar => format!("{agent} did the work so far"),
            Claim::Named => format!("the task names {agent}"),
            Claim::Label(label) => format!("the label `{label}` is {agent}'s"),
            Claim::Lane { path, .. } => format!("{path} is in {agent}'s lane"),
            Claim::OrderInConfig if is_first => format!("{agent} is first in the config"),
            Claim::OrderInConfig => format!("{agent} is next in the config"),
        }
    }
}
