//! Decides who gets which workspace.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ops::ControlFlow;

use jiff::Timestamp;

use super::{Step, Workspace, WorkspaceId, World};
use crate::model::config::Config;
use crate::model::names::{Name, TaskId};
use crate::model::records::Cause;
use crate::model::task::Priority;
use crate::model::task_facts::TaskFacts;
use crate::model::task_status::{State, TaskStatus};
use crate::planner::refusals;
use crate::store::lease::{Lease, Purpose};

/// Serves first the runs whose work is still in a workspace, then people, then second opinions,
/// and then the queue.
///
/// It starts one run at most if a start can change what may start next.
pub fn hand_out(world: &World<'_>, now: Timestamp) -> Vec<Step> {
    let mut allocator = Allocator {
        world,
        now,
        taken: BTreeSet::new(),
        places_in_use: busy_places(world),
        leased: BTreeSet::new(),
        steps: Vec::new(),
    };
    allocator.recover_abandoned_runs();
    // A workspace that a person merely holds does not count against `parallel`.
    let in_use = world.runs.len() + allocator.taken.len();
    let limit = world
        .config
        .parallel
        .map_or(usize::MAX, |limit| limit.get());

    if allocator.serve_leases().is_break() || world.only_by_hand || world.draining {
        return allocator.steps;
    }
    if allocator
        .serve_queue(limit.saturating_sub(in_use))
        .is_break()
    {
        return allocator.steps;
    }
    allocator.warm_up();
    allocator.steps
}

struct Allocator<'a> {
    world: &'a World<'a>,
    now: Timestamp,
    /// The workspaces that this decision has already given to a run.
    taken: BTreeSet<WorkspaceId>,
    /// An agent's `parallel` counts its runs in all projects together.
    places_in_use: HashSet<Place>,
    /// The workspaces that people hold.
    leased: BTreeSet<WorkspaceId>,
    steps: Vec<Step>,
}

/// One of an agent's `parallel` places: its name, and a workspace's number.
type Place = (Name, usize);

fn place_of(workspace: &WorkspaceId) -> Place {
    (workspace.agent.clone(), workspace.number)
}

fn busy_places(world: &World<'_>) -> HashSet<Place> {
    let mut places = HashSet::new();
    for (workspace, state) in &world.workspaces {
        if *state == Workspace::Busy {
            places.insert(place_of(workspace));
        }
    }
    places
}

/// How soon a free workspace could take a run. The soonest sorts first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Readiness {
    Idle,
    Opening,
    Closed,
}

impl Allocator<'_> {
    /// Returns `None` for a workspace that is closed and may be opened.
    fn state(&self, workspace: &WorkspaceId) -> Option<Workspace> {
        match self.world.workspaces.get(workspace) {
            Some(Workspace::Broken { until }) if *until <= self.now => None,
            state => state.copied(),
        }
    }

    /// Returns `false` if this decision has given it to a run already.
    fn take(&mut self, workspace: WorkspaceId) -> bool {
        self.places_in_use.insert(place_of(&workspace));
        self.taken.insert(workspace)
    }

    fn open(&mut self, workspace: WorkspaceId) {
        self.steps.push(Step::Open {
            workspace,
            restart: false,
        });
    }

    fn recover_abandoned_runs(&mut self) {
        for status in self.world.tasks {
            let task = &status.facts.id;
            let Some(run) = status.facts.in_progress() else {
                continue;
            };
            if self.world.runs.contains_key(task) {
                continue;
            }
            let workspace = WorkspaceId::of_run(run);
            if !self.take(workspace.clone()) {
                continue;
            }
            match self.state(&workspace) {
                None => self.steps.push(Step::Open {
                    workspace,
                    restart: true,
                }),
                Some(Workspace::Idle) => self.steps.push(Step::Recover {
                    task: task.clone(),
                    workspace,
                }),
                Some(_) => {}
            }
        }
    }

    /// Breaks once it has started a run.
    fn serve_leases(&mut self) -> ControlFlow<()> {
        for lease in self.world.leases {
            let workspace = WorkspaceId::of_lease(lease);
            if self.taken.contains(&workspace) || !self.leased.insert(workspace.clone()) {
                continue;
            }
            let Some(task) = leased_task(lease) else {
                continue;
            };
            let tasks = self.world.tasks;
            let status = tasks.iter().find(|status| status.facts.id == *task);
            if !status.is_some_and(|status| needs_run_by_hand(&status.facts, lease)) {
                continue;
            }
            match self.state(&workspace) {
                None => self.open(workspace),
                Some(Workspace::Idle) if self.is_login_in_use(&workspace) => {}
                Some(Workspace::Idle) => {
                    self.steps.push(Step::StartByHand {
                        task: task.clone(),
                        lease: lease.clone(),
                    });
                    return ControlFlow::Break(());
                }
                Some(_) => {}
            }
        }
        ControlFlow::Continue(())
    }

    /// Gives workspaces to at most `room` queued runs. Breaks at a start that must go alone.
    fn serve_queue(&mut self, mut room: usize) -> ControlFlow<()> {
        if room == 0 {
            return ControlFlow::Continue(());
        }
        // Each list is made once, so that a pass over many runs and many places stays short.
        let mut free_lists = HashMap::new();
        for run in queue(self.world) {
            if room == 0 {
                break;
            }
            let free = free_lists
                .entry((run.agent, run.project))
                .or_insert_with(|| self.free_workspaces(&run).into_iter());
            let Some((readiness, workspace)) = free.find(|(_, one)| !self.is_place_in_use(one))
            else {
                continue;
            };
            match readiness {
                Readiness::Idle => {
                    let task = run.task.clone();
                    let workspace = workspace.clone();
                    self.steps.push(Step::Start { task, workspace });
                    if counts_starts(self.world.config) {
                        return ControlFlow::Break(());
                    }
                }
                Readiness::Opening => {}
                Readiness::Closed => self.open(workspace.clone()),
            }
            self.take(workspace);
            room -= 1;
        }
        ControlFlow::Continue(())
    }

    /// The workspaces that could take the run if their places are free, the readiest first.
    fn free_workspaces(&self, run: &QueuedRun<'_>) -> Vec<(Readiness, WorkspaceId)> {
        let config = self.world.config;
        let count = config
            .agent(run.agent)
            .map_or(0, |agent| agent.parallel.get());
        if self.is_login_leased(run.agent) {
            return Vec::new();
        }
        let project = run.project.and_then(|name| config.project_id(name));
        let mut free = Vec::new();
        for number in 0..count {
            let workspace = WorkspaceId::new(run.agent, number).in_project(project.as_ref());
            if self.leased.contains(&workspace) {
                continue;
            }
            let readiness = match self.state(&workspace) {
                Some(Workspace::Idle) => Readiness::Idle,
                Some(Workspace::Opening) => Readiness::Opening,
                None => Readiness::Closed,
                Some(Workspace::Busy | Workspace::Broken { .. }) => continue,
            };
            free.push((readiness, workspace));
        }
        free.sort();
        free
    }

    fn is_place_in_use(&self, workspace: &WorkspaceId) -> bool {
        self.places_in_use.contains(&place_of(workspace))
    }

    /// Runs that have one login at the same time sign each other out.
    fn is_login_in_use(&self, workspace: &WorkspaceId) -> bool {
        self.world.config.has_login(&workspace.agent) && self.is_place_in_use(workspace)
    }

    /// Whether a person is signing the agent in or working with its login, in any workspace.
    fn is_login_leased(&self, agent: &Name) -> bool {
        let mut leases = self.world.leases.iter();
        self.world.config.has_login(agent)
            && leases.any(|lease| lease.agent == *agent && lease.purpose != Purpose::Look)
    }

    fn warm_up(&mut self) {
        for agent in &self.world.warm {
            let workspace = WorkspaceId::new(agent, 0);
            let is_wanted = self.taken.contains(&workspace) || self.leased.contains(&workspace);
            if !is_wanted && self.state(&workspace).is_none() {
                self.open(workspace);
            }
        }
    }
}

