//! Makes a board: reads the open tasks, finds out what git says of each, and has them assessed.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use anyhow::Result;
use jiff::Timestamp;

use super::arrivals::{Arrivals, DatedTasks};
use super::executions::PlanChanges;
use super::landings::Landings;
use super::namesakes::Namesakes;
use super::projects::{ProjectReadings, hold_undelivered};
use super::unrecorded::UnrecordedWork;
use super::{Board, Execution, Trunk, executions, lost_approvals};
use crate::app::briefing::{reading, skills};
use crate::app::control_repo::ControlRepo;
use crate::app::index::{Inputs, WorkingSet};
use crate::app::spending::start_of_budget_periods;
use crate::app::tickets::open_tickets;
use crate::git::{Repo, ledger};
use crate::model::calendar::TimeRange;
use crate::model::names::{Name, TaskId, slug};
use crate::model::reasons::HoldReason;
use crate::model::records::Holds;
use crate::model::task_facts::TaskFacts;
use crate::planner::assess::{Conditions, assess};
use crate::store::lease::Purpose;

const FOLDER_ANSWERS_NOTE: &str = "folder answers";

/// What one board has found out and the next can reuse.
#[derive(Default)]
pub struct BoardCaches {
    arrivals: Arrivals,
    landings: Landings,
    namesakes: Namesakes,
    plan_changes: PlanChanges,
    project_readings: ProjectReadings,
    unrecorded: UnrecordedWork,
}

impl ControlRepo {
    /// The board as any reader sees it.
    pub fn board(&mut self, now: Timestamp) -> Result<Board> {
        let trunk = self.trunk_for_board()?;
        self.board_of(trunk, now)
    }

    fn board_of(&mut self, trunk: Trunk, now: Timestamp) -> Result<Board> {
        self.ledger.refresh(&self.repo)?;
        // The daemon has added to the meter since the last board. Whoever shares the old totals
        // keeps them.
        self.spend = Arc::default();
        let mut holds = self.ledger.daemon.holds.clone();
        if let Some(database) = self.own_database()? {
            holds.pauses = database.pauses()?;
        }
        self.board_with(trunk, &holds, now)
    }

    /// As [`Self::board`], for a command that shows it and signs, writes and runs nothing. What it
    /// needs of large folders comes from the index.
    pub fn board_to_show(&mut self, now: Timestamp) -> Result<Board> {
        // The approvals are verified first, from git alone.
        let trunk = self.trunk_for_board()?;
        let known = self.index.note(FOLDER_ANSWERS_NOTE).unwrap_or_default();
        self.repo.start_using_answers(known);
        let board = self.board_of(trunk, now);
        if let Some(answers) = self.repo.stop_using_answers() {
            self.index.set_note(FOLDER_ANSWERS_NOTE, &answers);
        }
        board
    }

    /// The board with what the daemon knows at this moment. The ledger must be fresh.
    pub fn board_with(&mut self, trunk: Trunk, holds: &Holds, now: Timestamp) -> Result<Board> {
        let mut plan_changes = std::mem::take(&mut self.caches.plan_changes);
        let mut executions = executions::load(self, &trunk, holds, &mut plan_changes, now)?;
        self.caches.plan_changes = plan_changes;
        let set = self.gather_tasks(&trunk, &executions, now)?;
        hold_undelivered(self, &mut executions, &set.tasks)?;
        let unready_projects = self.unready_projects(&trunk, set.tasks.iter())?;
        let config = &trunk.approved.config;
        self.read_spend_for(&set, start_of_budget_periods(&config.timezone, now))?;

        let unready_agents = self.unready_agents(&trunk)?;
        let checkouts = self.repo.checkouts()?.into_iter();
        let completed = completed_ids(&self.repo, &trunk, &set.tasks)?;
        let upstream = self.repo.upstream.as_ref();
        let totals = &set.archive.totals;
        let today = config.timezone.day(now);
        let spend = self.spend.lock();
        let conditions = Conditions {
            config,
            now,
            halt: trunk.halt.as_ref(),
            holds,
            spend: &spend,
            unready_agents,
            unready_projects,
            agents_in_preparation: self.state_dir.agents_in_preparation(),
            checkouts: checkouts.map(|(branch, _)| branch).collect(),
            blocked_branches: self.repo.blocked_task_branches(),
            completed,
            is_remote: upstream.is_some_and(|upstream| upstream.is_everything),
            other_runs_today: runs_during(&totals.recent_runs, today),
            other_project_runs_today: runs_during(&totals.recent_project_runs, today),
        };
        let assessment = assess(set.tasks, &conditions);
        drop(spend);

        let lost_executions = lost_approvals::executions(&self.ledger, &self.chain);
        let mut board = Board {
            tasks: assessment.tasks,
            archive: set.archive,
            agents: assessment.agents,
            budgets: assessment.budgets,
            executions,
            lost_deploys: lost_approvals::deploys(&self.repo, &lost_executions, now)?,
            lost_executions,
            target_records: self.ledger.targets.clone(),
            tampering: self.ledger.tampering.values().cloned().collect(),
            tickets: Vec::new(),
            holds: holds.clone(),
            client_view: None,
            trunk,
        };
        board.tickets = open_tickets(&board, &self.ledger.tickets)?;
        self.ledger.retain_tasks(|id| board.in_memory(id).is_some());
        if let Some(database) = &self.database {
            let requests = database.open_requests()?.into_iter();
            let waiting: Vec<_> = requests.map(|open| open.request).collect();
            board.hold_cancelled(&self.repo, &waiting);
        }
        Ok(board)
    }

