//! Generated weeks of tasks, limits, failures and crashes, with a clock that moves only when the daemon
//! would wake. A failure names its seed.

use std::collections::BTreeSet;
use std::sync::Arc;

use fastrand::Rng;
use jiff::ToSpan;

use super::fixture::{MORNING, Office, begin, finish, name, source};
use super::*;
use crate::model::money::Usd;
use crate::model::records::{Check, End, Landing, Outcome};
use crate::model::spend::{Allowance, Spend, Spent, Usage};
use crate::model::task::{Mode, Task};

const CONFIG: &str = "parallel: 3
timezone: Europe/Paris
budget: {run: 2, task: 6, day: 12, runs: 40}
review: {queue: 4, by: [b, c]}
agents:
  a: {kind: claude, parallel: 2, budget: {day: 6}}
  b: {kind: codex, budget: {runs: 9}}
  c: {kind: gemini, labels: [ops], on_limit: wait, budget: {day: 3}}";
const TASKS: usize = 40;
const DEAREST_CALL: f64 = 0.4;

struct Live {
    next_call: Timestamp,
    calls_left: u32,
    /// Its daemon has died.
    is_abandoned: bool,
}

struct Week {
    random: Rng,
    now: Timestamp,
    office: Office,
    sources: Vec<TaskFacts>,
    /// Each task's front matter.
    texts: Vec<String>,
    live: BTreeMap<usize, Live>,
    /// Until when each agent's provider refuses it.
    windows: BTreeMap<Name, Timestamp>,
    seen: BTreeSet<String>,
}

#[test]
fn no_budget_is_passed_no_task_starves_or_runs_twice_and_every_task_settles() {
    let mut seen = BTreeSet::new();
    for seed in 0..12 {
        let week = std::thread::Builder::new()
            .name(format!("seed {seed}"))
            .spawn(move || Week::live_through(seed));
        seen.extend(week.unwrap().join().unwrap());
    }
    let expected = "answered, asked, cancelled, failed, failover, finished, full queue, interrupted, limited, opinion, \
                    overall budget, request, resumption, retry, schedule, sent back, task budget";
    assert_eq!(
        seen.into_iter().collect::<Vec<_>>().join(", "),
        expected,
        "what the weeks came across"
    );
}

impl Week {
    fn live_through(seed: u64) -> BTreeSet<String> {
        let mut week = Self {
            random: Rng::with_seed(seed),
            now: MORNING,
            office: Office::new(CONFIG),
            sources: Vec::new(),
            texts: Vec::new(),
            live: BTreeMap::new(),
            windows: BTreeMap::new(),
            seen: BTreeSet::new(),
        };
        let mut next_visit = MORNING;
        loop {
            if week.now == next_visit {
                week.operator_visits();
                next_visit += week.random.i64(60..600).minutes();
            }
            let (cards, wake) = week.settle();
            let is_settled = |card: &TaskStatus| {
                card.state >= State::Cancelled || task_of(&card.facts).schedule.is_some()
            };
            if cards.len() == TASKS && cards.iter().all(is_settled) {
                week.check_spend();
                return week.seen;
            }
            let stuck = cards.iter().find(|card| !is_settled(card));
            assert!(
                week.now < MORNING + (24 * 28).hours(),
                "after four weeks: {stuck:#?}"
            );

            let next = week
                .live
                .values()
                .map(|live| live.next_call)
                .chain(wake)
                .fold(next_visit, Timestamp::min);
            week.now = week.now.max(next - 1.second());
            assert!(
                week.look()
                    .1
                    .iter()
                    .all(|step| matches!(step, Step::WakeAt(_))),
                "the daemon overslept"
            );
            week.now = next;
            week.agents_work();
        }
    }

    fn look(&self) -> (Vec<TaskStatus>, Vec<Step>) {
        let board = self.office.assess(self.sources.clone(), self.now);
        let mut world = self.office.world(&board);
        for (&task, _) in self.live.iter().filter(|(_, live)| !live.is_abandoned) {
            let run = self.sources[task].in_progress().unwrap();
            let before = world
                .workspaces
                .insert(WorkspaceId::of_run(run), Workspace::Busy);
            assert_eq!(before, Some(Workspace::Idle), "two runs share a workspace");
            world
                .runs
                .insert(self.sources[task].id.clone(), Activity::Working);
        }
        let steps = decide(&world, self.now);
        (board.0, steps)
    }

