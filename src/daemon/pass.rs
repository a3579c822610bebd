//! One pass of the loop: it reads the board and acts until nothing is left to do now, and then
//! tells the world outside.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use jiff::Timestamp;

use super::integrations::PassContext;
use super::ledger_lease::LedgerLease;
use super::ownership::restore_ledger;
use super::schedule::Item;
use super::{Daemon, Event, Sweep, database_of, holds};
use crate::app::board::Board;
use crate::app::chat;
use crate::base::clock;
use crate::base::retry::RetryPolicy;
use crate::model::names::{Sha, TaskId};
use crate::model::task_status::{State, TaskStatus};
use crate::planner::decide::{Step, Workspace, WorkspaceId, World, decide};
use crate::store::mask::DAEMON_LOG;

/// A cause that fails every task, such as a full disk, must not keep one pass going through the
/// whole queue.
const MAX_FAILURES_IN_A_PASS: usize = 16;

/// A board on which there is nothing more to do in this pass.
struct FinalBoard {
    board: Board,
    read_at: Timestamp,
    /// When time alone will make more to do.
    wake_at: Option<Timestamp>,
}

impl Daemon {
    /// Returns when time alone will change the board. It fails only if the board cannot be read, or
    /// the daemon cannot announce itself in the ledger. Any other error is that of one item.
    pub(super) fn make_pass(&mut self) -> Result<Option<Timestamp>> {
        let now = clock::now();
        self.schedule.begin_pass(now);
        self.reading_time = Duration::ZERO;
        self.take_in_outside_changes(now)?;

        let last = self.act_until_nothing_is_left()?;
        let board = Arc::new(last.board);
        let now = last.read_at;
        self.launch_accepted_runs(now)?;
        self.remove_containers_of_plans(&board)?;
        self.forget_failures_without_work(&board);
        self.reconcile_tickets(&board, now);
        self.reconcile_probes(&board, now);

        let control = &self.control;
        self.schedule.attempt(Item::SpareLedger, now, || {
            self.tampering.check_here(control, now)?;
            control.ledger.keep_spare(&control.repo)
        });
        let context = PassContext {
            control,
            database: database_of(control)?,
            board: &board,
            secrets: &self.options.secrets,
            is_resident: self.is_resident(),
            now,
        };
        self.integrations
            .reconcile(&context, &mut self.schedule, &mut self.background);
        if !self.is_stopping && self.may_start_work() {
            self.schedule.reconcile(Item::Projects, now, || {
                self.projects.start_visits(&context, &mut self.background)
            });
        }
        // The containers may be a standby's by now.
        if !self.may_have_been_replaced() {
            self.close_idle_workspaces(now);
            self.sweep_if_due(&board, now);
        }
        Ok(last.wake_at)
    }

    /// Whether it may start anything that no person is waiting for at a terminal.
    pub(super) fn may_start_work(&self) -> bool {
        !self.options.only_by_hand && !self.is_draining && !self.may_have_been_replaced()
    }

    pub(super) fn may_have_been_replaced(&self) -> bool {
        let lease = &self.integrations.remote.lease;
        lease.has_run_out(&self.control.repo)
    }

    /// Whether the lease holds, and a standby that took over now would have this commit of the ledger.
    pub(super) fn is_owner_as_of(&self, commit: Sha) -> Result<bool> {
        let remote = &self.integrations.remote;
        Ok(!self.may_have_been_replaced() && remote.has_accepted(&self.control.repo, commit)?)
    }

    /// Until the remote has a plan's end, a standby could learn that only from the plan's container.
    fn remove_containers_of_plans(&mut self, board: &Board) -> Result<()> {
        if !self.executions.has_leftovers() {
            return Ok(());
        }
        if LedgerLease::is_in_use(&self.control.repo)
            && let Some(head) = self.control.ledger.head()
            && !self.is_owner_as_of(head)?
        {
            return Ok(());
        }
        self.executions
            .remove_leftovers(board, &mut self.background);
        Ok(())
    }

