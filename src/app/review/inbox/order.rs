//! The order in which the inbox shows work.

use std::collections::HashMap;

use super::Attention;
use crate::app::approve::bottom_first;
use crate::app::board::Board;
use crate::model::names::TaskId;
use crate::model::task_status::{State, TaskStatus};

/// The tasks in review. A stack stays together, from the bottom up, at its most pressing task's place.
pub fn waiting(board: &Board) -> Vec<&TaskStatus> {
    let config = &board.trunk.approved.config;
    let in_review: Vec<&TaskStatus> = board
        .listed()
        .filter(|task| task.state == State::Review)
        .collect();
    let mut tasks = bottom_first(&in_review);
    let mut bottoms = HashMap::<&TaskId, &TaskId>::new();
    let mut most_pressing = HashMap::<&TaskId, Attention>::new();
    for task in &tasks {
        let id = &task.facts.id;
        let mut below = task.facts.stacked_on().iter();
        let bottom = below
            .find_map(|work| bottoms.get(&work.task).copied())
            .unwrap_or(id);
        bottoms.insert(id, bottom);
        if let Some(&mark) = Attention::of(config, task).first() {
            let known = most_pressing.entry(bottom).or_insert(mark);
            *known = mark.min(*known);
        }
    }
    tasks.sort_by_key(|task| {
        let bottom = bottoms[&task.facts.id];
        let mark = most_pressing.get(bottom);
        (mark.is_none(), mark, bottom)
    });
    bottom_first(&tasks)
}
