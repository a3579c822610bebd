//! Whose turn it is on each target.
//!
//! A target runs one execution at a time, in the order of approval, and a failure holds it until a
//! later approval reruns or skips what failed. The cost is linear in the queue for each target.

mod assign;

use std::collections::HashMap;

pub use self::assign::give_turns;
use crate::model::names::{Name, Sha};
use crate::model::progress::Stage;

/// One `Runs:` line of one approval. In a queue, the lines of one approval are side by side.
#[derive(Debug, Clone, Copy)]
struct QueueEntry<'a> {
    approval: Sha,
    line: &'a str,
    /// It is a plan, and not a target's `on_change`.
    is_plan: bool,
    /// `None` if the line cannot be read. It then holds every target.
    target: Option<&'a Name>,
    stage: Stage,
    /// A later approval skips it.
    is_dropped: bool,
}

impl QueueEntry<'_> {
    fn is_open_failure(&self) -> bool {
        matches!(self.stage, Stage::Failed | Stage::Unknown) && !self.is_dropped
    }

    fn concerns(&self, target: Option<&Name>) -> bool {
        self.target.is_none() || self.target == target
    }
}

/// When a pending execution may start. The numbers are positions in the queue.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Turn {
    Now,
    /// That one is running, or starts first.
    After(usize),
    /// That one has failed.
    HeldBy(usize),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
struct Placement {
    /// `None` unless it is pending.
    turn: Option<Turn>,
    /// It has failed, and a later approval runs its line again.
    is_rerun_later: bool,
}

/// The placement of each entry, in the queue's order.
fn place(entries: &[QueueEntry<'_>]) -> Vec<Placement> {
    let queue = Queue::new(entries);
    let mut fronts = HashMap::new();
    let mut placements = Vec::new();
    for (position, entry) in entries.iter().enumerate() {
        let mut turn = None;
        if entry.stage == Stage::Pending {
            let front = fronts
                .entry(entry.target)
                .or_insert_with(|| queue.front(entry.target));
            turn = front.map(|front| match entries[front].stage {
                _ if front == position => Turn::Now,
                Stage::Pending | Stage::Running => Turn::After(front),
                _ => Turn::HeldBy(front),
            });
        }
        let is_rerun_later = queue.reruns[position].is_some();
        placements.push(Placement {
            turn,
            is_rerun_later,
        });
    }
    placements
}

struct Queue<'a> {
    entries: &'a [QueueEntry<'a>],
    /// For each failure, the position of the entry that runs its line again.
    reruns: Vec<Option<usize>>,
    /// For each entry, the position of the first entry of its approval.
    approval_starts: Vec<usize>,
}

/// An entry that a target cannot get past.
#[derive(Clone, Copy)]
struct Obstacle {
    position: usize,
    /// The entry that must be settled first. It is another one for a failure that is being rerun.
    waits_for: usize,
}

impl<'a> Queue<'a> {
    fn new(entries: &'a [QueueEntry<'a>]) -> Self {
        let mut reruns = vec![None; entries.len()];
        let mut next_of_line = HashMap::new();
        for (position, entry) in entries.iter().enumerate().rev() {
            if entry.is_open_failure() {
                reruns[position] = next_of_line.get(entry.line).copied();
            }
            if entry.stage != Stage::Skipped {
                next_of_line.insert(entry.line, position);
            }
        }

        let mut approval_starts = Vec::new();
        for lines in entries.chunk_by(|one, next| one.approval == next.approval) {
            let start = approval_starts.len();
            approval_starts.resize(start + lines.len(), start);
        }
        Self {
            entries,
            reruns,
            approval_starts,
        }
    }

    /// The entry that a target is running, should start next, or is held by.
    fn front(&self, target: Option<&Name>) -> Option<usize> {
        let mut first_pending_of_line = HashMap::new();
        for (position, entry) in self.entries.iter().enumerate() {
            if !entry.concerns(target) {
                continue;
            }
            if entry.stage == Stage::Running {
                return Some(position);
            }
            if entry.stage == Stage::Pending {
                first_pending_of_line.entry(entry.line).or_insert(position);
            }
        }

        // This holds the first obstacle at or after each position. It is filled from the end,
        // because what a failure waits for depends on the entries after it.
        let mut obstacles: Vec<Option<Obstacle>> = vec![None; self.entries.len() + 1];
        for (position, entry) in self.entries.iter().enumerate().rev() {
            let waits_for = if !entry.concerns(target) {
                None
            } else if entry.stage == Stage::Pending {
                // A version of a plan never passes an earlier one.
                first_pending_of_line.get(entry.line).copied()
            } else if entry.is_open_failure() {
                self.failure_waits_for(position, &obstacles)
            } else {
                None
            };
            obstacles[position] = match waits_for {
                Some(waits_for) => Some(Obstacle {
                    position,
                    waits_for,
                }),
                None => obstacles[position + 1],
            };
        }
        obstacles[0].map(|obstacle| obstacle.waits_for)
    }

    /// What must be settled before a target can get past the failure at `position`.
    ///
    /// A plan's rerun takes the place of the failure, with the lines that its approval puts before
    /// it. An `on_change` keeps its own place, since its files count on every plan before it.
    fn failure_waits_for(&self, position: usize, obstacles: &[Option<Obstacle>]) -> Option<usize> {
        let Some(rerun) = self.reruns[position] else {
            return Some(position);
        };
        if !self.entries[position].is_plan {
            return None;
        }
        let start = self.approval_starts[rerun].max(position + 1);
        let obstacle = obstacles[start]?;
        (obstacle.position <= rerun).then_some(obstacle.waits_for)
    }
}

#[cfg(test)]
mod tests;