    fn gather_tasks(
        &mut self,
        trunk: &Trunk,
        executions: &[Execution],
        now: Timestamp,
    ) -> Result<WorkingSet> {
        let repo = &self.repo;
        let inputs = Inputs {
            repo,
            chain: &self.chain,
            trunk,
            ledger: &self.ledger,
            now,
        };
        let wanted = self.tasks_wanted_by_hand();
        let mut set = self.index.working_set(inputs, &wanted)?;

        let caches = &mut self.caches;
        caches.unrecorded.fill_in(inputs, &mut set)?;
        caches.namesakes.separate(repo, trunk, &mut set)?;
        let mut tracer = caches
            .landings
            .tracer(repo, &self.chain, trunk, executions, now);
        for facts in &mut set.tasks {
            // A task that reuses an id has only now been parted from the old record.
            if facts.is_unrecorded_namesake {
                facts.find_project(&trunk.approved.config);
            }
            tracer.trace(facts)?;
        }
        let dated = if self.is_daemon {
            DatedTasks::All
        } else {
            DatedTasks::Scheduled
        };
        caches.arrivals.fill_in(repo, trunk, &mut set, dated)?;
        Ok(set)
    }

    /// A person may go on with a task that is finished, and the daemon must then have it at hand.
    fn tasks_wanted_by_hand(&self) -> Vec<TaskId> {
        let mut ids = Vec::new();
        for lease in self.state_dir.leases() {
            if let Purpose::Work(session) = lease.purpose {
                ids.push(session.task);
            }
        }
        ids
    }

    /// The projects of these tasks that the repo is not ready for, each with the cause.
    pub fn unready_projects<'a>(
        &mut self,
        trunk: &Trunk,
        tasks: impl Iterator<Item = &'a TaskFacts>,
    ) -> Result<HashMap<Name, HoldReason>> {
        let readings = &mut self.caches.project_readings;
        readings.unready(&self.repo, &self.chain, trunk, tasks)
    }

    /// The agents whose runs the repo is not ready for, each with the cause.
    pub fn unready_agents(&mut self, trunk: &Trunk) -> Result<HashMap<Name, HoldReason>> {
        let repo = &self.repo;
        let config = &trunk.approved.config;
        let key = format!("{} {}", trunk.approved.commit, trunk.tree);
        let unfetched = self.index.remember("unfetched", &key, || {
            repo.external_refusal(trunk.tree, trunk.approved.tree, config)
        })?;
        let key = format!("{key} {}", trunk.name);
        let mut missing_readings = self
            .index
            .remember("missing reading", &key, || missing_readings(repo, trunk))?;
        let mut causes = HashMap::new();
        for agent in config.agents.keys() {
            let missing_reading = missing_readings.remove(agent);
            let missing_skill = skills::find(repo, trunk.approved.tree, config, agent)?.err();
            let cause = missing_reading
                .map(HoldReason::MissingReading)
                .or(missing_skill.map(HoldReason::MissingSkill))
                .or_else(|| unfetched.clone().map(HoldReason::UnfetchedPaths))
                .or_else(|| branch_in_the_way(repo, agent).map(HoldReason::BranchInTheWay));
            if let Some(cause) = cause {
                causes.insert(agent.clone(), cause);
            }
        }
        Ok(causes)
    }
}

/// The agents whose required reading cannot be gathered, each with the cause.
fn missing_readings(repo: &Repo, trunk: &Trunk) -> Result<HashMap<Name, String>> {
    let mut causes = HashMap::new();
    for agent in trunk.approved.config.agents.keys() {
        if let Err(cause) = reading::gather(repo, trunk.reading_source(), agent)? {
            causes.insert(agent.clone(), cause);
        }
    }
    Ok(causes)
}

fn branch_in_the_way(repo: &Repo, agent: &Name) -> Option<String> {
    let folders = [ledger::FOLDER, "agent", &format!("agent/{agent}")];
    folders
        .iter()
        .find_map(|folder| repo.branch_in_the_way(folder))
}

/// Backlog.md files finished tasks away in `completed/`, beside its `tasks/`, as `ID - Title.md`.
///
/// That folder grows with the history, so it is read only if some `after` names no task.
fn completed_ids(repo: &Repo, trunk: &Trunk, tasks: &[TaskFacts]) -> Result<HashSet<String>> {
    let is_on_trunk = |id: &TaskId| match tasks.binary_search_by(|facts| facts.id.cmp(id)) {
        Ok(position) => tasks[position].path.is_some(),
        Err(_) => false,
    };
    let valid_tasks = tasks.iter().filter_map(|facts| facts.task.as_ref().ok());
    let mut ids = HashSet::new();
    if valid_tasks.flat_map(|task| &task.after).all(is_on_trunk) {
        return Ok(ids);
    }
    for folder in trunk.approved.config.tasks.iter() {
        let Some(parent) = folder.0.strip_suffix("/tasks") else {
            continue;
        };
        for file in repo.files(trunk.tree, &format!("{parent}/completed"))? {
            if let Some((id, _title)) = file.path.stem().split_once(" - ") {
                ids.insert(slug(id));
            }
        }
    }
    Ok(ids)
}

/// How many runs of archived tasks started in this period, for each agent or each project.
fn runs_during<'a, Key: Ord + Clone + 'a>(
    recent_runs: impl IntoIterator<Item = (&'a Key, &'a BTreeMap<Timestamp, u64>)>,
    period: TimeRange,
) -> BTreeMap<Key, u32> {
    let mut counts = BTreeMap::new();
    for (key, quarters) in recent_runs {
        let in_period = quarters.range(period.start..period.end);
        let count: u64 = in_period.map(|(_, runs)| runs).sum();
        counts.insert(key.clone(), count as u32);
    }
    counts
}