    fn settle(&mut self) -> (Vec<TaskStatus>, Option<Timestamp>) {
        loop {
            let (cards, steps) = self.look();
            let wake = match steps.first() {
                None => None,
                Some(Step::WakeAt(time)) => Some(*time),
                Some(_) => {
                    steps.into_iter().for_each(|step| self.act(&cards, step));
                    continue;
                }
            };
            for card in cards.iter().filter(|card| card.state == State::Queued) {
                let agent = card.agent.as_ref().unwrap();
                let busy = self
                    .sources
                    .iter()
                    .filter_map(TaskFacts::in_progress)
                    .filter(|run| run.agent == *agent);
                let has_no_room =
                    busy.count() == self.office.config.agents[agent].value.parallel.get();
                assert!(
                    has_no_room || self.live.len() == 3 || card.facts.in_progress().is_some(),
                    "{card:#?} starves"
                );
            }
            assert!(
                cards
                    .iter()
                    .all(|card| card.reason.is_some() || card.state == State::Done)
            );
            for card in cards.iter().filter(|card| {
                card.state == State::Waiting && task_of(&card.facts).schedule.is_some()
            }) {
                assert!(
                    !card.reason.as_ref().unwrap().contains("task's budget"),
                    "{card:#?} will never run again"
                );
            }
            for (words, sight) in [
                ("queue is full", "full queue"),
                ("overall daily", "overall budget"),
            ] {
                let is_seen = cards
                    .iter()
                    .flat_map(|card| &card.reason)
                    .any(|reason| reason.contains(words));
                self.seen.extend(is_seen.then(|| sight.into()));
            }
            return (cards, wake);
        }
    }

    fn act(&mut self, cards: &[TaskStatus], step: Step) {
        let position = |id: TaskId| cards.iter().position(|card| card.facts.id == id).unwrap();
        match step {
            Step::Start {
                task,
                workspace:
                    WorkspaceId {
                        agent,
                        number: seat,
                    },
            } => {
                let card = position(task);
                let want = cards[card].pending_run.clone();
                let cause = want.as_ref().map_or(Cause::Opinion, |want| want.cause);
                let slot =
                    want.map_or_else(|| self.sources[card].runs().last()?.slot, |want| want.slot);
                self.check_start(cards, card, &agent, cause, slot);
                let run = begin(&mut self.sources[card], &agent, cause, self.now);
                (run.seat, run.slot) = (seat, slot);
                let live = Live {
                    next_call: self.now + 1.minute(),
                    calls_left: self.random.u32(1..8),
                    is_abandoned: false,
                };
                assert!(self.live.insert(card, live).is_none() && self.live.len() <= 3);
            }
            Step::Recover { task, .. } => {
                self.end(position(task), End::new(Outcome::Interrupted, "it died"))
            }
            Step::Stop { task, .. } => {
                self.end(position(task), End::new(Outcome::Cancelled, "it changed"))
            }
            Step::RecordLanding { task } => {
                let source = &mut self.sources[position(task)];
                Arc::make_mut(source.record.as_mut().unwrap()).landing = source.landing.clone();
            }
            Step::WakeAt(_) => {}
            step => panic!("{step:?}"),
        }
    }

    fn check_start(
        &mut self,
        cards: &[TaskStatus],
        card: usize,
        agent: &Name,
        cause: Cause,
        slot: Option<Timestamp>,
    ) {
        let (source, now) = (&self.sources[card], self.now);
        let task = task_of(source);
        let runs = || {
            self.sources
                .iter()
                .flat_map(|source| &source.record)
                .flat_map(|record| record.all_runs())
        };
        let theirs = || runs().filter(|run| run.agent == *agent);
        assert!(
            theirs().all(|run| run
                .end
                .as_ref()
                .is_none_or(|end| end.resets_at <= Some(now))),
            "{agent} is limited"
        );
        let today = self.office.config.timezone.day(now).0;
        let is_free = |run: &crate::model::records::Run| {
            run.ended(Outcome::Limited)
                .or(run.ended(Outcome::Interrupted))
                .is_some()
        };
        assert!(
            **agent != *"b"
                || theirs()
                    .filter(|run| run.started_at >= today && !is_free(run))
                    .count()
                    < 9
        );
        self.seen.insert(cause.to_string());
        if cause == Cause::Opinion {
            return assert_ne!(source.runs().last().unwrap().agent, *agent);
        }

        assert!(
            task.assignees
                .iter()
                .all(|named| **agent == *named.as_str())
        );
        assert!(task.not_before.is_none_or(|moment| moment.0 <= now) && slot <= Some(now));
        assert!(task.after.iter().all(|id| {
            cards
                .iter()
                .any(|card| card.facts.id == *id && card.state == State::Done)
        }));
        let same = source
            .runs()
            .iter()
            .filter(|run| run.key == task.key && run.slot == slot);
        let ends: Vec<&End> = same.filter_map(|run| run.end.as_ref()).collect();
        let count = |outcome| ends.iter().filter(|end| end.outcome == outcome).count();
        let is_final = |end: &&End| match end.outcome {
            Outcome::Finished => end.checks.is_empty(),
            Outcome::Failed => !end.is_transient,
            outcome => matches!(outcome, Outcome::Answered | Outcome::Asked),
        };
        assert!(
            !ends.iter().any(is_final)
                && count(Outcome::Failed) <= 2
                && count(Outcome::Finished) <= 2,
            "{source:#?} runs twice"
        );
        assert!(
            cause != Cause::Schedule
                || source
                    .work_so_far()
                    .is_none_or(|(_, end)| end.outcome != Outcome::Finished)
        );
        let in_review = cards
            .iter()
            .filter(|card| card.state == State::Review)
            .count();
        assert!(in_review < 4 || source.work.is_some() || task.mode == Mode::Answer);
        self.seen.extend(
            source
                .work_so_far()
                .filter(|(run, _)| run.agent != *agent)
                .map(|_| "failover".into()),
        );
    }