    /// Reads what the pass itself cannot change, and so need not read for each board.
    fn take_in_outside_changes(&mut self, now: Timestamp) -> Result<()> {
        let control = &self.control;
        let remote = &mut self.integrations.remote;
        restore_ledger(control)?;
        // During a fetch, the remote's refs are half old and half new.
        if !remote.is_busy() {
            self.schedule.attempt(Item::RemoteTampering, now, || {
                self.tampering
                    .check_remote(control, Some(&self.ownership.process), now)
            });
            remote.take_in_ledger(control)?;
            let mut failures = Vec::new();
            self.schedule.attempt(Item::FetchedBranches, now, || {
                failures = remote.take_in_branches(control)?;
                Ok(())
            });
            // A run must not start from a branch that lacks a person's commits.
            for (task, error) in failures {
                let item = Item::Task(task);
                if !self.schedule.is_held(&item) {
                    self.schedule.fail(item, error, now);
                }
            }
        }
        self.schedule.attempt(Item::LocalTampering, now, || {
            self.tampering.check_here(control, now)
        });
        self.options.secrets.refresh(&control.state_dir)?;
        let spent_in_chats = database_of(control)?.spend(chat::ACCOUNTS)?;
        control.spend.lock().catch_up(spent_in_chats);
        Ok(())
    }

    fn act_until_nothing_is_left(&mut self) -> Result<FinalBoard> {
        loop {
            let now = clock::now();
            let mut board = self.read_board(now)?;
            self.runs.offer_notes(&self.control.repo, &board)?;
            let mut steps = self.decide(&board, now)?;
            self.logger.log_changes(&board);

            let mut wake_at = None;
            if let Some(Step::WakeAt(time)) = steps.last() {
                wake_at = Some(*time);
                steps.pop();
            }
            steps.retain(|step| !self.is_held(step));
            let is_cut_short = !steps.is_empty()
                && self.schedule.failures_in_this_pass() >= MAX_FAILURES_IN_A_PASS;
            if is_cut_short {
                steps.clear();
                wake_at = Some(RetryPolicy::FAILING_PASS.next_try(1, now));
            }
            if steps.is_empty() {
                self.schedule.was_cut_short = is_cut_short;
                return Ok(FinalBoard {
                    board,
                    read_at: now,
                    wake_at,
                });
            }
            self.ownership.announce(&mut self.control)?;
            self.perform(steps, &mut board, now);
        }
    }

    /// Brings the ledger up to date with what this daemon knows, and reads the board.
    fn read_board(&mut self, now: Timestamp) -> Result<Board> {
        restore_ledger(&self.control)?;
        self.control.ledger.refresh(&self.control.repo)?;
        self.ownership.require(&self.control)?;
        self.schedule.attempt(Item::TamperingRecords, now, || {
            self.tampering
                .record(&mut self.control, &mut self.ownership)
        });
        self.runs
            .record_ends(&mut self.control, &mut self.schedule, now);

        if self.projects.has_unrecorded() {
            self.schedule.attempt(Item::ProjectRecords, now, || {
                self.ownership.announce(&mut self.control)?;
                self.projects.record(&mut self.control)
            });
        }
        let trunk = self.control.trunk_for_board()?;
        self.ownership
            .restart_journal_if_ledger_was_lost(&self.control, &trunk)?;
        let current_mask = self.options.secrets.mask(&trunk.approved.config);
        let mask = DAEMON_LOG.lock().update(current_mask);
        self.leases = self.control.state_dir.leases();
        self.workspaces
            .follow(&self.control, &trunk.approved, &self.leases);
        self.workspaces.follow_content(&self.control, &trunk)?;
        let holds = self.current_holds(&trunk.approved, now)?;
        let holds = mask.apply_to_record(&holds)?;
        self.schedule.attempt(Item::Holds, now, || {
            self.ownership.record_holds(&mut self.control, &holds)
        });

        let began = Instant::now();
        let board = self.control.board_with(trunk, &holds, now)?;
        self.reading_time += began.elapsed();
        Ok(board)
    }

