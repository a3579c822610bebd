//! When each task that has yet to run was committed. That orders the queue and starts a schedule.

use std::collections::HashMap;

use anyhow::Result;
use jiff::Timestamp;

use super::Trunk;
use crate::app::index::WorkingSet;
use crate::git::Repo;
use crate::model::names::{RepoPath, Sha};
use crate::model::task::Status;
use crate::model::task_facts::TaskFacts;

/// It remembers each time for as long as the task waits, since finding one walks trunk.
#[derive(Default)]
pub struct Arrivals {
    known: HashMap<RepoPath, Arrival>,
}

#[derive(Clone, Copy)]
struct Arrival {
    blob: Sha,
    at: Timestamp,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum DatedTasks {
    Scheduled,
    /// Only the daemon needs the order of the queue.
    All,
}

impl Arrivals {
    /// Fills in each task's `arrived`.
    pub fn fill_in(
        &mut self,
        repo: &Repo,
        trunk: &Trunk,
        set: &mut WorkingSet,
        which: DatedTasks,
    ) -> Result<()> {
        let mut known_before = std::mem::take(&mut self.known);
        let mut unknown = HashMap::new();
        for facts in set.tasks.iter().filter(|facts| needs_date(facts, which)) {
            let Some(file) = set.files.get(&facts.id) else {
                continue;
            };
            match known_before.remove(&file.path) {
                Some(arrival) if arrival.blob == file.blob => {
                    self.known.insert(file.path.clone(), arrival);
                }
                _ => {
                    unknown.insert(file.path.clone(), file.blob);
                }
            }
        }
        if !unknown.is_empty() {
            let files = unknown.clone().into_iter().collect();
            for (path, at) in repo.arrivals(trunk.head, files)? {
                let blob = unknown[&path];
                self.known.insert(path, Arrival { blob, at });
            }
        }
        for facts in &mut set.tasks {
            let arrival = facts.path.as_ref().and_then(|path| self.known.get(path));
            facts.arrived = arrival.map(|arrival| arrival.at);
        }
        Ok(())
    }
}

fn needs_date(facts: &TaskFacts, which: DatedTasks) -> bool {
    let Ok(task) = &facts.task else {
        return false;
    };
    let is_wanted = which == DatedTasks::All || task.schedule.is_some();
    is_wanted && task.status == Status::Open && facts.runs().is_empty()
}