    fn agents_work(&mut self) {
        if self.random.u32(..150) == 0 {
            return self
                .live
                .values_mut()
                .for_each(|live| live.is_abandoned = true);
        }
        let due: Vec<usize> = self
            .live
            .iter()
            .filter(|(_, live)| live.next_call <= self.now)
            .map(|(task, _)| *task)
            .collect();
        // All are let through before any is counted, as requests that are in flight together are.
        let verdicts: Vec<_> = due
            .into_iter()
            .map(|task| (task, self.refusal(task)))
            .collect();
        for (task, refusal) in verdicts {
            match refusal {
                Some(end) => self.end(task, end),
                None => self.call(task),
            }
        }
    }

    fn refusal(&mut self, task: usize) -> Option<End> {
        let (source, Office { config, spend, .. }) = (&self.sources[task], &self.office);
        let run = source.in_progress().unwrap();
        let since = source.budget_began(task_of(source), run.slot, self.now);
        let allowance = Allowance::new(
            config,
            config.agents[&run.agent].value.budget,
            task_of(source).budget,
            since,
        );
        if let Some(spent) = allowance.check(spend, &run.account(&source.id), self.now) {
            return Some(End::new(
                if matches!(spent, Spent::Run(_)) {
                    Outcome::Failed
                } else {
                    Outcome::Limited
                },
                spent.to_string(),
            ));
        }
        let window = self.windows.entry(run.agent.clone()).or_default();
        if *window <= self.now && self.random.u32(..30) == 0 {
            *window = self.now + self.random.i64(5..300).minutes();
        }
        (*window > self.now).then(|| End {
            resets_at: Some(*window),
            ..End::new(Outcome::Limited, "a limit")
        })
    }

    fn call(&mut self, task: usize) {
        let source = &self.sources[task];
        let run = source.in_progress().unwrap();
        let usage = Usage {
            requests: 1,
            usd: Usd::from_dollars(self.random.f64() * DEAREST_CALL),
            ..Usage::default()
        };
        self.office.spend.revise(
            &run.account(&source.id),
            &Spend::line(self.now, "m"),
            Usage::default(),
            usage,
        );
        let live = self.live.get_mut(&task).unwrap();
        (live.calls_left, live.next_call) = (
            live.calls_left - 1,
            self.now + self.random.i64(1..4).minutes(),
        );
        if live.calls_left > 0 {
            return;
        }
        let check = Check {
            name: name("test"),
            passed: Some(false),
            output: String::new(),
            fails_on_trunk: false,
        };
        let end = match self.random.u32(..20) {
            0 => End::new(Outcome::Failed, "it timed out"),
            1..4 => End {
                is_transient: true,
                ..End::new(Outcome::Failed, "it crashed")
            },
            _ if run.cause == Cause::Opinion || task_of(source).mode == Mode::Answer => {
                End::new(Outcome::Answered, "")
            }
            4..6 => End::new(Outcome::Asked, ""),
            6..11 => End {
                checks: vec![check],
                ..End::new(Outcome::Finished, "")
            },
            _ => End::new(Outcome::Finished, ""),
        };
        self.end(task, end);
    }

