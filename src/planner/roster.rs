//! Which agents can start a run now, and what holds the others. No I/O.

use indexmap::IndexMap;
use jiff::Timestamp;

use super::assess::Facts;
use crate::base::text;
use crate::model::names::Name;
use crate::model::pause::Pause;
use crate::model::spend::{Allowance, Spent};
use crate::model::task_facts::TaskFacts;

/// In the config's order.
pub type Roster = IndexMap<Name, AgentAvailability>;

#[derive(Debug, Clone, Default)]
pub struct AgentAvailability {
    pub hold: Option<Hold>,
    /// Apart from those that a limit or the daemon stopped before they cost anything.
    pub runs_today: u32,
}

#[derive(Debug, Clone)]
pub struct Hold {
    pub reason: String,
    /// `None`: only a person can end it.
    pub until: Option<Timestamp>,
    /// It lacks a key or a workspace, so it is passed over whatever its `on_limit` says.
    pub is_unequipped: bool,
}

/// A time during which a provider refuses an agent. The one that lasts longest sorts last.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct LimitWindow {
    pub resets_at: Timestamp,
    pub began_at: Timestamp,
    /// What the run's record says of the limit.
    pub message: Option<String>,
}

/// What the runs of one agent add up to.
#[derive(Default)]
struct AgentTally {
    runs_today: u32,
    longest_limit: Option<LimitWindow>,
}

fn tally_by_agent<'a>(
    tasks: &[TaskFacts],
    facts: &Facts<'a>,
    now: Timestamp,
) -> IndexMap<&'a Name, AgentTally> {
    let (today, tomorrow) = facts.config.timezone.day(now);
    let mut tallies = IndexMap::new();
    for name in facts.config.agents.keys() {
        let tally = AgentTally {
            runs_today: facts.other_runs_today.get(name).copied().unwrap_or(0),
            longest_limit: None,
        };
        tallies.insert(name, tally);
    }
    let records = tasks.iter().filter_map(|task| task.record.as_ref());
    for run in records.flat_map(|record| record.runs_of_every_generation()) {
        let Some(tally) = tallies.get_mut(&run.agent) else {
            continue;
        };
        if (today..tomorrow).contains(&run.started_at) && run.counts_for_the_day() {
            tally.runs_today += 1;
        }
        if let Some(end) = &run.end
            && let Some(resets_at) = end.resets_at
            && resets_at > now
            && !facts.holds.is_resumed_since(&run.agent, end.at)
        {
            let limit = LimitWindow {
                resets_at,
                began_at: end.at,
                message: end.reason.clone(),
            };
            tally.longest_limit = tally.longest_limit.take().max(Some(limit));
        }
    }
    tallies
}

pub fn roster(sources: &[TaskFacts], facts: &Facts<'_>, now: Timestamp) -> Roster {
    let (config, holds) = (facts.config, facts.holds);
    let (_, tomorrow) = config.timezone.day(now);
    let tallies = tally_by_agent(sources, facts, now);
    let all_runs: u32 = tallies.values().map(|tally| tally.runs_today).sum();

    let lasting = |reason, is_unequipped| Hold {
        reason,
        until: None,
        is_unequipped,
    };
    let passing = |cause: String, until| Hold {
        reason: format!(
            "{cause}; work resumes at {}",
            config.timezone.describe(until, now)
        ),
        until: Some(until),
        is_unequipped: false,
    };
    let standing = |(name, tally): (&Name, AgentTally)| {
        let runs_today = tally.runs_today;
        let window = tally.longest_limit.as_ref();
        let agent = &config.agents[name].value;
        let paused = holds.pause(name).filter(|pause| pause.paused).map(|pause| {
            match holds.pauses.get(Pause::ALL) {
                Some(all) if *all == pause => {
                    "new runs are paused; `agentlab resume` lets them start".into()
                }
                _ => format!("{name} is paused; `agentlab resume {name}` lets it work"),
            }
        });
        let spent = || match Allowance::new(config, agent.budget, None, now).check_periods(
            facts.spend,
            name,
            now,
        )? {
            spent @ Spent::Period { until, .. } if !config.is_free(agent) => {
                Some(passing(spent.to_string(), until))
            }
            _ => None,
        };
        let capped = [
            (config.budget.runs, all_runs, "the agents have had their"),
            (agent.budget.runs, runs_today, "has had its"),
        ];
        let capped = capped
            .into_iter()
            .zip(["", name])
            .find_map(|((most, runs, has_had), who)| {
                let most = text::count(most.filter(|most| runs >= *most)? as usize, "run");
                Some(passing(
                    format!("{who} {has_had} {most} for the day").trim().into(),
                    tomorrow,
                ))
            });
        let hold = (holds
            .agents
            .get(name)
            .map(|reason| lasting(reason.clone(), true)))
        .or(paused.map(|reason| lasting(reason, false)))
        .or_else(spent)
        .or(capped)
        .or_else(|| Some(passing(window?.message.clone()?, window?.resets_at)));
        (name.clone(), AgentAvailability { hold, runs_today })
    };
    tallies.into_iter().map(standing).collect()
}