    fn decide(&mut self, board: &Board, now: Timestamp) -> Result<Vec<Step>> {
        self.workspaces.locate(&self.control, board);
        self.failed_rebases
            .retain(|_, trunk| *trunk == board.trunk.head);
        self.executions.forget_failures_of_settled(board);

        let config = &board.trunk.approved.config;
        let mut warm = Vec::new();
        if !self.options.once {
            warm = holds::agents_with_their_keys(config, &self.options.secrets);
        }
        // A pod is made only for work. One that fails holds that work, so it is tried until it opens.
        warm.retain(|agent| !config.is_on_cluster(agent) || self.workspaces.is_failing(agent));
        let runs = self.runs.activities();
        let mut workspaces = self.workspaces.states();
        // A task that is held must not take another's turn. One that is running can still be stopped.
        let mut held = self.schedule.held_tasks();
        if self.options.once && self.schedule.was_cut_short {
            // Their retries could use up every pass, and the rest would never get their try.
            held.extend(self.schedule.tasks_that_keep_failing());
        }
        held.retain(|task| !runs.contains_key(task));
        let tasks = leave_out(&held, board, &mut workspaces);
        let remote = &self.integrations.remote;
        let world = World {
            config,
            tasks: &tasks,
            agents: &board.agents,
            executions: &board.executions,
            workspaces,
            leases: &self.leases,
            only_by_hand: self.options.only_by_hand,
            draining: self.is_draining,
            warm,
            runs,
            executing: self.executions.phases(&self.control, board, remote)?,
            failed_rebases: self.failed_rebases.keys().cloned().collect(),
            fresh_projects: self.projects.fresh(config, now),
            stopping: self.is_stopping,
        };
        Ok(decide(&world, now))
    }

    /// A task or an execution whose retry was due and got no step has either nothing left to do, or
    /// is waiting for its container.
    fn forget_failures_without_work(&mut self, board: &Board) {
        self.schedule.forget_failures_unless(|item| match item {
            Item::Task(id) => board.in_memory(id).is_some_and(|task| {
                matches!(task.state, State::Queued | State::Running) || task.reviewer.is_some()
            }),
            Item::Execution(key) => self.executions.is_active(key),
            _ => true,
        });
    }

    /// A daemon that is about to exit closes them all.
    fn close_idle_workspaces(&mut self, now: Timestamp) {
        let closes_all = self.is_stopping || (self.options.once && self.background.is_empty());
        let workspaces = &mut self.workspaces;
        let state_dir = &self.control.state_dir;
        let next_due = workspaces.close_idle(
            state_dir,
            &self.leases,
            closes_all,
            &mut self.background,
            now,
        );
        self.schedule.succeed(Item::IdleWorkspaces, next_due);
    }

    fn sweep_if_due(&mut self, board: &Board, now: Timestamp) {
        // With no other work going on, no image can be removed between its build and its use.
        let is_idle = self.is_resident() && self.background.is_empty();
        if !is_idle || self.schedule.has_timer(&Item::Sweep) {
            return;
        }
        match Sweep::plan(&self.control, board, now) {
            Ok(sweep) => {
                let sweeping = sweep.perform_and_log(self.engines.clone());
                self.background
                    .spawn(async move { Event::Sweep(sweeping.await) });
            }
            Err(error) => self.schedule.fail(Item::Sweep, error, now),
        }
    }
}

/// Returns the board's other tasks. The workspace of an open run that is left out may still have
/// its work, so it counts as busy.
fn leave_out<'a>(
    held: &HashSet<TaskId>,
    board: &'a Board,
    workspaces: &mut BTreeMap<WorkspaceId, Workspace>,
) -> Cow<'a, [TaskStatus]> {
    if held.is_empty() {
        return Cow::Borrowed(&board.tasks);
    }
    let mut others = Vec::new();
    for task in &board.tasks {
        if !held.contains(&task.facts.id) {
            others.push(task.clone());
        } else if let Some(run) = task.facts.in_progress() {
            workspaces.insert(WorkspaceId::of_run(run), Workspace::Busy);
        }
    }
    Cow::Owned(others)
}
