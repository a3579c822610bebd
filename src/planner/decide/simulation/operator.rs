//! The simulated person, who merges, edits, cancels and adds tasks.

use jiff::ToSpan;

use super::{Simulation, TASK_COUNT};
use crate::model::records::Landing;
use crate::model::task_status::State;
use crate::planner::decide::fixture;

/// The first tasks repeat, on these schedules. No task comes after them.
const SCHEDULES: [&str; 2] = ["daily", "0 */6 * * *"];
/// This one of them always has a budget that a slot can spend.
const REPEATS_ON_A_BUDGET: usize = 1;

impl Simulation {
    pub(super) fn operator_visits(&mut self) {
        for (task, status) in self.decide().statuses.into_iter().enumerate() {
            let die = self.random.u32(..10);
            match status.state {
                State::Review if die >= 2 => self.merge(task),
                State::Review if die == 1 => self.edit(task, ""),
                State::Asking | State::Failed => self.edit(task, ""),
                State::Running if die < 4 => self.edit(task, ""),
                State::Waiting if status.is_stuck() => self.edit(task, "status: cancelled"),
                _ => {}
            }
        }
        let new_count = TASK_COUNT.min(self.tasks.len() + self.random.usize(..6));
        while self.tasks.len() < new_count {
            self.add_task();
        }
    }

    fn merge(&mut self, task: usize) {
        let facts = &mut self.tasks[task];
        let head = facts.work.take().unwrap().head;
        facts.landing = Some(Landing {
            run: facts.runs().len(),
            head,
            commit: head,
            at: self.now,
            brings: Vec::new(),
            done: true,
            previous: None,
            unrecorded: None,
        });
    }

    /// Gives the task a new body, and adds a line to its first front matter.
    fn edit(&mut self, task: usize, line: &str) {
        let front_matter = format!("{}\n{line}", self.front_matters[task]);
        let body = format!("work, as of {}", self.now);
        self.tasks[task].task = fixture::task(&format!("t{task}"), &front_matter, &body).task;
    }

    fn add_task(&mut self) {
        let task = self.tasks.len();
        let front_matter = self.random_front_matter(task);
        let mut facts = fixture::task(&format!("t{task}"), &front_matter, "work");
        facts.arrived = Some(self.now);
        self.tasks.push(facts);
        self.front_matters.push(front_matter);
    }

    fn random_front_matter(&mut self, task: usize) -> String {
        let mut lines = Vec::new();
        if self.one_in(3) {
            lines.push(format!("priority: p{}", self.random.u8(..4)));
        }
        if self.one_in(4) {
            lines.push(format!("agent: {}", self.random.char('a'..='c')));
        }
        if self.one_in(5) {
            lines.push("labels: [ops]".into());
        }
        if self.one_in(6) {
            lines.push("mode: answer".into());
        }
        if self.one_in(8) || task == REPEATS_ON_A_BUDGET {
            lines.push("budget: 1".into());
        }
        if self.one_in(8) {
            let time = self.now + self.random.i64(0..30).hours();
            lines.push(format!("not_before: {time}"));
        }
        if task > SCHEDULES.len() && self.one_in(4) {
            let earlier = self.random.usize(SCHEDULES.len()..task);
            lines.push(format!("after: t{earlier}"));
        }
        if let Some(schedule) = SCHEDULES.get(task) {
            lines.push(format!("schedule: {schedule}"));
        }
        lines.join("\n")
    }
}
