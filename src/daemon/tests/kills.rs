//! Daemons that are killed at seeded moments: at a fail point, or while they wait for their work.
//!
//! `./bootstrap.sh kills` runs it for longer. The seed fixes what is done, but not the order in
//! which git's processes end.

use std::collections::HashSet;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::pin::pin;
use std::task::Poll;

use anyhow::Result;
use tokio::task::JoinError;

use crate::base::fail_points::in_process::{Crash, crash_after};
use crate::daemon::harness::{Harness, setting};
use crate::model::progress::Stage;
use crate::model::task_status::State;
use crate::runtime::fake::Script;

const CONFIG: &str = "agents: {worker: {kind: command, command: [work], parallel: 2}}
retry: {times: 0}
targets: {staging: {}, production: {after: staging}}";

/// A new repo is made after so many kills, so that its history stays short.
const KILLS_IN_A_REPO: u64 = 250;
/// How often a person looks in, unless the daemon runs out of work first.
const KILLS_BETWEEN_VISITS: u64 = 10;
const MAX_OPEN_TASKS: usize = 3;

struct Story {
    lab: Harness,
    random: fastrand::Rng,
    tasks: usize,
}

impl Story {
    fn new(seed: u64) -> Self {
        let lab = Harness::new(CONFIG);
        lab.runtime.on_process(|process| {
            let id = process.task();
            let mut script = Script::default();
            for target in ["staging", "production"] {
                let plan =
                    format!("---\ntarget: {target}\n---\n# Plan\n\n```sh\n./{id} {target}\n```\n");
                script = script.write(&format!("plans/{id}-{target}.md"), &plan);
            }
            script
        });
        let story = Self {
            lab,
            random: fastrand::Rng::with_seed(seed),
            tasks: 0,
        };
        story.run_daemon(usize::MAX).unwrap().unwrap();
        story
    }

    /// Returns `None` if it was dropped at its wakeup of that number. Its tasks end with it.
    fn run_daemon(&self, mut wakeups: usize) -> Option<Result<()>> {
        let mut builder = tokio::runtime::Builder::new_current_thread();
        builder.enable_all().build().unwrap().block_on(async {
            let mut daemon = pin!(self.lab.run_once());
            let polling = std::future::poll_fn(|context| {
                if wakeups == 0 {
                    return Poll::Ready(None);
                }
                wakeups -= 1;
                daemon.as_mut().poll(context).map(Some)
            });
            let result = polling.await;
            crash_after(None);
            result
        })
    }

    /// Returns `false` if the daemon finished before its moment came.
    fn kill_a_daemon(&mut self) -> bool {
        let wakeups = self.random.usize(1..8);
        crash_after(Some(self.random.usize(..12)));
        let ended = catch_unwind(AssertUnwindSafe(|| self.run_daemon(wakeups)));
        crash_after(None);
        match ended {
            Ok(None) => true,
            Ok(Some(Ok(()))) => false,
            Ok(Some(Err(error))) => {
                let panic = error.downcast::<JoinError>().unwrap().into_panic();
                assert!(panic.is::<Crash>());
                true
            }
            Err(panic) if panic.is::<Crash>() => true,
            Err(panic) => resume_unwind(panic),
        }
    }

    /// Does what waits for a person. Returns how many tasks are still open.
    fn attend(&self) -> usize {
        let board = self.lab.board();
        let mut open = 0;
        for task in &board.tasks {
            let id = &task.facts.id;
            match task.state {
                State::Done => continue,
                State::Review => self.lab.approve(Some(id)),
                State::Failed => {
                    let runs = task.facts.runs().len();
                    self.lab
                        .commit_task(id, &format!("# Try again after run {runs}\n"));
                }
                _ => {}
            }
            open += 1;
        }
        open
    }

    fn add_tasks(&mut self, open: usize) {
        for _ in open..MAX_OPEN_TASKS {
            self.tasks += 1;
            self.lab
                .commit_task(&format!("job{}", self.tasks), "# Write two plans\n");
        }
    }

    /// Lets it all settle, and checks that each plan ran once, and in staging first.
    fn finish(&self) {
        for _ in 0..10 {
            self.run_daemon(usize::MAX).unwrap().unwrap();
            if self.attend() == 0 {
                break;
            }
        }
        let board = self.lab.board();
        for execution in &board.executions {
            assert_eq!(
                execution.progress.state,
                Stage::Succeeded,
                "{}",
                execution.entry.line
            );
        }
        assert_eq!(self.attend(), 0);

        let mut ran = HashSet::new();
        for started in self.lab.runtime.started_jobs() {
            let code = started.job.unwrap().steps[0].code.clone();
            let is_in_order = !code.contains("production")
                || ran.contains(&code.replace("production", "staging"));
            assert!(is_in_order, "{code} ran before staging");
            assert!(ran.insert(code.clone()), "{code} ran twice");
        }
        assert_eq!(ran.len(), 2 * self.tasks);
        self.lab.git(&["fsck", "--strict", "--no-dangling"]);
    }
}

#[test]
#[expect(
    clippy::print_stdout,
    reason = "the seed is how a failure is tried again"
)]
fn seeded_kills_repeat_no_plan_and_strand_no_task() {
    let mut kills_left = setting("FAKE_KILLS", 60);
    let mut seed = setting("FAKE_SEED", 1);
    while kills_left > 0 {
        let kills = kills_left.min(KILLS_IN_A_REPO);
        println!("{kills_left} kills to go; the next {kills} have the seed {seed}");
        let mut story = Story::new(seed);
        let mut killed = 0;
        while killed < kills {
            let was_killed = story.kill_a_daemon();
            killed += u64::from(was_killed);
            if !was_killed || killed % KILLS_BETWEEN_VISITS == 0 {
                let open = story.attend();
                story.add_tasks(open);
            }
        }
        story.finish();
        kills_left -= kills;
        seed += 1;
    }
}