/// Whether a limit counts a run from its start, so that the tasks must then be assessed again.
fn counts_starts(config: &Config) -> bool {
    let mut agents = config.agents.values();
    let mut clients = config.clients.values();
    let mut projects = config.projects.values();
    config.review.queue.is_some()
        || config.budget.runs.is_some()
        || clients.any(|client| client.value.budget.runs.is_some())
        || projects.any(|project| project.value.budget.runs.is_some())
        || agents.any(|agent| agent.value.budget.runs.is_some())
}

/// The task that the holder of a lease wants to work on by hand.
fn leased_task(lease: &Lease) -> Option<&TaskId> {
    match &lease.purpose {
        Purpose::Work(session) => Some(&session.task),
        _ => None,
    }
}

fn needs_run_by_hand(facts: &TaskFacts, lease: &Lease) -> bool {
    let last_run = facts.runs().last();
    let has_had_its_run =
        last_run.is_some_and(|run| run.cause == Cause::ByHand && run.started_at >= lease.since);
    !has_had_its_run && facts.in_progress().is_none() && facts.task.is_ok()
}

struct QueuedRun<'a> {
    task: &'a TaskId,
    agent: &'a Name,
    project: Option<&'a Name>,
    rank: Rank,
}

/// The lowest goes first. The fields are compared in the order in which they are declared.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    is_not_an_opinion: bool,
    /// When it was last refused, if its provider has refused it so often that others should try.
    gives_way_since: Option<Timestamp>,
    priority: Option<Priority>,
    has_no_work_yet: bool,
    /// When it fell due, was begun or was committed.
    waiting_since: Option<Timestamp>,
}

impl Rank {
    fn of(status: &TaskStatus, agent_last_served: Option<Timestamp>) -> Self {
        let facts = &status.facts;
        let slot = status.pending_run.as_ref().and_then(|run| run.slot);
        let first_start = facts.runs().first().map(|run| run.started_at);
        Self {
            is_not_an_opinion: status.reviewer.is_none(),
            gives_way_since: refusals::gives_way_since(facts, agent_last_served),
            priority: facts.task.as_ref().ok().map(|task| task.priority),
            has_no_work_yet: facts.work.is_none(),
            waiting_since: slot.or(first_start).or(facts.arrived),
        }
    }
}

/// The runs and second opinions that only lack a workspace, in the order in which they get one.
fn queue<'a>(world: &World<'a>) -> Vec<QueuedRun<'a>> {
    let leased: HashSet<&TaskId> = world.leases.iter().filter_map(leased_task).collect();
    let last_served = refusals::last_served(world.tasks);
    let mut queue = Vec::new();
    for status in world.tasks {
        let agent = match (&status.reviewer, &status.agent) {
            (Some(reviewer), _) => reviewer,
            (None, Some(agent)) if status.state == State::Queued => agent,
            _ => continue,
        };
        let task = &status.facts.id;
        let is_running = status.facts.in_progress().is_some() || world.runs.contains_key(task);
        let project = status.facts.project.as_ref().map(|id| &id.name);
        let awaits_fetch = project.is_some_and(|name| !world.fresh_projects.contains(name));
        if !is_running && !awaits_fetch && !leased.contains(task) {
            let rank = Rank::of(status, last_served.get(agent).copied());
            queue.push(QueuedRun {
                task,
                agent,
                project,
                rank,
            });
        }
    }
    queue.sort_by_key(|run| run.rank);
    queue
}
