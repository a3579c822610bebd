//! Which agent a task goes to, and why. No I/O.

use super::roster::{Hold, Roster};
use crate::model::config::{Agent, Config, Kind, OnLimit};
use crate::model::layout;
use crate::model::names::Name;
use crate::model::task::Task;
use crate::model::task_facts::TaskFacts;

pub struct Route<'a> {
    pub agent: &'a Name,
    pub why: String,
    /// What keeps it from starting.
    pub hold: Option<&'a Hold>,
}

#[derive(Clone, Copy)]
enum Claim<'a> {
    Began,
    Named,
    Label(&'a str),
    /// With how many of the task's paths are *outside* the lane, so that the best fit comes first.
    Lane(usize, &'a str),
    Preference,
}

/// The agent with the best claim that can work. If none can, the one that the task waits for.
pub fn route<'a>(
    source: &TaskFacts,
    task: &Task,
    config: &'a Config,
    roster: &'a Roster,
) -> Result<Route<'a>, String> {
    let claims = claims(source, task, config);
    let mut passed: Vec<(&Name, Claim<'_>, &Hold)> = Vec::new();
    for &(name, claim) in &claims {
        let Some(hold) = &roster[name].hold else {
            let why = match passed.first() {
                None => claim.describe(name, true),
                Some((first, _, hold)) => {
                    format!(
                        "{first} could not work ({}), and {}",
                        hold.reason,
                        claim.describe(name, false)
                    )
                }
            };
            return Ok(Route {
                agent: name,
                why,
                hold: None,
            });
        };
        passed.push((name, claim, hold));
        if !hold.is_unequipped && config.agents[name].value.on_limit == OnLimit::Wait {
            break;
        }
    }
    let soonest = passed
        .into_iter()
        .min_by_key(|(.., hold)| (hold.is_unequipped, hold.until.is_none(), hold.until));
    let (agent, claim, hold) = soonest.ok_or_else(|| {
        let known: Vec<&str> = config.agents.keys().map(|name| &**name).collect();
        let (named, known) = (task.assignees.join(", "), known.join(", "));
        format!(
            "it is assigned to {named}, who is not an approved agent; to have it run, name one of {known}"
        )
    })?;
    Ok(Route {
        agent,
        why: claim.describe(agent, claims[0].0 == agent),
        hold: Some(hold),
    })
}

/// The agents that may take it, best first.
fn claims<'a, 'b>(
    source: &TaskFacts,
    task: &'b Task,
    config: &'a Config,
) -> Vec<(&'a Name, Claim<'b>)> {
    let agents = config
        .agents
        .iter()
        .map(|(name, agent)| (name, &agent.value));
    let mut claims: Vec<_> = match &task.assignees[..] {
        [] => agents
            .clone()
            .filter_map(|(name, agent)| Some((name, claim(task, name, agent)?)))
            .collect(),
        named => named
            .iter()
            .filter_map(|name| Some((config.agents.get_key_value(name.as_str())?.0, Claim::Named)))
            .collect(),
    };
    claims.sort_by_key(|(_, claim)| match claim {
        Claim::Lane(outside, _) => Some(*outside),
        _ => None,
    });
    if task.assignees.is_empty() {
        let (is_unclaimed, all_have_lanes) = (
            claims.is_empty(),
            agents.clone().all(|(_, agent)| agent.lane.is_some()),
        );
        for (index, (name, agent)) in agents.enumerate() {
            // A script does one particular job, and an agent with a lane keeps out of work that is another's.
            let has_model = agent.kind != Kind::Command || config.provider_of(agent).is_some();
            let is_general = agent.lane.is_none() || is_unclaimed && all_have_lanes;
            let may_stand_in = is_unclaimed && index == 0 || has_model && is_general;
            if may_stand_in && claims.iter().all(|(claimant, _)| *claimant != name) {
                claims.push((name, Claim::Preference));
            }
        }
        if let Some((run, end)) = source.work_so_far()
            && let Some((author, rules)) = config.agents.get_key_value(&run.agent)
        {
            let fits = |agent| {
                let paths = end
                    .paths
                    .iter()
                    .filter(|path| !layout::is_within(path, layout::HANDOFFS));
                paths
                    .filter(|path| config.may_change(&rules.value, path))
                    .all(|path| config.may_change(agent, path))
            };
            claims.retain(|(name, _)| *name != author && fits(&config.agents[*name].value));
            claims.insert(0, (author, Claim::Began));
        }
    } else if let Some((run, _)) = source.work_so_far() {
        claims.sort_by_key(|(name, _)| **name != run.agent);
    }
    claims
}

fn claim<'a>(task: &'a Task, name: &str, agent: &Agent) -> Option<Claim<'a>> {
    let lane = agent.lane.as_ref();
    let is_own = |label: &&String| {
        let names_a_folder = || {
            lane.iter()
                .flat_map(|lane| lane.iter())
                .flat_map(|pattern| pattern.as_str().split('/'))
        };
        *label == name
            || agent
                .labels
                .iter()
                .map(String::as_str)
                .chain(names_a_folder())
                .any(|own| own.to_lowercase() == **label)
    };
    if let Some(label) = task.labels.iter().find(is_own) {
        return Some(Claim::Label(label));
    }
    let lane = lane?;
    let mut inside = task.mentions().iter().filter(|path| lane.matches(path));
    let first = inside.next()?;
    Some(Claim::Lane(
        task.mentions().len() - 1 - inside.count(),
        first,
    ))
}

impl Claim<'_> {
    fn describe(self, agent: &Name, is_first: bool) -> String {
        match self {
            Self::Began => format!("{agent} did the work so far"),
            Self::Named => format!("the task names {agent}"),
            Self::Label(label) => format!("the label `{label}` is {agent}'s"),
            Self::Lane(_, path) => format!("{path} is in {agent}'s lane"),
            Self::Preference => {
                format!(
                    "{agent} is {} in the config",
                    if is_first { "first" } else { "next" }
                )
            }
        }
    }
}
