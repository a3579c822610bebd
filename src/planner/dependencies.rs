//! What `after` means: which task each id names, and which tasks wait for each other in a cycle.

use std::collections::HashMap;
use std::sync::Arc;

use crate::model::names::TaskId;
use crate::model::reasons::Cycle;
use crate::model::task_status::TaskStatus;

/// The tasks that are being assessed, and what each comes after.
pub struct Graph {
    /// Where each task is in the list. It is empty if no task has an `after`.
    positions: HashMap<TaskId, usize>,
}

impl Graph {
    /// Indexes the tasks, and fills in the `after` of each.
    pub fn link(tasks: &mut [TaskStatus]) -> Self {
        let mut graph = Self {
            positions: HashMap::new(),
        };
        if tasks.iter().all(|task| written_after(task).is_empty()) {
            return graph;
        }
        for (position, task) in tasks.iter().enumerate() {
            graph.positions.insert(task.facts.id.clone(), position);
        }
        for task in tasks {
            let written = written_after(task).iter();
            let resolved = written.map(|id| graph.resolve(&task.facts.id, id));
            task.after = resolved.collect();
        }
        graph
    }

    /// Where the task with this id is in the list that was linked.
    pub fn position(&self, id: &TaskId) -> Option<usize> {
        self.positions.get(id).copied()
    }

    fn resolve(&self, dependent: &TaskId, id: &TaskId) -> TaskId {
        if !self.positions.contains_key(id)
            && let Some(renamed) = renamed(dependent, id)
            && let Some((known, _)) = self.positions.get_key_value(renamed.as_str())
        {
            return known.clone();
        }
        id.clone()
    }

    /// Finds cycles by depth-first search, and returns them by the positions of their members.
    ///
    /// Only tasks that are yet to run count, because only those can keep another waiting for ever.
    pub fn cycles(&self, tasks: &[TaskStatus]) -> HashMap<usize, Arc<Cycle>> {
        let can_wait = |position: usize| {
            let task = &tasks[position];
            !task.after.is_empty() && task.pending_run.is_some()
        };
        let mut search = CycleSearch {
            tasks,
            visits: vec![Visit::NotYet; tasks.len()],
            path: Vec::new(),
            depths_without_cycle: Vec::new(),
            cycles: HashMap::new(),
        };
        for start in 0..tasks.len() {
            if !can_wait(start) || search.visits[start] != Visit::NotYet {
                continue;
            }
            search.enter(start);
            while let Some(step) = search.path.last_mut() {
                let Some(id) = step.remaining.next() else {
                    search.leave();
                    continue;
                };
                let Some(next) = self.position(id).filter(|next| can_wait(*next)) else {
                    continue;
                };
                match search.visits[next] {
                    Visit::NotYet => search.enter(next),
                    Visit::OnPath { depth } => search.record_cycle(depth),
                    Visit::Finished => {}
                }
            }
        }
        search.cycles
    }
}

fn written_after(status: &TaskStatus) -> &[TaskId] {
    match &status.facts.task {
        Ok(task) => &task.after,
        Err(_) => &[],
    }
}

/// The search keeps its own stack, because a chain of tasks can be deeper than the thread's.
struct CycleSearch<'a> {
    tasks: &'a [TaskStatus],
    visits: Vec<Visit>,
    path: Vec<PathStep<'a>>,
    /// The depths on the path whose task has no cycle yet. With it, each task is marked only once.
    depths_without_cycle: Vec<usize>,
    cycles: HashMap<usize, Arc<Cycle>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Visit {
    NotYet,
    OnPath { depth: usize },
    Finished,
}

struct PathStep<'a> {
    position: usize,
    /// The task's dependencies that are yet to be followed.
    remaining: std::slice::Iter<'a, TaskId>,
}

impl CycleSearch<'_> {
    fn enter(&mut self, position: usize) {
        let depth = self.path.len();
        self.visits[position] = Visit::OnPath { depth };
        self.depths_without_cycle.push(depth);
        self.path.push(PathStep {
            position,
            remaining: self.tasks[position].after.iter(),
        });
    }

    fn leave(&mut self) {
        if let Some(step) = self.path.pop() {
            self.visits[step.position] = Visit::Finished;
            let left = self.path.len();
            self.depths_without_cycle.pop_if(|depth| *depth == left);
        }
    }

    /// Records that the path from `start` onwards leads back to `start`.
    fn record_cycle(&mut self, start: usize) {
        let members = self.path[start..].iter();
        let ids = members.map(|step| &self.tasks[step.position].facts.id);
        let cycle = Arc::new(Cycle::new(ids));
        while let Some(depth) = self.depths_without_cycle.pop_if(|depth| *depth >= start) {
            self.cycles.insert(self.path[depth].position, cycle.clone());
        }
    }
}

/// The other id that an entry of `after` may mean.
///
/// On a Backlog.md board whose prefix has changed, `back-7` may still depend on `task-3`, or just
/// on `3`. Both then mean `back-3`.
pub fn renamed(dependent: &TaskId, id: &TaskId) -> Option<String> {
    let number = id.strip_prefix("task-").unwrap_or(id);
    let (prefix, own_number) = dependent.rsplit_once('-')?;
    if !is_task_number(number) || !is_task_number(own_number) {
        return None;
    }
    Some(format!("{prefix}-{number}"))
}

/// Backlog.md numbers its subtasks with dots, as in `3.1`.
fn is_task_number(text: &str) -> bool {
    text.bytes()
        .all(|byte| byte.is_ascii_digit() || byte == b'.')
}