    fn end(&mut self, task: usize, end: End) {
        self.live.remove(&task).unwrap();
        self.seen.insert(end.outcome.to_string());
        let source = &mut self.sources[task];
        let has_work = task_of(source).mode == Mode::Change
            && (end.outcome == Outcome::Finished || self.random.bool());
        finish(
            source,
            End {
                at: self.now,
                ..end
            },
            has_work,
        );
    }

    fn operator_visits(&mut self) {
        for (task, card) in self.look().0.into_iter().enumerate() {
            let reason = card.reason.unwrap_or_default();

            self.seen.extend(
                reason
                    .contains("the task's budget")
                    .then(|| "task budget".into()),
            );
            match (card.state, self.random.u32(..10)) {
                (State::Review, 2..) => {
                    let source = &mut self.sources[task];
                    let (run, (_, head)) = (source.runs().len(), source.work.take().unwrap());
                    source.landing = Some(Landing {
                        run,
                        head,
                        commit: head,
                        at: self.now,
                        brings: Vec::new(),
                        done: true,
                        previous: None,
                        unrecorded: None,
                    });
                }
                (State::Review, 1)
                | (State::Asking | State::Failed, _)
                | (State::Running, 0..4) => self.edit(task, ""),
                (State::Waiting, _) if card.is_stuck => self.edit(task, "status: cancelled"),
                _ => {}
            }
        }
        for task in self.sources.len()..TASKS.min(self.sources.len() + self.random.usize(..6)) {
            let options = [
                (3, format!("priority: p{}", self.random.u8(..4))),
                (4, format!("agent: {}", self.random.char('a'..='c'))),
                (5, "labels: [ops]".into()),
                (6, "mode: answer".into()),
                (8, "budget: 1".into()),
                (
                    8,
                    format!("not_before: {}", self.now + self.random.i64(0..30).hours()),
                ),
                (
                    if task > 2 { 4 } else { u32::MAX },
                    format!("after: t{}", self.random.usize(2..task.max(3))),
                ),
            ];
            let mut lines: Vec<String> = options
                .into_iter()
                .filter(|(odds, _)| self.random.u32(..*odds) == 0)
                .map(|(_, line)| line)
                .collect();
            lines.extend(
                ["daily", "0 */6 * * *"]
                    .get(task)
                    .map(|when| format!("schedule: {when}")),
            );
            lines.extend(
                (task == 1 && !lines.contains(&"budget: 1".into())).then(|| "budget: 1".into()),
            );
            self.texts.push(lines.join("\n"));
            self.sources.push(TaskFacts {
                arrived: Some(self.now),
                ..source(&format!("t{task}"), &self.texts[task], "work")
            });
        }
    }

    fn edit(&mut self, task: usize, line: &str) {
        let (front_matter, body) = (
            format!("{}\n{line}", self.texts[task]),
            format!("work, as of {}", self.now),
        );
        self.sources[task].task = source(&format!("t{task}"), &front_matter, &body).task;
    }

    /// Added up here, apart from the code that enforces them. Each may be passed by its calls in flight.
    fn check_spend(&self) {
        let mut totals = BTreeMap::<(String, u32, u32), f64>::new();
        let mut add = |what: String, limit, in_flight, usage: &Usage| {
            *totals.entry((what, limit, in_flight)).or_default() += usage.usd.dollars()
        };
        for source in &self.sources {
            for run in source.record.iter().flat_map(|record| record.all_runs()) {
                for ((at, _), usage) in self.office.spend.lines(&run.account(&source.id)) {
                    let day = self.office.config.timezone.at(*at).date();
                    add(format!("{} at {}", source.id, run.started_at), 2, 1, usage);
                    let round = task_of(source)
                        .schedule
                        .as_ref()
                        .map(|_| (run.slot, &run.key));
                    add(
                        format!("{} for {round:?}", source.id),
                        task_of(source).budget.map_or(6, |_| 1),
                        1,
                        usage,
                    );
                    add(day.to_string(), 12, 3, usage);
                    match &*run.agent {
                        "a" => add(format!("a on {day}"), 6, 2, usage),
                        "c" => add(format!("c on {day}"), 3, 1, usage),
                        _ => {}
                    }
                }
            }
        }
        for ((what, limit, in_flight), total) in totals {
            assert!(
                total <= f64::from(limit) + f64::from(in_flight) * DEAREST_CALL,
                "{what}: {total} of {limit}"
            );
        }
    }
}

fn task_of(source: &TaskFacts) -> &Task {
    source.task.as_ref().unwrap()
}
