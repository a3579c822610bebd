//! Which agents can start a run now, and what holds the others. No I/O.

use indexmap::IndexMap;
use jiff::Timestamp;

use super::assess::Facts;
use crate::base::text;
use crate::model::names::Name;
use crate::model::pause::Pause;
use crate::model::records::{End, Outcome};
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

pub fn roster(sources: &[TaskFacts], facts: &Facts<'_>, now: Timestamp) -> Roster {
    let (config, holds) = (facts.config, facts.holds);
    let (today, tomorrow) = config.timezone.day(now);
    let mut tallies: IndexMap<&Name, (u32, Option<&End>)> =
        config.agents.keys().map(|name| (name, (0, None))).collect();
    for run in sources
        .iter()
        .flat_map(|source| &source.record)
        .flat_map(|record| record.runs_of_every_generation())
    {
        let is_counted = (today..tomorrow).contains(&run.started_at)
            && !run.end.as_ref().is_some_and(|end| {
                matches!(end.outcome, Outcome::Limited | Outcome::Interrupted) && !end.is_paid()
            });
        let window = run
            .end
            .as_ref()
            .filter(|end| end.resets_at > Some(now) && !holds.is_resumed_since(&run.agent, end.at));
        if let Some((runs, longest)) = (is_counted || window.is_some())
            .then(|| tallies.get_mut(&run.agent))
            .flatten()
        {
            *runs += u32::from(is_counted);
            *longest = [*longest, window]
                .into_iter()
                .flatten()
                .max_by_key(|end| end.resets_at);
        }
    }
    let all_runs: u32 = tallies.values().map(|(runs, _)| runs).sum();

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
    let standing = |(name, (runs_today, window)): (&Name, (u32, Option<&End>))| {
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
        .or_else(|| Some(passing(window?.reason.clone()?, window?.resets_at?)));
        (name.clone(), AgentAvailability { hold, runs_today })
    };
    tallies.into_iter().map(standing).collect()
}
