//! The simulated runs: their calls to a model, what refuses those, and how they end.

use jiff::ToSpan;

use super::{MAX_CALL_DOLLARS, Simulation, task_of};
use crate::model::money::Usd;
use crate::model::records::{Cause, Check, End, Outcome};
use crate::model::spend::{Allowance, Spend, Spent, Usage};
use crate::model::task::Mode;
use crate::planner::decide::fixture::{finish, name};

impl Simulation {
    /// Makes the calls that are due, unless the daemon happens to die.
    pub(super) fn agents_work(&mut self) {
        if self.one_in(150) {
            for run in self.live_runs.values_mut() {
                run.is_abandoned = true;
            }
            return;
        }
        let mut due = Vec::new();
        for (&task, run) in &self.live_runs {
            if run.next_call <= self.now {
                due.push(task);
            }
        }
        // All are let through before any is counted, as requests that are in flight together are.
        let mut refusals = Vec::new();
        for &task in &due {
            let refusal = self
                .budget_refusal(task)
                .or_else(|| self.provider_refusal(task));
            refusals.push(refusal);
        }
        for (task, refusal) in due.into_iter().zip(refusals) {
            match refusal {
                Some(end) => self.end_run(task, end),
                None => self.call_model(task),
            }
        }
    }

    fn budget_refusal(&self, task: usize) -> Option<End> {
        let config = &self.scenario.config;
        let facts = &self.tasks[task];
        let run = facts.in_progress().unwrap();
        let since = facts.budget_began(task_of(facts), run.slot, self.now);
        let agent_budget = config.agents[&run.agent].value.budget;
        let allowance = Allowance::new(config, agent_budget, task_of(facts).budget, since);
        let spent = allowance.check(&self.scenario.spend, &run.account(&facts.id), self.now)?;
        let outcome = match spent {
            Spent::Run(_) => Outcome::Failed,
            _ => Outcome::Limited,
        };
        Some(End::new(outcome, spent.to_string()))
    }

    fn provider_refusal(&mut self, task: usize) -> Option<End> {
        let agent = self.tasks[task].in_progress().unwrap().agent.clone();
        let mut until = self.limited_until.get(&agent).copied().unwrap_or_default();
        if until <= self.now {
            if !self.one_in(30) {
                return None;
            }
            until = self.now + self.random.i64(5..300).minutes();
            self.limited_until.insert(agent, until);
        }
        let mut end = End::new(Outcome::Limited, "a limit");
        end.resets_at = Some(until);
        Some(end)
    }

    fn call_model(&mut self, task: usize) {
        let facts = &self.tasks[task];
        let account = facts.in_progress().unwrap().account(&facts.id);
        let usage = Usage {
            requests: 1,
            usd: Usd::from_dollars(self.random.f64() * MAX_CALL_DOLLARS),
            ..Usage::default()
        };
        let line = Spend::line(self.now, "model");
        self.scenario
            .spend
            .revise(&account, &line, Usage::default(), usage);

        let run = self.live_runs.get_mut(&task).unwrap();
        run.calls_left -= 1;
        run.next_call = self.now + self.random.i64(1..4).minutes();
        if run.calls_left == 0 {
            let end = self.random_end(task);
            self.end_run(task, end);
        }
    }

    fn random_end(&mut self, task: usize) -> End {
        let facts = &self.tasks[task];
        let is_opinion = facts.in_progress().unwrap().cause == Cause::Opinion;
        match self.random.u32(..20) {
            0 => End::new(Outcome::Failed, "it timed out"),
            1..4 => End {
                is_transient: true,
                ..End::new(Outcome::Failed, "it crashed")
            },
            _ if is_opinion || task_of(facts).mode == Mode::Answer => {
                End::new(Outcome::Answered, "")
            }
            4..6 => End::new(Outcome::Asked, ""),
            6..11 => End {
                checks: vec![failed_check()],
                ..End::new(Outcome::Finished, "")
            },
            _ => End::new(Outcome::Finished, ""),
        }
    }

    pub(super) fn end_run(&mut self, task: usize, mut end: End) {
        self.live_runs.remove(&task).unwrap();
        self.seen.insert(end.outcome.to_string());
        let facts = &mut self.tasks[task];
        let has_work = task_of(facts).mode == Mode::Change
            && (end.outcome == Outcome::Finished || self.random.bool());
        end.at = self.now;
        finish(facts, end, has_work);
    }
}

fn failed_check() -> Check {
    Check {
        name: name("test"),
        passed: Some(false),
        output: String::new(),
        fails_on_trunk: false,
    }
}
